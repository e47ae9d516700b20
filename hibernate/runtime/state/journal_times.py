"""Record what `hibernate.now()` gave since the last snapshot, so that a replay gets the same times."""

import bisect
import threading
from collections import defaultdict
from collections.abc import Iterable

from hibernate.tasks.paths import TaskPath, current_path, find_part, outside_frameworks

# By place: pairs of a time in milliseconds and how many readings there were up to the last that gave it.
Readings = dict[str, list[tuple[int, int]]]


class Times:
    """The readings of the clock. Each is known by its task's last boundary, so none follows a later one."""

    def __init__(self, recorded: Iterable[Readings]) -> None:
        self._all: Readings = defaultdict(list)
        self._first_unsaved: dict[str, int] = {}
        self._lock = threading.Lock()
        for readings in recorded:
            for place, runs in readings.items():
                self._all[place] += runs

    def read(self, now_ms: int) -> int:
        """Return the time that an earlier wake read here, or else record and return `now_ms`."""
        if (path := current_path()) is None or (place := _place_of(path)) is None:
            return now_ms
        count = path.readings[1] + 1 if path.readings[0] == place else 1
        path.readings = place, count
        with self._lock:
            runs = self._all[place]
            if runs and count <= runs[-1][1]:
                return runs[bisect.bisect_left(runs, count, key=lambda run: run[1])][0]
            # A loop that only watches the clock would otherwise fill the journal.
            if len(runs) > self._first_unsaved.setdefault(place, len(runs)) and runs[-1][0] == now_ms:
                runs.pop()
            runs.append((now_ms, count))
        return now_ms

    def take_unsaved(self) -> Readings:
        with self._lock:
            firsts, self._first_unsaved = self._first_unsaved, {}
            return {place: self._all[place][first:] for place, first in firsts.items()}


def _place_of(path: TaskPath) -> str | None:
    finder = find_part.get()
    if finder is outside_frameworks:
        return path.last_slot or path.within(None)
    if (part := finder()) is None:  # Between its parts, a framework does not run its code again.
        return None
    return path.last_slot if f"@{part.name}." in path.last_slot else f"{part.name} {path.within(part)}"
