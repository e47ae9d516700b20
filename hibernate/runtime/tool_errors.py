"""Make an exception saveable. Libraries often attach a live response or connection to theirs."""

import contextlib

from hibernate.errors import ToolFailed
from hibernate.runtime.dumping import type_name
from hibernate.runtime.stack import why_unsaveable
from hibernate.snapshot.pickling import Shared

_LONGEST_CHAIN = 20


class NotSaved:
    """Takes the place of such a part, and says so if it is used."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __repr__(self) -> str:
        return f"<{vars(self).get('_kind')}, not saved>"

    def __getattr__(self, name: str) -> object:
        raise AttributeError(f"{self!r} has no `{name}`. Read what you need from it inside the tool.")


def saveable_error(error: BaseException, shared: Shared, depth: int = 0) -> BaseException:
    """The agent gets this too, so that it sees the same exception with and without a wake in between."""
    if not why_unsaveable(error, shared):
        return error
    if depth < _LONGEST_CHAIN:
        with contextlib.suppress(Exception):  # The class may forbid any of this.
            _strip(error, shared, depth)
            if not why_unsaveable(error, shared):
                return error
    return ToolFailed(f"The tool raised {type_name(type(error))}, which cannot be saved.")


def _strip(error: BaseException, shared: Shared, depth: int) -> None:
    def kept(part: object) -> object:
        return NotSaved(type_name(type(part))) if why_unsaveable(part, shared) else part

    suppress = error.__suppress_context__
    for link in ("__cause__", "__context__"):
        if (earlier := getattr(error, link)) is not None:
            setattr(error, link, saveable_error(earlier, shared, depth + 1))
    error.__suppress_context__ = suppress
    error.args = tuple(map(kept, error.args))
    vars(error).update({name: kept(part) for name, part in vars(error).items()})
