"""Operands that are looked up again on waking, instead of being saved.

In `LOG.append(await tool())`, Python finds `LOG.append` before it awaits. Saving that operand would
save a copy of `LOG`, and the woken agent would append to the copy.
"""

import ast
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import BuiltinMethodType, MemberDescriptorType, MethodDescriptorType, MethodType
from typing import Any, Literal

Hop = tuple[Literal["attribute", "item", "item named by"], Any]
Lookup = Callable[[str], Any]

_IMMUTABLE = (str, bytes, int, float, complex, tuple, frozenset, type(None))


@dataclass(frozen=True)
class Reference:
    """A variable, then attributes and items: `clients["eu"].refunds.create`."""

    root: str
    hops: tuple[Hop, ...] = ()

    @classmethod
    def parse(cls, node: ast.expr) -> "Reference | None":
        hop: Hop
        match node:
            case ast.Name():
                return cls(node.id) if "@" not in node.id else None
            case ast.Attribute():
                hop = ("attribute", node.attr)
            case ast.Subscript(slice=ast.Constant(key)):
                hop = ("item", key)
            case ast.Subscript(slice=ast.Name(variable)):
                hop = ("item named by", variable)
            case _:
                return None
        start = cls.parse(node.value)
        return start and cls(start.root, (*start.hops, hop))

    def confirm(self, value: object, lookup: Lookup) -> "Reference | None":
        """This reference with its keys filled in, if it still leads to `value`. Runs no user code."""
        if issubclass(type(value), _IMMUTABLE):
            return None
        hops: list[Hop] = []
        try:
            found = lookup(self.root)
            for kind, key in self.hops:
                if kind == "attribute":
                    found = _plain_attribute(found, key)
                    hops.append((kind, key))
                else:
                    item = key if kind == "item" else lookup(key)
                    found = _plain_item(found, item)
                    hops.append(("item", item))
        except (LookupError, AttributeError, TypeError, ValueError):
            return None
        same_method = type(value) in (MethodType, BuiltinMethodType) and type(found) is type(value)
        return (
            Reference(self.root, tuple(hops)) if found is value or (same_method and found == value) else None
        )

    def follow(self, lookup: Lookup) -> Any:
        found = lookup(self.root)
        for kind, key in self.hops:
            found = getattr(found, key) if kind == "attribute" else found[key]
        return found


def _plain_attribute(owner: object, name: str) -> Any:
    found = inspect.getattr_static(owner, name)
    of_class = found is inspect.getattr_static(type(owner), name, None)
    binds = inspect.isfunction(found) or inspect.iscoroutinefunction(found)
    if of_class and (binds or isinstance(found, MethodDescriptorType | MemberDescriptorType)):
        return found.__get__(owner, type(owner))
    return found


def _plain_item(owner: Any, key: Any) -> Any:
    if isinstance(owner, dict):
        return dict.get(owner, key)
    if type(owner) in (list, tuple):
        return owner[key]
    raise LookupError(key)
