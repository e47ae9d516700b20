"""One wake: load an agent under its lease, run it until it rests or ends, save it, and let go."""

import asyncio
import contextlib
import re
from typing import Any, NoReturn

from hibernate import log, observing
from hibernate.api.agents import Agent
from hibernate.api.registry import is_defined, known_agent
from hibernate.api.tools import ToolRequest
from hibernate.control.erasure.erase import finish_removal
from hibernate.control.send import post_unless_ended
from hibernate.errors import (
    HibernateError,
    NewerFormat,
    RedisUnavailable,
    SavedByNewerCode,
    Unavailable,
    UnreadableState,
    WrongKey,
)
from hibernate.model.manifest import ENDED, Manifest, State
from hibernate.model.messages import Message
from hibernate.runtime.boundary.drift import DRIFTED, way_back
from hibernate.runtime.boundary.gate import Gate
from hibernate.runtime.compensate import Compensation
from hibernate.runtime.execution import Execution
from hibernate.runtime.finish import conclude, describe_error, note_ending
from hibernate.runtime.handlers.children import pass_on_cancels
from hibernate.runtime.process.host import Host
from hibernate.runtime.process.leases import Lease, LeaseLost
from hibernate.runtime.restore import complete_start
from hibernate.runtime.state.absences import note_wake
from hibernate.runtime.state.inbox import Inbox
from hibernate.runtime.state.journal import Journal
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.runtime.supervisor import Supervisor
from hibernate.snapshot.redaction_policy import policy, redact_without_vault, wakes_dropper
from hibernate.storage.backend import rest_of
from hibernate.storage.lost_heads import reason_for
from hibernate.storage.records.source import RESULTS_SHOWN, RecordSource
from hibernate.storage.stored_agent import CurrentHead
from hibernate.store.redis.cache import Release

_FIRST_HAND_BACK_MS, _LONGEST_HAND_BACK_MS = 250, 10_000
_AFTER_ERROR_MS, _MOST_ERRORS = 1000, 5  # The pause doubles.
_NEVER_GETS_THERE = ("drifted:", "crashing:")  # So only a person can settle a call that a crash cut off.
_DEADLY = (
    "crashing: Its worker died {} times in a row before it got past one boundary. Look for a crash, an exit "
    "or a lack of memory in the code after its location. Then call retry()."
)
_RECURRING = (
    "wake_failed: No worker could run it in {} tries, the last time because of {}. The worker's log shows "
    "where. Mend the cause and call retry(), or roll it back."
)


class UnknownAgent(HibernateError):
    """This worker does not have the agent's code. Another may."""


