"""Say which of a tool's calls wait for a person, for how long, and who is told."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from hibernate.api.argument_functions import call_with, check_takes
from hibernate.api.boundaries import Duration, to_seconds
from hibernate.errors import BadArgument

When = bool | Callable[..., object]

_SHORTEST_REMINDER_SECONDS = 1


@dataclass(frozen=True)
class ApprovalRequest:
    """A call that waits for a person, as the `notify` tool of its `Approval` is told of it."""

    agent_id: str
    call_id: str
    tool: str
    arguments: dict[str, Any] = field(hash=False)  # As JSON.
    asked_at: datetime
    deadline: datetime | None
    reminder: int  # 0 for the request itself.


@dataclass(frozen=True, kw_only=True)
class Approval:
    """A tool's `approval=`. Calls for which `when` holds wait for a person, and are denied after `timeout`.

    `notify` is a tool that takes an `ApprovalRequest`. It is called for the request, and then once in every
    `remind` until there is an answer.
    """

    when: When = True
    timeout: Duration | None = None
    remind: Duration | None = None
    notify: Callable[[ApprovalRequest], Any] | None = None

    def __post_init__(self) -> None:
        _check_when(self.when, "when=")
        if self.timeout_ms == 0:
            raise BadArgument(f"An approval's timeout= must be more than 0, not {self.timeout!r}.")
        if self.remind_ms is not None and self.remind_ms < 1000 * _SHORTEST_REMINDER_SECONDS:
            raise BadArgument(f"remind= must be at least a second, not {self.remind!r}.")
        if self.remind is not None and self.notify is None:
            raise BadArgument("remind= needs notify=, the tool that sends the reminders.")

    @property
    def timeout_ms(self) -> int | None:
        return None if self.timeout is None else round(1000 * to_seconds(self.timeout, "timeout="))

    @property
    def remind_ms(self) -> int | None:
        return None if self.remind is None else round(1000 * to_seconds(self.remind, "remind="))


def check_approval(approval: When | Approval, signature: inspect.Signature | None) -> When | Approval:
    """Return the `approval=` argument, or raise `BadArgument` if it cannot test this tool's calls."""
    when = approval.when if isinstance(approval, Approval) else _check_when(approval, "approval=")
    if callable(when):
        check_takes(when, signature, "The approval= test")
    return approval


def applies(
    approval: When | Approval,
    signature: inspect.Signature | None,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
) -> bool:
    """Tell whether this call needs approval."""
    when = approval.when if isinstance(approval, Approval) else approval
    answer = when if isinstance(when, bool) else call_with(when, signature, args, kwargs)
    # A test that forgets to return must not let every call through.
    return answer is None or bool(answer)


def _check_when(when: When, what: str) -> When:
    if not (isinstance(when, bool) or callable(when)) or inspect.iscoroutinefunction(when):
        raise BadArgument(
            f"{what} must be a bool, or a plain (not async) test of the arguments, not {when!r:.80}."
        )
    return when
