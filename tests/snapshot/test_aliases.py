"""An object's `__dict__` and an array's memory are still shared after a wake."""

import argparse
import array
import dataclasses
import random
import sys
import threading
import types
from collections import Counter, OrderedDict

import numpy as np
import pydantic
import pytest

import hibernate
from hibernate import UnsaveableState
from hibernate.snapshot.parcels import wrap
from support.sameness import WAYS, described
from support.saving import Saver, dumps

again = WAYS["snapshot"]
each_way = pytest.mark.parametrize("again", WAYS.values(), ids=WAYS)


@dataclasses.dataclass
class Data:
    x: int = 0


class Model(pydantic.BaseModel):
    x: int = 0


class WithSlot(Data):
    __slots__ = ("slot",)


class Copying(Data):
    def __getstate__(self):
        return dict(vars(self))

    def __setstate__(self, state):
        self.x = state.pop("x")
        vars(self).update(state)


class Votes(Counter):
    pass


class Bunch(dict):
    def __init__(self, **fields):
        super().__init__(**fields)
        self.__dict__ = self


KINDS = [Data, Model, WithSlot, Copying, Votes, OrderedDict, Bunch, KeyError, argparse.Namespace]


@each_way
@pytest.mark.parametrize("kind", [*KINDS, types.SimpleNamespace])
@pytest.mark.parametrize("order", [1, -1], ids=["object first", "dict first"])
def test_vars_stays_an_alias(kind, order, again):
    value = kind()
    vars(value).update(x=1, parent=[value])
    value, attributes = again([value, vars(value)][::order])[::order]
    assert vars(value) is attributes and (value.x, value.parent[0] is value) == (1, True)
    attributes["x"] = 2
    assert value.x == 2


@each_way
def test_an_object_stays_its_own_dict_and_two_may_share_one(again):
    one, other = Data(), Data()
    other.__dict__ = vars(one)
    bunch, one, other = again([Bunch(a=1), one, other])
    bunch.b, one.x = 2, 3
    assert (bunch, bunch.a, other.x) == ({"a": 1, "b": 2}, 1, 3)


def test_a_loop_over_vars_sees_later_changes():
    value = argparse.Namespace(a=1, b=2)
    items = iter(vars(value).items())
    next(items)
    items, value = again([items, value])
    value.b = 20
    assert list(items) == [("b", 20)]


class Guarded(Data):
    def __getstate__(self):
        return {"x": self.x}


def test_an_alias_that_is_not_saved_does_not_undo_a_getstate():
    value = Guarded(1)
    attributes = vars(value)
    attributes["lock"] = threading.Lock()
    assert vars(again(value)) == {"x": 1}


VIEWS = [
    lambda a: a[1:],
    lambda a: a[::-1],
    lambda a: a[::2],
    lambda a: a[:1],
    lambda a: a[..., -1:],
    lambda a: a[0, ...] if a.ndim > 1 else a,
    lambda a: a.T,
    lambda a: a.ravel(),
    lambda a: a.copy("K"),
    lambda a: a[None].swapaxes(0, 1),
    lambda a: np.broadcast_to(a, (2, *a.shape)),
    lambda a: a.view(np.recarray),
    lambda a: a["n"] if a.dtype.names else a,
]
DTYPES = ["u1", ">f8", "M8[s]", "U3", object, [("n", "i2"), ("o", "O")], [("n", "i4"), ("m", "f4")]]


def writes_seen(arrays):
    """For each array in turn, all of them after writing to it."""
    seen = []
    for number, target in enumerate(arrays):
        if target.flags.writeable:
            target[...] = np.array(100 + number).astype(target.dtype)
        seen.append([np.asarray(one).tolist() for one in arrays])
    return seen


@each_way
def test_arrays_share_memory_exactly_as_they_did(again):
    for seed in range(150):
        choose = random.Random(seed)
        arrays = [np.arange(60).astype(choose.choice(DTYPES)).reshape(5, 4, 3).copy(choose.choice("CF"))]
        for _ in range(5):
            arrays.append(choose.choice(VIEWS)(choose.choice(arrays)))
        if choose.random() < 0.3:
            choose.choice(arrays).flags.writeable = False
        held = choose.sample(arrays, choose.randint(1, 4))
        woken = again(held)
        assert described(woken) == described(held), seed
        assert writes_seen(woken) == writes_seen(held), seed


