"""Keep what a framework's tasks write in the agent's workspaces, since a wake skips those that finished."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, cast

from hibernate.model.files import version_from_row
from hibernate.runtime.files.working_files import WorkingFiles
from hibernate.runtime.state.context import current_copy
from hibernate.runtime.state.journal_scopes import Series, save_notes
from hibernate.snapshot.workspace_names import current_owner
from hibernate.tasks.tracker import Dropped, current_tracker, framework_modules, outside_agent

framework_modules += [__name__]


class SkippedFiles:
    """Notes the version of the files as one run's tasks end, and goes to the right one on a wake."""

    def __init__(self, name: str) -> None:
        self._files, self._records = cast(WorkingFiles, current_owner.get()), Series(name)
        self._latest: int | None = None  # The number of the record that the files come from.
        self._noted = self._files.number
        self._saving: asyncio.Future[None] | None = None

    async def restore(self, is_finished: Callable[[Any], bool]) -> None:
        """Go to the files as the last task that the framework will not run again left them."""
        number = self._records.length - 1 if self._records.length else None
        while number is not None:
            previous, makers, row, _ = await self._records.get(number)
            if not makers or any(map(is_finished, makers)):
                await self._files.go_to(version_from_row(row))
                self._latest, self._noted = number, self._files.number
                return
            number = previous

    async def save(self, makers: list[Hashable], *, has_task_ended: bool) -> None:
        """Save the files, if they have changed. `makers` are the tasks that may have changed them."""
        files, tracker = self._files, current_tracker()
        # A task that runs again has yet to be given the outcomes that lead to the later versions.
        if not files.is_used or (files.is_behind and not has_task_ended) or (tracker and tracker.dropped):
            return
        await _outside_agent(files.save())
        if (version := files.version()).number != self._noted:
            refs = list(map(current_copy.get().chunks.ref, version.chunks()))  # These keep its chunks.
            self._latest = self._records.add((self._latest, makers, version.to_row(), refs))
            self._noted = files.note_outcome().number
            self._saving = asyncio.ensure_future(save_notes(to_store=True))
        if self._saving:  # Another task's end may have found this one's changes, and still be saving them.
            await asyncio.shield(self._saving)


async def _outside_agent(work: Coroutine[Any, Any, None]) -> None:
    try:
        await asyncio.create_task(work, context=outside_agent())
    except Exception:  # The wake is ending for it, and the framework must not take it for a task's error.
        raise Dropped from None
