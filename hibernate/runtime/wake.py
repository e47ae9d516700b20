"""One wake: load an agent under its lease, run it until it rests or ends, save it, and let go."""

import asyncio
import contextlib
import logging
import math
import time
from typing import Any

from hibernate.errors import HibernateError, RedisUnavailable, UnreadableState, UnsaveableState
from hibernate.redact import Redactor
from hibernate.runtime.agents import Agent
from hibernate.runtime.boundaries import Outcome
from hibernate.runtime.branches import let_results_travel
from hibernate.runtime.execution import Execution
from hibernate.runtime.host import Host, wait_for_event
from hibernate.runtime.inbox import Inbox
from hibernate.runtime.journal import Journal
from hibernate.runtime.leases import Lease, LeaseLost
from hibernate.runtime.registry import known_agent
from hibernate.runtime.stack import dump_outcome
from hibernate.runtime.storage.record import Scene
from hibernate.runtime.storage.working_copy import WorkingCopy
from hibernate.runtime.tool_errors import saveable_error
from hibernate.runtime.tools import ToolRequest
from hibernate.snapshot.exceptions import traceback_text
from hibernate.snapshot.manifest import ENDED, State

log = logging.getLogger("hibernate")

_DRAIN_SECONDS = 20  # For plain code and reads to reach a boundary. Effects get as long as they need.
_POLL_SECONDS = 0.1
_HAND_BACK_MS = 1000


class UnknownAgent(HibernateError):
    """This worker does not have the agent's code. Another may."""


