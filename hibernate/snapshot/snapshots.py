"""Save an agent's whole state again and again, writing only what changed.

Long strings and buffers go to a table, and histories and artifacts are references. The pickle that is
left, the skeleton, is saved as a delta, followed by the names of the chunks that it uses.
"""

import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from hibernate.snapshot.chunks import Keeper, Ref, Source
from hibernate.snapshot.parcels import PickleFile
from hibernate.snapshot.pickling import LinkingPickler, Links, Needs, Shared, Unpickler, check_size
from hibernate.snapshot.revisions import Revisions
from hibernate.snapshot.values import BLOCK_BYTES, SHORTEST, Key, SavedValues, Value, ValueTable, block_digest

MAX_SNAPSHOT_BYTES = 2**30

# The id of a value that was cut up: its form, then the numbers of its blocks.
Cut = tuple[Any, ...]
Cuts = dict[int, tuple[object, Cut]]  # By the value's id(), which keeping the value reserves.
_STR, _BYTES, _BYTEARRAY = "str", "bytes", "bytearray"
_LEFT_OUT = frozenset((bytearray, pickle.PickleBuffer, Ref))


class Draft:
    """A state that has been pickled. It changes nothing until it is saved."""

    def __init__(self, state: object, shared: Shared, table: ValueTable, earlier_cuts: Cuts) -> None:
        self._table, self._numbers, self._earlier_cuts = table, table.numbers, earlier_cuts
        self.links = Links(shared)
        self.used: set[int] = set()
        self.new: dict[Key, Value] = {}
        self.cuts: Cuts = {}
        self._new_numbers: dict[Key, int] = {}
        self._cut_bytes = self._new_bytes = 0
        file = PickleFile(MAX_SNAPSHOT_BYTES)
        pickler = LinkingPickler(file, self.links, self._id_finder())
        self.needs = pickler.pickle(state)
        if file.size + self._cut_bytes + self._new_bytes + table.size > MAX_SNAPSHOT_BYTES:
            check_size(
                file.size + self._cut_bytes + self._new_bytes + table.size_of(self.used), MAX_SNAPSHOT_BYTES
            )
        self.skeleton = b"".join(file.blocks)
        pickler.try_new_types(lambda: _Trial(self, shared).unpickle())

    def _id_finder(self) -> Callable[[Any], object]:
        """Its result is called for every object in the state, so it looks nothing up twice."""
        number_of, use, shared = self._numbers.get, self.used.add, self.links.shared_names

        def id_of(value: Any) -> object:
            kind = type(value)
            if kind is str or kind is bytes:
                if len(value) < SHORTEST:
                    return None
                if len(value) > BLOCK_BYTES:
                    return self._cut(value, len(value))
                if (number := number_of(value)) is None:
                    return self._add(value, value)
                use(number)
                return number
            if kind in _LEFT_OUT or (shared and id(value) in shared):
                if (link := self.links.id_of(value)) is not None:
                    return link
                size = memoryview(value).nbytes
                return self._cut(value, size) if size >= SHORTEST else None
            return None

        return id_of

    def _add(self, key: Key, value: Value) -> int:
        if key not in self.new:
            self._new_numbers[key] = self._table.count + len(self.new)
            self.new[key] = value
            self._new_bytes += 0 if isinstance(key, int) else len(value)
        return self._new_numbers[key]

    def _cut(self, value: Any, size: int) -> Cut:
        """The same tuple each time, which the pickle then shares, so aliases stay aliases."""
        if id(value) not in self.cuts:
            self._cut_bytes += size
            check_size(self._cut_bytes, MAX_SNAPSHOT_BYTES)
            _, cut = self._earlier_cuts.get(id(value), (None, ()))
            if cut and self._table.holds(cut[1:]):
                self.used.update(cut[1:])
            else:
                cut = self._cut_afresh(value)
            self.cuts[id(value)] = value, cut
        return self.cuts[id(value)][1]

    def _cut_afresh(self, value: Any) -> Cut:
        data = value.encode("utf-8", "surrogatepass") if type(value) is str else value
        view, numbers = pickle.PickleBuffer(data).raw(), []
        for start in range(0, len(view), BLOCK_BYTES):
            block = view[start : start + BLOCK_BYTES]
            key = block_digest(block)
            if (number := self._numbers.get(key)) is None:
                # A read-only array may be a view of one that is not.
                number = self._add(key, block if type(data) is bytes else bytes(block))
            self.used.add(number)
            numbers.append(number)
        return (_STR if type(value) is str else _BYTES if view.readonly else _BYTEARRAY), *numbers


