"""Run agents that may be killing their workers in a few processes of their own.

All the agents of a dead worker look alike. Shared out again and again, the innocent get past a boundary and
go back, until one is left that dies alone. Only that counts against it.
"""

import asyncio
import contextlib
import math
import multiprocessing
import secrets
import sys
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait

from hibernate import log
from hibernate.api.registry import agent_modules
from hibernate.errors import RedisUnavailable
from hibernate.runtime.process.host import Host, hosting
from hibernate.storage.backend import Backend
from hibernate.tasks.loop import AgentLoop
from hibernate.workers.processes import describe_exit, start_child
from hibernate.workers.wakes import Wakes

_MOST_PROCESSES = 4
_GIVE_UP_SECONDS = 60
_IDLE_SECONDS = 10  # Suspects come in waves, and a process takes a second to start.


class _Side:
    """One such process, from the worker's end. It is sent refs, and sends each back when it is done."""

    def __init__(self, modules: Sequence[str]) -> None:
        self.name = secrets.token_hex(8)
        self.refs: set[str] = set()
        self.has_started = False
        self.pipe, far_end = multiprocessing.Pipe()
        with far_end:
            self.process = start_child(modules, _serve_aside, self.name, far_end)


class Quarantine:
    def __init__(self, backend: Backend, modules: Sequence[str]) -> None:
        self._cache, self._modules = backend.cache, modules or agent_modules()
        self._open: list[_Side] = []
        self._watchers: dict[_Side, threading.Thread] = {}
        self._lock = threading.Lock()
        self._is_stopping = False
        self._failed_at = -math.inf

    def run(self, ref: str) -> bool:
        """Blocks. False if no process can be started. If it comes to nothing, the agent is offered again."""
        if time.monotonic() < self._failed_at + _GIVE_UP_SECONDS:
            return False
        with contextlib.suppress(OSError):
            with self._lock:
                if self._is_stopping or any(ref in side.refs for side in self._open):
                    return True
                if len(self._open) < _MOST_PROCESSES and all(side.refs for side in self._open):
                    self._start()
                side = min(self._open, key=lambda side: len(side.refs))
                side.refs.add(ref)
            log.warning(
                "agent_set_aside",
                "Agent %(ref)s runs in a separate process, as several workers have died under it.",
                ref=ref,
            )
            side.pipe.send(ref)
        return True

    def stop(self) -> None:
        with self._lock:
            self._is_stopping = True
            for side in self._open:
                side.process.terminate()

    def close(self) -> None:
        for watcher in list(self._watchers.values()):
            watcher.join()

    def _start(self) -> None:
        side = _Side(self._modules)
        self._open.append(side)
        self._watchers[side] = threading.Thread(target=self._watch, args=(side,), daemon=True)
        self._watchers[side].start()

    def _watch(self, side: _Side) -> None:
        with contextlib.suppress(EOFError, OSError):
            while (ready := wait([side.pipe, side.process.sentinel], _IDLE_SECONDS)) != [
                side.process.sentinel
            ]:
                done = side.pipe.recv() if ready else None
                with self._lock:
                    if done is not None:
                        side.has_started = True
                        side.refs.discard(done)
                    elif not side.refs and side in self._open:
                        self._open.remove(side)
                        side.process.terminate()
        with self._lock:
            self._open = [other for other in self._open if other is not side]
        side.process.join()
        if not (side.has_started or self._is_stopping):
            self._failed_at = time.monotonic()
            log.error(
                "side_process_failed",
                "A side process did not start (%(exit)s), so suspects run here.",
                exit=describe_exit(side.process),
            )
        elif len(side.refs) == 1 and not self._is_stopping:
            (ref,) = side.refs
            log.warning(
                "side_process_died",
                "The process that ran agent %(ref)s alone has died (%(exit)s).",
                ref=ref,
                exit=describe_exit(side.process),
            )
            with contextlib.suppress(RedisUnavailable):
                self._cache.blame(ref, worker=side.name)
        del self._watchers[side]


def _serve_aside(backend: Backend, name: str, pipe: "Connection[str, str]") -> None:
    async def serve() -> None:
        async with hosting(backend, name=name) as host:
            wakes = Wakes(host, sys.maxsize)
            wakes.stop_on_signals(is_child=True)
            pipe.send("")
            async with asyncio.TaskGroup() as attending:
                while not wakes.stopping.is_set():
                    if await asyncio.to_thread(pipe.poll, 0.1):
                        attending.create_task(_attend(host, wakes, pipe.recv(), pipe))

    with asyncio.Runner(loop_factory=AgentLoop) as runner:
        runner.run(serve())


async def _attend(host: Host, wakes: Wakes, ref: str, pipe: "Connection[str, str]") -> None:
    if lease := await host.io(host.leases.acquire, ref, "aside"):
        await wakes.begin(lease)
    pipe.send(ref)
