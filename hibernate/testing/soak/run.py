"""One run of a scenario, with faults or without, from its first case until the fleet has come to rest."""

import contextlib
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hibernate.errors import Unavailable
from hibernate.testing.soak.crew import Crew
from hibernate.testing.soak.errors import UnmockedEffect
from hibernate.testing.soak.faults import Saboteur, plan_faults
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
from hibernate.testing.soak.skipping import Lull, Skipper
from hibernate.testing.soak.survey import Survey
from hibernate.timing import Window, to_datetime

_TICK_SECONDS, _REAL_TIME_TICK_SECONDS = 0.01, 0.05
_STALL_SECONDS = 120
_ROLLED_OUT_BY = 0.55  # Of the soak. A deploy begins half-way.


@dataclass(frozen=True)
class Plan:
    options: Options
    scenario: Scenario
    cases: Sequence[Case]
    origin_ms: int

    @property
    def end_ms(self) -> int:
        return self.origin_ms + self.options.span_ms

    @property
    def night(self) -> Window | None:
        if self.scenario.nightly is not True:
            return self.scenario.nightly or None
        opens, closes = (to_datetime(self.origin_ms + hours * 3_600_000) for hours in (14, 22))
        return Window(f"{opens:%H:%M}-{closes:%H:%M}", "UTC")


class Progress(NamedTuple):
    has_faults: bool
    day: float
    started: int
    ended: int
    effects: int
    kills: int
    other_faults: int


