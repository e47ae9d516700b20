"""Save a module's object as a link to its place, with a copy for a process in which that will not do.

A link is a persistent id: a list of an address, the copy or None, and a mark that the copy has ended.
The address of a *late* object, which was put in a global after the import, is only a number.
"""

import functools
import json
from collections.abc import Container, Mapping
from typing import Any

from hibernate.snapshot.module_index import Node, index
from hibernate.snapshot.module_parts import compares_by_value, is_users, is_users_module, shows_attributes
from hibernate.snapshot.sentinels import find_home, may_be_sentinel, may_have_sentinels
from hibernate.snapshot.stored_names import stored_name

# Adapters list their frameworks' agents, models and tools. One that a module holds is saved by that name.
definition_types: list[type] = []

END, _NONE = object(), [None]
_never_copied: set[type] = set()  # An instance of each of these classes has failed to save.


class ModuleLinks:
    """The links of one pickle."""

    def __init__(
        self,
        late: Mapping[int, object] | None = None,
        own: Container[int] = (),
        stand_ins: Mapping[int, list[Any]] | None = None,
    ) -> None:
        """Start with no links.

        `late` has, by id, the late objects that the pickle may hold. `own` has the ids of modules' objects
        that are to be saved as plain values. `stand_ins` has, by id, the whole links of other objects.
        """
        index.refresh()
        self.candidates, self._own = late or {}, own
        self._stand_ins = stand_ins or {}
        # The ids of all that may have a link, beside the objects of modules.
        self.others = {*self.candidates, *self._stand_ins} if stand_ins else self.candidates
        self.late: list[object] = []  # Those in the pickle, by number.
        self.compared: list[object] = []  # Those whose copies a wake will compare with the live objects.
        self._links: dict[int, list[object] | None] = {}
        self._open: dict[int, object] = {}  # The objects whose copies are being written, outermost first.
        self._held: dict[Node, set[int]] = {}

    def __contains__(self, key: object) -> bool:
        """Tell whether the object with this id is saved by its place."""
        node = index.objects.get(key)  # type: ignore[call-overload]
        return node is not None and self._is_linked(node)

    def id_of(self, value: object) -> list[Any] | None:
        """Return the object's link, or None if the pickler is to save the object itself."""
        if value is END:
            self._open.popitem()
            return _NONE
        if (key := id(value)) in self._open:
            return None
        if key in self._stand_ins:
            return self._stand_ins[key]
        if node := index.objects.get(key):
            # A list or a dict inside a copy is compared as a part of that.
            if self._open and node.nature == "contents" and not node.above.isdisjoint(self._open):
                return None
            if key not in self._links and self._is_linked(node):
                self._links[key] = self._link(node)
        if key in self.candidates and key not in self._links:
            if not self.candidates.keys().isdisjoint(self._open):
                return None
            self._links[key] = self._with_copy(len(self.late), value)
            self.late.append(value)
            self.compared.append(value)
        return self._links.get(key)

    def give_up_copy(self) -> bool:
        """After a failure, stop copying the object that was being written. Tell whether that is possible."""
        for key, value in reversed(self._open.items()):
            if key in self and index.objects[key].nature == "object":
                _never_copied.add(type(value))
                return True
        return False

    def _is_linked(self, node: Node) -> bool:
        return id(node.value) not in self._own and node.is_in_place(self._held) and _address(node) is not None

    def _link(self, node: Node) -> list[object]:
        if node.nature == "contents":
            self.compared.append(node.value)
        if node.nature != "object" or (_is_worth_copying(node) and type(node.value) not in _never_copied):
            return self._with_copy(_address(node), node.value)
        return [_address(node), None, None]

    def _with_copy(self, address: object, value: object) -> list[object]:
        self._open[id(value)] = value
        return [address, value, END]


def _is_worth_copying(node: Node) -> bool:
    """Tell whether the link to this object should carry a copy.

    A row of a table may be gone after a deploy, and a tool's result may have to be as it was.
    """
    kind: Any = type(node.value)
    if not shows_attributes(kind) or hasattr(kind, "__del__"):
        return False
    return compares_by_value(kind) or not node.is_sure or node.places[0][-1][0] != "."


@functools.lru_cache(None)
def _address(node: Node) -> bytes | None:
    """Return the object's address as JSON, or None if it is saved by a name of its own.

    The result is bytes, which redaction leaves alone.
    """
    kind: Any = type(node.value)
    if issubclass(kind, tuple(definition_types)) and find_home(node.value):
        return None
    is_sentinel = not is_users(kind) and may_have_sentinels(kind) and may_be_sentinel(node.value)
    if is_sentinel and (home := find_home(node.value)) and not is_users_module(home[0]):
        return None
    name = stored_name(kind)
    return json.dumps([node.places, name, node.label, node.is_sure], separators=(",", ":")).encode()
