"""Save numpy arrays with their layout and flags, and keep memory shared between those that share it.

Only the elements that the saved arrays can reach are written: a small view does not bring its base along.
This module is imported once there is an array to save or load, since importing numpy is slow.
"""

import array as arrays
import functools
import mmap
import operator
import pickle
import sys
from collections import defaultdict
from typing import Any, NamedTuple

import numpy
from numpy import ndarray

from hibernate.snapshot.attributes import Call, attributes_of, set_parts, set_state
from hibernate.snapshot.graph import Graph
from hibernate.snapshot.hooks import defined_by
from hibernate.snapshot.instances import reduce_instance
from hibernate.snapshot.module_index import index
from hibernate.snapshot.modules import package_of
from hibernate.snapshot.process_arrays import layout_of, name_of, view_or_copy
from hibernate.snapshot.reducers import Reduction

Array = ndarray[Any, Any]

_SAVEABLE_OWNERS = (ndarray, bytearray, arrays.array)
_WITH_BASE = (ndarray, numpy.void)
_PLAIN_DATA = "biufcmMSUV"
_ALIGNMENT = 64
_MOST_COMPARED = 64  # More views than this of one base are taken to overlap.
_MOST_WORK = 10_000  # The `max_work` of numpy's test for an overlap.


class _Memory(NamedTuple):
    """A block of memory that several arrays are loaded as views of."""

    holder: object
    address: int
    is_blank: bool  # If so, it is new memory, into which each view writes its own elements.


def reduce_array(array: Array, graph: Graph) -> Reduction | str:
    """Reduce an array, to its own elements or to a view of the memory that it shares."""
    kind: Any = type(array)
    is_alone = array.base is None or _is_only_holder(array)
    owner = array if array.base is None else _owner_of(array)
    if isinstance(owner, mmap.mmap) and array.flags.writeable and getattr(array, "mode", "") != "c":
        raise TypeError(
            "this array writes to a mapped file or to shared memory, and a saved copy would not. Keep "
            "`numpy.array(it)` instead"
        )
    has_own_hooks = _has_own_hooks(kind)
    if graph.is_survey:
        if has_own_hooks:
            return reduce_instance(array, graph)
        return list, (), (_state_of(array), _elements(array) if array.dtype.hasobject else None)
    if not (is_alone or has_own_hooks) and (view := _as_view_of_process(array, owner, graph)):
        return view
    sharing = graph.helper(_Sharing)
    if has_own_hooks and not sharing.is_shared(array, owner, graph):
        return reduce_instance(array, graph)
    memory = sharing.memory_of(array, owner, graph, is_alone=is_alone)
    if memory is None:
        made: Reduction = _new, (kind, array.shape, array.dtype, _dense_strides(array))
    else:
        offset = _address(array) - memory.address
        made = _view, (kind, array.shape, array.dtype, array.strides, memory.holder, offset)
    elements = _elements(array) if memory is None or memory.is_blank else None
    return *made, (elements, array.flags.writeable, _state_of(array)), None, None, _fill


def _as_view_of_process(array: Array, owner: object, graph: Graph) -> Reduction | None:
    """Reduce an array that lies within a resource or a module's array. Return None for any other."""
    if array.dtype.kind not in _PLAIN_DATA or not array.size:
        return None
    wholes: list[Any] = [*graph.resources.values(), *index.arrays]
    for whole in wholes:
        is_one = isinstance(whole, ndarray) and whole is not array and _owner_of(whole) is owner
        if is_one and id(whole) in graph.by_name and _dense_strides(whole) == whole.strides:
            (start, end), (first, last) = _bounds(whole), _bounds(array)
            if start <= first and last <= end:
                made = Call(_new, (type(array), array.shape, array.dtype, _dense_strides(array)))
                saved = _elements(array), array.flags.writeable, _state_of(array)
                place = layout_of(whole), _address(array) - _address(whole), array.strides
                return _view_of_process, (whole, name_of(whole, graph.resources), place, made, saved)
    return None


def _view_of_process(whole: object, name: str, place: Any, made: Array, saved: Any) -> Array:
    _fill(made, saved)
    array: Array = view_or_copy(whole, name, made, *place)
    _fill(array, (None, saved[1], saved[2]))
    return array


def reduce_record(record: Any, graph: Graph) -> Reduction:
    """Reduce an element of a structured array so that it stays a view of that array."""
    if record.base is None or record.dtype.names is None:
        return NotImplemented  # type: ignore[no-any-return]
    return operator.getitem, (numpy.asarray(record), ())


@functools.lru_cache(256)
def _has_own_hooks(kind: type) -> bool:
    """Tell whether the class has pickling methods that must be used in place of ours.

    Those of a masked array are not used: they lose its hard mask, and all its state is in plain attributes.
    """
    owners = {defined_by(kind, hook) for hook in ("__reduce_ex__", "__reduce__")}
    return any(owner is not ndarray and owner.__name__ != "MaskedArray" for owner in owners) or issubclass(
        kind, numpy.memmap
    )


