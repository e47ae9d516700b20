"""Follow a pickle's links to the objects of this process's modules."""

import contextlib
import functools
import json
import sys
from collections.abc import Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from hibernate.snapshot import stored_names
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.snapshot.module_index import Node, Place, index
from hibernate.snapshot.module_labels import label_of
from hibernate.snapshot.module_lookup import Missing, Unmatched, place_text
from hibernate.snapshot.module_parts import attributes_in, compares_by_value, nature_of, parts_of
from hibernate.snapshot.modules import find_module, stable_name
from hibernate.snapshot.redaction_policy import swap_for


class Address(NamedTuple):
    """What a link says of a module's object: its places, its class and its label."""

    places: list[Place]
    kind: tuple[str, str]
    label: str
    is_sure: bool

    @property
    def text(self) -> str:
        return place_text(self.places[0])


class Lookup:
    """Resolves the links of one pickle as it loads."""

    def __init__(self, *, keeps_values: bool, late: Sequence[object] = ()) -> None:
        """Start with no links resolved. `late` has the live late objects, by number.

        With `keeps_values`, an object that compares by value loads as its copy, unless the module's equals
        it.
        """
        self._keeps_values, self._late = keeps_values, late
        self._found: dict[int, tuple[object, object]] = {}
        self.unmatched: list[Unmatched] = []
        self.late_copies: dict[int, object] = {}
        self.compared: list[object] = []

    def follow(self, link: list[Any]) -> object:
        """Return the object that a link stands for: this process's own, the saved copy, or `Missing`."""
        if id(link) not in self._found:
            address, copy, _ = link
            if type(address) is int:
                self.late_copies[address] = copy
                found = self._late[address] if self._late else copy
            else:
                found = self._choose(_parse(address), copy)
            if found is not copy and (type(address) is int or nature_of(type(copy)) == "contents"):
                self.compared.append(found)
            self._found[id(link)] = link, found
        return self._found[id(link)][1]

    def _choose(self, address: Address, copy: Any) -> object:
        node, nature = _find(address), nature_of(type(copy))
        is_modules = address.is_sure or (node and (node.is_sure or node.label == address.label))
        if copy is not None and not is_modules:  # An agent may have made it.
            return copy
        if type(copy) is FunctionType:  # After an edit, the sleeper keeps the old one, as it does its own.
            return node.value if node and _is_same_function(copy, node.value, address) else copy
        if node is None:
            value = Missing(address.text) if copy is None else copy
            if nature != "frozen":
                self.unmatched.append(Unmatched(value, address.text, is_gone=True, is_edit=copy is not None))
            return value
        is_value = self._keeps_values and compares_by_value(type(copy))
        if copy is None or (nature == "object" and not is_value) or are_same(copy, node.value):
            return node.value
        if nature == "contents":
            is_edit = label_of(copy, parts_of) == address.label != node.label and not node.has_changed
            self.unmatched.append(Unmatched(copy, address.text, is_gone=False, is_edit=is_edit))
        return copy


def _is_same_function(copy: FunctionType, live: FunctionType, address: Address) -> bool:
    """Tell whether a saved function has the live one's code and defaults.

    In a list their closures must match too, since only those tell a factory's functions apart.
    """
    is_listed = any(step[0] == "#" for step in address.places[0][2:])
    parts = ([one.__defaults__, one.__kwdefaults__, is_listed and attributes_in(one)] for one in (copy, live))
    return _code_identity(copy.__code__) == _code_identity(live.__code__) and are_same(*parts)


def _code_identity(code: CodeType) -> object:
    """Return what the code does, leaving out where it stands in its file."""
    constants = [_code_identity(one) if type(one) is CodeType else one for one in code.co_consts]
    return code.co_code, code.co_names, constants


@functools.lru_cache(4096)
def _parse(address: bytes) -> Address:
    return Address(*json.loads(address))


def _find(address: Address) -> Node | None:
    """Return the one object of this process that the address means, or None.

    If its places now lead to several objects, or the first is gone, only equal contents tell which is meant.
    """
    nodes = [_at(place) for place in address.places if _is_imported(place)]
    if not any(nodes) and not _is_imported(first := address.places[0]):
        nodes = [_at(first)]
    found = {node for node in nodes if node and _is_of_class(node.value, *address.kind)}
    if len(found) > 1 or found.isdisjoint(nodes[:1]):
        found = {node for node in found if node.label == address.label}
    return found.pop() if len(found) == 1 else None


def _is_imported(place: Place) -> bool:
    return bool(place[1] or place[0] in sys.modules or place[0] == stable_name("__main__"))


def _at(place: Place) -> Node | None:
    name, was_script, *steps = place
    try:
        module = find_module(name, was_script)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        return None
    index.refresh(is_sure=True)
    return index.at(module, steps)


def _is_of_class(value: object, module: str, qualname: str) -> bool:
    if type(value).__qualname__ == qualname:
        return True
    with contextlib.suppress(AttributeError, ImportError):  # It may have an alias.
        return stored_names.find(module, qualname) is type(value)
    return False


def are_same(copy: object, live: object) -> bool:
    """Tell whether a loaded copy has the same contents as a live object."""

    def digest(value: object) -> str:
        return fingerprint(value, {}, swap_for(value))  # A saved copy lacks the kinds that are dropped.

    with contextlib.suppress(Exception):  # Arrays in it have no one answer.
        if nature_of(type(copy)) == "contents" and copy == live:
            return True
    with contextlib.suppress(RuntimeError):  # It is nested too deeply, or another thread is changing it.
        return digest(copy) == digest(live)
    return False
