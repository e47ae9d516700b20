"""Tell whether this worker can use the store and, if it cannot, whether another can."""

import contextlib
import secrets
import threading
import time
from collections.abc import Iterator, Sequence, Set

from hibernate.errors import RedisUnavailable, StoreUnavailable
from hibernate.storage.backend import Backend

_LONGEST_PAUSE_SECONDS = 2  # Between two tries at a request.


class StoreHealth:
    """A worker counts as unable once one request has kept failing for a whole lease.

    It then asks, through Redis, for the others to try the store. So an idle worker makes no requests until
    then, and nothing is handed over in an outage that all of them share.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend, self._patience = backend, backend.settings.lease_seconds
        self._failing: dict[object, str | None] = {}  # The agent of each request.
        self._last_error, self._unable_until = "", 0.0
        self._probe_error: str | None = None
        self.served_by_others: frozenset[str] = frozenset()  # Queues, and only while this one is unable.

    def note_failure(self, request: object, ref: str | None, error: StoreUnavailable, began: float) -> None:
        """Note that a request has failed, and will be tried again."""
        now, self._last_error = time.monotonic(), str(error)
        self._failing[request] = ref
        if now - began >= self._patience:
            self._unable_until = now + self._patience + _LONGEST_PAUSE_SECONDS

    def note_end(self, request: object) -> None:
        self._failing.pop(request, None)

    @property
    def problem(self) -> str | None:
        """Why this worker cannot use the store, if it cannot."""
        return self._last_error if time.monotonic() < self._unable_until else self._probe_error

    def should_take_jobs(self, queues: Set[str]) -> bool:
        """Tell whether an agent of these queues has a better chance here than on its queue."""
        return not (self._probe_error or queues <= self.served_by_others)

    def waiting_agents(self) -> set[str | None]:
        """Return the refs of the agents that have a request which is failing."""
        return set(self._failing.values())

    @contextlib.contextmanager
    def checking(self, queues: Sequence[str]) -> Iterator[None]:
        """Keep `served_by_others` up to date during the block, and answer other workers' doubts."""
        stopping = threading.Event()

        def repeat() -> None:
            while not stopping.wait(self._patience / 5):
                with contextlib.suppress(RedisUnavailable):
                    self._check(queues)

        threading.Thread(target=repeat, name="hibernate-store-health", daemon=True).start()
        try:
            yield
        finally:
            stopping.set()

    def _check(self, queues: Sequence[str]) -> None:
        gauges, for_ms = self._backend.cache.gauges, round(self._patience * 500)
        if not (self.problem or gauges.is_store_doubted()):
            self.served_by_others, self._backend.store_problem = frozenset(), None
            return
        self._probe_error = self._probe()
        self._backend.store_problem = self.problem
        self.served_by_others = frozenset(gauges.doubt_store(queues, for_ms) if self.problem else ())
        if not (self.problem or self._failing):
            gauges.vouch_for_store(queues, for_ms)

    def _probe(self) -> str | None:
        store, key = self._backend.store, f"probes/{secrets.token_hex(8)}"
        try:
            store.put(key, b"", replacing=None)
            store.get(key)
        except StoreUnavailable as error:
            return str(error)
        with contextlib.suppress(StoreUnavailable):  # No wake waits for a delete.
            store.delete(key)
        return None
