"""Stand between hibernate and a test's own server, and go wrong on request."""

import contextlib
import http.client
import http.server
import socket
import socketserver
import threading
import time
from urllib.parse import urlsplit


class _Proxy:
    def __init__(self, server):
        self._server, self.port = server, server.server_address[1]
        self.closed = threading.Event()
        server.daemon_threads, server.block_on_close = True, False
        server.handle_error = lambda *_: None  # Killed workers reset their connections.
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()


class RedisProxy(_Proxy):
    """If `loses(request)`, Redis carries the request out, and its reply is lost with the connection.

    If `silences(request)`, nothing more is read from that connection. New ones go to `redis_port`.
    """

    def __init__(self, port):
        self.redis_port, self.lost = port, 0
        self.loses = self.silences = lambda request: False
        proxy = self

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                self.doomed = False
                with socket.create_connection(("127.0.0.1", proxy.redis_port)) as self.redis:
                    for end in (self.request, self.redis):
                        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.pass_replies, daemon=True).start()
                    try:
                        while request := self.request.recv(2**20):
                            if proxy.silences(request):
                                proxy.closed.wait()
                            self.doomed |= bool(proxy.loses(request))
                            self.redis.sendall(request)
                    finally:
                        self.redis.shutdown(socket.SHUT_RDWR)

            def pass_replies(self):
                with contextlib.suppress(OSError):
                    while (reply := self.redis.recv(2**20)) and not self.doomed:
                        self.request.sendall(reply)
                    proxy.lost += self.doomed
                    self.request.shutdown(socket.SHUT_RDWR)

        super().__init__(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler))
        # As on a real network, so that a large request does not fit in the buffers.
        self._server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
        self._server.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
        self.url = f"redis://127.0.0.1:{self.port}/0"


class S3Proxy(_Proxy):
    """`fault(method, path)` gives None, "down", "slow", "503", "lost reply" or "overwrites"."""

    def __init__(self, url):
        self.fault, self.faults, self.requests = lambda method, path: None, 0, []
        self.slow_seconds = 0.3
        proxy, target = self, urlsplit(url)

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def relay(self):
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                fault = proxy.fault(self.command, self.path)
                proxy.faults += bool(fault)
                if fault == "503":
                    return self.answer(503, [], b"<Error><Code>SlowDown</Code></Error>")
                if fault == "overwrites":
                    return self.answer(200, [("ETag", '"any"')], b"")
                if fault != "down":
                    time.sleep(proxy.slow_seconds if fault == "slow" else 0)
                    with contextlib.closing(http.client.HTTPConnection(target.netloc)) as server:
                        server.request(self.command, self.path, body, dict(self.headers))
                        reply = server.getresponse()
                        data = reply.read()
                    proxy.requests.append((self.command, self.path, len(data)))
                    if fault != "lost reply":
                        return self.answer(reply.status, reply.getheaders(), data)
                self.close_connection = True
                return None

            def answer(self, status, headers, data):
                self.send_response_only(status)
                for name, value in headers:
                    if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                        self.send_header(name, value)
                self.send_header("Content-Length", len(data))
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_PUT = do_DELETE = relay

        super().__init__(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        self.url = f"http://127.0.0.1:{self.port}"