class Wake:
    def __init__(self, host: Host, lease: Lease) -> None:
        self._host, self._lease = host, lease
        self._stored = host.backend.agent(lease.grant.ref)
        self._changed = asyncio.Event()
        self._leave_by: float | None = None
        self._copy: WorkingCopy
        self._arguments: dict[str, Any] | None = None
        self._redis_is_ahead = bool(lease.grant.manifest)
        self._run: Execution | None = None
        self._head_tag = ""
        self.resting_since: float | None = None

    def drain(self) -> None:
        """Leave at the next boundary, so that another worker can go on."""
        self._leave_by = self._leave_by or time.monotonic() + _DRAIN_SECONDS
        self._changed.set()

    async def run(self) -> Exception | None:
        """Gives the error that kept this worker from running the agent, if one did."""
        try:
            await self._load()
            if self._run:
                await self._supervise(self._run)
            await self._leave()
        except LeaseLost:
            log.warning(
                "Agent %s went to another worker; what was not saved here is dropped.", self._stored.ref
            )
            await self._hand_back("ready", None, 0)
        except UnknownAgent as error:
            await self._hand_back("ready", str(error), _HAND_BACK_MS)
            return error
        except UnreadableState as error:
            # Noted in Redis only: the store stays exactly as it was.
            await self._hand_back("needs_attention", str(error), 0)
            return error
        except Exception as error:
            log.error(
                "Could not run agent %s: %s\n%s",
                self._stored.ref,
                type(error).__name__,
                traceback_text(error),
            )
            await self._hand_back("ready", f"A worker could not run it: {error!r}", 5 * _HAND_BACK_MS)
            return error
        finally:
            self._host.leases.forget(self._lease)
            if self._run:
                await self._run.drop()
        return None

    async def _load(self) -> None:
        host, lease = self._host, self._lease
        head = await host.io(self._stored.read_head)
        if head is None:
            await host.io(host.backend.track, self._stored.ref)  # Redis forgets one that has expired.
            if not await host.io(host.cache.control, self._stored.ref):
                raise LeaseLost
            raise self._stored.gone("head")
        self._head_tag = head.manifest.version.tag
        copy = self._copy = await host.io(WorkingCopy, host, lease, self._stored, head)
        manifest, self._redis_is_ahead = copy.manifest, copy.is_ahead
        agent: Agent[..., Any] | None = known_agent(manifest.agent, manifest.module)
        if agent is None and manifest.state not in ENDED:
            raise UnknownAgent(
                f"No worker that has tried knows an agent named {manifest.agent!r}. "
                "Start one with `hibernate worker MODULE`, naming the module that defines it."
            )
        copy.scene = self._scene
        if agent is None or manifest.state in ENDED:
            return
        inbox = Inbox(host, lease, copy)
        lease.listeners += [inbox.announce, self._changed.set]
        run = Execution(
            host,
            copy,
            inbox,
            await host.io(Journal.load, copy) if manifest.journal else Journal(copy, []),
            self._changed,
        )
        start = await run.load()
        self._run, self._arguments, self._redis_is_ahead = run, start.named(None) if start else None, True
        was, manifest.state, manifest.reason, manifest.pinned = manifest.state, "running", None, False
        if was == "needs_attention":
            await inbox.read_all()
        if lease.grant.taken_over or was == "running":
            # Replacing the head fences out a last holder who is only frozen, in the middle of a flush.
            await copy.flush()
        run.start(agent, start)
        self._arguments = None

    async def _supervise(self, run: Execution) -> None:
        """Returns when the agent should leave, with its state set."""
        manifest = self._copy.manifest
        while True:
            self._changed.clear()
            if run.failure or self._lease.lost:
                raise run.failure or LeaseLost
            run.halted = self._leave_by is not None
            if state := self._reason_to_leave(run) or await self._hibernates(run):
                manifest.state, manifest.pinned = state, False
                return
            if self._is_waiting(run) and manifest.state != "hibernated":
                manifest.state, manifest.pinned = "hibernated", run.branches.has_timers()
                self.resting_since = None
                await self._copy.flush()
            elif self._seconds_to_flush() <= 0 or self._copy.should_flush_soon:
                await self._copy.flush()
            else:
                resting = manifest.state == "hibernated"
                self.resting_since = (self.resting_since or time.monotonic()) if resting else None
                await wait_for_event(self._changed, self._seconds_to_next_look(run))

    def _reason_to_leave(self, run: Execution) -> State | None:
        if run.outcome:
            return self._end(run.outcome)
        if not (run.attention or self._leave_by):
            return None
        if any(crossing.request.has_effect and not crossing.rest for crossing in run.crossings.values()):
            return None
        if run.attention:
            self._copy.manifest.reason = run.attention
            log.warning("Agent %s (%s) needs attention.", self._copy.manifest.agent, self._stored.ref)
            return "needs_attention"
        if self._only_waits(run):
            return None  # It hibernates instead.
        at_boundary = run.all_blocked("wait", "pause", "stopped")
        return "ready" if at_boundary or time.monotonic() > (self._leave_by or 0) else None

    async def _hibernates(self, run: Execution) -> State | None:
        if self._seconds_to_linger() > 0 or not self._only_waits(run):
            return None
        if len(run.branches.tasks) > 1:
            await let_results_travel()  # One may be on its way to a task that looks blocked.
        return "hibernated" if self._only_waits(run) else None

    def _only_waits(self, run: Execution) -> bool:
        return self._is_waiting(run) and not run.branches.has_timers()

    def _is_waiting(self, run: Execution) -> bool:
        """Whether only a signal, or a timer that outlasts the linger time, can move the agent on."""
        soon = asyncio.get_running_loop().time() + self._linger if self._linger else -math.inf
        crossings = run.crossings.values()
        far_off = all(crossing.rest == "wait" and crossing.due_at > soon for crossing in crossings)
        return bool(crossings) and far_off and run.all_blocked("wait")

    @property
    def _linger(self) -> float:
        return 0 if self._leave_by else self._host.settings.linger_seconds

    @property
    def _cache_ms(self) -> int:
        return round(self._host.settings.cache_seconds * 1000)

    def _seconds_to_flush(self) -> float:
        since = self._copy.unflushed_since
        limit = self._host.settings.flush_seconds
        return max(limit, _POLL_SECONDS) if since is None else since + limit - time.monotonic()

    def _seconds_to_linger(self) -> float:
        rested = time.monotonic() - self.resting_since if self.resting_since else 0
        return self._linger - rested

    def _seconds_to_next_look(self, run: Execution) -> float:
        # Nothing tells of a plain task that blocks or of a timer that is cancelled, so those are polled.
        unannounced = self._leave_by or (len(run.branches.tasks) > 1 and self._copy.manifest.waits)
        lingering = self._seconds_to_linger() if self.resting_since else 1
        return min(
            self._seconds_to_flush(), _POLL_SECONDS if unannounced else 1, lingering if lingering > 0 else 1
        )

    def _end(self, outcome: Outcome) -> State:
        manifest, error = self._copy.manifest, outcome.error
        try:
            parcel = dump_outcome(
                Outcome(error=saveable_error(error, {})) if error else outcome, manifest.agent
            )
        except UnsaveableState as problem:
            outcome.value, outcome.error = None, problem
            return self._end(outcome)
        manifest.outcome = self._copy.add("outcome", parcel)
        if error is None:
            manifest.location, manifest.calls, manifest.waits = None, {}, {}
            return "completed"
        manifest.reason = _describe(error)
        where = traceback_text(error).rstrip()
        log.warning(
            "Agent %s (%s) failed with %s:\n%s", manifest.agent, self._stored.ref, type(error).__name__, where
        )
        return "failed"

    def _scene(self) -> Scene:
        run = self._run
        assert run is not None
        requests = {crossing.slot: crossing.request for crossing in run.crossings.values()}
        scene = Scene(
            arguments=None if run.root else self._arguments,
            call_arguments={
                slot: r.arguments() for slot, r in requests.items() if isinstance(r, ToolRequest)
            },
            outcome=run.outcome,
            shared=self._host.resources.shared,
        )
        for frame in run.root.chain() if run.root else ():
            scene.add_frame(frame)
        return scene

    async def _leave(self) -> None:
        copy, host = self._copy, self._host
        manifest, state = copy.manifest, copy.manifest.state
        if self._run:
            if state == "hibernated":
                self._run.forget_stale_waits()
            await self._run.drop()
        manifest.state = state
        head = copy.head.manifest
        if copy.is_ahead or (head.state, head.pinned, head.inbox_seen) != (
            state,
            False,
            manifest.inbox_seen,
        ):
            await copy.flush()
        if state in ENDED:
            await copy.cleaner.finish(copy.head.head)
        await host.io(
            host.cache.release,
            self._lease.grant,
            state=state,
            wake_at_ms=manifest.wake_at_ms,
            seen=manifest.inbox_seen,
            head=copy.head.manifest.version.tag,
            cache_ms=self._cache_ms,
            dropped=copy.unwanted_in_redis(),
            enqueue=host.enqueues,
        )

    async def _hand_back(self, state: State, reason: str | None, delay_ms: int) -> None:
        """Let go without saving. Does nothing if the lease is another worker's by now."""
        if self._run:
            await self._run.drop()
        reason = reason and Redactor().text(reason)
        if state == "needs_attention":
            log.warning("Agent %s needs attention: %s", self._stored.ref, reason)
        with contextlib.suppress(RedisUnavailable):  # Then the lease runs out instead.
            await asyncio.to_thread(
                self._host.cache.release,
                self._lease.grant,
                state=state,
                seen=self._lease.grant.inbox,
                head=self._head_tag,
                note=self._stored.seal("note", reason.encode(errors="backslashreplace")) if reason else None,
                cache_ms=None if self._redis_is_ahead else self._cache_ms,
                delay_ms=delay_ms,
                enqueue=self._host.enqueues,
            )


def _describe(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text[:2000]}" if text else type(error).__name__
