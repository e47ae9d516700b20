"""A subclass keeps its class, its contents and its attributes, whatever pickling methods it inherits."""

import array
import dataclasses
import datetime
import decimal
import fractions
import ipaddress
import json
import logging
import pathlib
import random
import subprocess
import sys
import textwrap
import threading
import types
import typing
import uuid
import zoneinfo
from collections import Counter, OrderedDict, defaultdict, deque

import attrs
import numpy as np
import pydantic
import pytest
import requests

from hibernate import UnsaveableState
from support.sameness import WAYS, described

LONDON = zoneinfo.ZoneInfo("Europe/London")
again = WAYS["snapshot"]


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: int


@attrs.define
class Defined:
    x: int


class Model(pydantic.BaseModel):
    x: int


class Listed:
    def __init__(self, x):
        self.x = x

    def __getstate__(self):
        return {"x": self.x}


class ListedFromDict(Listed):
    def __getstate__(self):
        return {name: self.__dict__[name] for name in ("x",)}


class Rebuilt(Listed):
    def __reduce__(self):
        return type(self), (self.x,)


class NamesItself(Listed):
    def __reduce__(self):
        return NamesItself, (self.x,)


def make_again(kind_name, x):
    return globals()[kind_name](x)


class ByFunction(Listed):
    def __reduce__(self):
        return make_again, (type(self).__name__, self.x)


class Pair(typing.NamedTuple):
    one: int
    other: int


BASES = {
    Counter: ("aab",),
    defaultdict: (list, {"a": [1]}),
    OrderedDict: ({"b": 1, "a": 2},),
    deque: ([1, 2], 3),
    dict: ({"a": 1},),
    list: ([1],),
    set: ({1},),
    frozenset: ({1},),
    tuple: ((1,),),
    Pair: (1, 2),
    str: ("a",),
    bytes: (b"a",),
    bytearray: (b"a",),
    int: (5,),
    float: (0.5,),
    complex: (1, 2),
    decimal.Decimal: ("1.10",),
    fractions.Fraction: (1, 3),
    pathlib.PosixPath: ("/a/b",),
    uuid.UUID: (str(uuid.UUID(int=7)),),
    ipaddress.IPv4Address: ("192.0.2.1",),
    array.array: ("i", [1]),
    datetime.date: (2026, 1, 2),
    datetime.datetime: (2026, 10, 25, 1, 30, 0, 0, LONDON),
    datetime.time: (1, 30, 0, 0, LONDON),
    datetime.timedelta: (1, 2),
    types.SimpleNamespace: (),
    random.Random: (1,),
    json.JSONDecodeError: ("bad", "{", 1),
    Frozen: (1,),
    Defined: (1,),
    Listed: (1,),
    ListedFromDict: (1,),
    Rebuilt: (1,),
    NamesItself: (1,),
    ByFunction: (1,),
}


def subclass(base, suffix, **members):
    name = base.__name__ + suffix
    globals()[name] = type(base)(name, (base,), {"__module__": __name__, **members})
    return globals()[name]


def with_own_constructor(base):
    def new(kind, label):
        return object.__new__(kind) if base.__new__ is object.__new__ else base.__new__(kind, *BASES[base])

    def init(self, label):
        if base.__init__ is not object.__init__:
            base.__init__(self, *BASES[base])
        vars(self)["label"] = label

    return subclass(base, "Labelled", __new__=new, __init__=init)("mine")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("base", BASES, ids=lambda base: base.__name__)
def test_attributes_and_slots_are_kept(base, way):
    value = subclass(base, "WithDict", quorum=1)(*BASES[base])
    vars(value).update(quorum=5, notes=(notes := ["shared"]), _hidden=6)
    values = [value, notes]
    if not base.__itemsize__:
        values.append(slotted := subclass(base, "WithSlots", __slots__=("unit", "unset"))(*BASES[base]))
        object.__setattr__(slotted, "unit", notes)
    assert described(WAYS[way](values)) == described(values)


