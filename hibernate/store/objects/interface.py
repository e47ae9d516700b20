"""What hibernate needs from a durable store."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol


class Stored(NamedTuple):
    """An object's bytes, with the ETag that a conditional write needs to replace them."""

    data: bytes
    etag: str


class Store(Protocol):
    """A durable store of objects, with conditional writes.

    Every method is safe to call again, and raises `StoreUnavailable` if it cannot be sure of its answer.
    """

    def get(self, key: str) -> Stored | None:
        """Return the object, or None if there is none."""

    def get_range(self, key: str, start: int, size: int) -> bytes | None:
        """Return `size` bytes from `start`, or fewer if the object ends. Return None if there is none."""

    def put(self, key: str, data: bytes, *, replacing: str | None) -> str | None:
        """Write the object if its ETag is `replacing` or, where that is None, if it does not exist.

        Return the new ETag, or None if the condition failed. Finding these very bytes counts as success,
        since an earlier try whose reply was lost may have written them.
        """

    def delete(self, key: str) -> None:
        """Delete the object, if there is one."""

    def delete_history(self, prefix: str) -> None:
        """Remove what is left of replaced and deleted objects under the prefix, such as old versions."""

    def children(self, folder: str, *, after: str = "") -> Iterator[str]:
        """Yield the names directly under `folder` that sort after `after`, in order."""
