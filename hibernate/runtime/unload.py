"""End a wake: save the agent and release its lease, or hand it back without saving."""

import contextlib

from hibernate import log, observing
from hibernate.control.send import post_unless_ended
from hibernate.errors import RedisUnavailable, Unavailable
from hibernate.model import transitions
from hibernate.model.manifest import ENDED, Manifest, State
from hibernate.model.messages import Message
from hibernate.model.stop_codes import StopCode, code_of
from hibernate.runtime.boundary.gate import Gate
from hibernate.runtime.execution import Execution
from hibernate.runtime.files.working_files import WorkingFiles
from hibernate.runtime.finish import describe_error, note_ending
from hibernate.runtime.process.host import Host
from hibernate.runtime.process.leases import Lease
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.snapshot.redaction_policy import redact_without_vault
from hibernate.storage.backend import release_of
from hibernate.storage.records.source import RecordSource
from hibernate.storage.sleep_sites import index_sites
from hibernate.storage.stored_agent import CurrentHead, StoredAgent
from hibernate.store.redis.cache import Release
from hibernate.store.redis.index import site_words
from hibernate.timing.backoff import Backoff

_AFTER_ERROR_MS, _MOST_ERRORS = Backoff(1000), 5
# After these stops no replay reaches a call that a crash cut off, so only a person can settle it.
_NEVER_REPLAYED = (StopCode.DRIFTED, StopCode.CRASHING)
_RECURRING = (
    "No worker could run it in {} tries, the last time because of {}. The worker's log shows "
    "where. Mend the cause and call retry(), or roll it back."
)


