"""A relay in front of a test's own server, which cuts or silences connections when told."""

import contextlib
import selectors
import socket
import threading
import time

_COMMITS = (b"COMMIT;", b"commitTransaction")


class Proxy:
    """``on_commit`` is asked about each commit, and says which of its messages to lose, if any."""

    def __init__(self, server, delay_seconds=0):
        self._delay_seconds = delay_seconds
        self.on_commit = lambda: None  # or "request", "reply", or "silence" in place of the reply
        self.is_down = False
        self.cuts = 0
        self.requests = []
        """What clients sent, an item for each round trip."""
        self._server = server
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._clients = set()
        self._silenced = set()
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _hang_up(self._listener)
        self._listener.close()
        self.cut_all()

    def route(self, location):
        """The same log, by way of this relay."""
        direct = "&directConnection=true" if self._server.scheme == "mongodb" else ""
        return location.replace(f":{self._server.port}/", f":{self.port}/") + direct

    def lose(self, *messages):
        """Lose these messages of the next commits, in turn."""
        coming = iter(messages)
        self.on_commit = lambda: next(coming, None)

    def cut_all(self):
        for client in list(self._clients):
            _hang_up(client)

    def silence_all(self):
        """The connections that there are stay open, and carry nothing more. New ones work."""
        self._silenced |= self._clients

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        self._clients.add(client)
        address = ("127.0.0.1", self._server.port)
        with client, contextlib.suppress(OSError), socket.create_connection(address) as server:
            try:
                self._relay(client, server)
            finally:  # closing is not enough where a forked child holds the sockets too
                _hang_up(server)
                _hang_up(client)
        self._clients.discard(client)

    def _relay(self, client, server):
        was_answered = True
        with selectors.PollSelector() as selector:
            for source, target in ((client, server), (server, client)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(source, selectors.EVENT_READ, target)
            while True:
                for ready, _ in selector.select():
                    data = ready.fileobj.recv(1 << 20)
                    if not data or self.is_down:
                        return
                    if client in self._silenced:
                        continue
                    if ready.fileobj is client and was_answered:
                        self.requests.append(data)
                        time.sleep(self._delay_seconds)
                    was_answered = ready.fileobj is server
                    is_commit = ready.fileobj is client and any(word in data for word in _COMMITS)
                    if is_commit and (lost := self.on_commit()):
                        self.cuts += 1
                        if lost == "silence":
                            self._silenced.add(client)
                            server.sendall(data)
                            continue
                        if lost == "reply":
                            server.sendall(data)
                            server.recv(1)
                        return
                    ready.data.sendall(data)


def _hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
