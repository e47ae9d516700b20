"""A relay in front of MinIO that counts requests, and can make them as slow as S3's."""

import threading
import time
from collections import Counter
from collections.abc import Mapping

from hibernate.testing.harness.proxy import RedisProxy

LIKE_S3 = {"GET": 0.015, "PUT": 0.030, "LIST": 0.030, "DELETE": 0.030}


class Relay(RedisProxy):
    """Passes bytes on. A request is known by its first line, and waits for `seconds` of its kind."""

    def __init__(self, port: int, seconds: Mapping[str, float]) -> None:
        self._port, self._seconds, self._lock = port, seconds, threading.Lock()
        self.requests: Counter[str] = Counter()
        self.bytes_sent = 0
        super().__init__()

    def target_port(self) -> int:
        return self._port

    def silences(self, request: bytes) -> bool:
        with self._lock:
            self.bytes_sent += len(request)
        line = request.partition(b"\r\n")[0]
        if line.endswith(b" HTTP/1.1"):
            kind = "LIST" if b"list-type=" in line else line.partition(b" ")[0].decode()
            with self._lock:
                self.requests[kind] += 1
            time.sleep(self._seconds.get(kind, 0))
        return False