class Wake:
    def __init__(self, host: Host, lease: Lease, *, why_unknown: str | None = None) -> None:
        self._why_unknown = why_unknown
        self._host, self._lease, self._grant = host, lease, lease.grant
        self._stored = host.backend.agent(lease.grant.ref)
        self._changed = asyncio.Event()
        self._copy: WorkingCopy
        self._gate: Gate
        self._arguments: dict[str, Any] | None = None
        self._redis_is_ahead = bool(lease.grant.manifest)
        self._run: Execution | None = None
        self._supervisor: Supervisor | None = None
        self._is_draining = self._is_done = False
        self._head_tag = ""
        self._activity = observing.UNWATCHED

    @property
    def holds_place(self) -> bool:
        """Whether it counts towards a worker's concurrency. One that is pinned in memory cannot give way."""
        return not (self._is_done or (self._supervisor and self._supervisor.is_pinned))

    @property
    def needs_place(self) -> bool:
        return self.holds_place and not (self._supervisor and self._supervisor.is_idle)

    def give_way(self) -> bool:
        self._is_done = bool(self._supervisor and self._supervisor.drain_if_idle())
        return self._is_done

    async def decline(self) -> None:
        """Instead of `run`."""
        self._is_done = True
        self._host.leases.forget(self._lease)
        await self._hand_back("ready", None)

    def drain(self) -> None:
        """Leave at the next boundary, so that another worker can go on."""
        self._is_draining = True
        if self._supervisor:
            self._supervisor.drain()

    async def run(self) -> Exception | None:
        """Gives the error that kept this worker from running the agent, if one did."""
        grant = self._grant
        log.about.set((grant.ref, None))
        with observing.observe("wake", ref=grant.ref, delay_seconds=grant.waited_ms / 1000) as self._activity:
            if error := await self._run_or_hand_back():
                self._activity.note(error_type=type(error).__name__)
        return error

    async def _run_or_hand_back(self) -> Exception | None:
        try:
            wakes_dropper.set(dropper := policy().new_dropper())
            inbox = await self._host.io(self._read)
            self._copy.recorder.dropper = dropper
            self._introduce()
            result = await self._reason_not_to_run(inbox) or await self._execute(inbox)
            if isinstance(result, CurrentHead):
                self._head_tag, self._redis_is_ahead = result.manifest.version.tag, False
                await self._hand_back("ready", None)
            else:
                await self._leave(result)
        except LeaseLost:
            await self._hand_back("ready", None)
            self._activity.note(state=None, error_type="LeaseLost")
            if not await self._was_removed():
                log.warning(
                    "lease_lost", "Agent %(ref)s went to another worker; what was not saved here is dropped."
                )
        except (UnknownAgent, SavedByNewerCode, NewerFormat, WrongKey) as error:
            delay_ms = min(_FIRST_HAND_BACK_MS * 1.5 ** min(self._grant.handbacks, 20), _LONGEST_HAND_BACK_MS)
            reason = reason_for(error) if isinstance(error, NewerFormat) else str(error)
            await self._hand_back("ready", reason, round(delay_ms))
            return error
        except UnreadableState as error:
            if await self._was_removed():
                return None
            # Noted in Redis only: the store stays exactly as it was.
            await self._hand_back("needs_attention", reason_for(error))
            return error
        except Exception as error:
            log.error("wake_failed", "Could not run agent %(ref)s: %(error)s\n%(where)s", error=error)
            await self._hand_back_after(error)
            return error
        finally:
            self._host.leases.forget(self._lease)
            if self._run:
                await self._run.drop()
        return None

    def _introduce(self) -> None:
        """To the log and the observer."""
        copy, manifest = self._copy, self._copy.manifest
        if is_defined(manifest.agent):  # Otherwise it is whatever text a client gave.
            self._name()
        if self._activity:
            has_crashed = copy.may_have_rival and copy.head.manifest.state != "needs_attention"
            self._activity.note(after_crash=has_crashed, store_lag=copy.store_lag_seconds)
            is_first = manifest.version.number == 0 and manifest.trail.length == 1
            relation = "start" if is_first else "crash" if has_crashed else "previous"
            manifest.trace = observing.link(relation, manifest.trace)

    def _name(self) -> None:
        log.about.set((self._stored.ref, self._copy.manifest.agent))
        self._activity.note(agent=self._copy.manifest.agent)

    async def _was_removed(self) -> bool:
        """If so, this worker may have written to it since, and deletes that."""
        with contextlib.suppress(HibernateError):
            return await asyncio.to_thread(finish_removal, self._host.backend, self._stored.ref)
        return False

    def _read(self) -> Inbox:
        """Blocks."""
        host, ref = self._host, self._stored.ref
        head = self._stored.read_head()
        if head is None:
            host.backend.track(ref)  # Redis forgets one that has expired, or is erased.
            raise self._stored.gone("head") if host.cache.control(ref) else LeaseLost
        self._head_tag = head.manifest.version.tag
        if host.nightly.is_behind:
            host.nightly.refresh()
        host.nightly.refuse_if_newer()
        copy = self._copy = WorkingCopy(host, self._lease, self._stored, head)
        inbox = Inbox(self._lease, copy)
        self._redis_is_ahead, self._gate = copy.is_ahead, Gate(inbox)
        inbox.read_ahead()
        return inbox

    async def _reason_not_to_run(self, inbox: Inbox) -> State | None:
        manifest = self._copy.manifest
        if manifest.state in ENDED:
            return manifest.state
        if self._copy.may_have_rival and self._copy.head.manifest.state != "needs_attention":
            self._copy.note("crashed")
        await inbox.read_orders()
        await pass_on_cancels(self._copy)
        # It has done nothing to clean up after.
        if manifest.cancels and not (manifest.boundary_ms or manifest.undo):
            return "cancelled"
        if manifest.state == "needs_attention" and self._lease.role != "retry":
            return manifest.state
        if (manifest.held_until_ms or 0) > self._host.clock.now_ms():
            return self._gate.held_as() or "hibernated"
        manifest.reason, manifest.held_until_ms, manifest.bad_signal = None, None, 0
        if self._grant.is_deadly and not manifest.forced:
            manifest.reason = _DEADLY.format(self._grant.crashes)
            return "needs_attention"
        return self._gate.held_as() or ("ready" if self._gate.night() else None)

    async def _execute(self, inbox: Inbox) -> State | CurrentHead:
        host, copy, manifest = self._host, self._copy, self._copy.manifest
        agent: Agent[..., Any] | None = known_agent(manifest.agent, manifest.module)
        if agent is None:
            raise UnknownAgent(
                self._why_unknown
                or f"No worker that has tried knows an agent named {manifest.agent!r}. Start one with "
                f"`hibernate worker MODULE --queue {manifest.queue}`, naming the module that defines it."
            )
        self._name()
        self._lease.listeners += [inbox.announce, self._changed.set]
        await complete_start(copy, agent)
        run: Execution
        if manifest.undo:
            run = Compensation(self._gate, self._changed)
        else:
            journal = await host.io(Journal.load, copy) if manifest.journal else Journal(copy)
            run = Execution(self._gate, journal, self._changed)
        start = await run.load(agent)
        self._run, self._arguments, self._redis_is_ahead = run, start.named(None) if start else None, True
        copy.source = self._source
        copy.note("woken")
        note_wake(copy)
        manifest.state, manifest.pinned = "running", False
        if agent.entry.name == manifest.agent or not manifest.module:  # Otherwise that module has its alias.
            manifest.module = agent.entry.module
        if self._grant.handbacks:
            await host.io(host.cache.clear_note, self._grant)
        if self._grant.crashes:
            self._watch_for_progress(run)
        if copy.may_have_rival:
            # Replacing the head fences out a last holder who is only frozen, in the middle of a flush.
            await copy.flush()
        self._supervisor = Supervisor(run, self._lease, self._changed)
        if self._is_draining:
            self._supervisor.drain()
        answered, inbox.on_newer_format = _answered(manifest), run.tracker.stop
        run.start(agent, start)
        self._arguments = None
        state = await self._supervisor.until_it_leaves()
        if state == "needs_attention" and _code(manifest.reason) == NewerFormat.code:
            await self._save_for_newer_worker(run)
        if state == "needs_attention" and _answered(manifest) - answered:  # After that call had stopped.
            state, manifest.reason = "ready", None
        if state == "needs_attention" and manifest.journal and _code(manifest.reason) == DRIFTED:
            manifest.reason = f"{manifest.reason} {await host.io(way_back, copy)}"
        if state or isinstance(run, Compensation):
            return state or "ready"
        return await conclude(run, agent.on_error)

    async def _save_for_newer_worker(self, run: Execution) -> NoReturn:
        """It has met something in a newer format, which is no cause to stop for a person."""
        copy, manifest = self._copy, self._copy.manifest
        error = NewerFormat((manifest.reason or "").removeprefix(f"{NewerFormat.code}: "))
        await run.drop()
        manifest.state, manifest.reason = "ready", None
        await copy.flush()
        self._head_tag, self._redis_is_ahead = copy.head.manifest.version.tag, False
        raise error

    def _watch_for_progress(self, run: Execution) -> None:
        """It is cleared of the crashes once it is past a boundary, and past the calls that they cut off."""
        calls = self._copy.manifest.calls
        cut_off = {call.id for call in calls.values()}

        async def after_boundary() -> None:
            if cut_off.isdisjoint(call.id for call in self._copy.manifest.calls.values()):
                run.after_boundary = None
                await self._host.io(self._host.cache.clear_crashes, self._grant)
                if self._lease.role == "aside":
                    self.drain()

        run.after_boundary = after_boundary

    def _source(self) -> RecordSource:
        run = self._run
        assert run is not None
        requests = {one.slot: one.request for top in run.boundaries.values() for one in (top, *top.inner())}
        source = RecordSource(
            arguments=None if run.root else self._arguments,
            call_arguments={slot: r.named() for slot, r in requests.items() if isinstance(r, ToolRequest)},
            outcome=None if isinstance(run, Compensation) else run.outcome,
            results=run.journal.take_for_record(RESULTS_SHOWN),
            shared=self._host.resources.shared,
        )
        for frame in run.root.chain() if run.root else ():
            source.add_frame(frame)
        return source

    async def _leave(self, state: State) -> None:
        copy, host, manifest = self._copy, self._host, self._copy.manifest
        if self._run:
            if state == "hibernated" and not manifest.held_until_ms:
                self._run.forget_stale_waits()
            await self._run.drop()
            await host.emitter.catch_up()
        if state == "needs_attention" and (manifest.reason or "").startswith(_NEVER_GETS_THERE):
            for call in manifest.calls.values():
                call.unknown |= call.effect != "read" and bool(call.begin_by_ms)
        night = self._gate.night() if state == "ready" else None
        head = copy.head.manifest
        owes_parent = bool(state in ENDED and manifest.parent and (head.pinned or head.state not in ENDED))
        if state in (*ENDED, "needs_attention") and (self._run or head.state != state):
            copy.note(state, reason=manifest.reason)
            if state == "needs_attention":
                _log_stop(manifest.reason)
        if state in ENDED:
            manifest.waits = {}
            await note_ending(copy, self._lease)
        manifest.state, manifest.pinned = state, owes_parent
        has_changed = copy.is_ahead or _changed_with_no_commit(head) != _changed_with_no_commit(manifest)
        # Whatever woke one that is only held for the night is still in the store, and would wake it again.
        if has_changed or (head.state != state and (self._run or not night)):
            await copy.flush()
        if owes_parent:
            await self._tell_parent()
        if state in ENDED:
            await copy.cleaner.finish(copy.head.head)
        rest = rest_of(manifest)._replace(head=copy.head.manifest.version.tag)
        await host.io(
            host.cache.release,
            self._grant,
            rest._replace(state="hibernated", wake_at_ms=night.wake_at_ms) if night else rest,
            note=night and self._stored.seal("note", night.reason.encode()),
            held_by=night and night.generation,
            cache_ms=host.settings.cache_ms,
            dropped=copy.unwanted_in_redis(),
            enqueue=host.enqueues,
        )
        self._note_leaving("hibernated" if night else state, manifest.reason)

    def _note_leaving(self, state: State, reason: str | None) -> None:
        self._activity.note(state=state, reason=_code(reason) if state == "needs_attention" else None)
        if state == "failed" and self._run and self._run.outcome:
            self._activity.note(error_type=type(self._run.outcome.error).__name__)

    async def _tell_parent(self) -> None:
        """After the head, which the parent reads. That stays pinned until this is done, whatever is lost."""
        copy, manifest = self._copy, self._copy.manifest
        assert manifest.parent is not None
        order = Message(kind="child", name=manifest.id)
        await self._host.io(post_unless_ended, self._host.backend, manifest.parent, order)
        manifest.pinned, copy.source = False, lambda: None
        await copy.flush()

    async def _hand_back_after(self, error: Exception) -> None:
        """An error may pass, but one that comes back in every wake needs a person."""
        errors = 1
        if not isinstance(error, Unavailable):
            with contextlib.suppress(RedisUnavailable):
                errors = max(await asyncio.to_thread(self._host.cache.count_error, self._grant), 1)
        what = describe_error(error)
        if errors >= _MOST_ERRORS:
            await self._hand_back("needs_attention", _RECURRING.format(errors, what.rstrip(".")))
        else:
            await self._hand_back(
                "ready", f"A worker could not run it: {what}", _AFTER_ERROR_MS << errors - 1
            )

    async def _hand_back(self, state: State, reason: str | None, delay_ms: int = 0) -> None:
        """Let go without saving. Does nothing if the lease is another worker's by now."""
        if self._run:
            await self._run.drop()
        if state == "needs_attention":
            _log_stop(reason)
        self._note_leaving(state, reason)
        reason = reason and redact_without_vault(reason)
        wake_at_ms = self._host.clock.now_ms() + delay_ms if delay_ms else None
        with contextlib.suppress(RedisUnavailable):  # Then the lease runs out instead.
            await asyncio.to_thread(
                self._host.cache.release,
                self._grant,
                Release(state, wake_at_ms, seen=self._grant.inbox, head=self._head_tag),
                note=self._stored.seal("note", reason.encode(errors="backslashreplace")) if reason else None,
                cache_ms=None if self._redis_is_ahead else self._host.settings.cache_ms,
                enqueue=self._host.enqueues,
            )


def _code(reason: str | None) -> str | None:
    """The fixed word that begins the reason of a stop. The rest may be personal."""
    return found[0] if (found := re.match("[a-z_]+(?=:)", reason or "")) else None


def _log_stop(reason: str | None) -> None:
    log.warning(
        "needs_attention",
        "Agent %(ref)s needs attention (%(reason)s). `hibernate status %(ref)s` says why.",
        reason=_code(reason),
    )


def _answered(manifest: Manifest) -> set[str]:
    return {call.resolution for call in manifest.calls.values() if call.resolution}


def _changed_with_no_commit(manifest: Manifest) -> object:
    """What a wake can change without reaching a boundary."""
    held = manifest.failures, manifest.held_until_ms, manifest.reason
    return manifest.pinned, manifest.inbox_seen, manifest.ending, held
