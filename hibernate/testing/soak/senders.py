"""Act as the outside world, which sends each case's steps when they fall due, until they are acknowledged."""

import contextlib
import random
from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import Any

from hibernate.client import Handle
from hibernate.errors import (
    AgentFinished,
    AgentNotFound,
    HibernateError,
    InboxFull,
    RequestFailed,
    ResultTimeout,
    Unavailable,
    WrongState,
)
from hibernate.testing.soak.evidence import as_json
from hibernate.testing.soak.scenario import Case, Step
from hibernate.testing.soak.site import Site
from hibernate.testing.soak.witness import CASE_TAG

_AT_ONCE = 20  # Faults and dead workers are looked after in between.
_REPEATED_SHARE = 0.15
_LOOK_AHEAD = 200


class Senders:
    """The steps that are still to be sent. After a stop, it goes on from the ledger of those that were."""

    def __init__(
        self, site: Site, cases: Sequence[Case], origin_ms: int, chance: random.Random | None
    ) -> None:
        """With `chance`, some steps are sent twice: at once, or after whatever comes next."""
        self._site, self._cases, self._origin_ms, self._chance = site, cases, origin_ms, chance
        sent = site.evidence.sent.read()
        done = {(entry["case"], entry["step"]) for entry in sent if entry["answer"] != "chosen"}
        self._chosen = {(one["case"], one["step"]): one["call"] for one in sent if one["answer"] == "chosen"}
        self.started = {case for case, step in done if step == 0}
        steps = (step for case in cases for step in case._steps if (step.case, step.number) not in done)
        self._planned = deque(sorted(steps, key=lambda step: (step.seconds, step.case, step.number)))
        self._due: deque[Step] = deque()
        self._held: dict[int, list[Step]] = {}  # By case: a step that has to wait, and those behind it.
        self._repeats: list[Step] = []
        self._reply: object = None  # To the request that was delivered last.

    @property
    def has_work(self) -> bool:
        """True if a step is due."""
        return bool(
            self._due or (self._planned and self._at_ms(self._planned[0]) <= self._site.shared.now_ms())
        )

    @property
    def is_done(self) -> bool:
        """True if every step has been sent, or is held until its agent can take it."""
        return not (self._due or self._planned)

    def upcoming_ms(self) -> list[int]:
        """Return the times of the next steps."""
        return list(map(self._at_ms, islice(self._planned, _LOOK_AHEAD)))

    def send_due(self, until_ms: int) -> None:
        """Send some of the steps that are due. If this raises `Unavailable`, the next call tries again."""
        while self._planned and self._at_ms(self._planned[0]) <= min(self._site.shared.now_ms(), until_ms):
            self._due.append(self._planned.popleft())
        for _ in range(min(len(self._due), _AT_ONCE)):
            step = self._due[0]
            if step.case in self._held or not self._send(step):
                self._held.setdefault(step.case, []).append(step)
            self._due.popleft()
            self._repeat_some()

    def send_held(self) -> bool:
        """Try the steps that had to wait, and tell whether any was sent."""
        has_sent = False
        for case, steps in list(self._held.items()):
            if self._send(steps[0]):
                self._due.extendleft(reversed(self._held.pop(case)[1:]))
                has_sent = True
        return has_sent

    def _send(self, step: Step) -> bool:
        """Send a step and record the answer. Return False if the step has to wait."""
        try:
            if not self._deliver(step):
                return False
            answer = "acknowledged"
        except InboxFull:
            return False
        except (AgentFinished, AgentNotFound, WrongState) as error:
            answer = type(error).__name__
        if step.action == "ask" and answer == "acknowledged":
            self._log(step, answer, reply=self._reply)
            return True
        signal = {"name": step.name, "value": as_json(step.value)} if step.action == "signal" else {}
        self._log(step, answer, **signal)
        self.started.add(step.case)
        if self._chance and step.action in ("start", "signal") and self._chance.random() < _REPEATED_SHARE:
            self._repeats.append(step)
        return True

    def _deliver(self, step: Step) -> bool:
        """Make the client's call for a step. Return False if there is no call for it to answer yet."""
        id = self._cases[step.case]._id
        handle: Handle[Any] = Handle(self._site.backend, id)
        if step.action == "start":
            args, kwargs = step.value
            self._site.client.start(step.name, *args, kwargs=kwargs, id=id, tags={CASE_TAG: str(step.case)})
        elif step.action == "signal":
            handle.signal(step.name, step.value, dedupe_key=f"step-{step.number}")
        elif step.action == "ask":
            try:
                reply = handle.ask(step.name, step.value, timeout=0, dedupe_key=f"step-{step.number}")
            except ResultTimeout:
                return False
            except Exception as error:
                if isinstance(error, HibernateError) and not isinstance(error, RequestFailed):
                    raise
                reply = repr(error)  # The agent's own answer.
            self._reply = as_json(reply)
        elif (call := self._call_to_answer(step, handle)) is None:
            return False
        elif step.action == "resolve":
            handle.resolve(call, result=step.value, by="soak")
        else:
            getattr(handle, step.action)(call, by="soak")
        return True

    def _call_to_answer(self, step: Step, handle: Handle[Any]) -> str | None:
        """Return the id of the call that this step answers, or None if there is none yet.

        It is chosen only once: after a lost reply, the next call that asks must not get this answer too.
        """
        if (step.case, step.number) not in self._chosen:
            if (status := handle.status()).state in ("completed", "failed", "cancelled"):
                raise AgentFinished
            wants_approval = step.action != "resolve"
            asking = (
                one
                for one in status.pending_calls
                if (one.needs_approval if wants_approval else one.unknown and one.tool == "escalate")
            )
            if call := next(asking, None):
                self._log(step, "chosen", call=call.id)
                self._chosen[step.case, step.number] = call.id
        return self._chosen.get((step.case, step.number))

    def _repeat_some(self) -> None:
        while self._chance and self._repeats and self._chance.random() < 0.15:
            step = self._repeats.pop(self._chance.randrange(len(self._repeats)))
            self._site.note_fault("duplicate", case=step.case)
            # WrongState: the agent has expired, and its id stays taken.
            with contextlib.suppress(AgentFinished, AgentNotFound, InboxFull, Unavailable, WrongState):
                self._deliver(step)

    def _log(self, step: Step, answer: str, **more: Any) -> None:
        about = {"at_ms": self._site.shared.now_ms(), "case": step.case, "step": step.number}
        self._site.evidence.sent.append(**about, action=step.action, answer=answer, **more)

    def _at_ms(self, step: Step) -> int:
        return self._origin_ms + round(step.seconds * 1000)
