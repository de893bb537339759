"""The true ``datetime`` and ``date``, for code that looks a value up by its exact type.

To stop the clock in a test, freezegun replaces these two wherever a module has them as a global,
with subclasses of its own. As attributes of a class they are out of its reach.
"""

import datetime as module
from typing import TYPE_CHECKING, Annotated, Any

import msgspec


def _unpatched(cls: type) -> Any:
    """This module may itself be imported while the clock is stopped."""
    return next(base for base in cls.__mro__ if base.__module__ == "datetime")


class Real:
    datetime: type[module.datetime] = _unpatched(module.datetime)
    date: type[module.date] = _unpatched(module.date)


if TYPE_CHECKING:
    AwareTime = module.datetime
else:
    AwareTime = Annotated[Real.datetime, msgspec.Meta(tz=True)]
