"""Tell which boundaries' errors ended an agent, so that a retry makes those boundaries again."""

import asyncio
import sys
from typing import Any

from hibernate.snapshot.manifest import Manifest


class Uncaught:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._errors: dict[str, tuple[BaseException, asyncio.Task[Any] | None]] = {}  # By slot.

    def note_raised(self, slot: str, error: BaseException) -> None:
        if slot in self._manifest.raised:
            self._errors[slot] = error, asyncio.current_task()

    def note_boundary(self) -> None:
        """Code that goes on to a boundary has acted on its error, which must then stay as it was."""
        if self._errors:
            task, handled = asyncio.current_task(), _behind(sys.exception(), any_link=True)
            for slot, (error, its_task) in list(self._errors.items()):
                if its_task is task or id(error) in handled or slot not in self._manifest.raised:
                    del self._errors[slot]
                    self._manifest.raised.pop(slot, None)

    def slots_behind(self, error: BaseException) -> list[str]:
        """Not that of an error which was only being handled: the fault is then the handler's."""
        causes = _behind(error, any_link=False)
        return [slot for slot, (raised, _) in self._errors.items() if id(raised) in causes]


def _behind(error: BaseException | None, *, any_link: bool) -> set[int]:
    found, links = set[int](), [error]
    while links:
        if (link := links.pop()) is not None and id(link) not in found:
            found.add(id(link))
            links += [link.__cause__, link.__context__ if any_link else None]
            links += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
    return found
