"""Reduce the objects that stock cloudpickle would change silently.

Fingerprints are made of these reductions, so the one of a value must never change.
"""

import gc
import itertools
import operator
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from hibernate.snapshot.format_1_patterns import STAND_IN_MODULES
from hibernate.snapshot.modules import find_module, stable_name
from hibernate.snapshot.running_loop import fill_with_loop, is_running_loop

Reduction = tuple[Any, ...]
_VIEWS = ("keys", "values", "items")
_FUNCTION_FIELDS = (
    "__name__",
    "__qualname__",
    "__module__",
    "__doc__",
    "__defaults__",
    "__kwdefaults__",
    "__dict__",
)


def reduce_module(module: ModuleType) -> Reduction:
    if module not in (sys.modules.get(module.__name__), STAND_IN_MODULES.get(module.__name__)):
        return NotImplemented  # type: ignore[no-any-return]
    return find_module, (stable_name(module.__name__), module.__name__ == "__main__")


def reduce_function(function: FunctionType) -> Reduction | None:
    """Reduce a lambda or a nested function so that it keeps its module's real globals and its own cells."""
    module = sys.modules.get(function.__globals__.get("__name__", ""))
    if module is None or vars(module) is not function.__globals__:
        return None
    fields = {name: getattr(function, name) for name in _FUNCTION_FIELDS}
    fields["__annotations__"] = _annotations(function)
    return _function, (function.__code__, module, function.__closure__), fields, None, None, _set_fields


def _annotations(function: FunctionType) -> dict[str, Any]:
    try:
        return function.__annotations__
    except NameError:  # From 3.14 they are evaluated late, and may name what only a type checker sees.
        return {}


def _function(code: CodeType, module: ModuleType, closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, vars(module), closure=closure)


def _set_fields(target: object, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        setattr(target, name, value)


def _cell() -> CellType:
    return CellType()


def _reduce_cell(cell: CellType) -> Reduction:
    try:
        value = cell.cell_contents
    except ValueError:
        return _cell, ()
    if is_running_loop(value):
        return _cell, (), True, None, None, fill_with_loop
    return _cell, (), {"cell_contents": value}, None, None, _set_fields


def _mapping_behind(view: object) -> Any:
    return next((part for part in gc.get_referents(view) if isinstance(part, dict)), None)


def _reduce_view(view: Any) -> Reduction:
    return _view, (_mapping_behind(view), type(view).__name__.rpartition("_")[2])


def _view(mapping: dict[Any, Any], name: str) -> Any:
    return getattr(OrderedDict if isinstance(mapping, OrderedDict) else dict, name)(mapping)


def _reduce_dict_iterator(iterator: Any) -> Reduction:
    """Reduce an iterator to its dict and its position.

    Stock pickle copies the remaining items, so later changes to the dict's values would go unseen.
    """
    remaining = iterator.__reduce__()[1][0]  # Raises if the dict changed size, as the next step would.
    mapping = _mapping_behind(iterator)
    if remaining:
        done = len(mapping) - len(remaining)
        for name, backwards in itertools.product(_VIEWS, (False, True)):
            candidate = _dict_iterator(mapping, name, backwards, done)
            if type(candidate) is type(iterator) and all(map(_same_item, candidate, remaining)):
                return _dict_iterator, (mapping, name, backwards, done)
    return iter, (remaining,)


def _same_item(one: Any, other: Any) -> bool:
    pairs = type(one) is type(other) is tuple and len(one) == len(other)
    return one is other or (pairs and all(map(operator.is_, one, other)))


def _dict_iterator(mapping: dict[Any, Any], name: str, backwards: bool, done: int) -> Iterator[Any]:
    view = _view(mapping, name)
    iterator: Iterator[Any] = reversed(view) if backwards else iter(view)
    next(itertools.islice(iterator, done, done), None)
    return iterator


def _reduce_proxy(proxy: MappingProxyType[Any, Any]) -> Reduction:
    (mapping,) = gc.get_referents(proxy)
    return _proxy, (mapping,)


def _proxy(mapping: Any) -> MappingProxyType[Any, Any]:
    return MappingProxyType(mapping)


def _reduce_count(counter: "itertools.count[Any]") -> Reduction:
    """Reduce an `itertools.count`, which Python 3.14 no longer pickles.

    A count of plain integers shows its value only in its repr.
    """
    numbers = [part for part in gc.get_referents(counter) if not isinstance(part, type)]
    if len(numbers) == 2:
        return itertools.count, tuple(numbers)
    return itertools.count, (int(repr(counter).removeprefix("count(").removesuffix(")")),)


def _dict_reducers() -> Iterator[tuple[type, Callable[[Any], Reduction]]]:
    for kind, name in itertools.product((dict, OrderedDict), _VIEWS):
        view = getattr(kind(), name)()
        yield type(view), _reduce_view
        yield type(iter(view)), _reduce_dict_iterator
        yield type(reversed(view)), _reduce_dict_iterator


REDUCERS: dict[type, Callable[[Any], Reduction]] = {
    CellType: _reduce_cell,
    ModuleType: reduce_module,
    MappingProxyType: _reduce_proxy,
    itertools.count: _reduce_count,
    **dict(_dict_reducers()),
}
# For a class and its subclasses. Adapters add to it.
FAMILY_REDUCERS: dict[type, Callable[[Any], Reduction]] = {}
