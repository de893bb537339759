"""Listening on loopback, under a random token."""

from __future__ import annotations

import secrets
import socket
from typing import Self

from eventstore import InvalidInputError, MissingExtraError, Store

try:
    import uvicorn

    from eventstore_tools.ui._app import create_app
    from eventstore_tools.ui._guard import Guard
    from eventstore_tools.ui._source import Source
except ModuleNotFoundError as error:
    raise MissingExtraError("The page", "ui") from error

_LOOPBACK = "127.0.0.1"
_MAX_REQUEST_BYTES = 256 * 1024  # an address may hold several names of the greatest length


class Server:
    """Listens from the moment it is made, so its address works as soon as it is known."""

    def __init__(self, store: Store, port: int = 0, location: str | None = None) -> None:
        self._source = Source(store, location)
        try:
            self._socket = socket.create_server((_LOOPBACK, port))
        except OSError as error:
            raise InvalidInputError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another, or omit --port."
            ) from error
        # Connections inherit it. Without it, every answer waits for a delayed acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        token = secrets.token_hex(16)
        self.address = f"http://{_LOOPBACK}:{self._socket.getsockname()[1]}/{token}/"
        config = uvicorn.Config(
            Guard(create_app(self._source, f"/{token}"), token),
            http="h11",
            ws="none",
            lifespan="off",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
            h11_max_incomplete_event_size=_MAX_REQUEST_BYTES,
        )
        self._server = uvicorn.Server(config)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()
        self._source.close()

    def run(self) -> None:
        """Serve until interrupted or stopped."""
        self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True
