"""Receive a request that `handle.ask` has sent, and reply to it."""

from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, overload

from pydantic import BaseModel

from hibernate.api.boundaries import Boundary, Duration, RequestWait, check_model, name_of_request, to_timeout
from hibernate.api.tools import current_call, tool
from hibernate.capture.exceptions import saveable_error
from hibernate.control.replies import write_reply
from hibernate.errors import BadArgument, NotInAgent, RequestFailed
from hibernate.model.outcome import Outcome
from hibernate.runtime.state.context import current_copy
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.tasks.tracker import current_tracker

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class IncomingRequest(Generic[T]):
    """A request whose sender waits for a reply. It can be saved, like any value."""

    name: str
    value: T
    _id: bytes = field(repr=False)
    _receiver: bytes = field(repr=False)

    def reply(self, value: Any = None) -> Coroutine[Any, Any, bool]:
        """Give the sender this value. Return False if the request has a reply already, which then stands."""
        return self._send(value, None)

    def fail(self, error: Exception | str) -> Coroutine[Any, Any, bool]:
        """Raise this error in the sender or, for a text, `RequestFailed`. Otherwise it is like `reply`."""
        if not isinstance(error, Exception | str):
            raise BadArgument(f"fail() takes an exception or a text, not {type(error).__name__}.")
        return self._send(None, RequestFailed(error) if isinstance(error, str) else saveable_error(error, {}))

    def _send(self, value: Any, error: BaseException | None) -> Coroutine[Any, Any, bool]:
        if current_tracker() is None:
            raise NotInAgent("A request is answered in its agent, not in a tool or in plain code.")
        return _reply(self._id, self._receiver, {self.name: value}, error)


@overload
def receive_request(
    name: str, timeout: Duration | None = None, *, model: None = None
) -> Coroutine[Any, Any, IncomingRequest[Any]]: ...
@overload
def receive_request(
    name: str, timeout: Duration | None = None, *, model: type[M]
) -> Coroutine[Any, Any, IncomingRequest[M]]: ...
def receive_request(
    name: str, timeout: Duration | None = None, *, model: type[M] | None = None
) -> Coroutine[Any, Any, IncomingRequest[Any]]:
    """Return the next request called `name`, hibernating until there is one. `timeout` is as in `receive`.

    A request whose value does not fit `model` fails with `RequestFailed`, and the wait goes on.
    """
    return Boundary(RequestWait((name_of_request(name),), to_timeout(timeout), model=check_model(model)))


def received(copy: WorkingCopy, wait: RequestWait, message_id: str, value: T) -> IncomingRequest[T]:
    """Return the request that a message in the agent's inbox carries."""
    return IncomingRequest(wait.asked_as, value, bytes.fromhex(message_id), _identity(copy))


def _identity(copy: WorkingCopy) -> bytes:
    """Return what tells an agent from its children and forks, and stays the same after an export."""
    return bytes.fromhex(copy.stored.key.digest("requests"))


# As an effect, it begins only once the store has the state that the reply was made from.
@tool(effect="idempotent", name="request.reply")
async def _reply(id: bytes, receiver: bytes, reply: dict[str, Any], error: BaseException | None) -> bool:
    copy, ((name, value),) = current_copy.get(), reply.items()
    if receiver != _identity(copy):
        if copy.manifest.origin:  # The sender waits for the original.
            return False
        raise BadArgument(f"The request {name!r} was sent to another agent, and only that one can reply.")
    outcome, key = Outcome(value, error), current_call().key
    return await copy.host.io(write_reply, copy.host.cache, copy.stored, id.hex(), name, outcome, key)


_reply._only_writes_to_store = True
