"""Find the fields and parameters that are annotated as `Annotated[str, Personal()]`."""

import builtins
import functools
import inspect
import re
import sys
import typing
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hibernate.errors import BadSetting
from hibernate.redact.tokens import KIND

PERSONAL = "PERSONAL"
_MAX_DEPTH = 8
_IN_TEXT = re.compile(rf"""Personal\((?:(?:kind=)?['"]({KIND.pattern})['"])?""")


def check_kind(kind: object) -> str:
    if not (isinstance(kind, str) and KIND.fullmatch(kind)):
        raise BadSetting(
            f"{kind!r:.80} cannot be a kind of personal data. Use up to 32 capitals, digits and underscores, "
            "as in BADGE_NUMBER."
        )
    return kind


@dataclass(frozen=True)
class Personal:
    """An annotation which says that every value in a field is personal. `kind` names its tokens."""

    kind: str = PERSONAL

    def __post_init__(self) -> None:
        check_kind(self.kind)


class Field(str):
    """The name of a field that an annotation marks."""

    kind: str


def marked(owner: object, values: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return `values` with a `Field` as the key for each name that `owner`, a class or function, marks."""
    try:
        fields = _fields(owner)
    except TypeError:  # A callable object that cannot be hashed.
        fields = {}
    return {fields.get(name, name): value for name, value in values.items()} if fields else dict(values)


@functools.lru_cache(maxsize=1024)
def _fields(owner: Any) -> dict[str, Field]:
    fields = {}
    for part in reversed(owner.__mro__) if isinstance(owner, type) else [_function_behind(owner)]:
        module = sys.modules.get(getattr(part, "__module__", ""))
        own = dict(vars(part)) if isinstance(part, type) else {}
        names = _Names(vars(module) if module else {}, own, vars(builtins))
        for name, annotation in [*_annotations(part).items(), *_resolved_by_pydantic(own)]:
            if kind := _kind_in(annotation, names, _MAX_DEPTH):
                field = fields[name] = Field(name)
                field.kind = kind
    return fields


def _function_behind(function: Any) -> Any:
    while type(function := inspect.unwrap(function)) is functools.partial:
        function = function.func
    return function if inspect.isroutine(function) else type(function).__call__


def _resolved_by_pydantic(attributes: dict[str, Any]) -> list[tuple[str, Any]]:
    """Return a model's annotations as pydantic resolved them, with type arguments and local names."""
    fields = attributes.get("__pydantic_fields__")
    return [
        (name, part)
        for name, field in (fields.items() if isinstance(fields, dict) else ())
        for part in (field.annotation, *field.metadata)
        if not isinstance(part, str)
    ]


def _annotations(owner: Any) -> dict[str, Any]:
    if not (callable(owner) and hasattr(owner, "__qualname__")):
        return {}
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(owner)


class _Names(ChainMap[str, Any]):
    """The names for evaluating an annotation. One that only a type checker sees stands for `Any`."""

    def __missing__(self, name: str) -> Any:
        return {"Annotated": typing.Annotated, "Personal": Personal}.get(name, Any)


def _kind_in(annotation: Any, names: _Names, depth: int) -> str:
    """Return the kind of the first `Personal` in an annotation, or an empty string."""
    if annotation is Personal or isinstance(annotation, Personal):
        return str(annotation.kind)
    if not depth:
        return ""
    if isinstance(annotation, str | typing.ForwardRef):
        text = annotation if isinstance(annotation, str) else annotation.__forward_arg__
        try:
            return _kind_in(eval(text, {}, names), names, depth - 1)
        except Exception:
            return (found[1] or PERSONAL) if (found := _IN_TEXT.search(text)) else ""
    if type(annotation).__name__ == "TypeAliasType":
        return _kind_in(annotation.__value__, names, depth - 1)
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:  # Its other notes may be any text, which is not to be evaluated.
        parts = (*(note for note in parts[1:] if not isinstance(note, str)), parts[0])
    kinds = (_kind_in(part, names, depth - 1) for part in parts if origin is not typing.Literal)
    return next(filter(None, kinds), "")