def _state_of(array: Array) -> tuple[bool, Any] | None:
    """Return whether a subclass's own `__getstate__` gave the state, and the state itself."""
    if type(array) is ndarray:
        return None
    if package_of(defined_by(type(array), "__getstate__")) in ("builtins", "numpy"):
        return False, attributes_of(array)
    return True, array.__getstate__()


class _Sharing:
    """Decides, for one pickle, which arrays are saved as views, and of which memory."""

    def __init__(self) -> None:
        self._met: dict[int, object] = {}  # The owners that are in the pickle already.
        self._plans: dict[int, _Memory | None] = {}
        self._found: dict[int, Any] | None = None
        self._views: dict[int, list[Array]] = defaultdict(list)  # By the id of their owner.

    def memory_of(self, array: Array, owner: object, graph: Graph, *, is_alone: bool) -> _Memory | None:
        """Return the memory that the array is to be a view of, or None if it is to own its elements."""
        if owner is array:
            self._met[id(array)] = array
            return None
        if isinstance(owner, bytes) or not array.size or self._is_in_pandas(array, graph):
            return None
        is_whole = _can_be_saved(owner, graph) and _are_as_large([array], owner)
        if is_whole or id(owner) in self._met:
            return _memory_of_owner(owner, array)
        return None if is_alone else self._plan(owner, graph)

    def is_shared(self, array: Array, owner: object, graph: Graph) -> bool:
        """Tell whether another object in the pickle has some of the same memory."""
        found = self._survey(graph)
        others = [view for view in self._views[id(owner)] if view is not array]
        return (owner is not array and id(owner) in found) or any(_overlap(array, one) for one in others)

    def _is_in_pandas(self, array: Array, graph: Graph) -> bool:
        """Tell whether only pandas objects hold the array, which must then be saved as a copy.

        pandas shares memory until a write, and tracks that by references which it does not pickle.
        """
        is_possible = "pandas" in sys.modules and any(map(_is_of_pandas, graph.types))
        return is_possible and id(array) not in self._survey(graph)

    def _survey(self, graph: Graph) -> dict[int, Any]:
        """Return the pickle's objects outside pandas, by id. The first call also groups views by owner."""
        if self._found is None:
            self._found = graph.survey(lambda value: _is_of_pandas(type(value)))  # type: ignore[arg-type]
            for value in self._found.values():
                if (
                    issubclass(type(value), ndarray)
                    and value.size
                    and (owner := _owner_of(value)) is not value
                ):
                    self._views[id(owner)].append(value)
        return self._found

    def _plan(self, owner: object, graph: Graph) -> _Memory | None:
        """Choose, once for each owner, the memory that its views will share after loading."""
        is_held, views = id(owner) in self._survey(graph), self._views[id(owner)]
        if views and id(owner) not in self._plans:
            if _can_be_saved(owner, graph) and (is_held or _are_as_large(views, owner)):
                self._plans[id(owner)] = _memory_of_owner(owner, views[0])
            elif is_held and any(view.flags.writeable for view in views):
                raise TypeError(
                    f"an array shares its memory with a {type(owner).__name__}, and would not once saved. "
                    "Keep a `copy()` of it"
                )
            else:
                self._plans[id(owner)] = _blank_memory_for(views, owner) if _any_overlap(views) else None
        return self._plans.get(id(owner))


@functools.lru_cache(1024)
def _is_of_pandas(kind: type) -> bool:
    return any(package_of(base) == "pandas" for base in kind.__mro__)


def _owner_of(array: Array) -> Any:
    """Return the owner of the array's memory: an array, a bytearray, a mapped file or another buffer."""
    owner: Any = array
    while True:
        if isinstance(owner, _WITH_BASE) or type(owner).__name__ == "DummyArray":  # From `as_strided`.
            behind = owner.base
        else:
            behind = owner.obj if type(owner) is memoryview else None
        if behind is None:
            return owner
        owner = behind


def _is_only_holder(array: Array) -> bool:
    """Tell whether nothing but this view refers to its base."""
    is_direct = type(array.base) is ndarray and array.base.base is None
    return is_direct and sys.getrefcount(array.base) <= _HELD_ONCE


_HELD_ONCE = (lambda view: sys.getrefcount(view.base))(numpy.zeros(2)[:1])


def _can_be_saved(owner: object, graph: Graph) -> bool:
    """Tell whether the owner of some memory can be saved as the base of its views.

    A resource cannot: it is saved by its name, so the next worker's may hold other elements.
    """
    if isinstance(owner, ndarray) and _dense_strides(owner) != owner.strides:
        return False
    return isinstance(owner, _SAVEABLE_OWNERS) and id(owner) not in graph.by_name


def _memory_of_owner(owner: Any, view: Array) -> _Memory:
    _refuse_if_unviewable(view)
    start = owner if isinstance(owner, ndarray) else numpy.frombuffer(owner, numpy.uint8)
    return _Memory(owner, _address(start), is_blank=False)


