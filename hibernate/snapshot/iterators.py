"""Save iterators over containers that may have shrunk, be a module's or, in a cycle, not be full yet."""

import gc
from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import Any

from hibernate.snapshot.graph import Graph
from hibernate.snapshot.module_parts import ATOMS
from hibernate.snapshot.reducers import REDUCERS, Reduction, _dict_iterator, _reduce_dict_iterator

DICT_ITERATORS = [kind for kind, reducer in REDUCERS.items() if reducer is _reduce_dict_iterator]
DEQUE_ITERATORS: list[type] = [type(iter(deque())), type(reversed(deque()))]


def reduce_list_iterator(iterator: Any, graph: Graph) -> Reduction:
    """Reduce a list's iterator with its exact index, which stock pickle clamps to the list's length."""
    make, (items,), *place = iterator.__reduce__()
    return (_list_iterator, (items, make is reversed, *place)) if place else (make, (items,))


def _list_iterator(items: list[Any], is_reversed: bool, place: int) -> Any:
    length = list.__len__(items)
    list.extend(items, [None] * (place + 1 - length))
    iterator: Any = list.__reversed__(items) if is_reversed else list.__iter__(items)
    iterator.__setstate__(place)
    if place >= length:
        list.__delitem__(items, slice(length, None))
    return iterator


def reduce_dict_iterator(iterator: Any, graph: Graph) -> Reduction:
    make, arguments = _reduce_dict_iterator(iterator)
    if make is _dict_iterator:
        mapping, *place = arguments
        keys = list(_base_of(mapping).keys(mapping))
        if id(mapping) in graph.by_name or id(mapping) in graph.late:
            return _iterator_in_order, (mapping, keys, *place)
        if not ATOMS.issuperset(map(type, dict.values(mapping))):
            return _iterator_in_cycle, (mapping, keys, *place)
    return make, arguments


def _iterator_in_order(mapping: Any, keys: list[Any], name: str, backwards: bool, done: int) -> Iterator[Any]:
    """Make an iterator that goes on in the saved order, though this process's dict may have another."""
    if list(_base_of(mapping).keys(mapping)) == keys:
        return _dict_iterator(mapping, name, backwards, done)
    rest = (keys[::-1] if backwards else keys)[done:]
    return _dict_iterator({key: dict.get(mapping, key) for key in rest if key in mapping}, name, False, 0)


def _iterator_in_cycle(mapping: Any, keys: list[Any], name: str, backwards: bool, done: int) -> Iterator[Any]:
    """Make an iterator over a dict that may not be filled yet.

    The dict gets its keys now, so that setting their values later does not change its size.
    """
    for key in keys[dict.__len__(mapping) :]:
        _base_of(mapping).__setitem__(mapping, key, None)
    return _dict_iterator(mapping, name, backwards, done)


def _base_of(mapping: object) -> Any:
    return OrderedDict if isinstance(mapping, OrderedDict) else dict


def reduce_deque_iterator(iterator: Any, graph: Graph) -> Reduction:
    """Refuse an iterator that its own deque holds. Filling the deque later would break the iterator."""
    items = gc.get_referents(iterator)[-1]
    is_plain = graph.is_survey or ATOMS.issuperset(map(type, items))
    if not is_plain and graph.leads_to(items, iterator):
        raise TypeError("an item of this deque holds an iterator over the deque. Use a list")
    return NotImplemented  # type: ignore[no-any-return]
