"""Keep an agent's workspaces in step with a tool call."""

from collections.abc import Iterator
from typing import Any

from hibernate.api.tools import ToolRequest
from hibernate.model.manifest import Call
from hibernate.model.outcome import Outcome
from hibernate.runtime.boundary.context import BoundaryContext
from hibernate.runtime.boundary.pending import PendingBoundary
from hibernate.runtime.files.working_files import WorkingFiles
from hibernate.snapshot.pickling import find_within
from hibernate.snapshot.workspace_names import PREFIX, find_mentions
from hibernate.snapshot.workspace_paths import PATH_TYPES, text_of
from hibernate.workspace.handle import Workspace


async def prepare(
    context: BoundaryContext, pending: PendingBoundary, request: ToolRequest, call: Call
) -> None:
    """Bring the files to where the tool is to begin, and load the workspaces that it is given."""
    files, manifest = context.files, context.copy.manifest
    is_alone = len(manifest.calls.keys() - manifest.calls_within(call).keys()) == 1
    await files.catch_up(before_inner_effects=is_alone)
    for value in _given_to(request) if files.has_any_unloaded else ():
        if type(value) is Workspace:
            await files.load_off_loop(value.name)
        elif type(value) in PATH_TYPES or _may_be_path(value):
            await _load_mentioned(files, [value if type(value) is str else text_of(value)])
    if not pending.is_saved:
        pending.files_before = await files.version_before_call()
    # Otherwise those outcomes would save this tool's writes, which a crash would then repeat.
    await context.replay.wait_for_outcomes()


async def save_outcome(
    context: BoundaryContext, pending: PendingBoundary, outcome: Outcome | None, *, is_inner: bool
) -> None:
    """Save the files for the outcome that is about to be settled, and load those that it has paths in."""
    files = context.files
    if outcome and files.has_any_unloaded:
        await _load_mentioned(files, find_within((outcome.value, outcome.error), {}, _may_be_path))
    await files.save()
    pending.has_saved_files = True
    # Otherwise a replay could not tell which of the other tasks' plain writes this version has.
    if len(context.tracker.tasks) > 1 and not is_inner and files.differs_from(pending.files_before):
        pending.saved_files_at_rest = await context.replay.come_to_rest(None)


def save_late_changes(context: BoundaryContext) -> None:
    """Save what other tasks have written since `save_outcome`. No task may run before the call is settled."""
    if len(context.tracker.tasks) > 1 and context.files.may_have_changed:
        context.files.save_at_once()


async def save_progress(files: WorkingFiles) -> None:
    """Save the files for a call's next attempt."""
    if files.is_used:
        await files.save()
        files.note_progress()


def _given_to(request: ToolRequest) -> Iterator[Any]:
    """Yield a call's arguments, or those that a model gave a plain tool, and what their containers hold."""
    left: list[Any] = [request.args, request.kwargs, request.named()]
    seen = set[int]()
    while left:
        if type(value := left.pop()) not in (dict, list, tuple):
            yield value
        elif id(value) not in seen:
            seen.add(id(value))
            left += value.values() if isinstance(value, dict) else value


def _may_be_path(value: Any) -> bool:
    return type(value) is str and PREFIX in value


async def _load_mentioned(files: WorkingFiles, texts: list[str]) -> None:
    for name in find_mentions(texts).as_text:
        await files.load_off_loop(name)
