"""Checking that LMDB finds its way through a table's tree, which has no checksums."""

from __future__ import annotations

import operator
from itertools import islice

import lmdb

_KEYS_AT_ONCE = 4096


def tree_flaw(txn: lmdb.Transaction[bytes], table: lmdb._Database) -> str | None:
    """Whether a scan and a seek both find each of the keys that the table counts."""
    scan = txn.cursor(table).iternext(keys=True, values=False)
    count, last = 0, b""
    while keys := list(islice(scan, _KEYS_AT_ONCE)):
        if not all(map(operator.lt, [last, *keys], keys)):
            return "keys are out of order"
        # A cursor goes through the tree only to enter a page, so enter each from both sides.
        for order in (keys, keys[::-1]):
            if len(txn.cursor(table).getmulti(order, values=False)) != len(keys):
                return "a key is not where the tree says"
        count, last = count + len(keys), keys[-1]
    counted = txn.stat(table)["entries"]
    return None if count == counted else f"a table of {counted} keys shows {count}"