STANDARD = [base for base in BASES if base.__module__ != __name__ and base is not uuid.UUID]


@pytest.mark.parametrize("base", [*STANDARD, Pair], ids=lambda base: base.__name__)
def test_a_subclass_may_have_a_constructor_of_its_own(base):
    value = with_own_constructor(base)
    assert described(again(value)) == described(value)


class Cents(int):
    def __new__(cls, euros):
        return super().__new__(cls, euros * 100)


class Prefixed(dict):
    def __setitem__(self, key, value):
        super().__setitem__(f"x-{key}", value)


class Recent(OrderedDict):
    def __init__(self, most=1):
        super().__init__()
        self.most = most

    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        while len(self) > self.most:
            self.popitem(last=False)


class Doubling(list):
    def extend(self, items):
        super().extend(item * 2 for item in items)

    def append(self, item):
        self.extend([item])


class Tracked:
    __slots__ = ("is_dirty", "x")

    def __setattr__(self, name, value):
        object.__setattr__(self, name, value)
        object.__setattr__(self, "is_dirty", True)


def test_methods_that_change_what_goes_in_do_not_run_again():
    values = [Cents(3), Prefixed(), Recent(3), Doubling(), Tracked()]
    values[1]["a"], values[4].x = 1, 1
    values[2].update(a=1, b=2, c=3)
    values[3].append(1)
    object.__setattr__(values[4], "is_dirty", False)
    assert described(again(values)) == described(values)


class Symbol(str):
    known: typing.ClassVar = {}

    def __new__(cls, text):
        return cls.known.setdefault(text, super().__new__(cls, text))


def test_a_constructor_that_keeps_one_object_for_each_value_still_does():
    assert again(Symbol("a")) is Symbol("a")


def test_a_container_may_hold_itself_and_an_iterator_over_itself():
    items = Doubling([1, 2])
    list.append(items, items)
    items.rest = iter(items)
    next(items.rest)
    woken = again(items)
    assert next(woken.rest) == 2 and next(woken.rest) is woken


class Api(requests.Session):
    def __init__(self):
        super().__init__()
        self.url, self._token = "default", None


def test_a_session_keeps_what_its_own_list_of_attributes_leaves_out():
    api, plain = Api(), requests.Session()
    api.url, api._token, plain.base_url = "acme", "secret", "acme"
    api.headers["a"] = "b"
    api, plain = again([api, plain])
    assert (api.url, api._token, api.headers["a"], plain.base_url) == ("acme", "secret", "b", "acme")


class Slotted(Model):
    __slots__ = ("seen",)


class Root(pydantic.RootModel[list]):
    _cursor: int = 0


def test_models_keep_their_slots_and_private_attributes():
    slotted, root = Slotted(x=1), Root([1])
    object.__setattr__(slotted, "seen", 2)
    root._cursor = 3
    slotted, root = again([slotted, root])
    assert (slotted.seen, root._cursor) == (2, 3)


class Grid(np.ndarray):
    def __array_finalize__(self, source):
        self.unit = getattr(source, "unit", None)


def test_an_array_keeps_its_attributes():
    grid = np.arange(4).view(Grid)
    grid.unit = "cm"
    woken = again(grid)
    assert (type(woken), woken.unit, woken[1:].unit, woken.tolist()) == (Grid, "cm", "cm", [0, 1, 2, 3])


class DropsItsLock:
    def __init__(self):
        self.lock, self.cache = threading.Lock(), {"stale": 1}

    def __getstate__(self):
        return {name: part for name, part in vars(self).items() if name not in ("lock", "cache")}


class DropsWhatIsPrivate:
    transient = ()

    def __getstate__(self):
        return {
            name: part for name, part in vars(self).items() if name[0] != "_" and name not in self.transient
        }


class Picky(DropsWhatIsPrivate):
    transient = ("draft",)


class KeepsX(Listed):
    def connect(self):
        self.connection = threading.Lock()