def test_a_loop_over_an_array_writes_to_it():
    grid, records = np.zeros((2, 2)), np.zeros(2, [("n", "i4")])
    rows = iter(grid)
    row, record, rows, grid, records = again([next(rows), records[1], rows, grid, records])
    row[0], next(rows)[1], record["n"] = 1, 2, 3
    assert (grid.tolist(), records["n"].tolist(), row.base is grid) == ([[1, 0], [0, 2]], [0, 3], True)


@each_way
@pytest.mark.parametrize("length", [4, 10_000])
def test_an_array_can_be_resized_before_and_after_a_wake(again, length):
    numbers = np.ones(length)
    woken = again(numbers)
    numbers.resize(length + 1)
    woken.resize(length + 1)
    assert woken.tolist() == numbers.tolist()


@each_way
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("buffer", [bytearray(8), bytearray(40_000), array.array("B", bytes(8))], ids=len)
def test_an_array_over_a_buffer_writes_to_it(again, order, buffer):
    part, buffer = again([np.frombuffer(buffer, "u1", 2, offset=3), buffer][::order])[::order]
    part[0] = 7
    assert buffer[3] == 7
    with pytest.raises(BufferError):
        buffer.append(0)


class Measured(np.ndarray):
    def __reduce__(self):
        return Measured, (self.shape,)


def test_an_arrays_own_reduce_is_followed_unless_it_would_part_a_view_from_its_base():
    measured = Measured(3)
    measured[:], measured.lock = 1, threading.Lock()
    assert vars(again(measured)) == {} and again(np.asarray(measured)).tolist() == [1, 1, 1]
    del measured.lock
    last, measured = again([measured[2:], measured])
    last[0] = 7
    assert measured.tolist() == [1, 1, 7]


@hibernate.agent
async def grower():
    numbers = np.ones(1000)
    for length in (1001, 1002):
        await hibernate.sleep(0.01)
        # From Python 3.14, numpy's check fails for any variable in a cell, as an agent's locals are.
        numbers.resize(length, refcheck=sys.version_info < (3, 14))
    return len(numbers)


@pytest.mark.parametrize("linger", ["0", "60"])
def test_an_agent_can_resize_an_array_whether_or_not_it_left_memory(site, monkeypatch, linger):
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", linger)
    assert hibernate.run(grower) == 1002


def test_masks_windows_and_strings_stay_shared():
    masked, numbers = np.ma.array([[1, 2]], mask=[[0, 1]], hard_mask=True), np.arange(4)
    texts = np.array(["a" * 40, "b" * 40], np.dtypes.StringDType())
    windows = np.lib.stride_tricks.sliding_window_view(numbers, 2)
    row, masked, windows, numbers, last, texts = again(
        [masked[0], masked, windows, numbers, texts[1:], texts]
    )
    row[:], numbers[1], last[0] = 9, 7, "c" * 50
    assert (masked.tolist(), windows[:2].tolist(), texts[1]) == ([[9, None]], [[0, 7], [7, 2]], "c" * 50)


def test_small_views_do_not_bring_their_base():
    big = np.random.default_rng(0).random((1000, 1000))
    column = big[:, 0]
    for views in ([big[3]], [big[3], big[900]], [column, big[:, 1]], [column, column[:5], big[0]]):
        assert max(len(dumps(views)), wrap(views).size) < 20_000
    column, top = again([column, column[:5]])
    top[1] = 7
    assert column[1] == 7 and column[2:].tolist() == big[2:, 0].tolist()


def test_a_step_that_writes_through_a_view_saves_only_that_block():
    saver, grid = Saver(), np.random.default_rng(0).random((500, 500))
    saver.save([grid[0], grid])
    grid[1, 0] = 1
    assert saver.save([grid[1], grid]) < 20_000


def test_an_array_that_writes_to_a_file_is_refused(tmp_path):
    mapped = np.memmap(tmp_path / "numbers", "u1", "w+", shape=4)
    mapped[0] = 1
    for value in (mapped, np.asarray(mapped)[1:]):
        with pytest.raises(UnsaveableState, match=r"mapped file.*numpy\.array\(it\)"):
            again(value)
    for value in (np.array(mapped), np.memmap(tmp_path / "numbers", "u1", "r")):
        assert again(value).tolist() == [1, 0, 0, 0]