class Unloader:
    """Know how far a wake has come, so that it can be ended properly from any point."""

    def __init__(self, host: Host, lease: Lease, stored: StoredAgent) -> None:
        self._host, self._lease, self._grant, self._stored = host, lease, lease.grant, stored
        self.activity = observing.UNWATCHED
        self.run: Execution | None = None  # It is set once the agent's code is loaded.
        self.files: WorkingFiles | None = None
        self.head_tag = ""
        self.redis_is_ahead = bool(lease.grant.manifest)
        self._has_last_record = False

    def record_source(self) -> RecordSource | None:
        """Return what a flush is to record, or None if the last record still stands."""
        return self.run.record_source() if self.run and not self._has_last_record else None

    def note_stored(self, head: CurrentHead) -> None:
        """Note that this head has all of the agent, so that Redis's copy may expire."""
        self.head_tag, self.redis_is_ahead = head.manifest.version.tag, False

    async def drop(self) -> None:
        """Throw the agent's frames and files away, if they were loaded."""
        try:
            if self.run:
                await self.run.driver.drop()
        finally:
            if self.files:
                await self.files.close()

    async def save_and_release(self, copy: WorkingCopy, gate: Gate, state: State) -> None:
        """Put the agent in this state, flush it to the store, and tell Redis when to wake it."""
        host, manifest = self._host, copy.manifest
        if self.run and state == "hibernated" and not manifest.held_until_ms:
            self.run.context.forget_stale_waits()
        await self.drop()
        if self.run:
            await host.emitter.catch_up()
        if state == "needs_attention" and code_of(manifest.reason) in _NEVER_REPLAYED:
            for call in manifest.calls.values():
                call.unknown |= call.effect != "read" and bool(call.begin_by_ms)
        night = gate.night() if state == "ready" else None
        head = copy.head.manifest
        owes_parent = bool(state in ENDED and manifest.parent and (head.pinned or head.state not in ENDED))
        if state in (*ENDED, "needs_attention") and (self.run or head.state != state):
            copy.note(state, reason=manifest.reason)
            if state == "needs_attention":
                _log_stop(manifest.reason)
        if state in ENDED:
            manifest.waits = {}
            await note_ending(copy, self._lease)
        transitions.leave_worker(manifest, state, owes_parent=owes_parent)
        has_changed = copy.is_ahead or _changed_with_no_commit(head) != _changed_with_no_commit(manifest)
        # Whatever woke one that is only held for the night is still in the store, and would wake it again.
        if has_changed or (head.state != state and (self.run or not night)):
            await copy.flush(is_committed=state == "hibernated" and not manifest.held_until_ms)
        await copy.list_approvals()
        if owes_parent:
            await self._tell_parent(copy)
        if state in ENDED:
            await copy.cleaner.finish(copy.head.head)
        sites = site_words(index_sites(host.backend.keys, copy.head.head))
        release = release_of(manifest)._replace(head=copy.head.manifest.version.tag, sites=sites)
        await host.io(
            host.cache.release,
            self._grant,
            release._replace(state="hibernated", wake_at_ms=night.wake_at_ms) if night else release,
            note=night and self._stored.seal("note", night.reason.encode()),
            held_by=night and night.generation,
            cache_ms=host.settings.cache_ms,
            dropped=copy.unwanted_in_redis(),
            enqueue=host.enqueues,
        )
        self._observe("hibernated" if night else state, manifest.reason)

    async def hand_back(self, state: State, reason: str | None, delay_ms: float = 0) -> None:
        """Release the lease without saving. This does nothing if the lease is another worker's by now."""
        await self.drop()
        if state == "needs_attention":
            _log_stop(reason)
        self._observe(state, reason)
        reason = reason and redact_without_vault(reason)
        wake_at_ms = self._host.clock.now_ms() + round(delay_ms) if delay_ms else None
        with contextlib.suppress(RedisUnavailable):  # Then the lease runs out instead.
            await self._host.try_io(
                self._host.cache.release,
                self._grant,
                Release(state, wake_at_ms, seen=self._grant.inbox, head=self.head_tag),
                note=self._stored.seal("note", reason.encode(errors="backslashreplace")) if reason else None,
                cache_ms=None if self.redis_is_ahead else self._host.settings.cache_ms,
                enqueue=self._host.enqueues,
            )

    async def hand_back_after(self, error: Exception) -> None:
        """Hand the agent back after an error of the runtime's. If that keeps happening, stop for a person."""
        errors = 1
        if not isinstance(error, Unavailable):
            with contextlib.suppress(RedisUnavailable):
                errors = max(await self._host.try_io(self._host.cache.count_error, self._grant), 1)
        what = describe_error(error)
        if errors >= _MOST_ERRORS:
            reason = f"{StopCode.WAKE_FAILED}: {_RECURRING.format(errors, what.rstrip('.'))}"
            await self.hand_back("needs_attention", reason)
        else:
            await self.hand_back(
                "ready", f"A worker could not run it: {what}", _AFTER_ERROR_MS.pause(errors - 1)
            )

    async def _tell_parent(self, copy: WorkingCopy) -> None:
        """Tell the parent of its child's end. The head stays pinned until then, so a crash cannot skip it."""
        assert copy.manifest.parent is not None
        order = Message(kind="child", name=copy.manifest.id)
        await self._host.io(post_unless_ended, self._host.backend, copy.manifest.parent, order)
        transitions.parent_told(copy.manifest)
        self._has_last_record = True
        await copy.flush()

    def _observe(self, state: State, reason: str | None) -> None:
        self.activity.note(state=state, reason=code_of(reason) if state == "needs_attention" else None)
        if state == "failed" and self.run and self.run.outcome:
            self.activity.note(error_type=type(self.run.outcome.error).__name__)


def _log_stop(reason: str | None) -> None:
    log.warning(
        "needs_attention",
        "Agent %(ref)s needs attention (%(reason)s). `hibernate status %(ref)s` says why.",
        reason=code_of(reason),
    )


def _changed_with_no_commit(manifest: Manifest) -> object:
    """Return the fields that a wake can change without reaching a boundary."""
    held = manifest.failures, manifest.held_until_ms, manifest.reason
    return manifest.pinned, manifest.inbox_seen, manifest.ending, manifest.timer_ms, held
