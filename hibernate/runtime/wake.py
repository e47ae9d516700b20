"""One wake: load an agent under its lease, and run it until it has to leave this worker."""

import asyncio
import contextlib
from collections.abc import Collection
from typing import Any, NoReturn

from hibernate import log, observing
from hibernate.api.agents import Agent
from hibernate.api.registry import is_defined, known_agent
from hibernate.control.erasure.erase import finish_removal
from hibernate.errors import (
    HibernateError,
    NewerFormat,
    RedisUnavailable,
    SavedByNewerCode,
    UnreadableState,
    WrongKey,
)
from hibernate.frames.upgrades import Departing
from hibernate.model import transitions
from hibernate.model.manifest import ENDED, Manifest, State
from hibernate.model.stop_codes import StopCode, code_of
from hibernate.runtime.boundary.drift import way_back
from hibernate.runtime.boundary.gate import Gate
from hibernate.runtime.compensate import Compensation
from hibernate.runtime.driver import Driver
from hibernate.runtime.execution import Execution
from hibernate.runtime.files.folder_claim import FolderInUse
from hibernate.runtime.files.working_files import WorkingFiles
from hibernate.runtime.finish import conclude
from hibernate.runtime.hand_over import has_changes, let_calls_end, save_anywhere
from hibernate.runtime.handlers.children import pass_on_cancels
from hibernate.runtime.handlers.restart import plan_restart, restart_agent
from hibernate.runtime.process.host import Host
from hibernate.runtime.process.leases import Lease, LeaseLost
from hibernate.runtime.process.places import Place
from hibernate.runtime.restore import complete_start
from hibernate.runtime.state.absences import note_wake
from hibernate.runtime.state.inbox import Inbox
from hibernate.runtime.state.journal import Journal
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.runtime.supervisor import Supervisor
from hibernate.runtime.unload import Unloader
from hibernate.snapshot.redaction_policy import policy, wake_dropper
from hibernate.snapshot.workspace_names import current_owner
from hibernate.storage.lost_heads import reason_for
from hibernate.storage.stored_agent import CurrentHead
from hibernate.tasks.idling import idling
from hibernate.timing.backoff import Backoff

_HAND_BACK_MS = Backoff(250, 10_000, factor=1.5)
_CRASHING = (
    "Its worker died {} times in a row before it got past one boundary. Look for a crash, an exit "
    "or a lack of memory in the code after its location. Then call retry()."
)


class UnknownAgent(HibernateError):
    """This worker does not have the agent's code. Another may."""


