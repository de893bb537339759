"""What a check of the ledger reports."""

import msgspec


class LedgerFinding(msgspec.Struct, frozen=True):
    """A way in which a file differs from the log."""

    file: str
    line: int | None
    kind: str
    """A fault: ``altered``, ``missing``, ``repeated``, ``misplaced``, ``leftover`` or
    ``unreadable``. Or what the next update settles: ``edited`` or ``behind``."""
    text: str
    expected: str | None = None

    @property
    def is_fault(self) -> bool:
        """False for what the next update settles."""
        return self.kind not in ("edited", "behind")
