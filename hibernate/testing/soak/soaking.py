"""A whole soak: its folder, the run without faults, the run with them, and the verdict."""

import contextlib
import fcntl
import hashlib
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from hibernate.testing.harness.errors import HarnessError
from hibernate.testing.harness.ledger import Ledger
from hibernate.testing.soak.errors import SoakFailed, UnmockedEffect
from hibernate.testing.soak.evidence import Planted
from hibernate.testing.soak.findings import RunEvidence
from hibernate.testing.soak.options import DAY_MS, Options
from hibernate.testing.soak.report import write_report
from hibernate.testing.soak.run import Plan, Progress, Run
from hibernate.testing.soak.scenario import Case, Scenario
from hibernate.testing.soak.shared_state import open_shared_state
from hibernate.testing.soak.site import Site
from hibernate.testing.soak.verdict import judge

_WEEK_MS = 7 * DAY_MS
_MONDAY_MORNING_MS = 4 * DAY_MS + 8 * 3_600_000  # The epoch began on a Thursday.


class Soak:
    """A soak and its locked folder, which is kept after a stop, to resume from, and after a violation."""

    def __init__(self, options: Options, scenario: Scenario, cases: list[Case], parent: Path) -> None:
        self._options, self._scenario, self._cases = options, scenario, cases
        self.folder = parent.absolute() / options.name
        self._planted = Planted((value, case.number) for case in cases for value in case._planted)
        self._digest = _digest(cases)
        self._milestones = Ledger(self.folder / "milestones.jsonl")
        try:
            parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = open(self.folder / "lock", "a")  # noqa: SIM115
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SoakFailed(
                f"This very soak is running already, in {self.folder}. Use another --seed."
            ) from None
        except OSError as error:
            raise SoakFailed(
                f"Cannot make {self.folder}: {error.strerror}. Name another with --folder."
            ) from None

    @property
    def has_begun(self) -> bool:
        """True if this soak was begun before, and stopped."""
        return bool(self._milestones.read())

    def forget(self) -> None:
        """Delete the progress of an earlier try, so that the soak begins anew."""
        (self.folder / "milestones.jsonl").unlink(missing_ok=True)
        for name in ("reference", "faults"):
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def carry_out(self, show: Callable[[Progress], None], report: Path) -> dict[str, Any]:
        """Do or resume both runs, write the report, and return the verdict."""
        earlier = (open_shared_state(path.parent).real_seconds for path in self.folder.glob("*/board"))
        began = time.monotonic() - sum(earlier)
        if any(entry.get("plan", self._digest) != self._digest for entry in self._milestones.read()):
            raise SoakFailed(
                "The scenario plans other steps than when this soak began. Use --restart, or change it back. "
                "A script should draw only on case.random."
            )
        try:
            reference = self._run("reference", show)
            run = self._run("faults", show)
        except UnmockedEffect:
            self.forget()  # Its agents have stopped, so the mended scenario must begin anew.
            raise
        except HarnessError as error:
            raise SoakFailed(str(error)) from None
        verdict = judge(run, reference) | {"seconds": round(time.monotonic() - began, 1)}
        write_report(report, verdict, run, reference)
        kept = None
        if verdict["violations"]:  # Moved aside, so that the same command begins anew.
            kept = self.folder.rename(
                tempfile.mkdtemp(prefix=f"{self.folder.name}-failed-", dir=self.folder.parent)
            )
        else:
            shutil.rmtree(self.folder)
        return verdict | {"report": str(report.absolute()), "evidence": kept and str(kept)}

    def close(self) -> None:
        self._lock.close()

    def _run(self, name: str, show: Callable[[Progress], None]) -> RunEvidence:
        """Do the run named "reference" or "faults", unless it is over already, and return its evidence."""
        options, folder = self._options, self.folder / name
        known = {entry["event"]: entry["at_ms"] for entry in self._milestones.read() if entry["run"] == name}
        on_wall_clock = options.real_time and name == "faults"
        plan = Plan(options, self._scenario, self._cases, known.get("begun") or self._origin_ms())
        if "begun" not in known:
            self._milestones.append(run=name, event="begun", at_ms=plan.origin_ms, plan=self._digest)
        if "over" not in known:
            # What agents do cannot depend on the store, and a folder is quicker.
            store = options.store if name == "faults" else "folder"
            site = Site(
                folder,
                replace(options, store=store),
                self._planted,
                None if on_wall_clock else plan.origin_ms,
            )
            with contextlib.closing(site):
                Run(site, plan, has_faults=name == "faults").carry_out(show)
                self._milestones.append(run=name, event="over", at_ms=site.shared.now_ms())
        return RunEvidence(name, plan, folder)

    def _origin_ms(self) -> int:
        """Return the soak's time at which a run begins.

        A skipping clock begins on a Monday at 08:00 UTC, so that a seed meets the same nights and crons.
        """
        now_ms = time.time_ns() // 10**6
        if self._options.real_time:
            return now_ms
        if milestones := self._milestones.read():
            return int(milestones[0]["at_ms"])
        return now_ms + _WEEK_MS - (now_ms - _MONDAY_MORNING_MS) % _WEEK_MS


def _digest(cases: list[Case]) -> str:
    """Return a digest of the plan. Evidence names steps by number, so it fits no other plan."""
    plan = [(case._id, [(step.action, step.seconds) for step in case._steps]) for case in cases]
    return hashlib.sha256(ascii(plan).encode()).hexdigest()
