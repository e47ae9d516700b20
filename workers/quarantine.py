"""Run the agents that may be killing their workers in separate processes, the manual's *side processes*.

Any agent of a dead worker may have caused its death. After each crash the suspects are spread over these
processes again. The harmless ones pass a boundary and return to the ordinary workers, until one is left that
dies alone. Only such a death counts as a strike against it.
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


class _Child:
    """The worker's end of one quarantine process, which is sent refs and sends each back when it is done."""

    def __init__(self, modules: Sequence[str]) -> None:
        self.name = secrets.token_hex(8)
        self.refs: set[str] = set()
        self.has_started = False
        self.pipe, far_end = multiprocessing.Pipe()
        with far_end:
            self.process = start_child(modules, _serve_quarantined, self.name, far_end)


class Quarantine:
    """Starts, feeds and watches one worker's quarantine processes."""

    def __init__(self, backend: Backend, modules: Sequence[str]) -> None:
        self._cache, self._modules = backend.cache, modules or agent_modules()
        self._open: list[_Child] = []
        self._watchers: dict[_Child, threading.Thread] = {}
        self._lock = threading.Lock()
        self._is_stopping = False
        self._failed_at = -math.inf

    def run(self, ref: str) -> bool:
        """Send an agent to the least busy process, or return False if no process can be started.

        This blocks. If the agent is not woken after all, the scheduler enqueues it again.
        """
        if time.monotonic() < self._failed_at + _GIVE_UP_SECONDS:
            return False
        with contextlib.suppress(OSError):
            with self._lock:
                if self._is_stopping or any(ref in child.refs for child in self._open):
                    return True
                if len(self._open) < _MOST_PROCESSES and all(child.refs for child in self._open):
                    self._start()
                child = min(self._open, key=lambda child: len(child.refs))
                child.refs.add(ref)
            log.warning(
                "agent_set_aside",
                "Agent %(ref)s runs in a separate process, as several workers have died under it.",
                ref=ref,
            )
            child.pipe.send(ref)
        return True

    def stop(self) -> None:
        """Ask every process to hand its agents on and exit."""
        with self._lock:
            self._is_stopping = True
            for child in self._open:
                child.process.terminate()

    def has_processes(self) -> bool:
        return bool(self._watchers)

    def close(self) -> None:
        """Wait for every process to exit."""
        for watcher in list(self._watchers.values()):
            watcher.join()

    def _start(self) -> None:
        child = _Child(self._modules)
        self._open.append(child)
        self._watchers[child] = threading.Thread(target=self._watch, args=(child,), daemon=True)
        self._watchers[child].start()

    def _watch(self, child: _Child) -> None:
        """Follow one process until it exits, and stop it once it is idle.

        If it dies with a single agent in it, record that against the agent.
        """
        with contextlib.suppress(EOFError, OSError):
            while (ready := wait([child.pipe, child.process.sentinel], _IDLE_SECONDS)) != [
                child.process.sentinel
            ]:
                done = child.pipe.recv() if ready else None
                with self._lock:
                    if done is not None:
                        child.has_started = True
                        child.refs.discard(done)
                    elif not child.refs and child in self._open:
                        self._open.remove(child)
                        child.process.terminate()
        with self._lock:
            self._open = [other for other in self._open if other is not child]
        child.process.join()
        if not (child.has_started or self._is_stopping):
            self._failed_at = time.monotonic()
            log.error(
                "side_process_failed",
                "A side process did not start (%(exit)s), so suspects run here.",
                exit=describe_exit(child.process),
            )
        elif len(child.refs) == 1 and not self._is_stopping:
            (ref,) = child.refs
            log.warning(
                "side_process_died",
                "The process that ran agent %(ref)s alone has died (%(exit)s).",
                ref=ref,
                exit=describe_exit(child.process),
            )
            with contextlib.suppress(RedisUnavailable):
                self._cache.blame(ref, worker=child.name)
        del self._watchers[child]


def _serve_quarantined(backend: Backend, name: str, pipe: "Connection[str, str]") -> None:
    """Wake each agent whose ref comes down the pipe. This is a quarantine process's main function."""

    async def serve() -> None:
        async with hosting(backend, name=name) as host:
            wakes = Wakes(host, sys.maxsize)
            wakes.stop_on_signals(is_child=True)
            pipe.send("")  # This tells the worker that the process has started.
            watching = asyncio.create_task(wakes.hand_over_in_outages(always=True))
            async with asyncio.TaskGroup() as attending:
                while not wakes.stopping.is_set():
                    if await asyncio.to_thread(pipe.poll, 0.1):
                        attending.create_task(_attend(host, wakes, pipe.recv(), pipe))
            watching.cancel()

    with asyncio.Runner(loop_factory=AgentLoop) as runner:
        runner.run(serve())


async def _attend(host: Host, wakes: Wakes, ref: str, pipe: "Connection[str, str]") -> None:
    if lease := await host.io(host.leases.acquire, ref, "aside"):
        await wakes.begin(lease)
    pipe.send(ref)
