"""Keep a sleeper's late objects in this process: those that a global took in after the import.

No other process has them, so there they wake as copies. Here the sleeper and the global share them again.
"""

import sys
import threading
from collections import OrderedDict

_MOST_SLEEPERS = 10_000
_HELD_ONCE = max(map(sys.getrefcount, [object()]))

_by_agent: OrderedDict[str, tuple[str, list[object]]] = OrderedDict()  # With the snapshot that has them.
_lock = threading.Lock()


class LateObjects:
    """The late objects of one agent's latest snapshot, by number."""

    def __init__(self) -> None:
        self.objects: list[object] = []
        self._agent: str | None = None

    def recall(self, agent: str, snapshot: str) -> None:
        """Take up the objects that this process kept for this very agent and snapshot.

        A fork is another agent, and a rollback has another snapshot, so each of those gets copies.
        """
        name, objects = _by_agent.get(agent, ("", []))
        self._agent, self.objects = agent, objects if name == snapshot else []

    def remember(self, snapshot: str, objects: list[object]) -> None:
        """Keep the objects of a new snapshot, in place of those of the last one."""
        self.objects = objects
        if self._agent and (objects or _by_agent):
            with _lock:
                _by_agent.pop(self._agent, None)
                _evict_oldest()
                if objects:
                    _by_agent[self._agent] = snapshot, objects


def _evict_oldest() -> None:
    """Drop the oldest entries if there are too many, or if nothing else holds their objects any more."""
    for _ in range(min(2, len(_by_agent))):
        agent, entry = _by_agent.popitem(last=False)
        if len(_by_agent) < _MOST_SLEEPERS and max(map(sys.getrefcount, entry[1])) > _HELD_ONCE:
            _by_agent[agent] = entry
