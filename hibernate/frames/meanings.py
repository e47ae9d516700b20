"""Resolve the names in saved code, so that a renamed function or class still matches."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

_STRING_OR_PATH = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(?<![\w.])[^\W\d]\w*(?:\.\w+)*""")


class Hints(NamedTuple):
    """The runtime's knowledge of the things that frames await."""

    awaited: object = None  # The function whose call the innermost frame awaits.
    is_repeatable: Callable[[object], bool] = lambda function: False  # Harmless to call again, or to skip.
    named: Callable[[str], object] = lambda name: None  # The definition with this `name=`.
    last_resort: Callable[[], str] = str  # A remedy that works for any edit, to add to a message.


class Meanings:
    """Looks up what the names in one frame refer to today. None of the user's code runs."""

    def __init__(self, scopes: list[Mapping[str, Any]], hints: Hints, callee: str, awaited: object) -> None:
        """Search `scopes` in order. `awaited` is what `callee` referred to when the frame was saved."""
        self._scopes, self._hints, self._callee, self._awaited = scopes, hints, callee, awaited
        self._texts: dict[str, str] = {}

    def of(self, text: str) -> str:
        """Return a key that is equal for two texts that differ only in their names for the same things."""
        if text not in self._texts:
            self._texts[text] = _STRING_OR_PATH.sub(lambda found: self._identity_text(found[0]), text)
        return self._texts[text]

    def is_repeatable(self, callee: str) -> bool:
        """Tell whether the callee is harmless to call again, or to skip."""
        return self._hints.is_repeatable(self.find(callee))

    def lookup(self, name: str) -> Any:
        """Return the variable or the registered definition with this name, or raise `KeyError`."""
        for scope in self._scopes:
            if name in scope:
                return scope[name]
        if (found := self._hints.named(name)) is None:
            raise KeyError(name)
        return found

    def _identity_text(self, path: str) -> str:
        """Return a text that identifies the callable at a dotted path, or else the path itself."""
        found = self.find(path)
        if found is None or not callable(found):
            return path
        # A method of one object is not the same as that of another.
        owner = self.find(path.rpartition(".")[0])
        is_bound = owner is not None and not issubclass(type(owner), ModuleType | type)
        return f"<{id(owner) if is_bound else ''} {id(_unwrapped(found))}>"

    def find(self, path: str) -> object:
        """Return what a dotted path refers to, or None."""
        root, *attributes = path.split(".")
        if not root.isidentifier():
            return None
        try:
            return functools.reduce(inspect.getattr_static, attributes, self.lookup(root))
        except (KeyError, AttributeError):
            return self._awaited if path == self._callee else None


def _unwrapped(found: Any) -> object:
    return found.__func__ if type(found) in (staticmethod, classmethod) else found


def names_in(text: str) -> set[str]:
    """Return the variables that a piece of source mentions."""
    return {found.partition(".")[0] for found in _STRING_OR_PATH.findall(text)}
