"""Write and load the skeleton: a state's pickle without long strings, buffers, symbols and references."""

import io
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from types import FunctionType
from typing import Any

from hibernate.redact.swapping import Swap
from hibernate.snapshot.chunks import Ref
from hibernate.snapshot.module_index import index
from hibernate.snapshot.module_links import END, ModuleLinks
from hibernate.snapshot.module_resolver import Lookup
from hibernate.snapshot.parcels import PickleFile
from hibernate.snapshot.pickling import (
    LinkingPickler,
    Links,
    Needs,
    Shared,
    check_size,
    fill_class,
    fill_class_once,
)
from hibernate.snapshot.symbols import MANY_REFERENCES, MOST_SYMBOLS, Symbols
from hibernate.snapshot.unpickling import Unpickler
from hibernate.snapshot.values import BLOCK_BYTES, SHORTEST, Key, SavedValues, Value, ValueTable, block_digest
from hibernate.snapshot.workspace_names import current_owner
from hibernate.snapshot.workspace_paths import PATH_TYPES, reduce_path

MAX_SNAPSHOT_BYTES = 2**30

# The id of a value that was cut up: its form, then the numbers of its blocks.
Cut = tuple[Any, ...]
Cuts = dict[int, tuple[object, Cut]]  # By the value's id(), which keeping the value reserves.
_STR, _BYTES, _BYTEARRAY = "str", "bytes", "bytearray"
_BUFFERS = frozenset((bytearray, pickle.PickleBuffer))
_NAMED = (type, Enum)
_SCALARS = frozenset((int, float, bool, type(None)))
_PLAIN = frozenset((dict, list, tuple))


class _PicklerWithWorkspaces(LinkingPickler):
    def reducer_override(self, value: Any) -> Any:
        owner = current_owner.get() if type(value) in PATH_TYPES else None
        return (owner and reduce_path(value, owner.folder)) or super().reducer_override(value)


class Draft:
    """A state that has been pickled, and changes nothing until it is saved."""

    def __init__(
        self,
        state: object,
        shared: Shared,
        table: ValueTable,
        symbols: Symbols,
        earlier_cuts: Cuts,
        swap: Swap | None,
        modules: ModuleLinks | None,
    ) -> None:
        self.symbols = symbols
        self.late = modules.late if modules else []
        self._table, self._numbers, self._earlier_cuts = table, table.numbers, earlier_cuts
        self.links = Links(shared, modules)
        self.used: set[int] = set()
        self.new: dict[Key, Value] = {}
        self.cuts: Cuts = {}
        self._new_numbers: dict[Key, int] = {}
        self._cut_bytes = self._new_bytes = 0
        file = PickleFile(MAX_SNAPSHOT_BYTES)
        owner = current_owner.get()
        self.has_workspaces = bool(owner and owner.folder)
        kind = _PicklerWithWorkspaces if self.has_workspaces else LinkingPickler
        pickler = kind(file, self.links, self._id_finder(), swap)
        self.needs = pickler.pickle(state)
        if file.size + self._cut_bytes + self._new_bytes + table.size > MAX_SNAPSHOT_BYTES:
            check_size(
                file.size + self._cut_bytes + self._new_bytes + table.size_of(self.used), MAX_SNAPSHOT_BYTES
            )
        self.shared_contents = modules.compared if modules else []
        self.skeleton = b"".join(file.blocks)
        pickler.try_new_types(lambda: _Trial(self, shared).unpickle())

    def texts(self) -> Iterator[Any]:
        """Yield the skeleton, and the strings and bytes that were left out of it."""
        yield self.skeleton
        yield from (
            key for key, number in self._numbers.items() if number in self.used and type(key) is not int
        )
        yield from (key for key in self.new if type(key) is not int)
        yield from (value for value, _ in self.cuts.values() if type(value) is not pickle.PickleBuffer)

    def _id_finder(self) -> Callable[[Any], object]:
        """Return the pickler's `persistent_id`. It runs for every object, so it looks nothing up twice."""
        number_of, use, shared = self._numbers.get, self.used.add, self.links.shared_names
        symbols, symbol_of, definitions = self.symbols, self.symbols.numbers.get, dict[int, int | None]()
        modules = self.links.modules
        of_modules, late = (index.objects, modules.others) if modules else ({}, {})
        link_of = modules.id_of if modules else self.links.id_of

        def id_of(value: Any) -> object:
            kind = type(value)
            if kind is str or kind is bytes:
                if len(value) < SHORTEST:
                    if kind is bytes:
                        return None
                    number = symbol_of(value)
                    is_new = number is None and sys.getrefcount(value) > MANY_REFERENCES
                    return symbols.of_word(value) if is_new else number
                if len(value) > BLOCK_BYTES:
                    return self._cut(value, len(value))
                if (number := number_of(value)) is None:
                    return self._add(value, value)
                use(number)
                return number
            if kind in _SCALARS:
                return None
            if kind is Ref or (key := id(value)) in shared:
                return self.links.id_of(value)
            if (key in of_modules or key in late or value is END) and (link := link_of(value)):
                return link
            if kind in _PLAIN:
                return None
            if kind in _BUFFERS:
                size = memoryview(value).nbytes
                return self._cut(value, size) if size >= SHORTEST else None
            if kind is FunctionType or issubclass(kind, _NAMED):
                # One with a number is kept alive by its module, so no other object takes its id().
                if (number := definitions.get(id(value))) is None:
                    number = definitions[id(value)] = symbols.of_definition(value)
                return number
            return None

        return id_of

    def _add(self, key: Key, value: Value) -> int:
        if key not in self.new:
            self._new_numbers[key] = self._table.count + len(self.new)
            self.new[key] = value
            self._new_bytes += 0 if isinstance(key, int) else len(value)
        return self._new_numbers[key]

    def _cut(self, value: Any, size: int) -> Cut:
        """Return the id of a value that is saved in blocks.

        It is the same tuple each time, which the pickle then shares, so aliases stay aliases.
        """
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


