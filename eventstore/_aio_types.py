"""At run time each class of ``_aio_types.pyi``, such as ``StoreAio``, is the one proxy ``Aio``."""

from eventstore._aio.proxy import Aio


def __getattr__(name: str) -> type[Aio]:
    if not name.endswith("Aio"):
        raise AttributeError(name)
    return Aio
