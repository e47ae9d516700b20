"""The index of the agents that wait for an approval, by the time of each one's oldest request."""

from hibernate.store.redis.connection import reporting
from hibernate.store.redis.index import IndexIsShort
from hibernate.store.redis.scripts import Scripts


class Approvals:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts

    def set(self, ref: str, since_ms: int | None, *, lease: str = "", head: str = "") -> None:
        """List the agent, or with None take it out.

        Only the holder of its `lease` may, or else someone who has read the `head` that Redis knows of.
        """
        self._scripts.run("list_approvals", ref, since_ms, lease, head)

    def count(self) -> int:
        """Return how many agents may wait."""
        with reporting():
            return int(self._scripts.redis.zcard(self._scripts.prefix + "approvals"))

    def refs(self, identity: str) -> list[str]:
        """Return the agents that may wait, oldest request first. Raise `IndexIsShort` during a rebuild."""
        prefix = self._scripts.prefix
        with reporting(), self._scripts.redis.pipeline() as pipeline:
            pipeline.zscore(prefix + "due", f"rebuilt {identity}").zrange(prefix + "approvals", 0, -1)
            is_rebuilt, refs = pipeline.execute()
        if not is_rebuilt:
            raise IndexIsShort
        return [ref.decode() for ref in refs]
