"""Make a digest that equal values share, in every process.

Built-in data goes by `==`, so 1 and 1.0 are equal, and the order of a dict or a set does not count. Any
other object goes by its class and its state.
"""

import copyreg
import dataclasses
import enum
import hashlib
import numbers
import sys
from collections import OrderedDict
from collections.abc import Generator, Iterable
from datetime import UTC, datetime
from decimal import Decimal
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from pydantic import BaseModel

from hibernate.api.registry import Entry
from hibernate.frames import values_in
from hibernate.redact.swapping import Swap
from hibernate.snapshot.entry_tree import read_entries
from hibernate.snapshot.fingerprint import full_name
from hibernate.snapshot.lazy import Entries, Lazy
from hibernate.snapshot.modules import is_top_level, is_users_file
from hibernate.snapshot.parcels import open_single, wrap_whole
from hibernate.snapshot.pickling import CannotSave
from hibernate.snapshot.sentinels import find_home

_BUILT_IN: tuple[type, ...] = (str, bytes, bytearray, list, tuple, dict, set, frozenset)
_LARGEST_EXPONENT = 1000  # A larger Decimal would take too long to write as a fraction.
_DEEPEST = 100_000  # Far past what can be saved. A `__reduce__` may never come to an end.
_NOT_STATE = ("__orig_class__", "_content", "_first")  # An annotation, and a history's storage and cache.

Walk = Generator[Any, bytes, bytes]  # Yields each part of a value, and is sent that part's digest.


def equality_digest(value: object, swap: Swap | None = None) -> str:
    """Return the value's digest, blocking to read any histories and artifacts in it.

    With `swap`, a dropped value counts only by its kind.
    """
    # This does not recurse, so that any value that can be saved has a digest, however deep.
    stack: list[tuple[object, Walk]] = []
    depths: dict[int, int] = {}
    done: dict[int, tuple[object, bytes]] = {}  # Each keeps its object, and so reserves the id.
    while True:
        value = swap.comparable(value) if swap else value
        digest: Any = _of_atom(value)
        if digest is None and id(value) in depths:
            digest = _hash("cycle", [b"%d" % (len(stack) - depths[id(value)])])
        elif digest is None and id(value) in done:
            digest = done[id(value)][1]
        elif digest is None and len(stack) > _DEEPEST:
            digest = _hash("too deep", [])
        elif digest is None:
            depths[id(value)] = len(stack)
            stack.append((value, _walk(value)))
        while stack:
            try:
                value = stack[-1][1].send(digest)
                break
            except StopIteration as end:
                whole, digest = stack.pop()[0], end.value
                del depths[id(whole)]
                done[id(whole)] = whole, digest
        else:
            return str(digest.hex())


def _hash(kind: str, parts: Iterable[bytes]) -> bytes:
    digest = hashlib.blake2b(kind.encode(errors="surrogatepass") + b"\0", digest_size=16)
    for part in parts:
        digest.update(part)
    return digest.digest()


def _of_atom(value: Any) -> bytes | None:
    kind = type(value)
    if kind is str:
        return _hash("text", [value.encode("utf-8", "surrogatepass")])
    if kind in (bytes, bytearray):
        return _hash("bytes", [value])
    if kind in (int, bool, float, complex, Decimal):
        return _of_number(value)
    return _hash("none", []) if value is None else None


def _of_number(value: Any) -> bytes:
    if isinstance(value, numbers.Complex) and not isinstance(value, numbers.Real):
        real = _of_number(value.real)
        return _hash("complex", [real, _of_number(value.imag)]) if value.imag else real
    if isinstance(value, Decimal) and value and abs(value.adjusted()) > _LARGEST_EXPONENT:
        return _hash("decimal", [str(value).encode()])
    try:
        ratio = (int(value), 1) if isinstance(value, numbers.Integral) else value.as_integer_ratio()
    except OverflowError:
        return _hash("infinity" if value > 0 else "-infinity", [])
    except ValueError:
        return _hash("nan", [])
    return _hash("number", [b"%x/%x" % tuple(ratio)])


def _walk(value: Any) -> Walk:
    base = _built_in_base(value)
    if base in (list, tuple):
        return (yield from _in_order(base.__name__, value))
    if base is dict or type(value) is MappingProxyType:
        pairs = []
        for key, item in list(value.items()):
            pairs.append((yield key) + (yield item))
        return _hash("dict", sorted(pairs))
    if base in (set, frozenset):
        items = []
        for item in list(value):
            items.append((yield item))
        return _hash("set", sorted(items))
    if base is not None:
        return (yield str.__str__(value) if base is str else bytes(value))
    if isinstance(value, numbers.Complex | Decimal) and _is_bare_number(value):
        return _of_number(value)
    if isinstance(value, type | ModuleType) or (type(value) is FunctionType and is_top_level(value)):
        return _hash(
            "name", [(value.__name__ if isinstance(value, ModuleType) else full_name(value)).encode()]
        )
    return (yield from _in_order(full_name(type(value)), _state(value)))


