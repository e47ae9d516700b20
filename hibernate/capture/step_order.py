"""Record the code on each side of a snapshot's await, for `moved_code` to compare after a deploy."""

import json
import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from hibernate.api.boundaries import checkpoint
from hibernate.api.resources import Resource
from hibernate.api.tools import Tool
from hibernate.frames import Frame, FunctionLike, Listing, Position, Reader, in_pieces, values_in
from hibernate.snapshot.modules import is_top_level
from hibernate.snapshot.stored_names import stored_name

_Pieces = tuple[bytes, ...]
# For each frame: its function's listing, then the await's position in that and the classes of its locals.
CodeOrder = tuple[tuple[_Pieces, _Pieces], ...]

TOOL_PREFIX = '["tool '  # How an address begins.
OUR_STEPS = ("escalate", "receive", "receive_any", "receive_request", "sleep", "sleep_until", "spawn")

_packed: weakref.WeakKeyDictionary[object, dict[Hashable, tuple[_Pieces, _Pieces]]] = (
    weakref.WeakKeyDictionary()
)
_lasting: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()  # By id.


class FrameOrder(NamedTuple):
    """What a snapshot recorded of one frame's code."""

    listing: Listing
    position: Position
    known: Mapping[str, tuple[str, str]]  # For each local that it calls, the module and name of what that is.


def code_order(frames: Sequence[Frame[Any]]) -> CodeOrder:
    return tuple(_order_of(frame) for frame in frames if not frame.function.is_ours)


def unpack_order(listing: _Pieces, place: _Pieces) -> FrameOrder:
    ranges, known = json.loads(b"".join(place))
    return FrameOrder(Listing.unpack(listing), Position.from_ranges(ranges), known)


def _order_of(frame: Frame[Any]) -> tuple[_Pieces, _Pieces]:
    function, known = frame.function, dict(known_locals(frame))
    key: Hashable = frame.number, *((name, id(value)) for name, value in known.items())
    if function.is_adopted:  # An agent may make the same nested function thousands of times.
        packed = _packed.setdefault(function.program, {})
        key = key, *(_kind_of(value) for value in values_in(function.closure).values())
    else:
        packed = _packed.setdefault(function, {})
    if key not in packed:
        reader = Reader(function, known, step_of)
        names = {name: stored_name(found) for name, found in known.items() if found.__module__ != "builtins"}
        place = json.dumps((reader.position(frame.number).to_ranges(), names), separators=(",", ":"))
        packed[key] = reader.listing().pack(), in_pieces(place.encode())
    return packed[key]


def _kind_of(value: Any) -> int:
    """Return an id for as much of a value as the reading of code depends on."""
    is_function = issubclass(type(value), FunctionLike | FunctionType)
    return id(value.__code__ if type(value) is FunctionType else value if is_function else type(value))


def known_locals(frame: Frame[Any]) -> Iterator[tuple[str, Any]]:
    """Yield the locals that the frame calls, each with its function or its object's class.

    These say what `pay()` and `desk.pay()` are.
    """
    function = frame.function
    cells = ((name, frame.cells.get(name) or function.closure.get(name)) for name in function.program.called)
    for name, value in values_in({name: cell for name, cell in cells if cell is not None}).items():
        found = value if issubclass(type(value), FunctionLike | FunctionType | type) else type(value)
        if _is_lasting(found):
            yield name, found


def _is_lasting(definition: Any) -> bool:
    """Tell whether the definition can be found by its name, or once could."""
    if id(definition) not in _lasting and is_top_level(definition):
        _lasting[id(definition)] = definition
    return id(definition) in _lasting


def step_of(function: Any) -> str | None:
    """Return a tool's address or a wait's name, "" for a harmless call, and None for any other code."""
    if issubclass(type(function), Tool):
        return "" if function.effect == "read" else json.dumps(function.entry.address)
    if type(function) is not FunctionType:
        return "" if type(function) is Resource else None
    module, name = stored_name(function)
    if module.startswith("hibernate.") and name in OUR_STEPS:
        return name
    return "" if function is checkpoint or module.startswith("asyncio.") else None
