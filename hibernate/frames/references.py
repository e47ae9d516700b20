"""Look operands up again on waking, instead of saving them.

In `LOG.append(await tool())`, Python finds `LOG.append` before it awaits. Saving that operand would save a
copy of `LOG`, and the woken agent would append to the copy.
"""

import ast
import inspect
from collections import namedtuple
from collections.abc import Callable
from dataclasses import dataclass
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodDescriptorType, MethodType
from typing import Any, Literal

Hop = tuple[Literal["attribute", "item", "item named by", "call"], Any]
Lookup = Callable[[str], Any]

_IMMUTABLE = (str, bytes, int, float, complex, tuple, frozenset, type(None))
_TUPLE_FIELD = type(vars(namedtuple("Row", "field"))["field"])
_PLAIN_DESCRIPTORS = (FunctionType, MethodDescriptorType, MemberDescriptorType, _TUPLE_FIELD)


@dataclass(frozen=True)
class Reference:
    """A path from a variable through attributes and items, such as `clients["eu"].refunds.create`."""

    root: str
    hops: tuple[Hop, ...] = ()

    @classmethod
    def parse(cls, node: ast.expr) -> "Reference | None":
        """Return the reference that an expression spells, or None if it is not such a path."""
        hop: Hop
        match node:
            case ast.Name():
                return cls(node.id) if "@" not in node.id else None
            case ast.Attribute():
                hop = ("attribute", node.attr)
            case ast.Subscript(slice=ast.Constant(key)):
                hop = ("item", key)
            case ast.Subscript() if inner := cls.parse(node.slice):
                hop = ("item named by", inner)
            case ast.Call(args=[], keywords=[]):
                start = cls.parse(node.func)
                return start and cls(start.root, (*start.hops, ("call", None)))
            case _:
                return None
        start = cls.parse(node.value)
        return start and cls(start.root, (*start.hops, hop))

    def confirm(self, value: object, lookup: Lookup) -> "Reference | None":
        """Return this reference with its keys filled in, if it still leads to `value`. No user code runs."""
        if issubclass(type(value), _IMMUTABLE):
            return None
        try:
            found, hops = self._walk(lookup)
        except (LookupError, AttributeError, TypeError, ValueError):
            return None
        same_method = type(value) in (MethodType, BuiltinMethodType) and type(found) is type(value)
        return (
            Reference(self.root, tuple(hops)) if found is value or (same_method and found == value) else None
        )

    def peek(self, lookup: Lookup) -> Any:
        """Return what the reference leads to, or None. No user code runs."""
        try:
            return self._walk(lookup)[0]
        except (LookupError, AttributeError, TypeError, ValueError):
            return None

    def _walk(self, lookup: Lookup) -> tuple[Any, list[Hop]]:
        found, hops = lookup(self.root), []
        for kind, key in self.hops:
            hop: Hop = ("item", key._walk(lookup)[0]) if kind == "item named by" else (kind, key)
            if kind == "attribute":
                found = _plain_attribute(found, key)
            elif kind == "call":
                found = _plain_attribute(found, "__same_result__")()  # Only a @resource has it.
            else:
                found = _plain_item(found, hop[1])
            hops.append(hop)
        return found, hops

    def follow(self, lookup: Lookup) -> Any:
        """Evaluate the reference as Python would, which may run the user's code."""
        found = lookup(self.root)
        for kind, key in self.hops:
            found = getattr(found, key) if kind == "attribute" else found() if kind == "call" else found[key]
        return found


def _plain_attribute(owner: object, name: str) -> Any:
    found: Any = inspect.getattr_static(owner, name)
    of_class = found is inspect.getattr_static(type(owner), name, None)
    if of_class and isinstance(found, _PLAIN_DESCRIPTORS):
        return found.__get__(owner, type(owner))
    return found


def _plain_item(owner: Any, key: Any) -> Any:
    if isinstance(owner, dict):
        return dict.get(owner, key)
    if type(owner) in (list, tuple):
        return owner[key]
    raise LookupError(key)
