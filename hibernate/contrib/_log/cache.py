"""Open the logs that one adapter uses, and keep the most recently used in memory."""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, ParamSpec, TypeVar

from hibernate.contrib._log.log import Log, V
from hibernate.contrib._log.writer import Label
from hibernate.runtime.state.context import current_copy, waits_out_outages
from hibernate.snapshot.redaction_policy import policy
from hibernate.storage.backend import Backend, backend_override, open_backend
from hibernate.storage.parallel import at_once
from hibernate.storage.records.subject_index import group_members
from hibernate.tasks.tracker import Dropped, current_tracker, outside_agent

P = ParamSpec("P")
T = TypeVar("T")

_MOST_BYTES, _MOST_LOGS, _FEWEST_LOGS = 128 * 2**20, 256, 4


class LogCache(Generic[V]):
    """One adapter's logs.

    It connects on first use, so that an adapter can be made as a module is imported.
    """

    def __init__(self, new_view: Callable[[], V]) -> None:
        self._new_view, self._lock = new_view, threading.Lock()
        self._logs: OrderedDict[str, Log[V]] = OrderedDict()
        self._backend: Backend | None = None
        self._override: Backend | None = None

    @waits_out_outages
    def get_log(self, label: Label) -> Log[V]:
        """Return the log with this label, which need not exist in the store yet."""
        with self._lock:
            backend, logs = self._connect(), self._logs
            log = logs[label.name] = logs.get(label.name) or Log(backend, label, self._new_view)
            logs.move_to_end(label.name)
            size = sum(one.size for one in logs.values())
            while len(logs) > (_FEWEST_LOGS if size > _MOST_BYTES else _MOST_LOGS):
                size -= logs.popitem(last=False)[1].size
            return log

    @waits_out_outages
    def names_in(self, group: str) -> list[str]:
        """Return the names of the logs in a group."""
        with self._lock:
            backend = self._connect()

        def name_of(ref: str) -> str | None:
            current = backend.agent(ref).read_head(or_log=True)
            return current.manifest.tags["name"] if current else None

        return list(filter(None, at_once(name_of, group_members(backend.store, backend.keys, group))))

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _connect(self) -> Backend:
        override = backend_override()
        if self._backend is None or override is not self._override:
            self._disconnect()
            policy()
            self._backend, self._override = open_backend(), override
        return self._backend

    def _disconnect(self) -> None:
        backend, self._backend = self._backend, None
        self._logs.clear()
        if backend:
            backend.close()


async def writing(write: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `write` in a thread. In an agent, first flush the outcomes that the write may build on.

    Otherwise, once Redis was lost, the log could be past a call that the agent still has to settle.
    """
    if (tracker := current_tracker()) and tracker.dropped:
        raise Dropped  # The framework takes a hibernation for a cancel, and would save that.
    if tracker and (copy := current_copy.get()).is_ahead:
        await asyncio.get_running_loop().create_task(copy.flush(), context=outside_agent())
    return await asyncio.to_thread(write, *args, **kwargs)
