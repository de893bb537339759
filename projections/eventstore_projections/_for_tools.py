"""All that the command and the page use beyond the public names.

They ship with this package, so none of it is promised. They import no other private module.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eventstore_projections._common.attribution import SESSION_VARIABLE as SESSION_VARIABLE
    from eventstore_projections._common.attribution import attributed as attributed
    from eventstore_projections._common.text import decode_text as decode_text
    from eventstore_projections._common.text import detect_encoding as detect_encoding
    from eventstore_projections._common.text import parse_json as parse_json
    from eventstore_projections._common.text import problem as problem
    from eventstore_projections._operations.replay import replay_fold as replay_fold
    from eventstore_projections._operations.replay import replay_keys as replay_keys
    from eventstore_projections._sessions.roster import session_streams as session_streams
    from eventstore_projections._sessions.roster import stretches as stretches
    from eventstore_projections._sessions.summary import format_summary as format_summary
    from eventstore_projections._state.checkpoints import list_checkpoints as list_checkpoints
    from eventstore_projections._state.diff import diff_changes as diff_changes
    from eventstore_projections._state.episodes import EPISODES as EPISODES
    from eventstore_projections._state.episodes import INTROSPECTIONS as INTROSPECTIONS
    from eventstore_projections._state.key_streams import is_live as is_live
    from eventstore_projections._state.key_streams import streams_of as streams_of
    from eventstore_projections._state.key_streams import to_change as to_change
    from eventstore_projections.threads._sqlite import check_sqlite as check_sqlite
else:
    from eventstore_projections._common.lazy import export_lazily

    export_lazily(
        globals(),
        {
            "_common.attribution": "SESSION_VARIABLE attributed",
            "_common.text": "decode_text detect_encoding parse_json problem",
            "_operations.replay": "replay_fold replay_keys",
            "_sessions.roster": "session_streams stretches",
            "_sessions.summary": "format_summary",
            "_state.checkpoints": "list_checkpoints",
            "_state.diff": "diff_changes",
            "_state.episodes": "EPISODES INTROSPECTIONS",
            "_state.key_streams": "is_live streams_of to_change",
            "threads._sqlite": "check_sqlite",
        },
    )
