"""What hibernate needs from a durable store."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol


class Stored(NamedTuple):
    data: bytes
    etag: str


class Store(Protocol):
    """Every method raises `StoreUnavailable` if it cannot tell, and is safe to call again."""

    def get(self, key: str) -> Stored | None: ...

    def get_range(self, key: str, start: int, size: int) -> bytes | None:
        """Shorter than `size` if the object is."""

    def put(self, key: str, data: bytes, *, replacing: str | None) -> str | None:
        """Write if the object's ETag is `replacing`, or with None if there is no object.

        Gives the new ETag, or None if the condition failed. Finding these very bytes counts as
        success, since an earlier try whose reply was lost may have written them.
        """

    def delete(self, key: str) -> None: ...

    def delete_history(self, prefix: str) -> None:
        """Remove what is left of replaced and deleted objects whose keys begin so, such as old versions."""

    def children(self, folder: str, *, after: str = "") -> Iterator[str]:
        """The names directly under `folder`, in order."""


def open_store(url: str) -> Store:
    if url.startswith("s3://"):
        from hibernate.store.objects.s3 import S3Store  # Importing boto3 takes a fifth of a second.

        return S3Store(url)
    from hibernate.store.objects.folder import FolderStore

    return FolderStore(url)
