"""Diagnostics through structlog, for programs that have set up structlog or ``logging``."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Literal

_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40}


def diagnose(
    level: Literal["debug", "info", "warning", "error"], event: str, **fields: object
) -> None:
    """Report to the logger ``eventstore``. Pass no stored value, key or stream name.

    Unconfigured structlog would print, and is slow to import, so it is used only for a listener.
    """
    # Importing waits for a thread that is half way through that; sys.modules does not.
    if "structlog" in sys.modules and import_module("structlog").is_configured():
        getattr(sys.modules["structlog"].get_logger("eventstore"), level)(event, **fields)
    elif "logging" in sys.modules:
        logger = sys.modules["logging"].getLogger("eventstore")
        if logger.hasHandlers() and logger.isEnabledFor(_LEVELS[level]):
            import structlog

            renderer = structlog.processors.KeyValueRenderer(key_order=["event"])
            getattr(structlog.wrap_logger(logger, processors=[renderer]), level)(event, **fields)
