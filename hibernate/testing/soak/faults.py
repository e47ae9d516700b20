"""The faults that a seed plans, and how each is inflicted on the soak's own servers and workers."""

import random
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from hibernate.testing.soak.options import LEASE_SECONDS, Options
from hibernate.testing.soak.shared_state import TRAPS
from hibernate.testing.soak.site import Site
from hibernate.testing.soak.worker_pool import WorkerPool

# How many faults of each kind there are in 21 days of 200 agents, and how many at least.
_RATES = {
    "kill_at_store": (100, 2),
    "kill_before_effect": (40, 1),
    "kill_after_effect": (60, 2),
    "kill_anywhere": (40, 1),
    "kill_storm": (2, 0),
    "freeze_at_store": (10, 1),
    "freeze_before_effect": (6, 1),
    "freeze_after_effect": (6, 1),
    "redis_killed": (6, 1),
    "redis_emptied": (6, 1),
    "redis_rolled_back": (6, 1),
    "store_down": (6, 1),
    "store_slow": (6, 1),
    "replies_lost": (12, 1),
}
_LAST_SHARE = 0.95  # No fault is planned after this share of the soak.
# A third death in a row sends agents to side processes, which are slow to start. Only a storm does that.
_KILLS_UNTIL_IDLE, _KILLS_IN_A_STORM = 2, 4


class Fault(NamedTuple):
    """A fault that is planned for a time on the soak's clock."""

    at_ms: int
    kind: str
    seed: int  # For its details, which then do not depend on when other faults drew theirs.


def plan_faults(options: Options, origin_ms: int) -> list[Fault]:
    """Return the faults that the seed plans, in order of time."""
    chance = random.Random(f"{options.seed} faults")
    scale = options.days / 21 * min(options.agents / 200, 1)
    return sorted(
        Fault(
            origin_ms + round(chance.uniform(0, _LAST_SHARE) * options.span_ms), kind, chance.getrandbits(32)
        )
        for kind, (count, least) in _RATES.items()
        for _ in range(max(round(count * scale), least))
    )


class FaultInjector:
    """Inflict the planned faults as they fall due.

    A fault that lasts is a generator, named for its kind, which yields the real seconds until its next move.
    """

    def __init__(self, site: Site, pool: WorkerPool, planned: list[Fault]) -> None:
        self._site, self._shared, self._pool = site, site.shared, pool
        self._planned = deque(planned)
        # Each part (Redis, the store, a trap) has one fault at a time, so that they do not undo each other.
        self._waiting: dict[str, deque[Fault]] = {}
        self._lasting: dict[str, tuple[float, Iterator[float]]] = {}

    @property
    def is_at_work(self) -> bool:
        """True while a fault is under way."""
        return bool(self._lasting)

    def note_idle(self) -> None:
        """Allow kills again, now that the fleet has recovered from the last ones."""
        self._shared.kills_allowed = _KILLS_UNTIL_IDLE

    def tick(self) -> None:
        """Begin the faults that are due, and move on those that are under way."""
        while self._planned and self._planned[0].at_ms <= self._shared.now_ms():
            fault = self._planned.popleft()
            part = fault.kind if fault.kind in TRAPS else fault.kind.partition("_")[0]
            self._waiting.setdefault(part, deque()).append(fault)
        for part, waiting in self._waiting.items():
            if waiting and part in TRAPS and not getattr(self._shared, part):
                most = 40 if part.endswith("store") else 3
                setattr(self._shared, part, random.Random(waiting.popleft().seed).randint(1, most))
            elif waiting and part not in TRAPS and part not in self._lasting and self._may_begin(part):
                fault = waiting.popleft()
                inflict: Callable[[random.Random], Iterator[float]] = getattr(self, f"_{fault.kind}")
                self._lasting[part] = 0, inflict(random.Random(fault.seed))
        for part, (next_at, moves) in list(self._lasting.items()):
            if time.monotonic() >= next_at:
                del self._lasting[part]
                if (seconds := next(moves, None)) is not None:
                    self._lasting[part] = time.monotonic() + seconds, moves

    def _may_begin(self, part: str) -> bool:
        return part != "kill" or self._shared.kills_allowed > 0

    def _begin_soon(self, kind: str, chance: random.Random) -> Iterator[float]:
        """Wait a moment and note the fault. The clock has just moved, so agents will then be at work."""
        yield chance.uniform(0, 0.2)
        self._site.note_fault(kind)

    def _kill_anywhere(self, chance: random.Random) -> Iterator[float]:
        yield chance.uniform(0, 0.2)
        self._shared.kills_allowed -= 1
        self._pool.kill_one()

    def _kill_storm(self, chance: random.Random) -> Iterator[float]:
        for _ in range(_KILLS_IN_A_STORM):
            self._shared.kills_allowed, self._shared.kill_at_store = 1, chance.randint(1, 3)
            yield 1.5 * LEASE_SECONDS

    def _redis_killed(self, chance: random.Random) -> Iterator[float]:
        self._site.redis.save()  # It loses its last moments, as with `appendfsync everysec`.
        yield from self._redis_rolled_back(chance, "redis_killed")

    def _redis_rolled_back(self, chance: random.Random, kind: str = "redis_rolled_back") -> Iterator[float]:
        """Kill Redis, and start it again from the copy that the last sample saved."""
        yield from self._begin_soon(kind, chance)
        self._site.redis.kill()
        yield chance.uniform(0, 1.5) * LEASE_SECONDS
        self._site.redis.start()

    def _redis_emptied(self, chance: random.Random) -> Iterator[float]:
        yield from self._begin_soon("redis_emptied", chance)
        self._site.redis.empty()

    def _store_down(self, chance: random.Random) -> Iterator[float]:
        yield from self._begin_soon("store_down", chance)
        if minio := self._site.minio:
            minio.kill()
        self._shared.store_is_down = not minio
        yield chance.uniform(0.3, 2) * LEASE_SECONDS
        self._shared.store_is_down = False
        if minio:
            minio.start()

    def _store_slow(self, chance: random.Random) -> Iterator[float]:
        self._site.note_fault("store_slow")
        self._shared.store_delay_seconds = chance.uniform(0.1, 1.5) * LEASE_SECONDS
        yield chance.uniform(1, 2) * LEASE_SECONDS
        self._shared.store_delay_seconds = 0

    def _replies_lost(self, chance: random.Random) -> Iterator[float]:
        self._site.note_fault("replies_lost")
        self._shared.redis_loss, self._shared.store_loss = chance.uniform(0.05, 0.3), chance.uniform(0.1, 0.4)
        yield chance.uniform(0.5, 1.5) * LEASE_SECONDS
        self._shared.redis_loss = self._shared.store_loss = 0
