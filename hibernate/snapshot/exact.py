"""Choose, for each class, the reducer that keeps what stock pickle would lose or change with no error."""

import functools
import gc
import importlib
import io
import sys
from collections.abc import Callable
from typing import Any

from hibernate.snapshot import iterators, live
from hibernate.snapshot.attributes import then
from hibernate.snapshot.context_tokens import reduce_token
from hibernate.snapshot.enums import reduce_member
from hibernate.snapshot.exceptions import reduce_whole_exception
from hibernate.snapshot.graph import Graph
from hibernate.snapshot.modules import is_top_level, package_of
from hibernate.snapshot.reducers import Reduction

Reducer = Callable[[Any, Graph], Reduction | str]


# These two import late, since importing numpy is slow.
def _reduce_array(array: Any, graph: Graph) -> Reduction | str:
    from hibernate.snapshot.arrays import reduce_array

    return reduce_array(array, graph)


def _reduce_record(record: Any, graph: Graph) -> Reduction:
    from hibernate.snapshot.arrays import reduce_record

    return reduce_record(record, graph)


def _reduce_headers(proxy: Any, graph: Graph) -> Reduction:
    """Reduce one of the read-only views in which aiohttp's errors hold their headers."""
    behind = (part for part in gc.get_referents(proxy) if type(part) is type(proxy.copy()))
    return type(proxy), (next(behind, proxy.copy()),)


def _reduce_text_buffer(buffer: Any, graph: Graph) -> Reduction:
    """Reduce a `StringIO` with the kinds of newline that it has translated, which stock pickle forgets."""
    if type(buffer) is not io.StringIO:
        raise TypeError(f"a {type(buffer).__name__} belongs to this process")
    reduction: Any = buffer.__reduce_ex__(5)
    if reduction[2][1] is not None or not (seen := buffer.newlines):  # Its `newline=`.
        return NotImplemented  # type: ignore[no-any-return]
    return then(reduction, _see_newlines, (seen,) if type(seen) is str else seen)


def _see_newlines(buffer: Any, seen: tuple[str, ...]) -> None:
    """Make the buffer translate each of these newlines once, so that `newlines` lists them again."""
    place, text = buffer.tell(), buffer.getvalue()
    buffer.__init__(" ".join([text.replace("\n", seen[0]), *seen]), None)
    buffer.truncate(len(text))
    buffer.seek(place)


def _reduce_method(method: Any, graph: Graph) -> Reduction:
    """Reduce a class method to its name. Stock pickle cannot find its function, and copies the code."""
    owner, name = method.__self__, getattr(method.__func__, "__name__", "")
    if isinstance(owner, type) and is_top_level(owner) and getattr(owner, name, None) == method:
        return getattr, (owner, name)
    return NotImplemented  # type: ignore[no-any-return]


def _reduce_zone(zone: Any, graph: Graph) -> Reduction:
    """Reduce a dateutil zone to its name, so that it loads as the same object.

    Times in two copies of a zone subtract by UTC, while times in one zone subtract by the wall clock.
    """
    find, name = sys.modules["dateutil.tz"].gettz, str(zone._filename).rpartition("zoneinfo/")[2]
    return (_dateutil_zone, (name,)) if find(name) is zone else NotImplemented


def _dateutil_zone(name: str) -> object:
    if (zone := importlib.import_module("dateutil.tz").gettz(name)) is None:
        raise LookupError(f"there is no time zone {name!r}")
    return zone


# For a class and its subclasses. Each goes by its package and its name, so that no library is imported.
_BY_NAME: dict[str, Reducer] = {
    "builtins.BaseException": reduce_whole_exception,
    "builtins.list_iterator": iterators.reduce_list_iterator,
    "builtins.list_reverseiterator": iterators.reduce_list_iterator,
    **{f"builtins.{kind.__name__}": iterators.reduce_dict_iterator for kind in iterators.DICT_ITERATORS},
    **{
        f"{kind.__module__}.{kind.__name__}": iterators.reduce_deque_iterator
        for kind in iterators.DEQUE_ITERATORS
    },
    "_io.StringIO": _reduce_text_buffer,
    "builtins.method": _reduce_method,
    "_contextvars.Token": reduce_token,
    "dateutil.tzfile": _reduce_zone,
    "enum.Enum": lambda member, graph: reduce_member(member),
    # By value, not as a sentinel: `re` caches patterns, so an unrelated module may hold this very object.
    "re.Pattern": lambda pattern, graph: NotImplemented,
    "numpy.ndarray": _reduce_array,
    "numpy.void": _reduce_record,
    # Stock pickle drops a zero at the end of these.
    "numpy.str_": lambda text, graph: (type(text), (str.__str__(text),)),
    "numpy.bytes_": lambda data, graph: (type(data), (bytes.__bytes__(data),)),
    "multidict.MultiDictProxy": _reduce_headers,
    **dict.fromkeys(
        (
            *("asyncio.Lock", "asyncio.Event", "asyncio.Condition", "asyncio.Semaphore", "asyncio.Queue"),
            *("_asyncio.Future", "asyncio.Timeout", "asyncio.TaskGroup", "builtins.coroutine"),
            *("hibernate.AsCompleted", "hibernate.BaseGenerator", "hibernate.TaskTable"),
        ),
        live.reduce_if_agents,
    ),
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
    """Return the reducer for this class or its nearest listed base, if there is one."""
    names = (f"{package_of(base)}.{base.__name__}" for base in kind.__mro__)
    return next((_BY_NAME[name] for name in names if name in _BY_NAME), None)