class Wake:
    """The time from taking an agent's lease to releasing it."""

    def __init__(self, host: Host, lease: Lease, *, why_unknown: str | None = None) -> None:
        self._why_unknown = why_unknown
        self._host, self._lease, self._grant = host, lease, lease.grant
        self._stored = host.backend.agent(lease.grant.ref)
        self._unloader = Unloader(host, lease, self._stored)
        self._changed = asyncio.Event()  # It is set whenever the supervisor has something to look at.
        self._copy: WorkingCopy
        self._gate: Gate
        self._supervisor: Supervisor | None = None
        self._is_draining = self._is_read = False
        self._task: asyncio.Task[Any] | None = None  # The wake's own, for as long as it can be interrupted.
        self._handing_over: asyncio.Task[None] | None = None
        self._hand_over_reason: str | None = None
        self._must_go = False
        self.ref, self.place = lease.grant.ref, Place(host.places)
        self.has_note = False

    def store_lag_seconds(self) -> float:
        """Return the age of the oldest change that the store lacks. Any thread may call this."""
        return self._copy.store_lag_seconds() if self._is_read else 0

    async def decline(self) -> None:
        """Hand the agent back without loading it. A stopping worker calls this instead of `run`."""
        self._host.leases.forget(self._lease)
        await self._unloader.hand_back("ready", None)

    def drain(self) -> None:
        """Make the agent leave at its next boundary, so that another worker can go on."""
        self._is_draining = True
        if self._supervisor:
            self._supervisor.drain()

    def can_go_to(self, served: Collection[str]) -> bool:
        """Tell whether a hand-over gains anything, if other workers can use the store for these queues.

        An agent that has not been read loses nothing by it, and its status then says why it waits.
        """
        return not self._is_read or self._copy.manifest.queue in served

    async def explain(self, why: str | None) -> None:
        """Put why the agent waits for the store in its status, or with None take that out."""
        if self.has_note != bool(why):
            cache, note = (
                self._host.cache,
                why and self._stored.seal("note", why.encode(errors="backslashreplace")),
            )
            with contextlib.suppress(RedisUnavailable):
                await (
                    self._host.try_io(cache.set_note, self._grant, note)
                    if note
                    else self._host.try_io(cache.clear_note, self._grant)
                )
                self.has_note = bool(why)

    def hand_over(self, reason: str, *, must: bool) -> None:
        """Give the agent up without waiting for the store, once its calls have ended.

        Unless it `must` go, it stays if Redis cannot take its changes either. Then call this again.
        """
        self._must_go |= must
        if self._task and (self._handing_over is None or self._handing_over.done()):
            self.drain()
            self._handing_over = asyncio.create_task(self._interrupt(reason))

    async def _interrupt(self, reason: str) -> None:
        if run := self._unloader.run:
            await let_calls_end(
                self._copy, read_seconds=0 if self._must_go else self._host.settings.lease_seconds
            )
            with contextlib.suppress(LeaseLost):
                if not self._must_go and has_changes(run) and not await self._copy.try_to_commit():
                    return
        if self._task:
            self._hand_over_reason, task, self._task = reason, self._task, None
            task.cancel()

    async def run(self) -> Exception | None:
        """Run the whole wake. Return the error that kept this worker from running the agent, if one did."""
        grant = self._grant
        log.about.set((grant.ref, None))
        with observing.observe("wake", ref=grant.ref, delay_seconds=grant.waited_ms / 1000) as activity:
            self._unloader.activity = activity
            if error := await self._run_or_hand_back():
                activity.note(error_type=type(error).__name__)
        return error

    async def _run_or_hand_back(self) -> Exception | None:
        unloader = self._unloader
        try:
            await self._run_or_hand_over()
        except LeaseLost:
            await unloader.hand_back("ready", None)
            unloader.activity.note(state=None, error_type="LeaseLost")
            if not await self._was_removed():
                log.warning(
                    "lease_lost", "Agent %(ref)s went to another worker; what was not saved here is dropped."
                )
        except (UnknownAgent, SavedByNewerCode, NewerFormat, WrongKey) as error:
            reason = reason_for(error) if isinstance(error, NewerFormat) else str(error)
            await unloader.hand_back("ready", reason, _HAND_BACK_MS.pause(self._grant.handbacks))
            return error
        except FolderInUse as error:
            await unloader.hand_back("ready", str(error), _HAND_BACK_MS.first)
        except UnreadableState as error:
            if await self._was_removed():
                return None
            # The stop is noted only in Redis, so that the store stays exactly as it was.
            await unloader.hand_back("needs_attention", reason_for(error))
            return error
        except Exception as error:
            log.error("wake_failed", "Could not run agent %(ref)s: %(error)s\n%(where)s", error=error)
            await unloader.hand_back_after(error)
            return error
        finally:
            self._host.leases.forget(self._lease)
            self.place.give_up()
            await unloader.drop()
        return None

    async def _run_or_hand_over(self) -> None:
        unloader, task = self._unloader, asyncio.current_task()
        assert task is not None
        self._task = task
        try:
            self.place.claim()
            if not await self.place.wait():
                return await self.decline()
            wake_dropper.set(dropper := policy().new_dropper())
            inbox = await self._host.io(self._read)
            self._copy.recorder.dropper, self._is_read = dropper, True
            self._begin_observing()
            result = await self._reason_not_to_run(inbox) or await self._execute(inbox)
            if isinstance(result, CurrentHead):
                unloader.note_stored(result)
                await unloader.hand_back("ready", None)
            else:
                await unloader.save_and_release(self._copy, self._gate, result)
        except asyncio.CancelledError:
            if self._hand_over_reason is None or task.uncancel():
                raise
            await self._give_up(self._hand_over_reason)
        finally:
            self._task = None

    async def _give_up(self, reason: str) -> None:
        unloader = self._unloader
        log.warning("handed_over", "Agent %(ref)s is handed over. %(why)s", why=reason)
        await unloader.drop()
        if self._is_read:
            self._copy.abandon_flushes()
            unloader.redis_is_ahead = True
        if unloader.run:
            await save_anywhere(unloader.run)
        await unloader.hand_back("ready", reason, _HAND_BACK_MS.pause(self._grant.handbacks))

    def _read(self) -> Inbox:
        """Read the agent's head, its working copy and its first message. This blocks."""
        host, ref, unloader = self._host, self._stored.ref, self._unloader
        if host.settings.store_url.startswith("s3://"):  # A folder answers sooner than a thread starts.
            self._stored.fetch_key_early(host.threads)
        head = self._stored.read_head()
        if head is None:
            host.backend.track(ref)  # Redis forgets one that has expired, or is erased.
            raise self._stored.gone("head") if host.cache.control(ref) else LeaseLost
        unloader.head_tag = head.manifest.version.tag
        if host.nightly.is_behind:
            host.nightly.refresh()
        host.nightly.refuse_if_newer()
        copy = self._copy = WorkingCopy(host, self._lease, self._stored, head, unloader.record_source)
        inbox = Inbox(self._lease, copy)
        unloader.redis_is_ahead, self._gate = copy.is_ahead, Gate(inbox, self.place)
        inbox.read_ahead()
        return inbox

    def _begin_observing(self) -> None:
        """Attach the agent's name and trace to logs and spans."""
        copy, manifest, activity = self._copy, self._copy.manifest, self._unloader.activity
        if is_defined(manifest.agent):  # Otherwise the name is whatever text a client gave.
            self._observe_name()
        if activity:
            has_crashed = self._has_crashed()
            activity.note(after_crash=has_crashed, store_lag=copy.store_lag_seconds)
            is_first = manifest.version.number == 0 and manifest.trail.length == 1
            relation = "start" if is_first else "crash" if has_crashed else "previous"
            manifest.trace = observing.link(relation, manifest.trace)

    def _has_crashed(self) -> bool:
        """Tell whether the last worker left the agent without meaning to."""
        copy, grant = self._copy, self._grant
        # One that could not reach Redis says so only in the manifest, and its lease runs out.
        has_let_go = (
            grant.crashes <= 1 if copy.manifest.handed_over else grant.handbacks and not grant.crashes
        )
        return copy.may_have_rival and copy.head.manifest.state != "needs_attention" and not has_let_go

    def _observe_name(self) -> None:
        log.about.set((self._stored.ref, self._copy.manifest.agent))
        self._unloader.activity.note(agent=self._copy.manifest.agent)

    async def _reason_not_to_run(self, inbox: Inbox) -> State | None:
        """Obey the agent's orders. Return the state to leave it in, if none of its code is to run."""
        manifest = self._copy.manifest
        if manifest.state in ENDED:
            return manifest.state
        if self._has_crashed():
            self._copy.note("crashed")
        manifest.handed_over = False
        await inbox.read_orders()
        await pass_on_cancels(self._copy)
        # An agent that never came to a boundary has nothing to clean up.
        if manifest.cancels and not (manifest.boundary_ms or manifest.undo):
            return "cancelled"
        if manifest.state == "needs_attention" and self._lease.role != "retry":
            return manifest.state
        if (manifest.held_until_ms or 0) > self._host.clock.now_ms():
            return self._gate.held_as() or "hibernated"
        transitions.admit(manifest)
        if self._grant.keeps_crashing and not manifest.forced:
            return transitions.stop(manifest, StopCode.CRASHING, _CRASHING.format(self._grant.crashes))
        return self._gate.held_as() or ("ready" if self._gate.night() else None)

    async def _execute(self, inbox: Inbox) -> State | CurrentHead:
        """Run the agent's code. Return the state to leave in or, after a rollback, the new head."""
        host, copy, manifest = self._host, self._copy, self._copy.manifest
        agent = self._find_agent()
        self._lease.listeners += [inbox.announce, self._changed.set]
        files = self._unloader.files = WorkingFiles(copy, self._changed.set)
        current_owner.set(files)
        await files.open(self._wait_for_folder)
        if not self.place.is_held:  # It gave that up while it waited.
            await self.explain(None)
            self.place.grant()
        try:
            run = await self._load(agent, files)
        except Departing as departing:
            plan = await host.io(plan_restart, departing, manifest, copy.chunks)
            await files.save()
            return restart_agent(copy, files, plan, by="upgrade")
        if manifest.started_as and not manifest.location:  # A restart has given it another name.
            await host.io(host.backend.track, self.ref, enqueue=False)
        if self._grant.handbacks:
            await host.io(host.cache.clear_note, self._grant)
        if self._grant.crashes:
            self._watch_for_progress(run.driver)
        if copy.may_have_rival:
            # Replacing the head fences out a last holder who is only frozen, in the middle of a flush.
            await copy.flush()
        self._supervisor = Supervisor(run, self._lease, self._changed)
        if self._is_draining:
            self._supervisor.drain()
        answered, inbox.on_newer_format = _answered(manifest), run.driver.stop_for
        run.start(agent)
        with idling("tasks"):
            state = await self._supervisor.until_it_leaves()
        if state == "needs_attention":
            return await self._review_stop(answered)
        if state or isinstance(run, Compensation):
            return state or "ready"
        return await conclude(run, agent.on_error)

    async def _wait_for_folder(self, why: str) -> bool:
        """Tell whether to go on waiting for the folder of the agent's workspaces, which a fork has."""
        self.place.give_up()
        await self.explain(why)
        return not (self._is_draining or self._lease.lost)

    def _find_agent(self) -> Agent[..., Any]:
        manifest = self._copy.manifest
        agent: Agent[..., Any] | None = known_agent(manifest.agent, manifest.module)
        if agent is None:
            raise UnknownAgent(
                self._why_unknown
                or f"No worker that has tried knows an agent named {manifest.agent!r}. Start one with "
                f"`hibernate worker MODULE --queue {manifest.queue}`, naming the module that defines it."
            )
        self._observe_name()
        return agent

    async def _load(self, agent: Agent[..., Any], files: WorkingFiles) -> Execution:
        """Restore the agent's stack on today's code, and mark it as running."""
        copy, manifest = self._copy, self._copy.manifest
        await complete_start(copy, agent)
        run: Execution
        if manifest.undo:
            run = Compensation(self._gate, files, self._changed)
        else:
            journal = await self._host.io(Journal.load, copy) if manifest.journal else Journal(copy)
            run = Execution(Driver(self._gate, journal, files, self._changed))
        await run.load(agent)
        self._unloader.run, self._unloader.redis_is_ahead = run, True
        copy.note("woken")
        note_wake(copy)
        transitions.start_running(manifest)
        # An agent that was renamed is found by an alias in its old module, so that module is kept.
        if agent.entry.name == manifest.agent or not manifest.module:
            manifest.module = agent.entry.module
        return run

    def _watch_for_progress(self, driver: Driver) -> None:
        """Forget the agent's crashes once it is past a boundary, and past the calls that they cut off."""
        cut_off = {call.id for call in self._copy.manifest.calls.values()}

        async def after_boundary() -> None:
            if cut_off.isdisjoint(call.id for call in self._copy.manifest.calls.values()):
                driver.after_boundary = None
                await self._host.io(self._host.cache.clear_crashes, self._grant)
                if self._lease.role == "aside":
                    self.drain()

        driver.after_boundary = after_boundary

    async def _review_stop(self, answered_before: set[str]) -> State:
        """Return `needs_attention`, unless the agent's stop turns out to need no person."""
        manifest = self._copy.manifest
        if code_of(manifest.reason) == StopCode.NEWER_FORMAT:
            await self._save_for_newer_worker()
        if _answered(manifest) - answered_before:  # The answer came after its call had stopped.
            return transitions.withdraw_stop(manifest)
        if manifest.journal and code_of(manifest.reason) == StopCode.DRIFTED:
            transitions.add_to_reason(manifest, await self._host.io(way_back, self._copy))
        return "needs_attention"

    async def _save_for_newer_worker(self) -> NoReturn:
        """Save an agent that has met something in a newer format, and raise so that it is handed back."""
        copy, manifest = self._copy, self._copy.manifest
        error = NewerFormat((manifest.reason or "").removeprefix(f"{StopCode.NEWER_FORMAT}: "))
        await self._unloader.drop()
        transitions.make_ready(manifest)
        await copy.flush()
        self._unloader.note_stored(copy.head)
        raise error

    async def _was_removed(self) -> bool:
        """Tell whether the agent has expired or been erased. If so, delete what this worker wrote since."""
        with contextlib.suppress(HibernateError):
            return await self._host.try_io(finish_removal, self._host.backend, self._stored.ref)
        return False


def _answered(manifest: Manifest) -> set[str]:
    return {call.resolution for call in manifest.calls.values() if call.resolution}