class Tally(Counter):
    def __init__(self, *args):
        super().__init__(*args)
        self.lock, self.quorum = threading.Lock(), 1

    def __getstate__(self):
        return {"quorum": self.quorum}


def test_what_a_getstate_leaves_out_on_purpose_stays_out():
    own, inherited, picky, tally = Listed(1), subclass(DropsItsLock, "Too")(), Picky(), Tally("aab")
    own.lock, inherited.kept, tally.quorum = threading.Lock(), 1, 2
    vars(picky).update(kept=1, draft=2, _cache=3)
    own, inherited, picky, tally = again([own, inherited, picky, tally])
    assert [vars(own), vars(inherited), vars(picky)] == [{"x": 1}, {"kept": 1}, {"kept": 1}]
    assert (dict(tally), tally.quorum, tally.lock.locked()) == ({"a": 2, "b": 1}, 2, False)


def test_an_attribute_that_no_getstate_knows_of_and_that_cannot_be_saved_is_refused():
    value = KeepsX(1)
    value.connect()
    with pytest.raises(UnsaveableState, match="lock"):
        again(value)


class LosesItsClass(Listed):
    def __reduce__(self):
        return make_again, ("LosesItsClass", self.x)


def test_a_subclass_that_would_wake_as_its_base_is_refused_until_it_has_its_own_reduce():
    with pytest.raises(UnsaveableState, match="Give LosesItsClassToo a __reduce__ of its own"):
        again(subclass(LosesItsClass, "Too")(1))
    mended = subclass(LosesItsClass, "Mended", __reduce__=lambda self: (type(self), (self.x,)))
    assert type(again(mended(1))) is mended


class Audit(logging.Logger):
    pass


def test_an_object_that_is_looked_up_by_name_stays_as_it_is(monkeypatch):
    monkeypatch.setattr(logging.Logger.manager, "loggerClass", Audit)
    logger = logging.getLogger("tests.audit")
    logger.lock = threading.Lock()
    assert again(logger) is logger


class ForgetsFold(datetime.datetime):
    def __reduce_ex__(self, protocol):
        return type(self), (*self.timetuple()[:6], self.microsecond, self.tzinfo)


class ByText(datetime.datetime):
    def __reduce_ex__(self, protocol):
        return type(self).fromisoformat, (self.isoformat(),)


class ForgetsZone(datetime.time):
    def __reduce_ex__(self, protocol):
        return type(self), (self.hour, self.minute)


class Offset(datetime.tzinfo):
    def __init__(self, hours):
        self.hours = hours

    def utcoffset(self, moment):
        return datetime.timedelta(hours=self.hours)

    def dst(self, moment):
        return datetime.timedelta()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "zone", [LONDON, Offset(2), datetime.timezone(datetime.timedelta(hours=1), "mine"), None]
)
def test_dates_and_times_keep_zone_and_fold(zone, way):
    for kind in (datetime.datetime, ForgetsFold, ByText, subclass(datetime.datetime, "Too"), ForgetsZone):
        day = (2026, 10, 25) if issubclass(kind, datetime.date) else ()
        moment = kind(*day, 1, 30, tzinfo=zone, fold=1)
        woken = WAYS[way](moment)
        assert (type(woken), woken.fold, woken.isoformat()) == (kind, 1, moment.isoformat())
        assert type(woken.tzinfo) is type(zone) and (zone is not LONDON or woken.tzinfo is LONDON)


@pytest.mark.parametrize("folder", ["/home/me/.local/lib/site-packages", "/var/task"])
def test_arrays_are_saved_wherever_numpy_is_installed(folder):
    script = f"""
        import numpy, sys
        from hibernate.snapshot.parcels import wrap
        for name, module in list(sys.modules.items()):
            if name.startswith("numpy"):
                module.__file__ = "{folder}/numpy/any.py"
        for _ in range(2):
            assert wrap(numpy.arange(3)).unwrap().tolist() == [0, 1, 2]
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)
