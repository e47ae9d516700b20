"""State comes back exactly, or saving fails."""

import asyncio
import dataclasses
import datetime
import decimal
import fractions
import io
import itertools
import json
import socket
import subprocess
import sys
import threading
import typing
from collections import Counter, OrderedDict, defaultdict, deque
from types import MappingProxyType

import dateutil.tz
import httpx
import numpy as np
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hibernate import CodeChanged, UnsaveableState
from hibernate.snapshot import pickling
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.snapshot.parcels import wrap
from hibernate.tracebacks import traceback_text
from support.saving import dumps, loads
from support.stepping import load_module


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: int


class Order(pydantic.BaseModel):
    items: list[str]
    _draft: bool = pydantic.PrivateAttr(True)


class NotGiven:
    pass


class Declined(Exception):
    __slots__ = ("code",)

    def __init__(self, *, code, detail):
        super().__init__(f"declined: {code}")
        self.code, self.detail = code, detail


class NeedsArguments:
    def __new__(cls, one, other):
        return super().__new__(cls)


MISSING, NOT_GIVEN = object(), NotGiven()


def again(value):
    return loads(dumps(value))


@pytest.mark.parametrize(
    "value",
    [
        defaultdict(list, a=[1]),
        deque([1, 2], maxlen=2),
        {(1, 2)},
        Counter("aab"),
        Point(1),
        Order(items=["a"]),
        "lone \ud800 surrogate",
        decimal.Decimal("1.10"),
        datetime.datetime(2026, 11, 1, 1, 30, fold=1),
        bytearray(b"x"),
        np.str_("x\0"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_keep_their_type_and_value(value):
    restored = again(value)
    assert (type(restored), restored, repr(restored)) == (type(value), value, repr(value))


def test_arrays_keep_their_layout_and_stay_writable():
    array = np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))
    restored = again(array)
    assert np.array_equal(restored, array) and restored.dtype == array.dtype
    assert restored.flags.f_contiguous and restored.flags.writeable


def test_an_http_error_keeps_its_response_chain_and_traceback():
    response = httpx.Response(503, json={"retry": 1}, request=httpx.Request("GET", "http://127.0.0.1/x"))
    with pytest.raises(httpx.HTTPStatusError) as caught:
        try:
            raise KeyError("first")
        except KeyError:
            response.raise_for_status()
    restored = again(caught.value)
    assert (type(restored), str(restored)) == (httpx.HTTPStatusError, str(caught.value))
    assert (restored.response.json(), restored.request.url) == ({"retry": 1}, "http://127.0.0.1/x")
    assert repr(restored.__context__) == "KeyError('first')" and not restored.__suppress_context__
    assert "in raise_for_status" in traceback_text(again(restored))


@pytest.mark.parametrize(
    ("error", "fields"),
    [
        (Declined(code=51, detail="funds"), ["code", "detail"]),
        (FileNotFoundError(2, "gone", "a.txt"), ["errno", "filename", "filename2"]),
        (OSError("plain"), ["errno"]),
        (BlockingIOError(11, "busy", 5), ["characters_written"]),
        (StopIteration(3), ["value"]),
        (UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"), ["start", "object"]),
        (json.JSONDecodeError("bad", "{", 1), ["pos"]),
        (subprocess.CalledProcessError(1, ["ls"], output="x"), ["output"]),
        (AttributeError("no x", name="x", obj=threading.Lock()), ["name"]),
        (ExceptionGroup("both", [KeyError(1)]), ["message", "exceptions"]),
        (pydantic.ValidationError.from_exception_data("Order", []), ["title"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_exceptions_keep_their_fields(error, fields):
    error.__cause__ = KeyError("cause")
    error.add_note("a note")
    restored = again(error)
    assert (type(restored), str(restored)) == (type(error), str(error))
    for field in [*fields, "args", "__cause__", "__notes__"]:
        assert repr(getattr(restored, field)) == repr(getattr(error, field))


@pytest.mark.parametrize("kind", [dict, OrderedDict])
@pytest.mark.parametrize("direction", [iter, reversed])
@pytest.mark.parametrize("view", ["keys", "values", "items"])
def test_dict_iterators_and_views_stay_attached(kind, direction, view):
    def change_and_finish(table, seen, iterator, proxy):
        table["b"] = 20
        return list(seen), list(iterator), dict(proxy), type(iterator)

    table = kind(a=1, b=2, c=3)
    state = (table, getattr(table, view)(), direction(getattr(table, view)()), MappingProxyType(table))
    next(state[2])
    assert change_and_finish(*again(state)) == change_and_finish(*state)


def test_a_list_iterator_keeps_its_place_in_a_list_that_shrank_or_that_holds_it():
    shrunk, holder = [1, 2, 3], [1, 2, 3]
    forwards, backwards = iter(shrunk), reversed(shrunk)
    holder.append(iter(holder))
    next(forwards), next(forwards), next(holder[3]), shrunk.clear()
    shrunk, forwards, backwards, holder = again([shrunk, forwards, backwards, holder])
    shrunk += "abcd"
    assert (list(forwards), list(backwards), next(holder[3])) == (["c", "d"], ["c", "b", "a"], 2)


@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_a_dict_iterator_keeps_its_place_in_a_dict_that_holds_it(kind):
    table = kind(a=1, b=[], c=3)
    table["b"] += [iter(table), reversed(table.items())]
    next(table["b"][0])
    forwards, backwards = again(table)["b"]
    assert (list(forwards), next(backwards)) == (["b", "c"], ("c", 3))


def test_a_deque_iterator_is_refused_only_in_a_deque_that_holds_it():
    items = deque([[1], [2]])
    assert list(again([items, iter(items)])[1]) == [[1], [2]]
    items[0].append(reversed(items))
    with pytest.raises(UnsaveableState, match="holds an iterator over the deque"):
        dumps(items)


@pytest.mark.parametrize("newline", [None, "", "\n", "\r\n"])
@pytest.mark.parametrize("text", ["a\r\nb\nc\r", "a\r\nb", "ab"])
def test_a_text_buffer_keeps_its_place_and_the_newlines_that_it_has_seen(text, newline):
    buffer = io.StringIO(text, newline)
    buffer.seek(1)
    copy = again(buffer)
    assert (copy.newlines, copy.read(), copy.getvalue()) == (
        buffer.newlines,
        buffer.read(),
        buffer.getvalue(),
    )


def test_class_methods_and_dateutils_zones_are_saved_by_name():
    london = dateutil.tz.gettz("Europe/London")
    method, moment = again([Order.model_validate, datetime.datetime(2026, 1, 1, tzinfo=london)])
    assert method == Order.model_validate and moment.tzinfo is london


def test_a_local_enum_keeps_its_aliases_and_attributes_in_another_process():
    save = """if True:
        def make():
            class Planet(enum.Enum):
                EARTH = HOME = (1, 2)
                def __init__(self, mass, radius):
                    self.mass = mass
            return Planet.EARTH
        assert wrap(earth := make()).unwrap() is earth
        sys.stdout.buffer.write(wrap(earth).to_bytes())
    """
    load = "print(type(Parcel.from_bytes(sys.stdin.buffer.read()).unwrap())['HOME'].mass)"
    data = b""
    for code in (save, load):
        code = f"import enum, sys; from hibernate.snapshot.parcels import Parcel, wrap\n{code}"
        data = subprocess.check_output([sys.executable, "-c", code], input=data)
    assert data == b"1\n"


def test_closures_still_share_their_cell():
    def make():
        count = 0

        def bump():
            nonlocal count
            count += 1

        return bump, lambda: count

    bump, read = again(make())
    bump()
    assert read() == 1


def test_sentinels_are_the_same_objects():
    restored = again([MISSING, NOT_GIVEN, dataclasses.MISSING, NotGiven()])
    assert restored[:3] == [MISSING, NOT_GIVEN, dataclasses.MISSING]
    assert type(restored[3]) is NotGiven and restored[3] is not NOT_GIVEN


@pytest.mark.parametrize("arguments", [(), (5, 2), (2**70,), (0.5,), (fractions.Fraction(1, 3), 1)])
def test_counters_go_on(arguments):
    counter = itertools.count(*arguments)
    next(counter)
    assert list(itertools.islice(again(counter), 2)) == list(itertools.islice(counter, 2))


def test_live_objects_are_refused():
    with open(__file__) as file, socket.socket() as connection:
        for value in (
            file,
            connection,
            threading.Lock(),
            asyncio.Lock(),
            asyncio.Semaphore(),
            (n for n in "a"),
        ):
            with pytest.raises(UnsaveableState):
                dumps({"held": [value]})
    with pytest.raises(UnsaveableState, match="cannot be found by its name"):
        dumps(type(iter(int, 1)))
    assert again(io.StringIO("text")).read() == "text"


def test_what_would_not_load_is_refused_when_saved():
    with pytest.raises(UnsaveableState, match="does not load again"):
        dumps(NeedsArguments(1, 2))


def test_limits_are_named():
    nested = []
    for _ in range(200_000):
        nested = [nested]
    with pytest.raises(UnsaveableState, match="nested too deeply"):
        dumps(nested)
    with pytest.raises(UnsaveableState, match="takes at least 3,072 MiB, and the limit is 1,024 MiB"):
        dumps(np.zeros(3 * 2**30, dtype="u1"))


def test_only_bytecode_ties_state_to_a_python_version(monkeypatch):
    plain, with_code = dumps(Point(1)), dumps(lambda: 1)
    monkeypatch.setattr(pickling, "PYTHON", "cpython 4.0")
    assert loads(plain) == Point(1)
    with pytest.raises(CodeChanged, match=rf"compiled by cpython 3\.{sys.version_info.minor}"):
        loads(with_code)


keys = st.none() | st.booleans() | st.integers() | st.text(st.characters()) | st.binary()
values = st.recursive(
    keys | st.floats(allow_nan=False) | st.frozensets(keys) | st.builds(Point, st.integers()),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(keys, inner)
        | st.builds(deque, st.lists(inner))
    ),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None)
@given(values, values)
def test_a_fingerprint_survives_saving_and_tells_values_apart(value, other):
    assert again(value) == value
    assert fingerprint(again(value), {}) == fingerprint(value, {})
    assert value == other or fingerprint(value, {}) != fingerprint(other, {})


def test_a_fingerprint_is_the_same_in_every_process(monkeypatch):
    code = "from hibernate.snapshot.fingerprint import fingerprint as f; print(f([set('abcdef'), len], {}))"
    seen = set()
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        seen.add(subprocess.check_output([sys.executable, "-c", code]))
    assert len(seen) == 1


class Node:
    def __init__(self, name):
        self.name, self.friends = name, set()

    def __hash__(self):
        return hash(self.name)


def test_a_cycle_that_would_not_load_is_refused_though_its_type_has_loaded_before():
    one, other = Node("one"), Node("other")
    assert again(one).name == "one"
    one.friends.add(other)
    other.friends.add(one)
    with pytest.raises(UnsaveableState, match="does not load again"):
        dumps(one)


class Partial(pydantic.BaseModel):
    required: int
    optional: int = 1


def test_a_field_that_was_unset_stays_so_while_its_class_is_the_same():
    partial = Partial.model_construct()
    del partial.optional
    assert vars(loads(dumps([partial]))[0]) == {}


class Point(typing.NamedTuple):
    x: int


class LoadsAsPoint:
    def __reduce__(self):
        return Point, (1,)


def test_a_class_that_only_loading_makes_is_not_taken_for_an_edited_one():
    assert loads(dumps(LoadsAsPoint())) == Point(1)


def test_classes_of_two_kinds_may_share_a_name(tmp_path):
    plain = load_module(tmp_path, "class Message: pass").Message()
    model = load_module(tmp_path, "import pydantic\nclass Message(pydantic.BaseModel):\n    n: int").Message(
        n=1
    )
    first, second = wrap([plain, model]).unwrap()
    assert (type(first), second) == (type(plain), model)
