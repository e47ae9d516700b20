"""Derive each call's idempotency key, so that the call gets the same one after a backup is restored."""

import hashlib
import secrets
import uuid
from collections.abc import Iterable, Mapping

from hibernate.model.manifest import Origin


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
        self._next: dict[tuple[str, str], int] = {}
        for tool, origin in used:
            if origin:
                task, number = origin
                self._next[task, tool] = max(self._next.get((task, tool), 0), number + 1)

    def draw(self, path: str, tool: str) -> tuple[str, Origin]:
        """Return the key of a new call, and what it was derived from."""
        task = path and hashlib.sha256(ascii(path).encode()).hexdigest()[:16]
        number = self._next.get((task, tool), self._counts.get(tool, 0))
        self._next[task, tool] = number + 1
        return str(uuid.UUID(derive(self.seed, task, tool, number), version=4)), (task, number)

    def restart(self) -> dict[str, int]:
        """Forget the tasks, whose paths recur after a snapshot, and return the counts to save with it."""
        counts = self._counts = dict(self._counts)
        for (_, tool), number in self._next.items():
            counts[tool] = max(counts.get(tool, 0), number)
        self._next.clear()
        return counts
