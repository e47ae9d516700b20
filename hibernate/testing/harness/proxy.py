"""Stand between hibernate and a server on loopback, and go wrong on request."""

import contextlib
import socket
import socketserver
import threading
from collections.abc import Callable

_READ_BYTES = 2**20
_SHUTDOWN_POLL_SECONDS = 0.05


class ProxyServer(socketserver.ThreadingTCPServer):
    """A server with a thread for each connection. It serves from the moment that it is made."""

    daemon_threads, block_on_close = True, False

    def __init__(
        self, handler: Callable[..., socketserver.BaseRequestHandler], listener: socket.socket | None = None
    ) -> None:
        """Serve on `listener`, or else on a free loopback port."""
        super().__init__(("127.0.0.1", 0), handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener or listen()
        self.port: int = self.socket.getsockname()[1]
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=[_SHUTDOWN_POLL_SECONDS], daemon=True).start()

    def handle_error(self, request: object, client_address: object) -> None:
        """Say nothing, since killed workers reset their connections."""

    def close(self) -> None:
        self.closed.set()
        self.shutdown()
        self.server_close()


def listen() -> socket.socket:
    """Return a socket that listens on a free loopback port."""
    return socket.create_server(("127.0.0.1", 0), backlog=1024)


class RedisProxy(ProxyServer):
    """A proxy that can lose Redis's replies, or stop reading. A subclass says when."""

    overlap = 0
    """How many bytes of a connection's earlier requests `inspect` sees again."""

    def __init__(self, listener: socket.socket | None = None) -> None:
        super().__init__(_RedisConnection, listener)
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def target_port(self) -> int:
        """Return the port of the Redis that a new connection goes to, or 0 to close that connection."""
        raise NotImplementedError

    def inspect(self, data: bytes) -> None:
        """Look at bytes that were sent to Redis."""

    def silences(self, request: bytes) -> bool:
        """Tell whether to hold this request back, and read nothing more from its connection."""
        return False

    def loses(self, request: bytes) -> bool:
        """Tell whether Redis is to carry this request out, and its reply be lost with the connection."""
        return False

    def loses_reply(self) -> bool:
        """Tell whether to lose the reply that has just come, whatever its request was."""
        return False

    def note_loss(self) -> None:
        """Count a reply that was lost."""


class _RedisConnection(socketserver.BaseRequestHandler):
    server: RedisProxy

    def handle(self) -> None:
        if not (port := self.server.target_port()):
            return
        self._is_doomed = False
        with socket.create_connection(("127.0.0.1", port)) as self._redis:
            if not self.server.target_port():  # This may be a new Redis, which is not ready for clients yet.
                return
            for end in (self.request, self._redis):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self._pass_replies, daemon=True)
            replies.start()
            try:
                self._pass_requests()
            finally:
                _shut(self._redis, self.request)
                replies.join()  # Or it could use a descriptor that another connection has been given.

    def _pass_requests(self) -> None:
        proxy, seen = self.server, b""
        while request := self.request.recv(_READ_BYTES):
            if proxy.silences(request):
                proxy.closed.wait()
            self._is_doomed |= bool(proxy.loses(request))
            self._redis.sendall(request)
            proxy.inspect(seen := seen[max(len(seen) - proxy.overlap, 0) :] + request)

    def _pass_replies(self) -> None:
        with contextlib.suppress(OSError):
            while reply := self._redis.recv(_READ_BYTES):
                if self._is_doomed or self.server.loses_reply():
                    self.server.note_loss()
                    break
                self.request.sendall(reply)
        _shut(self.request)


def _shut(*ends: socket.socket) -> None:
    for end in ends:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
