"""What to tell the user about a failure: the driver's own words, and what to do about them.

A failure to connect has no code in either driver, so causes are known by their words, and by the
code where a driver adds one. A cause that is not listed gets no advice, rather than a guess.
"""

from __future__ import annotations

import re

_MAX_CAUSE_CHARACTERS = 600

# The first that matches is given. Where several hosts failed, each in its own way, those that say
# most come first.
_ADVICE = {
    "Too many open files": "The process has run out of file descriptors: raise `ulimit -n`",
    "out of memory for|cannot allocate memory": "This process has run out of memory",
    r"\(AuthenticationFailed\)|bad auth": (
        "Check the user and the password, and that authSource= names the user's database"
    ),
    "authentication failed|no password supplied|requires authentication": (
        "Check the user and the password"
    ),
    "pg_hba.conf": "Check what the server's pg_hba.conf allows",
    r'database "[^"]*" does not exist|no such database': "Create it, or correct the URL",
    r"SQLSTATE 42501|permission denied for|\(Unauthorized\)": "Check the user's privileges",
    "SQLSTATE 3F000": "Check the user's search_path, and its privileges on that schema",
    r"SQLSTATE 53100|\(OutOfDiskSpace\)|space quota": "The server needs more free space",
    "too many (clients|connections)|connection slots|no more connections": (
        "Lower pool_size, or let the server take more connections"
    ),
    "checking out a connection": "Raise waitQueueTimeoutMS, or the size of the pool",
    "query_wait_timeout": "The pooler had no connection to spare: give it more",
    "statement pooling mode": "Run the pooler in transaction or session mode",
    "statement timeout": (
        "Raise statement_timeout, which also counts the wait for another writer's lock"
    ),
    r"\(MaxTimeMSExpired\)|operation would exceed time limit": "Raise timeoutMS",
    "SQLSTATE 25P03|idle-in-transaction timeout": (
        "The transaction was silent for too long. Do slow work outside atomically(), or raise "
        "stall_timeout (for a read, the server's idle_in_transaction_session_timeout)"
    ),
    "SQLSTATE 25P04": "Do less in one transaction, or raise the server's transaction_timeout",
    r"\((NoSuchTransaction|TransactionExceededLifetimeLimitSeconds)\)": (
        "A transaction is ended when it is silent for stall_timeout, or outlasts the server's "
        "transactionLifetimeLimitSeconds. Do less in it, or raise those"
    ),
    r"\(SnapshotTooOld\)": (
        "The read outlasted the server's minSnapshotHistoryWindowInSeconds. Raise that, or read "
        "a backup in a folder"
    ),
    "SQLSTATE 25006": "The server's default_transaction_read_only is on",
    "is a standby": (
        "Only the primary takes writes and has the latest commits: check that it is running, and "
        "in the URL. To read from a standby, add target_session_attrs=prefer-standby"
    ),
    r"is not the primary|\(NotWritablePrimary\)|\(NotPrimary": (
        "Check that the replica set has a primary, and that directConnection=true does not tie "
        "the URL to another member"
    ),
    "No primary available|match selector|replication timed out|no majority": (
        "Check that most members of the replica set are running"
    ),
    "for replica set name": "Check the URL's replicaSet=",
    "configured with internal hostnames": (
        "Check that the members are running. If their own names do not reach them from here, "
        "add directConnection=true"
    ),
    (
        "resolve host|translate host name|name resolution|Name or service not known|"
        "nodename nor servname|No address associated|DNS lookup failed"
    ): "Check the host's name, and that this machine's DNS is working",
    "certificate|support SSL|SSL handshake|SSL error": "Check the URL's TLS options",
    "invalid \\S+ value|invalid (integer )?value|bad value for|startup parameter": (
        "Check the URL's options"
    ),
    "starting up|shutting down|not yet accepting|in recovery mode": "Retry when the server is up",
    "gave no answer": "Check the server and any pooler. If they are only slow, raise stall_timeout",
    (
        "Connection refused|connection (timeout|closed|reset)|closed the connection|timed out|"
        "No route to host|unreachable|accepting connections on|No servers found|SQLSTATE (08|57P)"
    ): "Check the server, and retry",
}


def explain(cause: object) -> str:
    """One line that ends in a full stop."""
    text = str(cause)
    advice = (said for words, said in _ADVICE.items() if re.search(words, text, re.IGNORECASE))
    return ". ".join(filter(None, [one_line(text), next(advice, None)])) + "."


def one_line(cause: object) -> str:
    return " ".join(str(cause).split())[:_MAX_CAUSE_CHARACTERS].rstrip(".")
