"""One agent, seen from outside."""

import contextlib
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Generic, TypeVar

from hibernate.client.status import Checkpoint, Status, describe, to_checkpoint
from hibernate.client.watching import Watch
from hibernate.errors import AgentNotFound, BadArgument, ToolFailed, WrongState
from hibernate.redact.vault import Known
from hibernate.runtime.backend import Backend
from hibernate.runtime.boundaries import Duration, Outcome, check_name, to_seconds, to_timeout
from hibernate.runtime.dumping import dump_resolution
from hibernate.runtime.erasure import bury, finish_removal
from hibernate.runtime.events import Event
from hibernate.runtime.posting import post, send_signal, send_wake, subjects_in
from hibernate.runtime.results import read_outcome
from hibernate.runtime.storage.stored_agent import StoredAgent
from hibernate.snapshot.manifest import Head, Message, Tombstone
from hibernate.timing import to_milliseconds

T = TypeVar("T")

_NOT_GIVEN: Any = object()


def not_found(id: str, stored: StoredAgent | None = None) -> AgentNotFound:
    if stored and isinstance(found := stored.read_summary_or_tombstone()[0], Tombstone):
        fate = "was erased" if found.erased else "ended, and has expired (HIBERNATE_EXPIRE_SECONDS)"
        return AgentNotFound(f"The agent with the id {id!r} {fate}.")
    return AgentNotFound(
        f"No agent has the id {id!r}. Check the id, and that HIBERNATE_STORE_URL names its store."
    )


class Handle(Generic[T]):
    """What it sends is in the store when the call returns. An ended agent raises `AgentFinished`."""

    def __init__(self, backend: Backend, id: str) -> None:
        self.id = id
        self.ref = backend.keys.ref(id)  # A keyed hash of the id, for RQ jobs and logs.
        self._backend, self._cache = backend, backend.cache
        self._stored = backend.agent(self.ref)

    def __repr__(self) -> str:
        return f"<Handle {self.id!r}>"

    def signal(self, name: str, value: Any = None, dedupe_key: str | None = None) -> None:
        """Send a value to the agent's `receive(name)`. A repeat of a name and key is dropped."""
        with self._naming_it():
            send_signal(self._backend, self._stored, name, value, dedupe_key)

    def status(self) -> Status:
        # Redis first: the head, read after it, is then at least as new.
        control, (working,) = self._cache.control(self.ref), self._cache.read(self.ref, ["manifest"])
        return describe(self._backend, self._stored, self._head().manifest, control, working)

    def result(self, timeout: Duration | None = None) -> T:
        """Wait for the agent's return value. Raises `AgentFailed`, or `TimeoutError` while it goes on."""
        for pause in self._until_ended(timeout):
            time.sleep(pause)
        return self._outcome()

    def events(self, after: str | None = None, *, follow: bool = True) -> Iterator[Event]:
        """What the agent has emitted after that cursor and, if `follow`, what it emits until it ends."""
        return _sleeping_through(self._events(after, follow))

    def checkpoints(self) -> list[Checkpoint]:
        """The snapshots that the store keeps, oldest first."""
        return [to_checkpoint(retained) for retained in self._head().retained]

    def wake(self) -> None:
        """End the `sleep` or `sleep_until` that the agent is in. Does nothing if it is in none."""
        with self._naming_it():
            send_wake(self._backend, self._stored)

    def pause(self, until: datetime | Duration | None = None) -> None:
        """Stop at the next boundary, until `resume()` or an aware time, or for a duration. Signals queue."""
        if until is None or isinstance(until, datetime):
            at_ms = None if until is None else to_milliseconds(until, "until=")
        else:
            at_ms = round(to_seconds(until, "until=, if not a datetime,") * 1000) + self._cache.now_ms()
        self._order(Message(kind="pause", at_ms=at_ms))

    def resume(self) -> None:
        """End a pause. Does nothing if there is none."""
        self._order(Message(kind="resume"))

    def cancel(self, force: bool = False) -> None:
        """Raise `Cancelled` at the agent's next boundary, and in its children. `force` ends them at once."""
        self._order(Message(kind="kill" if force else "cancel"))

    def retry(self) -> None:
        """Wake an agent in `needs_attention`, once the cause is mended. It stops again if it is not."""
        if (state := self.status().state) != "needs_attention":
            raise WrongState(f"Only an agent in needs_attention can be retried, and this one is {state}.")
        self._order(Message(kind="retry"))

    def resolve(
        self, call_id: str, *, result: Any = _NOT_GIVEN, error: BaseException | str | None = None
    ) -> None:
        """Say what became of a call whose outcome is unknown. `result=NOT_DONE` makes the call again."""
        if (result is _NOT_GIVEN) == (error is None):
            raise BadArgument("resolve() takes either result= or error=.")
        unknown = {call.id: call for call in self.status().pending_calls if call.unknown}
        if call_id not in unknown:
            raise WrongState(
                f"No call {call_id!r} waits to be resolved. These do: {', '.join(unknown) or 'none'}."
            )
        call = unknown[call_id]
        raised = error if isinstance(error, BaseException | None) else ToolFailed(error)
        outcome = Outcome(result) if raised is None else Outcome(error=raised)
        order = Message(kind="resolve", name=call.id, attempt=call.attempt)
        self._order(order, dump_resolution(outcome, call.tool), subjects_in(outcome))

    def erase(self, *, everything: bool = False, by: str | None = None) -> None:
        """Destroy its key, snapshots and signals for good. The redacted record stays, unless `everything`."""
        bury(self._backend, self.ref, everything=everything, by=None if by is None else check_name(by, "by="))
        finish_removal(self._backend, self.ref)

    def _order(self, order: Message, value: bytes = b"", subjects: Known = ()) -> None:
        with self._naming_it():
            post(self._backend, self._stored, order, value, subjects=subjects)

    @contextlib.contextmanager
    def _naming_it(self) -> Iterator[None]:
        try:
            yield
        except AgentNotFound:
            raise not_found(self.id, self._stored) from None

    def _until_ended(self, timeout: Duration | None) -> Iterator[float]:
        return Watch(self._backend, self._stored).until_ended(to_timeout(timeout), self.status)

    def _events(self, after: str | None, follow: bool) -> Iterator[list[Event] | float]:
        return Watch(self._backend, self._stored).events(after, follow)

    def _head(self) -> Head:
        current = self._stored.read_head()
        if current is None:
            raise not_found(self.id, self._stored)
        return current.head

    def _outcome(self) -> T:
        result: T = read_outcome(self._stored, self._head()).unwrap()
        return result


def _sleeping_through(pages: Iterator[list[Event] | float]) -> Iterator[Event]:
    for page in pages:
        if isinstance(page, list):
            yield from page
        else:
            time.sleep(page)