class Run:
    def __init__(self, site: Site, plan: Plan, *, has_faults: bool) -> None:
        self._site, self._board, self._plan, self._has_faults = site, site.board, plan, has_faults
        chance, now_ms = random.Random(plan.options.seed), site.board.last_ms
        self._crew = Crew(site, plan.scenario, 3 if has_faults else 2, chance)
        self._senders = Senders(site, plan.cases, plan.origin_ms, chance if has_faults else None)
        faults = plan_faults(plan.options, plan.origin_ms) if has_faults else []
        self._saboteur = Saboteur(site, self._crew, [fault for fault in faults if fault.at_ms > now_ms])
        self._skipper, self._survey, self._on_call = Skipper(site), Survey(site, plan.cases), OnCall(site)
        self._sample_ms = plan.options.span_ms / SAMPLES
        self._next_sample_ms = plan.origin_ms
        self._last_ms = plan.end_ms + OVERTIME_MS
        self._rolled_out_ms = plan.origin_ms + _ROLLED_OUT_BY * plan.options.span_ms
        self._moved_at = time.monotonic()
        self._effects = self._kills = self._other_faults = 0

    def carry_out(self, show: Callable[[Progress], None]) -> None:
        site = self._site
        with contextlib.closing(self._crew):
            if night := self._plan.night:
                site.client.add_nightly(night.hours, tz=night.tz, spread=SPREAD_SECONDS)
            is_over = has_stalled = False
            began = time.monotonic() - self._board.real_seconds
            while not (is_over or has_stalled):
                self._board.last_ms = self._board.now_ms()
                self._board.real_seconds = time.monotonic() - began
                site.check()
                self._stop_if_refused()
                self._deploy_if_due()
                self._crew.tend()
                self._saboteur.tick()
                show(self._progress())
                with contextlib.suppress(Unavailable):
                    is_over = site.redis.is_up and self._go_on()
                has_stalled = not is_over and self._has_stalled()
                time.sleep(_REAL_TIME_TICK_SECONDS if self._is_real_time else _TICK_SECONDS)
            self._board.calm()
            with contextlib.suppress(Unavailable):  # After a stall. `stuck` names the cases left out.
                self._survey.describe_the_rest(self._senders.started, 0 if has_stalled else _STALL_SECONDS)
        self._stop_if_refused()
        self._survey.scan()

    @property
    def _is_real_time(self) -> bool:
        return self._has_faults and self._plan.options.real_time and self._board.now_ms() < self._plan.end_ms

    def _stop_if_refused(self) -> None:
        for refusal in self._site.evidence.refusals.read_new():
            name = refusal["tool"]
            raise UnmockedEffect(
                f"`{name}` is an effect, and a soak would make it for real, many times. It was not called. "
                f"Give the soak a Scenario with mocks={{{name!r}: function}} or, if it is harmless, with "
                f"real=[{name!r}]."
            )

    def _go_on(self) -> bool:
        """True when the run is over."""
        crew, senders = self._crew, self._senders
        senders.send_due(self._last_ms)
        if self._saboteur.is_at_work or (senders.has_work and self._board.now_ms() < self._last_ms):
            return False
        # A frozen worker's deadlines go by real time, so nothing that waits for one may be cut short.
        dead = [] if crew.has_frozen else crew.dead
        lull = self._skipper.look(dead)
        if lull and lull.is_recovering and (crew.has_frozen or self._is_real_time):
            lull = None
        if not lull and self._is_real_time and self._board.now_ms() > self._next_sample_ms + self._sample_ms:
            lull = Lull(False, [])  # In real time, the fleet need never rest.
        if not lull:
            return False
        if not lull.is_recovering:
            if self._on_call.attend(may_still_land=crew.has_frozen) or senders.send_held():
                return False
            self._saboteur.note_lull()
            if self._board.now_ms() >= self._next_sample_ms:
                self._sample()
            is_finished = senders.is_done and len(self._survey.ended) == len(senders.started)
            if self._board.now_ms() >= (self._plan.end_ms if is_finished else self._last_ms):
                return not crew.has_frozen
        if crew.old_members and self._board.now_ms() >= self._rolled_out_ms:
            crew.retire_one()  # That takes real time, in which a quiet soak could skip to its end.
        elif self._is_real_time or self._skipper.skip(lull, self._planned_ms(), dead):
            self._moved_at = time.monotonic()
            crew.retire_one()
        return False

    def _planned_ms(self) -> list[int]:
        return [min(at, self._last_ms) for at in (*self._senders.upcoming_ms(), self._next_sample_ms)]

    def _sample(self) -> None:
        site, plan = self._site, self._plan
        self._survey.collect_ends(self._senders.started)
        if plan.options.scenario != DEFAULT_SCENARIO:  # Whose parents await all their children.
            self._survey.collect_children("failed")
        self._survey.search_some_records(self._senders.started)
        self._survey.sample(
            len(self._senders.started), self._crew.memory(), plan.options.expire_seconds * 1000
        )
        site.redis.save()
        self._moved_at = time.monotonic()  # With many agents, that took long.
        # In overtime only often enough to read each result before it expires.
        step = self._sample_ms if site.board.now_ms() < plan.end_ms else plan.options.expire_seconds * 500
        self._next_sample_ms = plan.origin_ms + round(
            ((site.board.now_ms() - plan.origin_ms) // step + 1) * step
        )

    def _deploy_if_due(self) -> None:
        half_way_ms = (self._plan.origin_ms + self._plan.end_ms) / 2
        if self._plan.scenario.deploy and not self._crew.is_deployed and self._board.now_ms() >= half_way_ms:
            self._crew.is_deployed = True
            if not any(fault["kind"] == "deploy" for fault in self._site.evidence.faults.read()):
                self._site.note_fault("deploy")

    def _has_stalled(self) -> bool:
        if time.monotonic() < self._moved_at + _STALL_SECONDS:
            return False
        what = f"For {_STALL_SECONDS} s the fleet neither came to rest nor got anything done."
        self._site.evidence.troubles.append(at_ms=self._board.now_ms(), what=what)
        return True

    def _progress(self) -> Progress:
        evidence, plan = self._site.evidence, self._plan
        effects, faults = evidence.ledger.read_new(), [fault["kind"] for fault in evidence.faults.read_new()]
        if effects or evidence.steps.read_new() or evidence.sent.read_new():
            self._moved_at = time.monotonic()
        self._effects += sum(not entry.get("found") for entry in effects)
        self._kills += faults.count("kill")
        self._other_faults += sum(kind not in ("kill", "deploy", "resolved") for kind in faults)
        day = min(max(self._board.now_ms() - plan.origin_ms, 0) / DAY_MS, plan.options.days)
        cases = len(self._senders.started), len(self._survey.ended)
        return Progress(self._has_faults, day, *cases, self._effects, self._kills, self._other_faults)
