"""The measures of one agent. Each returns rows: a title, and a figure for each contender."""

import contextlib
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.arena import Arena
from benchmarks.contender import BLOCK_STEPS, Contender, Failed

Rows = dict[str, dict[str, float]]

_WAKES = 5
_MOST_SECONDS_OF_WAKES = 30


class Race:
    """Contenders that take turns at the same work, and the rows of their figures."""

    def __init__(self, arena: Arena, names: list[str], work: str, steps: int) -> None:
        self._arena = arena
        self.rows: Rows = defaultdict(dict)
        self._contenders = [arena.contender(name, work, steps) for name in names]
        self._seconds: dict[str, list[float]] = defaultdict(list)
        for contender in self._contenders:
            contender.start()

    @contextlib.contextmanager
    def _trying(self, contender: Contender) -> Iterator[None]:
        """Drop a peer that fails in the block. A failure of ours is raised."""
        try:
            yield
        except Failed:
            if contender.name.startswith("hibernate"):
                raise
            print(f"{contender.name} cannot do this work.", file=sys.stderr)
            self._contenders = [other for other in self._contenders if other is not contender]

    def time_steps(self, title: str, first: int, last: int, block: int = BLOCK_STEPS) -> None:
        """Add rows for the median step from `first` to `last`, and for the bytes that each sends to Redis."""
        for contender in self._contenders:
            with self._trying(contender):
                self._seconds[contender.name] += contender.run_to(first)
        self._arena.settle()
        timed, sent = defaultdict(list), defaultdict(int)
        for stop in range(first + block, last + 1, block):
            for contender in self._contenders:
                before = self._arena.bytes_sent_to_redis()
                timed[contender.name] += contender.run_to(stop)
                sent[contender.name] += self._arena.bytes_sent_to_redis() - before
        for contender in self._contenders:
            name = contender.name
            self._seconds[name] += timed[name]
            self.rows[f"{title}, ms"][name] = 1000 * statistics.median(timed[name])
            if not contender.job.postgres_url:
                self.rows[f"{title}, KB to Redis"][name] = sent[name] / len(timed[name]) / 1000

    def sleep(self, title: str) -> None:
        """Put every agent to sleep, and add rows for the mean step and the size stored."""
        for contender in self._contenders:
            total = sum(self._seconds[contender.name]) + contender.sleep()
            if contender.name != "blob":  # It skips the steps that are not timed.
                self.rows[f"{title}, mean of all steps, ms"][contender.name] = 1000 * total / contender.steps
            if contender.name != "hibernate/MinIO":
                self.rows[f"{title}, MB stored"][contender.name] = self._arena.stored_bytes(contender) / 1e6

    def time_wakes(self, title: str) -> None:
        """Add rows for a wake, each timed in a new process whose imports and connections are ready."""
        self._arena.settle()
        reports = defaultdict(list)
        for _ in range(_WAKES):
            for contender in self._contenders:
                # The others have no choice but to load everything.
                for loads_all in (False, True) if contender.module == "ours" else (None,):
                    done = reports[contender.name, loads_all]
                    if (
                        contender.name != "floor"
                        and sum(one["seconds"][0] for one in done) < _MOST_SECONDS_OF_WAKES
                    ):
                        done.append(contender.start(resumes=True, loads_all=loads_all))
                        contender.sleep()
        for (name, loads_all), done in reports.items():
            for row in (f"{title}", f"{title} and load all"):
                if done and loads_all in (None, row != title):
                    self.rows[f"{row}, ms"][name] = 1000 * statistics.median(
                        one["seconds"][0] for one in done
                    )
                    self.rows[f"{row}, peak MB"][name] = max(one["peak_mb"] for one in done)


def _peers(scale: int) -> list[str]:
    # LangGraph's default of a snapshot every 100 steps would write some 25 GB at ten times the size.
    return ["blob", "DBOS", *(["LangGraph/100"] if scale == 1 else []), "LangGraph/5000"]


def _ours(scale: int, variant: str) -> list[str]:
    return [*([f"hibernate/{variant}"] if scale == 1 else []), "hibernate"]


def history(arena: Arena, scale: int) -> Rows:
    steps = 5000 * scale
    race = Race(arena, ["floor", *_peers(scale), *_ours(scale, "MinIO")], "history", steps)
    race.time_steps("history step 100", 20, 180)
    race.time_steps("history step at the end", steps - (400 if scale == 1 else 100), steps)
    race.sleep("history")
    race.time_wakes("history wake")
    return race.rows


def plain_list(arena: Arena, scale: int) -> Rows:
    steps = 1000 * scale
    race = Race(arena, ["blob", *_ours(scale, "passed")], "list", steps)
    race.time_steps("list step 100", 20, 180)
    race.time_steps("list step at the end", steps - (200 if scale == 1 else 100), steps)
    race.sleep("list")
    return race.rows


def artifacts(arena: Arena, scale: int) -> Rows:
    steps = 125 * scale
    race = Race(arena, ["floor", *_peers(scale), *_ours(scale, "MinIO")], "artifacts", steps)
    race.time_steps("artifact step", steps - 10, steps + 10, block=5)
    race.sleep("artifacts")
    race.time_wakes("artifacts wake")
    return race.rows


def once(arena: Arena, scale: int) -> Rows:
    steps = 300 * scale
    race = Race(arena, ["hibernate/MinIO", "hibernate"], "once", steps)
    race.time_steps("once step", steps - 200, steps)
    race.sleep("once")
    return race.rows


def saver(arena: Arena, scale: int) -> Rows:
    """Measure one LangGraph graph with a plain message channel, on its PostgreSQL saver and on ours."""
    steps = 1000 * scale
    race = Race(arena, ["LangGraph", *_ours(scale, "MinIO")], "messages", steps)
    race.time_steps("saver step 100", 20, 180)
    race.time_steps("saver step at the end", steps - 160, steps)
    race.sleep("saver")
    return race.rows
