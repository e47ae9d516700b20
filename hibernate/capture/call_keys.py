"""Derive each call's idempotency key, so that the call gets the same one after a backup is restored."""

import hashlib
import secrets
import uuid
from collections.abc import Iterable, Mapping

from hibernate.model.manifest import Origin

Counts = dict[str, int]  # By tool, the number of its next call.


def new_seed() -> str:
    return secrets.token_hex(16)


def derive(seed: str, *parts: object) -> str:
    """Return 32 hexadecimal digits that only the holder of the seed can work out."""
    return hashlib.blake2b(ascii(parts).encode(), key=seed.encode(), digest_size=16).hexdigest()


class CallKeys:
    """Makes keys by counting each tool's calls in each task. No count is used twice, even in a replay."""

    def __init__(
        self, seed: str, counts: Mapping[str, int], used: Iterable[tuple[str, Origin | None]]
    ) -> None:
        """Go on from `counts`, which says where each tool's count begins.

        `used` has the tool and the origin of each call that was made since those counts were saved.
        """
        self.seed, self._counts = seed, counts
        self._next: dict[str, Counts] = {}  # By task.
        self._apart: dict[str, Counts] = {}  # The same, for the tasks that are saved with their own counts.
        self._highest: Counts = {}
        for tool, origin in used:
            if origin:
                self._raise_to(origin[0], {tool: origin[1] + 1})

    def draw(self, path: str, tool: str) -> tuple[str, Origin]:
        """Return the key of a new call, and what it was derived from."""
        task = _digest(path)
        number = self._counts_of(task).get(tool, self._counts.get(tool, 0))
        self._raise_to(task, {tool: number + 1})
        return str(uuid.UUID(derive(self.seed, task, tool, number), version=4)), (task, number)

    def restart(self) -> dict[str, int]:
        """Forget the tasks, whose paths recur after a snapshot, and return the counts to save with it."""
        counts = self._counts = dict(self._counts)
        for tool, number in self._highest.items():
            counts[tool] = max(counts.get(tool, 0), number)
        self._next, self._apart, self._highest = {}, {}, {}
        return counts

    def saved_for(self, path: str) -> Counts:
        """Return the counts to save with one task of several. Those do not depend on when that is done."""
        task = _digest(path)
        return dict(self._apart.setdefault(task, self._next.pop(task, {})))

    def saved(self) -> tuple[Counts, dict[str, Counts]]:
        """Return what else there is to save with several tasks."""
        return dict(self._highest), {task: dict(counts) for task, counts in self._next.items()}

    def restore_for(self, path: str, counts: Counts) -> None:
        self._raise_to(_digest(path), counts)

    def restore(self, highest: Counts, others: dict[str, Counts]) -> None:
        for task, counts in {"of ended tasks": highest, **others}.items():
            self._raise_to(task, counts)
        self._next.pop("of ended tasks", None)

    def forget(self, path: str) -> None:
        """Forget a task that has ended. No other has its path until `restart`."""
        if path and (self._next or self._apart):
            self._next.pop(task := _digest(path), None)
            self._apart.pop(task, None)

    def _counts_of(self, task: str) -> Counts:
        return self._apart[task] if task in self._apart else self._next.setdefault(task, {})

    def _raise_to(self, task: str, counts: Counts) -> None:
        for known in (self._counts_of(task), self._highest):
            for tool, number in counts.items():
                known[tool] = max(known.get(tool, 0), number)


def _digest(path: str) -> str:
    return path and hashlib.sha256(ascii(path).encode()).hexdigest()[:16]
