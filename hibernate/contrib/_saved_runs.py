"""Begin a run of a framework that saves its own progress. A replay goes on only with the same run."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

from hibernate.api.tools import ToolRequest
from hibernate.capture.aliases import Aliases
from hibernate.capture.stack import fingerprint_of
from hibernate.contrib import _runs as runs
from hibernate.contrib._entry_points import _Wrapper
from hibernate.contrib._inputs import Texts, as_texts
from hibernate.errors import UnreadableState
from hibernate.runtime.state import journal_scopes
from hibernate.runtime.state.context import current_copy
from hibernate.runtime.state.journal import current_journal
from hibernate.tasks.tracker import current_tracker, framework_modules

framework_modules += [__name__]

Function = TypeVar("Function", bound=Callable[..., Awaitable[Any]])


class _Drifted(UnreadableState):
    """A run that a wake began does not match the one that was saved."""

    code = "drifted"


class Begun(NamedTuple):
    """A run that has begun: its key, which is the same on every wake, and its agent's id."""

    key: str
    agent_id: str
    is_format_1: bool  # The journal knows it only by its place. See `check_format_1_inputs`.


def saving_the_stack(function: Function) -> Function:
    """Save the agent's stack as a call begins, so that a wake does not compute its arguments again."""
    return cast(Function, _Wrapper(function.__name__, function))


async def begin(kind: str, place: object, inputs: Mapping[str, object]) -> Begun:
    """Begin a run with these inputs, or recognise the saved one. Format 1 knew a run by `place` alone."""
    copy, journal = current_copy.get(), current_journal.get()
    as_format_1 = ToolRequest(journal_scopes.begin_run, (place,), {})
    digest = fingerprint_of(as_format_1, copy.host.resources.shared, Aliases(copy.manifest))
    if journal.knows(journal.next_slot(digest)):
        return Begun(*await journal_scopes.begin_run(place), is_format_1=True)
    run = await runs.begin_run(kind, inputs, None, _no_old_inputs)
    return Begun(*await journal_scopes.begin_run(run.id), is_format_1=False)


def _no_old_inputs() -> NoReturn:
    raise AssertionError("Format 1 has no such step for these frameworks.")


async def check_format_1_inputs(
    kind: str, key: str, saved: Mapping[str, object] | None, given: Mapping[str, object]
) -> None:
    """Stop the agent unless the inputs equal the framework's `saved` ones, or an operator confirms."""
    copy = current_copy.get()
    old, new = (_comparable(as_texts(one or {}, copy.host.resources.shared)) for one in (saved, given))
    marks = runs.marks_of_differences(old, new)
    if marks.issubset(copy.manifest.same_runs.get(key, ())):
        return
    copy.manifest.doubted_run = key, sorted(marks)
    what = runs.describe_differences(old if saved is not None else None, new)
    await stop(
        f"On waking, a run of `{kind}` began with other inputs than the one that was saved: {what}. If it is "
        "the same run, call retry(same_run=True) (--same-run). If not, put back what changed and call "
        "retry(), or roll back."
    )


def _comparable(texts: Texts) -> Texts:
    """Return the texts with each tuple called a list, since format 1 stored it as one."""
    return {path: "list" if text == "tuple" else text for path, text in texts.items()}


async def stop(reason: str) -> NoReturn:
    """Stop the agent as drifted, for an operator to look at."""
    tracker = current_tracker()
    assert tracker is not None
    tracker.stop(_Drifted(reason))
    await asyncio.Event().wait()  # Until it is dropped.
    raise AssertionError
