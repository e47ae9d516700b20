"""A large value that is stored once."""

from typing import Any, Generic, TypeVar

from hibernate.runtime.state.context import load_off_loop
from hibernate.snapshot.chunks import MAX_CHUNK_BYTES
from hibernate.snapshot.dump import dump_content, type_name
from hibernate.snapshot.lazy import Frozen, Lazy
from hibernate.snapshot.parcels import bundle, open_single

T = TypeVar("T")
_OWN_FIELDS = ("_content", "__orig_class__")


class Artifact(Lazy, Generic[T]):
    """A copy of `value` as it is now. Once an agent has saved it, it takes no memory until it is loaded."""

    _content: Frozen

    def __init__(self, value: T) -> None:
        parcel, digest = dump_content(value, "The artifact's value", MAX_CHUNK_BYTES)
        self._content = Frozen(bundle("artifact", [parcel]), type_name(type(value)), parcel.size, digest)

    @property
    def size(self) -> int:
        """The size of the value in bytes, before compression."""
        return self._content.size

    async def load(self) -> T:
        """Return a new copy of the value. This is not a boundary."""
        value: T = await load_off_loop(lambda: open_single(self._content.ref).unwrap())
        return value

    def __getstate__(self) -> tuple[Any, ...]:
        """Return a flat tuple, since an agent may hold thousands and each is pickled at every step."""
        others = {name: value for name, value in vars(self).items() if name not in _OWN_FIELDS}
        return *self._content, others or None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        vars(self).update(state[-1] or {}, _content=Frozen._make(state[:-1]))

    def __repr__(self) -> str:
        return f"<Artifact of {self._content.type_name}: {self.size:,} bytes>"
