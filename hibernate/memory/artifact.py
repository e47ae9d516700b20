"""A large value that is stored once."""

from typing import Generic, TypeVar

from hibernate.runtime.loading import load_off_loop
from hibernate.runtime.stack import dump_value, type_name
from hibernate.snapshot.chunks import MAX_CHUNK_BYTES
from hibernate.snapshot.lazy import Frozen, Lazy, freeze
from hibernate.snapshot.parcels import open_single

T = TypeVar("T")


class Artifact(Lazy, Generic[T]):
    """A copy of `value` as it is now. Once an agent has saved it, it takes no memory until it is loaded."""

    _content: Frozen

    def __init__(self, value: T) -> None:
        parcel = dump_value(value, "The artifact's value", inline_bytes=MAX_CHUNK_BYTES)
        self._content = freeze(parcel, type_name(type(value)))

    @property
    def size(self) -> int:
        """In bytes, before compression."""
        return self._content.size

    async def load(self) -> T:
        """A new copy of the value each time. This is not a boundary."""
        value: T = await load_off_loop(lambda: open_single(self._content.ref).unwrap())
        return value

    def __repr__(self) -> str:
        return f"<Artifact of {self._content.type_name}: {self.size:,} bytes>"