class _Trial(Unpickler):
    """Loads a draft, with the very strings and buffers that it left out."""

    def __init__(self, draft: Draft, shared: Shared) -> None:
        self._values: dict[object, object] = {number: key for key, number in draft._numbers.items()}
        self._values.update((number, key) for key, number in draft._new_numbers.items())
        self._values.update((cut, _stand_in(value, cut)) for value, cut in draft.cuts.values())
        super().__init__(io.BytesIO(draft.skeleton), draft.needs, shared, list(draft.links.refs))

    def persistent_load(self, id: Any) -> object:
        return self._values[id] if id in self._values else super().persistent_load(id)


def _stand_in(value: Any, cut: Cut) -> object:
    """A class's own loading code may change or keep a buffer, so it does not get the live one."""
    if type(value) in (str, bytes):
        return value
    return (bytes if cut[0] == _BYTES else bytearray)(pickle.PickleBuffer(value).raw())


class _Loader(Unpickler):
    def __init__(
        self, skeleton: bytes, needs: Needs, shared: Shared, refs: Sequence[Ref], values: SavedValues
    ) -> None:
        self._values = values
        self.joined: dict[int, tuple[object, Cut]] = {}
        super().__init__(io.BytesIO(skeleton), needs, shared, refs)

    def persistent_load(self, saved: Any) -> object:
        if isinstance(saved, tuple):
            if id(saved) not in self.joined:
                blocks = [self._values.take(number, is_block=True) for number in saved[1:]]
                data = (bytearray() if saved[0] == _BYTEARRAY else b"").join(blocks)
                self.joined[id(saved)] = (
                    data.decode("utf-8", "surrogatepass") if saved[0] == _STR else data,
                    saved,
                )
            return self.joined[id(saved)][0]
        if isinstance(saved, int) and saved >= 0:
            return self._values.take(saved, is_block=False)
        return super().persistent_load(saved)


class Saved:
    """A snapshot that has been read, but not unpickled."""

    def __init__(self, body: bytes) -> None:
        start = len(body) - 4 - int.from_bytes(body[-4:])
        needs, values, refs = body[start:-4].decode().split("\n")
        self.body, self.needs = body, Needs.from_text(needs)
        self.value_chunks, self.refs = values.split(), refs.split()


class Snapshots:
    """The successive snapshots of one agent."""

    def __init__(self) -> None:
        self._revisions, self._table = Revisions("snapshot"), ValueTable()
        self._cuts: Cuts = {}  # Of immutable values only, which need not be looked at again.
        self.uses: list[str] = []  # The chunks that the latest one needs, beside its own deltas.

    def draft(self, state: object, shared: Shared) -> Draft:
        """Raises `CannotSave`."""
        self._table.retire_wasteful_chunks()
        return Draft(state, shared, self._table, self._cuts)

    def save(self, sink: Keeper, draft: Draft) -> str:
        """`draft` is the latest one."""
        refs = [sink.keep(ref) for ref in draft.links.refs]
        self._table.update(sink, draft.used, draft.new)
        self._remember(list(draft.cuts.values()))
        values = self._table.chunks
        self.uses = values + refs
        trailer = "\n".join((draft.needs.to_text(), " ".join(values), " ".join(refs))).encode()
        return self._revisions.add(sink, b"".join((draft.skeleton, trailer, len(trailer).to_bytes(4))))

    def read(self, source: Source, name: str) -> Saved:
        """Blocks. Later snapshots go on from this one."""
        saved = Saved(self._revisions.load(source, name))
        self.uses = saved.value_chunks + saved.refs
        return saved

    def read_values(self, source: Source, saved: Saved) -> SavedValues:
        """Blocks."""
        self._table = ValueTable()
        return self._table.read(source, saved.value_chunks)

    def load(self, source: Source, saved: Saved, values: SavedValues, shared: Shared) -> Any:
        """The state."""
        loader = _Loader(saved.body, saved.needs, shared, list(map(source.ref, saved.refs)), values)
        state = loader.unpickle()
        self._remember(list(loader.joined.values()))
        return state

    def _remember(self, cuts: list[tuple[object, Cut]]) -> None:
        self._cuts = {id(value): (value, cut) for value, cut in cuts if type(value) in (str, bytes)}
