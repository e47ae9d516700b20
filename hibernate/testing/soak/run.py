"""One run of a scenario, with faults or without, from its first case until the fleet has come to rest."""

import contextlib
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hibernate.errors import Unavailable
from hibernate.testing.soak.errors import UnmockedEffect
from hibernate.testing.soak.faults import FaultInjector, plan_faults
from hibernate.testing.soak.on_call import OnCall
from hibernate.testing.soak.options import (
    DAY_MS,
    DEFAULT_SCENARIO,
    OVERTIME_MS,
    SAMPLES,
    SPREAD_SECONDS,
    Options,
)
from hibernate.testing.soak.scenario import Case, Scenario
from hibernate.testing.soak.senders import Senders
from hibernate.testing.soak.site import Site
from hibernate.testing.soak.skipping import ClockSkipper, IdlePeriod
from hibernate.testing.soak.survey import Survey
from hibernate.testing.soak.worker_pool import WorkerPool
from hibernate.timing import Window, to_datetime

_TICK_SECONDS, _REAL_TIME_TICK_SECONDS = 0.01, 0.05
_STALL_SECONDS = 120
_ROLLED_OUT_BY = 0.55  # A deploy begins half-way, and is complete by this share of the soak.


@dataclass(frozen=True)
class Plan:
    """What a run is to do, and when it begins on the soak's clock."""

    options: Options
    scenario: Scenario
    cases: Sequence[Case]
    origin_ms: int

    @property
    def end_ms(self) -> int:
        return self.origin_ms + self.options.span_ms

    @property
    def night(self) -> Window | None:
        """The window of the scenario's nightly rule, if it has one."""
        if self.scenario.nightly is not True:
            return self.scenario.nightly or None
        opens, closes = (to_datetime(self.origin_ms + hours * 3_600_000) for hours in (14, 22))
        return Window(f"{opens:%H:%M}-{closes:%H:%M}", "UTC")


class Progress(NamedTuple):
    """How far a run has come, for the progress display."""

    has_faults: bool
    day: float
    started: int
    ended: int
    effects: int
    kills: int
    other_faults: int


