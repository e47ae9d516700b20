"""Read and write one agent's replies in the store."""

from collections.abc import Iterator

from hibernate.storage.stored_inbox import Owner


class StoredReplies:
    """An object for each request that was answered, named by the id of its message. The methods block."""

    def __init__(self, agent: Owner) -> None:
        self._agent, self._store = agent, agent.store

    def add(self, id: str, data: bytes) -> bool:
        """Store a reply, and return True, unless the request has one."""
        sealed = self._agent.seal(f"replies/{id}", data)
        return bool(self._store.put(f"{self._agent.folder}/replies/{id}", sealed, replacing=None))

    def read(self, id: str) -> bytes | None:
        found = self._store.get(f"{self._agent.folder}/replies/{id}")
        return found and self._agent.open(f"replies/{id}", found.data)

    def all(self) -> Iterator[tuple[str, bytes]]:
        for id in self._store.children(f"{self._agent.folder}/replies"):
            if data := self.read(id):
                yield id, data
