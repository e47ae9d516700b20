"""Pickle one value without the kinds that may not be kept, or raise an error that names the value."""

import contextlib
from collections.abc import Iterator

from hibernate.errors import UnsaveableState
from hibernate.model.outcome import Outcome
from hibernate.snapshot.content_digest import content_digest
from hibernate.snapshot.lazy import Frozen, Lazy
from hibernate.snapshot.parcels import Parcel, wrap, wrap_whole
from hibernate.snapshot.pickling import CannotSave, Shared, check_size
from hibernate.snapshot.redaction_policy import swap_for
from hibernate.snapshot.workspace_names import keep_mentioned


@contextlib.contextmanager
def _naming_failure(value: object, what: str) -> Iterator[None]:
    """Turn `CannotSave` into an `UnsaveableState` whose message begins with `what`."""
    try:
        yield
    except CannotSave as problem:
        raise UnsaveableState(f"{what} ({describe(value, problem)}) cannot be saved: {problem}.") from None


def dump_value(value: object, what: str, shared: Shared | None = None) -> Parcel:
    """Pickle a value. `what` names it in an error."""
    with _naming_failure(value, what):
        return wrap(value, shared, swap=swap_for(value, shared))


def dump_content(value: object, what: str, inline_bytes: int) -> tuple[Parcel, bytes]:
    """Pickle a history's entry or an artifact, and return it with its digest.

    The journal knows a history or an artifact that is passed to a tool by such digests.
    """
    with _naming_failure(value, what):
        parcel = wrap(value, inline_bytes=inline_bytes, swap=(swap := swap_for(value)))
    keep_mentioned(parcel.pieces())
    kept = parcel.unwrap() if swap and swap.has_swapped else value
    return parcel, content_digest(kept, parcel, inline_bytes)


def dump_outcome(outcome: Outcome, of: str, shared: Shared | None = None) -> Parcel:
    """Pickle the outcome of the call named `of`."""
    with _naming_failure(outcome.error or outcome.value, f"The result of `{of}`"):
        return wrap(pair := (outcome.value, outcome.error), shared, swap=swap_for(pair, shared))


def dump_message(name: str, value: object, what: str, limit: int) -> bytes:
    """Pickle the value of the signal `name`, whole, in at most `limit` bytes."""
    with _naming_failure(value, what):
        if isinstance(value, Lazy) and isinstance(value._content, Frozen):  # Refused before it is read.
            check_size(value._content.size, limit)
        swap = swap_for(under_its_name(name, value))
        return wrap_whole(swap.in_field(name, value) if swap else value, limit, swap).to_bytes()


def under_its_name(name: str, value: object) -> object:
    """Return the value as redaction should see it: under its name if it is a text or a number.

    A signal named `cvv` says what its text is, but one named `card` says nothing of a dict's fields.
    """
    return {name: value} if isinstance(value, str | int) else value


def dump_resolution(outcome: Outcome, of: str) -> bytes:
    """Pickle, whole, the outcome that an operator gives to the call named `of`."""
    with _naming_failure(outcome.error or outcome.value, f"The result of `{of}`"):
        return wrap_whole(pair := (outcome.value, outcome.error), swap=swap_for(pair)).to_bytes()


def describe(value: object, problem: CannotSave) -> str:
    """Name the value's type for an error message, with that of the part which could not be saved."""
    inner = problem.culprit
    holds = inner and inner is not type(value) and inner.__name__ in str(problem)
    return type_name(type(value)) + (f", holding a {type_name(inner)}" if inner and holds else "")


def type_name(kind: type) -> str:
    module = kind.__module__
    return kind.__qualname__ if module in ("builtins", "__main__") else f"{module}.{kind.__qualname__}"