def _in_order(kind: str, parts: Iterable[object]) -> Walk:
    digests = []
    for part in parts:
        digests.append((yield part))
    return _hash(kind, digests)


def _built_in_base(value: Any) -> type | None:
    """Return the built-in type whose values this one equals, as a named tuple or a str enum does."""
    kind = type(value)
    if kind in _BUILT_IN:
        return kind
    base = next((base for base in _BUILT_IN if issubclass(kind, base)), None)
    return base if base and kind.__eq__ is base.__eq__ and _has_no_attributes(value) else None


def _is_bare_number(value: Any) -> bool:
    is_exact = hasattr(value, "as_integer_ratio") or isinstance(value, numbers.Integral | complex)
    is_timedelta = type(value).__name__ == "timedelta64"  # numpy calls it an integer, whatever its unit.
    return (
        is_exact and not is_timedelta and (type(value).__module__ == "fractions" or _has_no_attributes(value))
    )


def _has_no_attributes(value: Any) -> bool:
    return isinstance(value, enum.Enum) or not _attributes(value)


def _attributes(value: Any) -> dict[str, Any]:
    slots = {name: getattr(value, name) for name in copyreg._slotnames(type(value)) if hasattr(value, name)}  # type: ignore[attr-defined]
    found = {**getattr(value, "__dict__", {}), **slots}
    found.pop("__orig_class__", None)
    return found


def _state(value: Any) -> Iterable[object]:
    """Return the parts by which two objects of the value's class are compared."""
    kind = type(value)
    if isinstance(value, Lazy):
        return _contents(value)
    if isinstance(value, enum.Enum):
        return [value.name or value.value]
    if kind is datetime and value.utcoffset() is not None:
        return [(value - datetime(1970, 1, 1, tzinfo=UTC)) // datetime.resolution]
    if kind is OrderedDict:
        return list(value.items())
    if isinstance(value, BaseModel):
        fields = {name: vars(value).get(name) for name in kind.model_fields}
        return fields, value.__pydantic_extra__ or None, value.__pydantic_private__ or None
    if dataclasses.is_dataclass(value) and _has_generated_eq(kind):
        return [
            {one.name: getattr(value, one.name, None) for one in dataclasses.fields(value) if one.compare}
        ]
    if kind is FunctionType:
        cells = {str(number): cell for number, cell in enumerate(value.__closure__ or ())}
        return full_name(value), value.__code__, value.__defaults__, value.__kwdefaults__, values_in(cells)
    if kind is CodeType:
        return value.co_code, value.co_consts, value.co_names
    if type(entry := getattr(value, "__dict__", {}).get("entry")) is Entry and entry.holds(value):
        return entry.identity
    if kind.__module__ == "numpy" and kind.__name__ == "ndarray":
        return str(value.dtype), value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()
    if kind is object:
        return find_home(value) or ()
    return _reduced(value)


def _has_generated_eq(kind: Any) -> bool:
    code = getattr(kind.__eq__, "__code__", None)
    return bool(code and code.co_filename.startswith("<") and "__dataclass_fields__" in vars(kind))


def _contents(value: Lazy) -> Iterable[object]:
    content = value._content
    yield {name: item for name, item in vars(value).items() if name not in _NOT_STATE}
    parcels = (
        read_entries(content, 0, content.length)
        if isinstance(content, Entries)
        else [open_single(content.ref)]
    )
    yield from (parcel.unwrap() for parcel in parcels)


def _reduced(value: Any) -> Iterable[object]:
    kind = type(value)
    try:
        reducer = copyreg.dispatch_table.get(kind)
        reduction = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:
        try:
            return [wrap_whole(value).data]
        except CannotSave:  # No agent was started with it.
            return []
    if isinstance(reduction, str):
        return [reduction]
    make, arguments, state, items, pairs = (*reduction, None, None, None)[:5]
    if isinstance(state, dict):
        state = {name: item for name, item in state.items() if name != "__orig_class__"}
    # A way of pickling that it inherits may leave out its own attributes.
    is_users = is_users_file(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")
    inherits = not ({"__reduce__", "__reduce_ex__", "__getstate__"} & vars(kind).keys())
    own = _attributes(value) if is_users and inherits else None
    return make, arguments, state, list(items or ()), dict(pairs or ()), own
