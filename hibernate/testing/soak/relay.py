"""A process between the product and Redis. It loses replies, and looks for planted values in requests."""

import os
import random
import socket
from pathlib import Path

from hibernate.testing.harness.proxy import RedisProxy
from hibernate.testing.soak.evidence import Evidence, Planted
from hibernate.testing.soak.scenario import LONGEST_PLANTED
from hibernate.testing.soak.shared_state import open_shared_state


class _Relay(RedisProxy):
    overlap = LONGEST_PLANTED

    def __init__(self, folder: Path, listener: socket.socket, planted: Planted) -> None:
        self._shared, self._planted, self._leaks = open_shared_state(folder), planted, Evidence(folder).leaks
        super().__init__(listener)

    def target_port(self) -> int:
        return int(self._shared.redis_port)

    def inspect(self, data: bytes) -> None:
        self._planted.report(data, "Redis", self._leaks)

    def loses_reply(self) -> bool:
        return bool(random.random() < self._shared.redis_loss)

    def note_loss(self) -> None:
        self._shared.lost_replies += 1


def relay(folder: Path, group: int, listener: socket.socket, values: list[tuple[str, int]]) -> None:
    """Join the process group, and pass the listener's connections on to Redis until killed."""
    os.setpgid(0, group)
    _Relay(folder, listener, Planted(values)).closed.wait()
