"""Read and change the rules for nightly hibernation, and work out until when they keep an agent asleep."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from hibernate import log
from hibernate.control.schedule import SCHEDULE_AGENT
from hibernate.errors import BadArgument, NewerFormat, RedisUnavailable, UnreadableState
from hibernate.keys.keyring import Keys, read_from_vault
from hibernate.model.manifest import Manifest
from hibernate.model.nightly import NightlyEntry, NightlyRules
from hibernate.storage.backend import Backend
from hibernate.store.objects.interface import Store
from hibernate.timing import Window, to_datetime, to_milliseconds

NIGHTLY = "nightly"
_MOST_RULES = 1000
_REREAD_SECONDS = 60  # Redis announces changes at once. This is in case it loses an announcement.


def read_rules(backend: Backend) -> tuple[NightlyRules, str | None]:
    """Return the rules, and the ETag of their object."""
    stored = read_from_vault(backend.store, backend.keys, NIGHTLY, NIGHTLY)
    if stored is None:
        return NightlyRules(), None
    return NightlyRules.from_bytes(stored.data), stored.etag


def change_rules(backend: Backend, change: Callable[[dict[str, NightlyEntry]], object]) -> None:
    """Apply `change` to the rules by id, and announce that. `change` is called again after a lost race."""
    while True:
        document, etag = read_rules(backend)
        change(document.rules)
        if len(document.rules) > _MOST_RULES:
            raise BadArgument(f"There are {_MOST_RULES:,} nightly rules already. Remove one first.")
        # By the clock too, so that it still rises after the store is restored from a backup.
        document.generation = max(document.generation + 1, backend.cache.now_ms())
        if backend.store.put(NIGHTLY, backend.keys.vault.seal(document.to_bytes(), NIGHTLY), replacing=etag):
            return backend.cache.announce_nightly(document.generation)


def reseal_rules(store: Store, keys: Keys) -> None:
    """Seal the rules under the newest vault key.

    This writes even if there are none, so that a racing change under an old key fails and is made again.
    """
    while True:
        data, etag = read_from_vault(store, keys, NIGHTLY, NIGHTLY) or (NightlyRules().to_bytes(), None)
        if store.put(NIGHTLY, keys.vault.seal(data, NIGHTLY), replacing=etag):
            return


class Night(NamedTuple):
    """A nightly hibernation that applies to one agent now."""

    wake_at_ms: int
    generation: int  # The generation of the rules that decided it.
    reason: str


class _Rule:
    def __init__(self, id: str, entry: NightlyEntry) -> None:
        self.id, self.entry, self._window = id, entry, Window(entry.hours, entry.tz)
        self._asked_ms = self._start_ms = self._end_ms = 0
        self.spread_ms = 0.0

    def end_ms(self, manifest: Manifest, now_ms: int) -> int | None:
        """Return when the window ends, or None unless the agent matches and the window is under way."""
        if (
            self.entry.agent not in (None, manifest.agent)
            or not self.entry.tags.items() <= manifest.tags.items()
        ):
            return None
        if not self._asked_ms <= now_ms < self._end_ms:
            spans = self._window.spans(to_datetime(now_ms))
            moments = (*next(spans), next(spans).start)
            self._start_ms, self._end_ms, next_ms = (to_milliseconds(one, "A window") for one in moments)
            # Without this limit, the last agent to wake would find the next window begun, every day.
            self.spread_ms = min(self.entry.spread_seconds * 1000, (next_ms - self._end_ms) / 2)
            self._asked_ms = now_ms
        return self._end_ms if now_ms >= self._start_ms else None


class Nightly:
    """One worker's copy of the rules."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._known: tuple[int, list[_Rule]] = (-1, [])  # With their generation.
        self._announced = 0
        self._read_at = -math.inf
        self._lock = threading.Lock()
        self._newer: NewerFormat | None = None

    def refuse_if_newer(self) -> None:
        """Raise `NewerFormat` if the rules have a newer format, since any of them might stop an agent."""
        if self._newer:
            raise NewerFormat(f"The nightly rules cannot be read. {self._newer}")

    def hear_of(self, generation: int) -> None:
        """Take note of the generation that Redis has announced."""
        self._announced = generation

    @property
    def is_behind(self) -> bool:
        return self._announced > self._known[0]

    @property
    def is_old(self) -> bool:
        # A Redis in this process never hears of another process's change.
        return time.monotonic() > self._read_at + (1 if self._backend.in_process else _REREAD_SECONDS)

    def refresh(self) -> None:
        """Read the rules again if they are behind or old. This blocks."""
        with self._lock:
            if not (self.is_behind or self.is_old):
                return
            announced, (generation, rules) = self._announced, self._known
            try:
                document, _ = read_rules(self._backend)
                generation, rules = document.generation, [_Rule(*pair) for pair in document.rules.items()]
                self._newer = None
            except NewerFormat as error:
                self._newer = error
            except (UnreadableState, BadArgument) as error:
                log.error(
                    "nightly_unreadable",
                    "The nightly rules cannot be read, so those that were known still hold. %(problem)s",
                    error=error,
                )
            self._known, self._read_at = (max(generation, announced), rules), time.monotonic()
        if generation > announced:
            with contextlib.suppress(RedisUnavailable):
                self._backend.cache.announce_nightly(generation)

    def night(self, manifest: Manifest, ref: str, now_ms: int) -> Night | None:
        """Return the nightly hibernation that the agent is in now, if any. The rule that ends last wins."""
        generation, rules = self._known
        if (
            manifest.agent == SCHEDULE_AGENT
        ):  # It fires on time, and the rules hold the agents that it starts.
            return None
        ends = [(end_ms, rule) for rule in rules if (end_ms := rule.end_ms(manifest, now_ms))]
        if not ends:
            return None
        end_ms, rule = max(ends, key=lambda pair: pair[0])
        share = int(ref[:8], 16) / 16**8  # Its place among those that wake when the window ends.
        reason = f"Nightly hibernation, {rule.entry.hours} {rule.entry.tz} (rule {rule.id})."
        return Night(end_ms + round(share * rule.spread_ms), generation, reason)
