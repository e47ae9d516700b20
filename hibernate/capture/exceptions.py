"""Make an exception saveable. Libraries often attach a live response or connection to theirs."""

import contextlib
import operator
from collections.abc import Callable
from typing import Any

from hibernate.capture import saveable
from hibernate.errors import ToolFailed
from hibernate.snapshot.dump import type_name
from hibernate.snapshot.exceptions import members_of
from hibernate.snapshot.hooks import hooks_of
from hibernate.snapshot.module_index import index
from hibernate.snapshot.pickling import CannotSave, Shared

_DEEPEST = 20


class NotSaved:
    """A placeholder for a part of an exception that cannot be saved. Using it raises an error that says so.

    It answers only what printing the exception asks of it, with what the real part answered.
    """

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __repr__(self) -> str:
        return f"<{vars(self).get('_kind')}, not saved>"

    def __str__(self) -> str:
        with contextlib.suppress(AttributeError):
            return str(self._answer("str()", _own_text))
        return repr(self)

    def __getattr__(self, name: str) -> object:
        return self._answer(name, lambda part: getattr(part, name))

    def __getitem__(self, key: object) -> object:
        return self._answer(f"[{key!r}]", lambda part: part[key])

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self._answer(f"({args!r}, {kwargs!r})", lambda part: part(*args, **kwargs))

    __iter__ = None  # Or `__getitem__` would be asked for every index.

    def _answer(self, question: str, ask: Callable[[Any], object]) -> object:
        """Return the recorded answer, asking the real part first if that is still here."""
        own = vars(self)
        if "_live" in own and not question.startswith("__") and question not in own.get("_answers", ()):
            part, stripper = own["_live"]
            answer = stripper.kept(ask(part), depth=0)
            own.setdefault("_answers", {})[question] = answer
        if question not in own.get("_answers", ()):
            raise AttributeError(f"{self!r} has no `{question}`. Read what you need from it inside the tool.")
        return own["_answers"][question]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_live"}


def saveable_error(error: BaseException, shared: Shared) -> BaseException:
    """Strip an exception of what cannot be saved, or else return a `ToolFailed` in its place.

    The running agent gets the result too, so it sees the same exception with and without a wake in between.
    """
    stripper = _Stripper(shared)
    try:
        stripper.strip(error, depth=0)
        # Printing each error makes the placeholders record what its message needs.
        for link in list(stripper.errors.values()):
            for show in (str, repr):
                with contextlib.suppress(Exception):
                    show(link)
    finally:
        for placeholder in stripper.placeholders:
            del placeholder._live
    return _failure(error) if why_unsaveable(error, shared) else error


class _Stripper:
    """Strips exceptions in place. Any other part that holds something live is replaced, not changed."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self.errors: dict[int, BaseException] = {}
        self.placeholders: list[NotSaved] = []
        self._kept: dict[int, tuple[object, object]] = {}

    def strip(self, error: BaseException, depth: int) -> None:
        if id(error) in self.errors or depth >= _DEEPEST:
            return
        self.errors[id(error)], suppress = error, error.__suppress_context__
        parts: dict[str, object] = {"__cause__": error.__cause__, "__context__": error.__context__}
        hooks = hooks_of(type(error))  # type: ignore[arg-type]
        if not (hooks and hooks.is_own) or why_unsaveable(error, self._shared):
            parts |= {"args": error.args} | members_of(error) | vars(error)
        for name, part in parts.items():
            if (new := self.kept(part, depth)) is not part:
                with contextlib.suppress(Exception):  # The class may forbid it.
                    if name in vars(error):
                        vars(error)[name] = new
                    else:
                        object.__setattr__(error, name, new)
        object.__setattr__(error, "__suppress_context__", suppress)

    def kept(self, part: object, depth: int) -> object:
        """Return the part itself, or what takes its place."""
        if part is None or type(part) in (str, int, bytes):
            return part
        if id(part) not in self._kept:
            self._kept[id(part)] = part, part  # For a cycle. Keeping the part also reserves its id.
            self._kept[id(part)] = part, self._replacement(part, depth)
        return self._kept[id(part)][1]

    def _replacement(self, part: Any, depth: int) -> object:
        if isinstance(part, BaseException):
            is_open = id(part) in self.errors  # It is still being stripped, further up the chain.
            self.strip(part, depth + 1)
            return _failure(part) if not is_open and why_unsaveable(part, self._shared) else part
        if type(part) is tuple and depth < _DEEPEST:  # Such as `args`, which may hold other exceptions.
            items = tuple(self.kept(item, depth + 1) for item in part)
            return part if all(map(operator.is_, items, part)) else items
        if not why_unsaveable(part, self._shared):
            return part
        if (copy := self._copy(part, depth + 1)) is not None and not why_unsaveable(copy, self._shared):
            return copy
        self.placeholders.append(placeholder := NotSaved(type_name(type(part))))
        vars(placeholder)["_live"] = part, self
        return placeholder

    def _copy(self, part: Any, depth: int) -> object:
        """Copy a list, a dict or a named tuple with what can be kept of each item, or return None."""
        if depth > _DEEPEST:
            return None
        if type(part) is list:
            return [self.kept(item, depth) for item in part]
        if type(part) is dict:
            return {self.kept(key, depth): self.kept(item, depth) for key, item in part.items()}
        if isinstance(part, tuple) and hasattr(part, "_make"):
            return part._make([self.kept(item, depth) for item in part])
        return None


def why_unsaveable(part: object, shared: Shared) -> CannotSave | None:
    """Return why the part cannot be saved as a copy, or None if it can.

    An error may end the agent, and a result that is read elsewhere cannot link to a module's object.
    """
    return saveable.why_unsaveable(part, shared, own=index.objects)


def _own_text(part: object) -> str:
    if type(part).__str__ is object.__str__:
        raise AttributeError
    return str(part)


def _failure(error: BaseException) -> ToolFailed:
    return ToolFailed(f"The tool raised {type_name(type(error))}, which cannot be saved.")