def _blank_memory_for(views: list[Array], owner: object) -> _Memory:
    """Return new memory that is just large enough for these overlapping views."""
    _refuse_if_unviewable(views[0])
    starts, ends = zip(*map(_bounds, views), strict=True)
    if isinstance(owner, ndarray) and owner.dtype.hasobject:  # Its elements must be where objects are.
        dtype, start = owner.dtype, min(starts) - (min(starts) - _address(owner)) % owner.itemsize
    else:
        first = _address(owner) if isinstance(owner, ndarray) else 0
        dtype, start = numpy.dtype(numpy.uint8), min(starts) - (min(starts) - first) % _ALIGNMENT
    return _Memory(Call(numpy.zeros, (-((start - max(ends)) // dtype.itemsize), dtype)), start, is_blank=True)


def _refuse_if_unviewable(view: Array) -> None:
    if view.dtype.kind not in _PLAIN_DATA + "OT":
        raise TypeError(f"a view of an array of {view.dtype} would wake as a copy. Keep a `copy()` of it")


def _any_overlap(views: list[Array]) -> bool:
    ordered, reach = sorted(((_bounds(view), view) for view in views), key=operator.itemgetter(0)), 0
    near: list[Array] = []  # Those whose bounds overlap, as the columns of a matrix do.
    for (start, end), view in ordered:
        near = near if start < reach else []
        if len(near) >= _MOST_COMPARED or any(_overlap(view, other) for other in near):
            return True
        near.append(view)
        reach = max(reach, end)
    return False


def _overlap(one: Array, other: Array) -> bool:
    return bool(numpy.may_share_memory(one, other, _MOST_WORK))  # type: ignore[arg-type]


def _address(array: Array) -> int:
    address: int = ndarray.__array_interface__.__get__(array)["data"][0]
    return address


def _bounds(array: Array) -> tuple[int, int]:
    """Return the address of the array's first byte, and the address after its last."""
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    start = _address(array) + sum(reach for reach in reaches if reach < 0)
    return start, start + sum(map(abs, reaches)) + array.itemsize


def _are_as_large(views: list[Array], owner: Any) -> bool:
    """Tell whether saving the owner costs no more than saving these views.

    The answer is no for an instance of a subclass, which may hold anything.
    """
    size = owner.nbytes if isinstance(owner, ndarray) else memoryview(owner).nbytes
    return type(owner) in _SAVEABLE_OWNERS and bool(sum(view.nbytes for view in views) >= size)


def _dense_strides(array: Array) -> tuple[int, ...]:
    """Return the strides of a copy that has no gaps, and has its axes in the same order in memory."""
    if array.flags.forc:
        return array.strides
    strides, step = [0] * array.ndim, array.itemsize
    for axis in reversed(_axes(array)):
        strides[axis], step = step, step * array.shape[axis]
    return tuple(strides)


def _axes(array: Array) -> list[int]:
    """Return the axes, from the outermost in memory to the innermost."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def _elements(array: Any) -> tuple[tuple[int, ...], object]:
    """Return an order of the axes, and the elements in that order."""
    if array.flags.c_contiguous and array.dtype.kind in "biufc":
        return (), pickle.PickleBuffer(array)
    axes = () if array.flags.c_contiguous else tuple(_axes(array))
    plain: Any = ndarray.view(array, ndarray)
    flat = (plain.transpose(axes) if axes else plain).ravel()
    if array.dtype.hasobject or array.dtype.kind not in _PLAIN_DATA or not array.nbytes:
        return axes, Call(*flat.__reduce__())
    return axes, pickle.PickleBuffer(flat.view(numpy.uint8))


def _new(kind: type[Array], shape: tuple[int, ...], dtype: Any, strides: tuple[int, ...]) -> Array:
    return ndarray.__new__(kind, shape, dtype, strides=strides if all(shape) else None)


def _view(
    kind: type[Array], shape: tuple[int, ...], dtype: Any, strides: tuple[int, ...], holder: Any, offset: int
) -> Array:
    if not isinstance(holder, ndarray):
        # Through a memoryview, which keeps a bytearray from being resized under the array.
        return ndarray.__new__(kind, shape, dtype, numpy.frombuffer(holder, numpy.uint8), offset, strides)
    dtype = holder.dtype if dtype.kind == "T" else dtype  # Long strings are kept in the dtype.
    # A view that was made before its base became read-only can still write.
    was_writeable, holder.flags.writeable = holder.flags.writeable, True
    try:
        return ndarray.__new__(kind, shape, dtype, ndarray.view(holder, ndarray).ravel("K"), offset, strides)
    finally:
        holder.flags.writeable = was_writeable


def _fill(array: Array, saved: tuple[Any, bool, tuple[bool, Any] | None]) -> None:
    """Give a loaded array its elements, its attributes and its `writeable` flag."""
    elements, is_writeable, state = saved
    if elements is not None:
        axes, data = elements
        target = ndarray.view(array, ndarray)
        target = target.transpose(axes) if axes else target
        target[...] = (data if isinstance(data, ndarray) else numpy.frombuffer(data, array.dtype)).reshape(
            target.shape
        )
    if state and state[1] is not None:
        is_own, attributes = state
        if is_own and package_of(defined_by(type(array), "__setstate__")) != "numpy":
            set_state(array, attributes)
        else:
            set_parts(array, attributes)
    if not is_writeable:
        array.flags.writeable = False
