"""Describe a value in full, aliases included, without asking its class how to pickle or compare it."""

import array
import datetime
import decimal
import enum
import pathlib
import types
from collections import OrderedDict, defaultdict, deque

import numpy as np

from hibernate.snapshot.parcels import Parcel, wrap, wrap_whole
from support.saving import dumps, loads

WAYS = {
    "snapshot": lambda value: loads(dumps(value)),
    "entry": lambda value: wrap(value).unwrap(),
    "signal": lambda value: Parcel.from_bytes(wrap_whole(value).to_bytes()).unwrap(),
}
_ATOMS = (type(None), bool, int, float, complex, str, bytes)
_BY_REPR = (*_ATOMS[2:], bytearray, decimal.Decimal, datetime.timedelta)


def described(value):
    return _describe(value, {})


def _describe(value, seen):
    kind = type(value)
    if kind in _ATOMS or isinstance(value, type | enum.Enum | types.FunctionType):
        return kind, repr(value)
    if id(value) in seen and kind is not tuple:
        return "the same as", seen[id(value)][0]
    seen[id(value)] = len(seen), value
    attributes = {}
    for base in kind.__mro__ if not isinstance(value, pathlib.PurePath) else kind.__mro__[:1]:
        for name, member in vars(base).items():
            if isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(base):
                try:
                    attributes[name] = member.__get__(value)
                except AttributeError:
                    continue
    own = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else None
    parts = [*_contents(value), *(item for pair in sorted(attributes.items()) for item in pair)]
    if own is not None and own is not value:
        alias = seen.setdefault(id(own), (len(seen), own))[0]
        parts += [alias, *(item for name in sorted(dict.keys(own)) for item in (name, own[name]))]
    return kind, own is value, [_describe(part, seen) for part in parts]


def _contents(value):
    for base in (OrderedDict, dict):
        if isinstance(value, base):
            factory = value.default_factory if isinstance(value, defaultdict) else None
            return [factory, *(item for pair in base.items(value) for item in pair)]
    for base in (list, tuple, deque):
        if isinstance(value, base):
            return [value.maxlen if base is deque else None, *base.__iter__(value)]
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, np.ndarray):
        plain = np.ndarray.view(value, np.ndarray)
        items = list(plain.flat) if plain.dtype == object else [repr(plain.tolist())]
        return [repr(value.dtype), value.shape, value.flags.writeable, *items]
    if isinstance(value, datetime.datetime | datetime.time):
        return [value.isoformat(), value.fold, value.tzname(), repr(value.tzinfo)]
    if isinstance(value, BaseException):
        return [str(value), value.args, value.__cause__]
    if isinstance(value, datetime.date | pathlib.PurePath):
        return [str(value)]
    if isinstance(value, array.array):
        return [value.typecode, value.tobytes()]
    return [base.__repr__(value) for base in _BY_REPR if isinstance(value, base)]
