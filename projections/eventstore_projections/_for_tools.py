"""All that the command and the page use beyond the public names.

They ship with this package, so none of it is promised. They import no other private module.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eventstore_projections._episodes.episodes import EPISODES as EPISODES
    from eventstore_projections._episodes.episodes import INTROSPECTIONS as INTROSPECTIONS
    from eventstore_projections._keys.events import is_live as is_live
    from eventstore_projections._keys.events import streams_of as streams_of
    from eventstore_projections._keys.events import to_change as to_change
    from eventstore_projections._kit.attribution import SESSION_VARIABLE as SESSION_VARIABLE
    from eventstore_projections._kit.attribution import attributed as attributed
    from eventstore_projections._kit.diff import diff_changes as diff_changes
    from eventstore_projections._kit.text_files import decode_text as decode_text
    from eventstore_projections._kit.text_files import detect_encoding as detect_encoding
    from eventstore_projections._kit.text_files import parse_json as parse_json
    from eventstore_projections._kit.text_files import problem as problem
    from eventstore_projections._sessions.index import session_streams as session_streams
    from eventstore_projections._sessions.index import stretches as stretches
    from eventstore_projections._sessions.summary import format_summary as format_summary
    from eventstore_projections._upkeep.checkpoints import list_checkpoints as list_checkpoints
    from eventstore_projections._upkeep.replay import replay_fold as replay_fold
    from eventstore_projections._upkeep.replay import replay_keys as replay_keys
    from eventstore_projections.threads._sqlite import check_sqlite as check_sqlite
else:
    from eventstore_projections._kit.lazy import export_lazily

    export_lazily(
        globals(),
        {
            "_kit.attribution": "SESSION_VARIABLE attributed",
            "_kit.text_files": "decode_text detect_encoding parse_json problem",
            "_upkeep.replay": "replay_fold replay_keys",
            "_sessions.index": "session_streams stretches",
            "_sessions.summary": "format_summary",
            "_upkeep.checkpoints": "list_checkpoints",
            "_kit.diff": "diff_changes",
            "_episodes.episodes": "EPISODES INTROSPECTIONS",
            "_keys.events": "is_live streams_of to_change",
            "threads._sqlite": "check_sqlite",
        },
    )
