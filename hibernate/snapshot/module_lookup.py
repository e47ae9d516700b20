"""Record the modules' objects that a pickle links to, and that are gone or different in this process."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from hibernate.snapshot.module_index import Place


def place_text(place: Place) -> str:
    """Return a place as a message shows it, such as `app.TABLE[...]`."""
    module, _, *steps = place
    return str(module) + "".join(step if step[0] == "." else "[...]" for step in steps)


class Missing:
    """A placeholder for a module's object that is not here, and of which there is no copy."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return f"<{self.text}, which is gone>"


class Unmatched(NamedTuple):
    """A module's object that was loaded as its saved copy, or as `Missing`."""

    value: object
    text: str
    is_gone: bool
    is_edit: bool  # Only a deploy has made the difference, so the copy is all that the agent ever saw.


_collected: ContextVar[list[Unmatched] | None] = ContextVar("hibernate_unmatched", default=None)


@contextlib.contextmanager
def collecting(unmatched: list[Unmatched]) -> Iterator[None]:
    """Make `report` add to this list within the block. It serves loading code that has no `Lookup`."""
    token = _collected.set(unmatched)
    try:
        yield
    finally:
        _collected.reset(token)


def report(one: Unmatched) -> None:
    """Add an unmatched object to the list that is being collected, if there is one."""
    if (unmatched := _collected.get()) is not None:
        unmatched.append(one)
