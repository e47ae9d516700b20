"""Generated graphs of library types and their subclasses, with aliases and cycles, come back the same."""

import argparse
import dataclasses
import datetime
import decimal
import enum
import fractions
import os
import pathlib
import random
import types
import typing
import zoneinfo
from collections import ChainMap, Counter, OrderedDict, UserList, defaultdict, deque

import attrs
import numpy as np
import pydantic
import pytest

from support.sameness import WAYS, described


class Right(enum.IntFlag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass(slots=True)
class Slotted:
    part: object = None


@attrs.define
class Defined:
    part: object = None


class Model(pydantic.BaseModel, extra="allow"):
    part: typing.Any = None
    _private: int = 1


class Lenient(dict):
    __getattr__ = dict.get


LEAVES = [
    (int, (2**70,)),
    (float, (-0.0,)),
    (str, ("x" * 300,)),
    (bytearray, (b"x" * 300,)),
    (frozenset, ("ab",)),
    (Counter, ("aab",)),
    (decimal.Decimal, ("-0.10",)),
    (fractions.Fraction, (1, 3)),
    (pathlib.PurePosixPath, ("a/b",)),
    (datetime.datetime, (2026, 10, 25, 1, 30, 0, 0, zoneinfo.ZoneInfo("Europe/London"))),
    (datetime.timedelta, (1,)),
    (OSError, (2, "gone", "a.txt")),
    (KeyError, ("a",)),
]
HOLDERS = [
    *[(kind, ()) for kind in (list, dict, OrderedDict, Lenient, UserList, ChainMap, Slotted, Defined, Model)],
    *[(kind, ()) for kind in (types.SimpleNamespace, argparse.Namespace)],
    (defaultdict, (list,)),
    (deque, ((), 5)),
]
for base, _ in LEAVES + HOLDERS:
    globals()[f"My{base.__name__}"] = type(base)(f"My{base.__name__}", (base,), {"__module__": __name__})


def new_value(choose):
    if choose.random() < 0.15:
        return choose.choice([Right(choose.randrange(8)), np.empty(2, object), np.arange(6.0)[::-2]])
    base, arguments = choose.choice(LEAVES + HOLDERS)
    return choose.choice([base, globals()[f"My{base.__name__}"]])(*arguments)


def link(holder, part, choose):
    if type(holder).__dictoffset__ and not isinstance(holder, enum.Enum) and choose.random() < 0.6:
        object.__getattribute__(holder, "__dict__")[choose.choice(["note", "_cache"])] = part
    elif isinstance(holder, list | deque | UserList):
        holder.append(part)
    elif isinstance(holder, dict | ChainMap) and not isinstance(holder, Counter):
        holder[choose.choice("pq")] = part
    elif isinstance(holder, Slotted | Defined | Model):
        holder.part = part
    elif isinstance(holder, np.ndarray) and holder.dtype == object:
        holder[:1].fill(part)


@pytest.mark.parametrize("way", WAYS)
def test_a_generated_graph_comes_back_the_same(way):
    for seed in range(int(os.environ.get("EXAMPLES", 200))):
        choose = random.Random(seed)
        values = [new_value(choose) for _ in range(6)]
        holders = [one for one in values if type(one).__dictoffset__ and not isinstance(one, enum.Enum)]
        values += [vars(holder) for holder in holders if choose.random() < 0.3]
        for _ in range(10):
            link(choose.choice(values), choose.choice(values), choose)
        held = choose.sample(values, 4)
        assert described(WAYS[way](held)) == described(held), seed
