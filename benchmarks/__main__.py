"""Usage: python -m benchmarks [--scale 10] [history] [list] [artifacts] [once] [requests] [stages]"""

import argparse
import contextlib
import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Iterator

from rich.console import Console
from rich.table import Table

from benchmarks import measures
from benchmarks.arena import Arena
from benchmarks.contender import Job
from benchmarks.measures import Rows


def s3_requests(arena: Arena, scale: int) -> Rows:
    environment = {**os.environ, **arena.settings("requests", on_s3=True), "HIBERNATE_CACHE_SECONDS": "3600"}
    command = [sys.executable, "-m", "benchmarks.s3_requests"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            return {
                f"requests for each {kind}": found
                for kind, found in json.loads(process.stdout.readline()).items()
            }
        finally:
            process.kill()


def stages(arena: Arena, scale: int) -> Rows:
    rows: Rows = {}
    for work, steps in {"history": 5000, "list": 1000, "artifacts": 125}.items():
        job = json.dumps(dataclasses.asdict(Job(work, work, steps * scale, arena.redis.url)))
        environment = {**os.environ, **arena.settings(work, on_s3=False)}
        found = subprocess.check_output([sys.executable, "-m", "benchmarks.stages", job], env=environment)
        for stage, milliseconds in json.loads(found).items():
            rows.setdefault(f"{stage}, ms", {})[work] = milliseconds
    return rows


MEASURES = {
    "history": measures.history,
    "list": measures.plain_list,
    "artifacts": measures.artifacts,
    "once": measures.once,
    "requests": s3_requests,
    "stages": stages,
}
PEERS = ("blob", "DBOS", "LangGraph")
# A row, what hibernate's figure in it is divided by, and the most that the result may be.
TARGETS = [
    ("history step at the end, ms", PEERS, 0.6),
    ("history step at the end, ms", ("floor",), 2.5),
    ("history step at the end, ms", "history step 100, ms", 1.25),
    ("list step at the end, ms", ("blob",), 0.2),
    ("history, MB stored", None, 12),
    ("history wake, ms", PEERS, 0.1),
    ("history wake, ms", PEERS[1:], 0.1),
    ("history wake and load all, ms", PEERS, 0.5),
    ("history wake and load all, ms", PEERS[1:], 0.5),
    ("artifact step, ms", PEERS, 0.5),
    ("artifacts wake, ms", PEERS, 0.1),
    ("artifacts wake, peak MB", None, 150),
    ("artifacts wake and load all, ms", PEERS, 1),
]


def verdicts(rows: Rows, scale: int) -> Iterator[str]:
    for title, against, most in TARGETS:
        if title in rows:
            if isinstance(against, tuple):
                divisor, name = min(
                    (value, name) for name, value in rows[title].items() if name.startswith(against)
                )
            else:
                divisor, name = (rows[against]["hibernate"], f"our {against}") if against else (1, "")
            found, most = rows[title]["hibernate"] / divisor, most * scale if "stored" in title else most
            outcome = "met" if found <= most else "MISSED"
            yield f"{outcome:7}{title}: {found:.2f}{name and f'x {name}'} (at most {most})"


def to_table(rows: Rows) -> Table:
    names = list(dict.fromkeys(name for row in rows.values() for name in reversed(row)))
    table = Table("", *names)
    for title, row in rows.items():
        figures = (row.get(name) for name in names)
        table.add_row(
            title, *("" if one is None else f"{one:,.{0 if one >= 100 else 2}f}" for one in figures)
        )
    return table


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("only", nargs="*")
    parser.add_argument("--scale", type=int, default=1)
    options, console = parser.parse_args(), Console(width=160, highlight=False)
    if unknown := set(options.only).difference(MEASURES):
        parser.error(f"there is no measure named {unknown.pop()}")
    for name in options.only or MEASURES:
        with contextlib.ExitStack() as lifetime:
            rows = MEASURES[name](Arena(lifetime), options.scale)
        console.print(to_table(rows), *verdicts(rows, options.scale), sep="\n")


main()