class Run:
    """The loop that sends steps, inflicts faults, skips idle time and takes samples."""

    def __init__(self, site: Site, plan: Plan, *, has_faults: bool) -> None:
        self._site, self._shared, self._plan, self._has_faults = site, site.shared, plan, has_faults
        chance, now_ms = random.Random(plan.options.seed), site.shared.last_ms
        self._pool = WorkerPool(site, plan.scenario, 3 if has_faults else 2, chance)
        self._senders = Senders(site, plan.cases, plan.origin_ms, chance if has_faults else None)
        faults = plan_faults(plan.options, plan.origin_ms) if has_faults else []
        self._injector = FaultInjector(site, self._pool, [fault for fault in faults if fault.at_ms > now_ms])
        self._skipper, self._survey, self._on_call = (
            ClockSkipper(site),
            Survey(site, plan.cases),
            OnCall(site),
        )
        self._sample_ms = plan.options.span_ms / SAMPLES
        self._next_sample_ms = plan.origin_ms
        self._last_ms = plan.end_ms + OVERTIME_MS
        self._rolled_out_ms = plan.origin_ms + _ROLLED_OUT_BY * plan.options.span_ms
        self._moved_at = time.monotonic()
        self._effects = self._kills = self._other_faults = 0

    def carry_out(self, show: Callable[[Progress], None]) -> None:
        """Run until every case has finished, the time is up, or the fleet has stalled."""
        site = self._site
        with contextlib.closing(self._pool):
            if night := self._plan.night:
                site.client.add_nightly(night.hours, tz=night.tz, spread=SPREAD_SECONDS)
            is_over = has_stalled = False
            began = time.monotonic() - self._shared.real_seconds
            while not (is_over or has_stalled):
                self._shared.last_ms = self._shared.now_ms()
                self._shared.real_seconds = time.monotonic() - began
                site.check()
                self._stop_if_refused()
                self._deploy_if_due()
                self._pool.supervise()
                self._injector.tick()
                show(self._progress())
                with contextlib.suppress(Unavailable):
                    is_over = site.redis.is_up and self._advance()
                has_stalled = not is_over and self._has_stalled()
                time.sleep(_REAL_TIME_TICK_SECONDS if self._is_real_time else _TICK_SECONDS)
            self._shared.clear_faults()
            with contextlib.suppress(Unavailable):  # After a stall. `stuck` names the cases left out.
                self._survey.describe_the_rest(self._senders.started, 0 if has_stalled else _STALL_SECONDS)
        self._stop_if_refused()
        self._survey.scan()

    @property
    def _is_real_time(self) -> bool:
        return self._has_faults and self._plan.options.real_time and self._shared.now_ms() < self._plan.end_ms

    def _stop_if_refused(self) -> None:
        """Raise `UnmockedEffect` if a worker has refused to make an effect."""
        for refusal in self._site.evidence.refusals.read_new():
            name = refusal["tool"]
            raise UnmockedEffect(
                f"`{name}` is an effect, and a soak would make it for real, many times. It was not called. "
                f"Give the soak a Scenario with mocks={{{name!r}: function}} or, if it is harmless, with "
                f"real=[{name!r}]."
            )

    def _advance(self) -> bool:
        """Send what is due and, if the fleet is idle, sample it and skip ahead. Return True at the end."""
        pool, senders = self._pool, self._senders
        senders.send_due(self._last_ms)
        if self._injector.is_at_work or (senders.has_work and self._shared.now_ms() < self._last_ms):
            return False
        # A frozen worker's deadlines go by real time, so nothing that waits for one may be cut short.
        dead = [] if pool.has_frozen else pool.dead
        idle = self._skipper.look(dead)
        if idle and idle.is_recovering and (pool.has_frozen or self._is_real_time):
            idle = None
        if not idle and self._is_real_time and self._shared.now_ms() > self._next_sample_ms + self._sample_ms:
            idle = IdlePeriod(False, [])  # In real time, the fleet need never rest.
        if not idle:
            return False
        if not idle.is_recovering:
            if self._on_call.attend(may_still_land=pool.has_frozen) or senders.send_held():
                return False
            self._injector.note_idle()
            if self._shared.now_ms() >= self._next_sample_ms:
                self._sample()
            is_finished = senders.is_done and len(self._survey.ended) == len(senders.started)
            if self._shared.now_ms() >= (self._plan.end_ms if is_finished else self._last_ms):
                return not pool.has_frozen
        if pool.old_workers and self._shared.now_ms() >= self._rolled_out_ms:
            pool.retire_one()  # That takes real time, in which a quiet soak could skip to its end.
        elif self._is_real_time or self._skipper.skip(idle, self._planned_ms(), dead):
            self._moved_at = time.monotonic()
            pool.retire_one()
        return False

    def _planned_ms(self) -> list[int]:
        """Return the times of the next steps and of the next sample."""
        return [min(at, self._last_ms) for at in (*self._senders.upcoming_ms(), self._next_sample_ms)]

    def _sample(self) -> None:
        """Collect the cases that have ended, measure the run, and save Redis for a later rollback."""
        site, plan = self._site, self._plan
        self._survey.collect_ends(self._senders.started)
        if plan.options.scenario != DEFAULT_SCENARIO:  # Its parents await all their children.
            self._survey.collect_children("failed")
        self._survey.search_some_records(self._senders.started)
        self._survey.sample(
            len(self._senders.started), self._pool.memory(), plan.options.expire_seconds * 1000
        )
        site.redis.save()
        self._moved_at = time.monotonic()  # With many agents, that took long.
        # In overtime, it samples only often enough to read each result before it expires.
        step = self._sample_ms if site.shared.now_ms() < plan.end_ms else plan.options.expire_seconds * 500
        self._next_sample_ms = plan.origin_ms + round(
            ((site.shared.now_ms() - plan.origin_ms) // step + 1) * step
        )

    def _deploy_if_due(self) -> None:
        half_way_ms = (self._plan.origin_ms + self._plan.end_ms) / 2
        if self._plan.scenario.deploy and not self._pool.is_deployed and self._shared.now_ms() >= half_way_ms:
            self._pool.is_deployed = True
            if not any(fault["kind"] == "deploy" for fault in self._site.evidence.faults.read()):
                self._site.note_fault("deploy")

    def _has_stalled(self) -> bool:
        """Tell whether nothing has happened for too long. If so, note that as a trouble."""
        if time.monotonic() < self._moved_at + _STALL_SECONDS:
            return False
        what = f"For {_STALL_SECONDS} s the fleet neither came to rest nor got anything done."
        self._site.evidence.troubles.append(at_ms=self._shared.now_ms(), what=what)
        return True

    def _progress(self) -> Progress:
        """Count the new evidence, which also shows that the run has not stalled."""
        evidence, plan = self._site.evidence, self._plan
        effects, faults = evidence.ledger.read_new(), [fault["kind"] for fault in evidence.faults.read_new()]
        if effects or evidence.steps.read_new() or evidence.sent.read_new():
            self._moved_at = time.monotonic()
        self._effects += sum(not entry.get("found") for entry in effects)
        self._kills += faults.count("kill")
        self._other_faults += sum(kind not in ("kill", "deploy", "resolved") for kind in faults)
        day = min(max(self._shared.now_ms() - plan.origin_ms, 0) / DAY_MS, plan.options.days)
        cases = len(self._senders.started), len(self._survey.ended)
        return Progress(self._has_faults, day, *cases, self._effects, self._kills, self._other_faults)
