"""Choose, for each class, the reducer that keeps what stock pickle would lose or change with no error."""

import functools
import gc
import importlib
import sys
from collections.abc import Callable
from typing import Any

from hibernate.snapshot import live
from hibernate.snapshot.enums import reduce_member
from hibernate.snapshot.exceptions import reduce_whole_exception
from hibernate.snapshot.graph import Graph
from hibernate.snapshot.modules import is_top_level
from hibernate.snapshot.reducers import Reduction

Reducer = Callable[[Any, Graph], Reduction | str]


def _reduce_array(array: Any, graph: Graph) -> Reduction | str:
    from hibernate.snapshot.arrays import reduce_array

    return reduce_array(array, graph)


def _reduce_record(record: Any, graph: Graph) -> Reduction:
    from hibernate.snapshot.arrays import reduce_record

    return reduce_record(record, graph)


def _reduce_headers(proxy: Any, graph: Graph) -> Reduction:
    """aiohttp's errors hold their headers in these read-only views."""
    behind = (part for part in gc.get_referents(proxy) if type(part) is type(proxy.copy()))
    return type(proxy), (next(behind, proxy.copy()),)


def _reduce_list_iterator(iterator: Any, graph: Graph) -> Reduction:
    """Stock pickle moves the place into the list, which may have shrunk or, in a cycle, not be full yet."""
    make, (items,), *place = iterator.__reduce__()
    return (_list_iterator, (items, make is reversed, *place)) if place else (make, (items,))


def _list_iterator(items: list[Any], is_reversed: bool, place: int) -> Any:
    length = list.__len__(items)
    list.extend(items, [None] * (place + 1 - length))
    iterator: Any = list.__reversed__(items) if is_reversed else list.__iter__(items)
    iterator.__setstate__(place)
    list.__delitem__(items, slice(length, None))
    return iterator


def _reduce_method(method: Any, graph: Graph) -> Reduction:
    """A class method's function is not found by its name, so it would be saved as a copy of its code."""
    owner, name = method.__self__, getattr(method.__func__, "__name__", "")
    if isinstance(owner, type) and is_top_level(owner) and getattr(owner, name, None) == method:
        return getattr, (owner, name)
    return NotImplemented  # type: ignore[no-any-return]


def _reduce_zone(zone: Any, graph: Graph) -> Reduction:
    """Times in two copies of a dateutil zone subtract by UTC, and in one by the clock on the wall."""
    find, name = sys.modules["dateutil.tz"].gettz, str(zone._filename).rpartition("zoneinfo/")[2]
    return (_dateutil_zone, (name,)) if find(name) is zone else NotImplemented


def _dateutil_zone(name: str) -> object:
    if (zone := importlib.import_module("dateutil.tz").gettz(name)) is None:
        raise LookupError(f"there is no time zone {name!r}")
    return zone


# For a class and its subclasses. Each goes by its package and its name, so that no library is imported.
_BY_NAME: dict[str, Reducer] = {
    "builtins.BaseException": reduce_whole_exception,
    "builtins.list_iterator": _reduce_list_iterator,
    "builtins.list_reverseiterator": _reduce_list_iterator,
    "builtins.method": _reduce_method,
    "dateutil.tzfile": _reduce_zone,
    "enum.Enum": lambda member, graph: reduce_member(member),
    "numpy.ndarray": _reduce_array,
    "numpy.void": _reduce_record,
    # Stock pickle drops a zero at the end of these.
    "numpy.str_": lambda text, graph: (type(text), (str.__str__(text),)),
    "numpy.bytes_": lambda data, graph: (type(data), (bytes.__bytes__(data),)),
    "multidict.MultiDictProxy": _reduce_headers,
    "weakref.ProxyType": live.refuse_weak_proxy,
    "weakref.CallableProxyType": live.refuse_weak_proxy,
    "_weakrefset.WeakSet": live.reduce_weak_set,
    "sqlalchemy.InstanceState": live.reduce_row_state,
    "sqlalchemy.Mutable": live.reduce_mutable_column,
    "sqlalchemy.Session": live.refuse_handle,
    "shelve.Shelf": live.refuse_handle,
    "dbm._Database": live.refuse_handle,
    "multiprocessing._ConnectionBase": live.refuse_handle,
}


@functools.lru_cache(1024)
def special_reducer(kind: type) -> Reducer | None:
    names = (f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in kind.__mro__)
    return next((_BY_NAME[name] for name in names if name in _BY_NAME), None)
