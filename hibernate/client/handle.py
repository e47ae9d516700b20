"""One agent, seen from outside."""

import contextlib
import math
import time
from typing import Any, Generic, TypeVar

from hibernate.client.status import Checkpoint, Status, current_state, describe, to_checkpoint
from hibernate.errors import (
    AgentFailed,
    AgentFinished,
    AgentNotFound,
    BadArgument,
    CodeChanged,
    ResultTimeout,
    ToolFailed,
    WrongState,
)
from hibernate.runtime.backend import Backend
from hibernate.runtime.boundaries import Duration, Outcome, check_name, to_seconds
from hibernate.runtime.stack import dump_resolution, dump_signal
from hibernate.runtime.storage.packs import Packs
from hibernate.runtime.storage.stored_agent import StoredAgent
from hibernate.runtime.storage.working_copy import newer_manifest
from hibernate.snapshot.manifest import ENDED, Head, Manifest, Message, Tombstone
from hibernate.snapshot.parcels import open_single

T = TypeVar("T")

_NOT_GIVEN: Any = object()


def not_found(id: str, stored: StoredAgent | None = None) -> AgentNotFound:
    if stored and isinstance(stored.read_summary_or_tombstone()[0], Tombstone):
        return AgentNotFound(
            f"The agent with the id {id!r} ended, and has expired (HIBERNATE_EXPIRE_SECONDS)."
        )
    return AgentNotFound(
        f"No agent has the id {id!r}. Check the id, and that HIBERNATE_STORE_URL names its store."
    )


class Handle(Generic[T]):
    def __init__(self, backend: Backend, id: str) -> None:
        self.id = id
        self._backend, self._cache = backend, backend.cache
        self._stored = backend.agent(backend.keys.ref(id))

    def __repr__(self) -> str:
        return f"<Handle {self.id!r}>"

    def signal(self, name: str, value: Any = None) -> None:
        """Send a value to the agent's `receive(name)`. It is in the store when this returns."""
        message = Message(kind="signal", name=check_name(name, "A signal's name"))
        self._post(message, dump_signal(value, name))

    def status(self) -> Status:
        # Redis first: the head, read after it, is then at least as new.
        ref = self._stored.ref
        control, (working,) = self._cache.control(ref), self._cache.read(ref, ["manifest"])
        head = self._head()
        newer = newer_manifest(self._stored, working, head)
        return describe(newer or head, *current_state(self._stored, head, control, moved_on=bool(newer)))

    def result(self, timeout: Duration | None = None) -> T:
        """Wait for the agent's return value. Raises `AgentFailed`, or `TimeoutError` while it goes on."""
        give_up = time.monotonic() + (math.inf if timeout is None else to_seconds(timeout, "A timeout"))
        pause, next_store_look = 0.002, 0.0
        while True:
            control, now = self._cache.control(self._stored.ref), time.monotonic()
            if control is None or control.state in ENDED or self._backend.in_process or now > next_store_look:
                if (head := self._whole_head()).manifest.state in ENDED:
                    return self._outcome(head)
                next_store_look = now + 10
            if now >= give_up:
                status = self.status()
                if status.state not in ENDED:
                    because = f": {status.reason}" if status.reason else "."
                    hint = " Is a worker running?" if status.state == "ready" and not status.reason else ""
                    raise ResultTimeout(
                        f"The agent has not ended yet. Its state is {status.state}{because}{hint}"
                    )
                next_store_look = 0
            time.sleep(max(min(pause, give_up - now), 0))
            pause = min(pause * 1.5, 0.1)

    def checkpoints(self) -> list[Checkpoint]:
        """The snapshots that the store keeps, oldest first."""
        return [to_checkpoint(retained) for retained in self._whole_head().retained]

    def retry(self) -> None:
        """Wake an agent in `needs_attention`, once the cause is mended. It stops again if it is not."""
        if (state := self.status().state) != "needs_attention":
            raise WrongState(f"Only an agent in needs_attention can be retried, and this one is {state}.")
        self._post(Message(kind="retry", name=""), b"")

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
        self._post(
            Message(kind="resolve", name=call.id, attempt=call.attempt),
            dump_resolution(outcome, call.tool),
        )

    def _post(self, message: Message, value: bytes) -> None:
        ref = self._stored.ref
        control, head = self._cache.control(ref), self._head()
        if head.state in ENDED:
            raise AgentFinished(
                f"The agent has {head.state}, so it takes no more signals. Start one with a new id."
            )
        number = self._stored.post(
            message, value, after=max(head.inbox_seen, control.inbox if control else 0)
        )
        urgent = message.kind != "signal"
        while not self._cache.deliver(ref, message=number, urgent=urgent):
            self._backend.track(ref)
            if self._head().state in ENDED:
                break

    def _head(self) -> Manifest:
        return self._whole_head().manifest

    def _whole_head(self) -> Head:
        current = self._stored.read_head()
        if current is None:
            raise not_found(self.id, self._stored)
        return current.head

    def _outcome(self, head: Head) -> T:
        manifest = head.manifest
        assert manifest.outcome is not None
        parcel = open_single(Packs(self._stored, head.packs).ref(manifest.outcome))
        if manifest.state == "completed":
            result: T = Outcome(*parcel.unwrap()).value
            return result
        cause = None
        with contextlib.suppress(CodeChanged):  # This process need not have the exception's class.
            cause = Outcome(*parcel.unwrap()).error
        where = f" after {manifest.location}" if manifest.location else ""
        raise AgentFailed(f"`{manifest.agent}` failed{where} with {manifest.reason}") from cause
