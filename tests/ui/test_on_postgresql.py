"""Some of the page's tests again, with the store on a server."""

import pytest

from support.servers import PASSWORD
from ui import test_absence, test_offers, test_page, test_status

pytestmark = pytest.mark.slow


@pytest.fixture
def path(postgresql, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)  # an offered command never holds it
    return postgresql.location()


test_the_demo = test_page.test_a_newcomer_gets_to_the_bad_step_in_two_clicks
test_following = test_page.test_following_a_live_append
test_undo = test_offers.test_a_comparison_offers_to_undo_only_what_it_shows
test_pruning = test_absence.test_what_was_pruned_is_not_said_never_to_have_been
test_a_killed_session = test_status.test_a_killed_session_ends_where_it_last_wrote
