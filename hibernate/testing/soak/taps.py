"""The places inside a worker's runtime that the witness needs, and that no tool shows it."""

import functools
from collections.abc import Callable
from typing import Any

from hibernate.model.manifest import Wait
from hibernate.model.outcome import Outcome
from hibernate.model.stop_codes import StopCode
from hibernate.runtime import driver
from hibernate.runtime.boundary.pending import Stop
from hibernate.runtime.handlers import children
from hibernate.runtime.handlers.inner_calls import InnerCalls
from hibernate.runtime.handlers.tool_call import ToolCall
from hibernate.runtime.handlers.wait import WaitHandler
from hibernate.runtime.state.context import current_copy
from hibernate.testing.soak.witness import CASE_TAG, may_be_repeated, this_witness
from hibernate.timing import Cron, to_datetime, to_milliseconds


class TrappedCall(ToolCall):
    async def perform(self) -> Outcome:
        if not this_witness().may_make(self._request):
            raise Stop(
                StopCode.ERROR, f"The scenario neither mocks `{self._request.name}` nor names it as real."
            )
        return await super().perform()

    async def _run_body(
        self, work: "functools.partial[Any]", may_begin: Callable[[], bool], inner: InnerCalls | None
    ) -> Outcome | None:
        def freeze_first() -> bool:
            """The last moment at which the deadline, and not the provider, has to stop a second effect."""
            this_witness().freeze_if_due("before_effect")
            return may_begin()

        is_trapped = inner and self._call.effect != "read" and may_be_repeated(self._tool)
        return await super()._run_body(work, freeze_first if is_trapped else may_begin, inner)


class WitnessedWait(WaitHandler):
    def _cause(self, wait: Wait, outcome: Outcome) -> tuple[str, str]:
        cause, name = super()._cause(wait, outcome)
        if cause == "child":
            this_witness().saw_end_of(name)
        elif cause != "signal" and (due_ms := self._asked_for_ms(wait.since_ms)) > wait.since_ms:
            this_witness().saw_timer(due_ms, since_ms=wait.since_ms, is_sleep=wait.is_sleep)
        return cause, name

    def _asked_for_ms(self, since_ms: int) -> int:
        """From what the agent asked for, and not from the time that the runtime worked out."""
        until = self._request.until
        if isinstance(until, Cron):
            return to_milliseconds(until.next_after(to_datetime(since_ms)), "A cron time")
        return until or since_ms + int(1000 * (self._request.seconds or 0))


def install(*, watches_waits: bool) -> None:
    vars(driver).update(ToolCall=TrappedCall, WaitHandler=WitnessedWait if watches_waits else WaitHandler)
    tool: Any = children._spawn
    spawn = tool.function

    @functools.wraps(spawn)
    async def spawn_in_case(
        agent: Any, args: Any, kwargs: Any, id: Any, tags: Any, _: Any, detached: Any, **options: Any
    ) -> Any:
        """Whatever tags and queue a child is given, it belongs to its parent's case and has its workers."""
        if tags is not None and (case := current_copy.get().manifest.tags.get(CASE_TAG)):
            tags = {**tags, CASE_TAG: case}
        return await spawn(agent, args, kwargs, id, tags, None, detached, **options)

    tool.function = spawn_in_case
