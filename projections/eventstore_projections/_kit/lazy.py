"""A module whose names are imported when first used, so that a command pays only for its own."""

from importlib import import_module
from typing import Any


def export_lazily(namespace: dict[str, Any], names_by_module: dict[str, str]) -> None:
    """Give a module's ``namespace`` its ``__all__``, and the means to find each name in it."""
    homes = {name: module for module, names in names_by_module.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        return getattr(import_module(f"eventstore_projections.{homes[name]}"), name)

    namespace.update(__all__=sorted(homes), __getattr__=find, __dir__=lambda: list(homes))
