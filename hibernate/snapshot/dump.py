"""Pickle one value, without what may not be kept, and with an error that names it."""

import contextlib
from collections.abc import Iterator

from hibernate.errors import UnsaveableState
from hibernate.model.outcome import Outcome
from hibernate.snapshot.fingerprint import content_digest
from hibernate.snapshot.lazy import Frozen, Lazy
from hibernate.snapshot.module_lookup import swap_makers
from hibernate.snapshot.parcels import Parcel, wrap, wrap_whole
from hibernate.snapshot.pickling import CannotSave, Shared, check_size
from hibernate.snapshot.redaction_policy import swap_for

swap_makers.append(swap_for)


@contextlib.contextmanager
def _naming(value: object, what: str) -> Iterator[None]:
    try:
        yield
    except CannotSave as problem:
        raise UnsaveableState(f"{what} ({describe(value, problem)}) cannot be saved: {problem}.") from None


def dump_value(value: object, what: str, shared: Shared | None = None) -> Parcel:
    with _naming(value, what):
        return wrap(value, shared, swap=swap_for(value, shared))


def dump_content(value: object, what: str, inline_bytes: int) -> tuple[Parcel, bytes]:
    """With a digest, by which the journal knows a history or an artifact that is passed to a tool."""
    with _naming(value, what):
        parcel = wrap(value, inline_bytes=inline_bytes, swap=(swap := swap_for(value)))
    return parcel, content_digest(
        parcel.unwrap() if swap and swap.has_swapped else value, parcel, inline_bytes
    )


def dump_outcome(outcome: Outcome, of: str, shared: Shared | None = None) -> Parcel:
    with _naming(outcome.error or outcome.value, f"The result of `{of}`"):
        return wrap(pair := (outcome.value, outcome.error), shared, swap=swap_for(pair, shared))


def dump_message(name: str, value: object, what: str, limit: int) -> bytes:
    with _naming(value, what):
        if isinstance(value, Lazy) and isinstance(value._content, Frozen):  # Refused before it is read.
            check_size(value._content.size, limit)
        swap = swap_for(under_its_name(name, value))
        return wrap_whole(swap.in_field(name, value) if swap else value, limit, swap).to_bytes()


def under_its_name(name: str, value: object) -> object:
    """A signal named `cvv` says what its text is, but one named `card` says nothing of a dict's fields."""
    return {name: value} if isinstance(value, str | int) else value


def dump_resolution(outcome: Outcome, of: str) -> bytes:
    with _naming(outcome.error or outcome.value, f"The result of `{of}`"):
        return wrap_whole(pair := (outcome.value, outcome.error), swap=swap_for(pair)).to_bytes()


def describe(value: object, problem: CannotSave) -> str:
    inner = problem.culprit
    holds = inner and inner is not type(value) and inner.__name__ in str(problem)
    return type_name(type(value)) + (f", holding a {type_name(inner)}" if inner and holds else "")


def type_name(kind: type) -> str:
    module = kind.__module__
    return kind.__qualname__ if module in ("builtins", "__main__") else f"{module}.{kind.__qualname__}"
