"""What is public is promised for good, so no change to it may pass unseen."""

import pytest

from guarantees import make_public

RENEW = "python tests/guarantees/make_public.py"


@pytest.fixture(scope="module")
def listed():
    return make_public.LIST.read_text().splitlines()


@pytest.fixture(scope="module")
def found():
    return list(make_public.lines())


def test_nothing_public_was_removed_or_changed(listed, found):
    gone = "\n".join(line for line in listed if line not in found)
    assert not gone, f"Users rely on these. If each old call still works, run `{RENEW}`.\n{gone}"


def test_nothing_became_public_without_being_listed(listed, found):
    new = "\n".join(line for line in found if line not in listed)
    assert not new, f"These would be promised for good. If that is meant, run `{RENEW}`.\n{new}"
