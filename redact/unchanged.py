"""Recognise the large containers that are as they were in the last record, and skip walking them."""

import hashlib
import pickle
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from itertools import islice
from typing import Any

from hibernate.redact.attributes import as_row, attributes_of, behind_proxy, is_opaque
from hibernate.redact.insides import BESIDE, Insides
from hibernate.redact.plain import StandIns, Walk, to_scalar
from hibernate.redact.reading import Reading
from hibernate.redact.trees import Plain

_FEWEST_ITEMS = 32
# These bound the time of one walk, since many containers may share one large value.
_MOST_BYTES, _MOST_FAILURES = 64 * 2**20, 16
_NOT_BY_ATTRIBUTES = (str, dict, list, tuple, deque, set, frozenset, BaseException)


@dataclass(slots=True)
class Part:
    """A container as plain data, with what the redactor last made of it."""

    tree: Plain
    characters: int  # This and the next are what it took of a walk's limits.
    items: int
    inner: dict[object, "Part"]  # The parts inside it, at any depth.
    setting: object = None  # Everything outside it that its readings depend on.
    questions: dict[str, str] = field(default_factory=dict)  # Those that are open after it.
    readings: list["Reading | Part | None"] = field(default_factory=list)
    distinct: dict[tuple[str, str], Reading] = field(default_factory=dict)
    redacted: Any = None
    revision: int = -1  # The vault's, when `redacted` was made.


def distinct(readings: Iterable[Reading | Part | None]) -> dict[tuple[str, str], Reading]:
    """Return these readings and those in these parts, by text and hint."""
    found: dict[tuple[str, str], Reading] = {}
    for one in readings:
        if isinstance(one, Part):
            found.update(one.distinct)
        elif one:
            found[one.text, one.hint] = one
    return found


class ReusingWalk(Walk):
    """A walk that takes unchanged containers from `earlier`, and puts those that it meets in `parts`."""

    def __init__(self, stand_ins: StandIns, earlier: dict[object, Part]) -> None:
        super().__init__(stand_ins)
        self.parts: dict[object, Part] = {}
        self._earlier, self._digester = earlier, _Digester(stand_ins)

    def _container(self, value: Any, depth: int) -> Plain:
        is_large = type(value) in (dict, list, tuple) and len(value) >= _FEWEST_ITEMS
        if not is_large or id(value) in self._seen:
            return super()._container(value, depth)
        digest = self._digester.digest(value)
        if digest is None or (key := (digest, depth, self._path, self._place)) in self.parts:
            return super()._container(value, depth)
        if (part := self._earlier.get(key)) and self.parts.keys().isdisjoint(part.inner):
            self._characters_left -= part.characters
            self._items_left -= part.items
            self._charge_allowance(value, part.items)
            self.parts.update(part.inner)
        else:
            characters, items, count = self._characters_left, self._items_left, len(self.parts)
            tree = super()._container(value, depth)
            # The agent may have changed it during the walk.
            if not isinstance(tree, list | tuple) or self._digester.digest(value) != digest:
                return tree
            inner = dict(islice(reversed(self.parts.items()), len(self.parts) - count))
            part = Part(tree, characters - self._characters_left, items - self._items_left, inner)
        self.parts[key] = part
        return part.tree


class _Digester:
    """Hashes all that a walk would see of a value, with pickle's speed and none of the value's own code."""

    def __init__(self, stand_ins: StandIns) -> None:
        self._refused = (*stand_ins, *_NOT_BY_ATTRIBUTES)
        self._bytes = self._failures = 0

    def digest(self, value: object) -> bytes | None:
        """Return the hash, or None if the value holds something that has to be walked each time."""
        if self._failures >= _MOST_FAILURES:
            return None
        self._hash, pickler = hashlib.sha256(), _Pickler(self, 5)
        pickler.refused, pickler.insides = self._refused, Insides()
        try:
            pickler.dump(value)
        except Exception:
            self._failures += 1
            return None
        return self._hash.digest()

    def write(self, data: bytes) -> None:
        self._bytes += len(data)
        if self._bytes > _MOST_BYTES:
            raise OverflowError
        self._hash.update(data)


class _Pickler(pickle.Pickler):
    refused: tuple[type, ...]
    insides: Insides

    def reducer_override(self, value: Any) -> Any:
        """Describe anything but the built-in types, which pickle writes by itself."""
        if value is tuple:
            return NotImplemented
        cls = type(value)
        shown: object
        if issubclass(cls, Enum):
            shown = attributes_of(value)["_name_"]
        elif (shown := to_scalar(value)) is not None:
            shown = str(shown)
        elif issubclass(cls, self.refused):
            raise TypeError
        elif (mapping := behind_proxy(value)) is not value:
            shown = mapping
        elif not (is_opaque(cls) or (shown := as_row(value))):
            shown = attributes_of(value)
            if self.insides.is_machinery(cls, shown, BESIDE):  # Hashing it would cost more than a walk.
                raise TypeError
        return tuple, ((id(cls), cls.__name__, shown),)
