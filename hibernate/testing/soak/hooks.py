"""The soak's hooks into a worker's runtime, for what the witness cannot see from a tool."""

from typing import Any

from hibernate.api.boundaries import WaitRequest
from hibernate.api.tools import Tool, ToolRequest
from hibernate.model.manifest import Manifest, Wait
from hibernate.runtime.process.hooks import Tags
from hibernate.testing.soak.witness import CASE_TAG, Witness, may_be_repeated
from hibernate.timing import Cron, to_datetime, to_milliseconds


class SoakHooks:
    """The `Hooks` of a soak's worker."""

    def __init__(self, witness: Witness, *, watches_waits: bool) -> None:
        self._witness, self._watches_waits = witness, watches_waits

    def refusal_of(self, request: ToolRequest) -> str | None:
        if self._witness.may_make(request):
            return None
        return f"The scenario neither mocks `{request.name}` nor names it as real."

    def before_effect(self, tool: Tool[..., Any]) -> None:
        """Freeze if that is due. It is the last moment at which the deadline has to stop a second effect."""
        if may_be_repeated(tool):
            self._witness.freeze_if_due("before_effect")

    def after_wait(self, request: WaitRequest, wait: Wait, cause: str, name: str) -> None:
        if not self._watches_waits or cause == "signal":
            return
        if cause == "child":
            self._witness.saw_end_of(name)
        elif (due_ms := _due_ms(request, wait.since_ms)) > wait.since_ms:
            self._witness.saw_timer(due_ms, since_ms=wait.since_ms, is_sleep=wait.is_sleep)

    def before_spawn(self, parent: Manifest, tags: Tags, queue: str) -> tuple[Tags, str]:
        """Keep a child in its parent's case and with its workers, whatever tags and queue it is given."""
        case = parent.tags.get(CASE_TAG)
        return {**tags, CASE_TAG: case} if case else tags, parent.queue


def _due_ms(request: WaitRequest, since_ms: int) -> int:
    """Work out when a wait was due from what the agent asked for, and not from what the runtime saved."""
    if isinstance(request.until, Cron):
        return to_milliseconds(request.until.next_after(to_datetime(since_ms)), "A cron time")
    return request.until or since_ms + int(1000 * (request.seconds or 0))
