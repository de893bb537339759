"""A session's block for ``async with``: it starts and ends in a thread, and runs in the task."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, suppress
from contextvars import Context, copy_context
from typing import Any, TypeVar

from eventstore_projections._kit.attribution import current_session
from eventstore_projections._sessions.session import Session

T = TypeVar("T")


@asynccontextmanager
async def in_task(block: AbstractContextManager[Session]) -> AsyncIterator[Session]:
    context, stack, outer = copy_context(), ExitStack(), current_session.get()
    try:
        session = await _to_its_end(context, stack.enter_context, block)
        current_session.set(session.id)
        yield session
    except BaseException as error:
        await _to_its_end(context, stack.__exit__, type(error), error, error.__traceback__)
        raise
    else:
        await _to_its_end(context, stack.close)
    finally:
        current_session.set(outer)


async def _to_its_end(context: Context, call: Callable[..., T], *args: Any) -> T:
    """A cancellation waits for the call, or a session could start and never be ended."""
    done = asyncio.get_running_loop().run_in_executor(None, lambda: context.run(call, *args))
    try:
        return await asyncio.shield(done)
    finally:
        while not done.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([done])