class _SkeletonUnpickler(Unpickler):
    """Loads a skeleton. A subclass supplies the strings and buffers that were left out."""

    def __init__(
        self, skeleton: bytes, needs: Needs, shared: Shared, refs: Sequence[Ref], symbols: Symbols
    ) -> None:
        self._symbols, self._found = symbols, dict[object, object]()
        super().__init__(io.BytesIO(skeleton), needs, shared, refs)
        self.lookup = Lookup(keeps_values=False)

    def persistent_load(self, saved: Any) -> object:
        if type(saved) is tuple:
            return self._join(saved)
        if type(saved) is list:
            return super().persistent_load(saved)
        if saved not in self._found:
            self._found[saved] = self._find(saved)
        return self._found[saved]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return fill_class if found is fill_class_once else found  # A snapshot brings those variables too.

    def _find(self, saved: int | str) -> object:
        if isinstance(saved, str) or saved < 0:
            return super().persistent_load(saved)
        if saved >= MOST_SYMBOLS:
            return self._value(saved)
        symbol = self._symbols.listed[saved]
        return sys.intern(symbol) if isinstance(symbol, str) else self.find_class(*symbol)

    def _value(self, number: int) -> object:
        raise NotImplementedError

    def _join(self, cut: Cut) -> object:
        raise NotImplementedError


class _Trial(_SkeletonUnpickler):
    """Loads a draft, with the very strings and buffers that it left out."""

    def __init__(self, draft: Draft, shared: Shared) -> None:
        self._values: dict[object, object] = {number: key for key, number in draft._numbers.items()}
        self._values.update((number, key) for key, number in draft._new_numbers.items())
        self._values.update((cut, _stand_in(value, cut)) for value, cut in draft.cuts.values())
        super().__init__(draft.skeleton, draft.needs, shared, list(draft.links.refs), draft.symbols)

    def _value(self, number: int) -> object:
        return self._values[number]

    def _join(self, cut: Cut) -> object:
        return self._values[cut]


def _stand_in(value: Any, cut: Cut) -> object:
    """Return a value for a trial load. A buffer is copied, since a class's loading code may change it."""
    if type(value) in (str, bytes):
        return value
    return (bytes if cut[0] == _BYTES else bytearray)(pickle.PickleBuffer(value).raw())


class Loader(_SkeletonUnpickler):
    """Loads a saved skeleton, with the strings and buffers from its chunks."""

    def __init__(
        self,
        skeleton: bytes,
        needs: Needs,
        shared: Shared,
        refs: Sequence[Ref],
        symbols: Symbols,
        values: SavedValues,
    ) -> None:
        self._skeleton, self._values = skeleton, values
        self.joined: dict[int, tuple[object, Cut]] = {}
        super().__init__(skeleton, needs, shared, refs, symbols)

    def unpickle_for_upgrade(self) -> tuple[Any, list[object]]:
        """Return the state, and its objects that do not fit their class, for an upgrade to convert."""
        return self._unpickle(io.BytesIO(self._skeleton))

    def _value(self, number: int) -> object:
        return self._values.take(number, is_block=False)

    def _join(self, cut: Cut) -> object:
        if id(cut) not in self.joined:
            blocks = [self._values.take(number, is_block=True) for number in cut[1:]]
            data = (bytearray() if cut[0] == _BYTEARRAY else b"").join(blocks)
            self.joined[id(cut)] = data.decode("utf-8", "surrogatepass") if cut[0] == _STR else data, cut
        return self.joined[id(cut)][0]
