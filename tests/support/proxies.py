"""Proxies for Redis and S3 whose faults a test sets by assigning to their attributes."""

import contextlib
import http.client
import http.server
import socket
import time
from urllib.parse import urlsplit

from hibernate.testing.harness import proxy as harness

ERRORS = {
    "400": b"ExpiredToken",
    "403": b"AccessDenied",
    "409": b"ConditionalRequestConflict",
    "503": b"SlowDown",
}


class RedisProxy(harness.RedisProxy):
    """A test sets `loses` or `silences`, and reads `lost`. New connections go to `redis_port`."""

    def __init__(self, port):
        self.redis_port, self.lost = port, 0
        super().__init__()
        # As on a real network, so that a large request does not fit in the buffers.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)

    def target_port(self):
        return self.redis_port

    def note_loss(self):
        self.lost += 1


class S3Proxy(harness.ProxyServer):
    """`fault(method, path)` returns None, "down", "slow", "lost reply", "cut", "overwrites" or an error."""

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
                if fault in ERRORS:
                    return self.answer(int(fault), [], b"<Error><Code>%s</Code></Error>" % ERRORS[fault])
                if fault == "overwrites":
                    return self.answer(200, [("ETag", '"any"')], b"")
                if fault != "down":
                    time.sleep(proxy.slow_seconds if fault == "slow" else 0)
                    with contextlib.closing(http.client.HTTPConnection(target.netloc)) as server:
                        server.request(self.command, self.path, body, dict(self.headers))
                        reply = server.getresponse()
                        data = reply.read()
                    proxy.requests.append((self.command, self.path, len(data)))
                    if fault == "cut":
                        self.answer(reply.status, reply.getheaders(), data, sent=len(data) // 2)
                    elif fault != "lost reply":
                        return self.answer(reply.status, reply.getheaders(), data)
                self.close_connection = True
                return None

            def answer(self, status, headers, data, sent=None):
                self.send_response_only(status)
                for name, value in headers:
                    if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                        self.send_header(name, value)
                self.send_header("Content-Length", len(data))
                self.end_headers()
                self.wfile.write(data[:sent])

            do_GET = do_PUT = do_DELETE = relay

        super().__init__(Handler)
        self.url = f"http://127.0.0.1:{self.port}"
