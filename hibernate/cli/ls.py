"""`hibernate ls` and `hibernate stats`."""

import contextlib
import itertools
import re
import time
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import rich.progress
import typer
from rich.cells import cell_len, set_cell_size
from rich.console import Console

from hibernate.api.boundaries import check_name
from hibernate.cli.options import By, InState, NewerThan, OfAgent, OlderThan, Tagged, WithReason, to_filter
from hibernate.cli.output import Json, console, one_line, print_json, say
from hibernate.client.display_names import Names, names_to_show, reveal_names, without_long_numbers
from hibernate.client.fleet import Fleet, Progress, open_fleet
from hibernate.client.handle import not_found
from hibernate.client.list_row import ListRow
from hibernate.client.listing import Search
from hibernate.client.records import find_agent
from hibernate.client.stats import read_stats
from hibernate.keys.keyring import check_keys
from hibernate.settings import load_settings
from hibernate.store.redis.index import place_of
from hibernate.timing import to_datetime

_CURSOR = re.compile("[0-9]{14}-[0-9a-f]{32}")
_LEAST_DETAIL, _PIPED_DETAIL = 30, 200
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}

commands = typer.Typer()


@commands.command()
def ls(
    state: InState = None,
    agent: OfAgent = None,
    tag: Tagged = None,
    older_than: OlderThan = None,
    newer_than: NewerThan = None,
    reason: WithReason = None,
    limit: Annotated[int, typer.Option(min=0, max=10**9, help="How many to show; 0 for all.")] = 100,
    after: Annotated[
        str | None, typer.Option(metavar="CURSOR", help="Go on after this row: its cursor, id or ref.")
    ] = None,
    scan: Annotated[
        bool, typer.Option("--scan", help="Read every head, not the index, and report the damaged ones.")
    ] = False,
    reveal: Annotated[
        bool, typer.Option("--reveal", help="Show exact ids, and tags. Needs the vault key; audited.")
    ] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    """List agents, threads and sessions, newest first. Needs only the store key.

    An id that holds personal data is shown as a ref, which every command takes in its place.
    """
    if by is not None and not reveal:
        raise typer.BadParameter("--by goes only with --reveal.")
    by = None if by is None else check_name(by, "--by")
    wanted = to_filter(state, agent, tag, older_than, newer_than, reason)
    page, rows = list[ListRow](), list[dict[str, Any]]()
    with _progress() as progress, open_fleet(load_settings(), progress) as fleet:
        if fleet:
            if reveal and not fleet.has_vault_key:
                check_keys(fleet.settings, fleet.store)  # It says what is missing.
            place = None if after is None else _place(fleet, after)
            search = Search(fleet, wanted, after=place, scan=scan, with_logbooks=True)
            page = list(itertools.islice(search.sightings(whole=True), limit + 1 if limit else None))

            def row(seen: ListRow) -> dict[str, Any]:
                return _row(seen, reveal_names(fleet, seen, by) if reveal else names_to_show(fleet, seen))

            rows = list(fleet.map(row, page[: limit or None]))
    if as_json:
        print_json(rows)
    elif rows:
        _show_agents(rows)
    else:
        say(
            "No agents match."
            if any((state, agent, tag, older_than, newer_than, reason, after))
            else "No agents."
        )
    if len(page) > len(rows):
        say(f"There are more. Go on with --after {rows[-1]['cursor']}", on_stderr=True)


@commands.command()
def stats(as_json: Json = False) -> None:
    """Count agents by state and name; show queues, timers, workers and Redis. Needs only the store key."""
    with _progress() as progress, open_fleet(load_settings(), progress) as fleet:
        found = read_stats(fleet)
    if as_json:
        return print_json(found)
    if found["total"]:
        states = [state for state, count in found["states"].items() if count]
        total = [("(all)", found["states"])] if len(found["agents"]) > 1 else []
        rows = [
            [name, *(f"{counts[state]:,}" for state in states), f"{sum(counts.values()):,}"]
            for name, counts in [*found["agents"].items(), *total]
        ]
        _show_table(["AGENT", *map(str.upper, states), "TOTAL"], rows)
    else:
        say("No agents.")
    if found["stored"]:
        say()
        _show_table(["STORED", "TOTAL"], [[kind, f"{count:,}"] for kind, count in found["stored"].items()])
    if found["redis"]:
        _show_redis(found)
    return None


@contextlib.contextmanager
def _progress() -> Iterator[Progress]:
    """On a terminal. The bar pulses until a scan of the store gives it a length."""
    errors = Console(stderr=True)
    with rich.progress.Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("Reading agents", total=None)
        yield lambda refs: bar.track(refs, task_id=task)


def _place(fleet: Fleet, after: str) -> str:
    if _CURSOR.fullmatch(after):
        return after
    stored = find_agent(fleet.store, fleet.keys, after)
    if entry := fleet.backend and fleet.backend.cache.index.entry(stored.ref):
        return entry.place
    if summary := stored.read_summary():
        return place_of(summary.started_at_ms, stored.ref)
    raise not_found(after, stored)


def _row(seen: ListRow, names: Names) -> dict[str, Any]:
    entry, summary, (state, reason, _) = seen.entry, seen.summary, seen.standing
    waits = summary.waiting_for if summary and state in ("hibernated", "paused") else []
    times = {
        "started_at": entry.started_at_ms,
        "saved_at": summary and summary.saved_at_ms,
        "wake_at": seen.standing.wake_at_ms if state in ("ready", "hibernated", "paused") else None,
    }
    return {
        **names._asdict(),
        "ref": entry.ref,
        "agent": seen.agent,
        "state": seen.state,
        "reason": reason,
        "waiting_for": [without_long_numbers(one) if one.startswith("child ") else one for one in waits],
        "queue": summary and summary.queue,
        **{name: to_datetime(at_ms).isoformat() if at_ms else None for name, at_ms in times.items()},
        "cursor": entry.place,
    }


def _show_agents(rows: list[dict[str, Any]]) -> None:
    """Another command takes what is in the first column. A column that no row fills is left out."""

    def cells(row: dict[str, Any]) -> dict[str, str]:
        started = int(row["cursor"].partition("-")[0]) / 1000
        waits = [f"waits for {', '.join(row['waiting_for'])}"] if row["waiting_for"] else []
        waits += [f"until {row['wake_at'][:19]}Z"] if row["wake_at"] else []
        age = _duration(time.time() - started) if started else "?"
        return {
            "ID": row["id"] or row["ref"],
            "REDACTED ID": row["redacted_id"] or "",
            "AGENT": row["agent"] or "?",
            "STATE": row["state"],
            "AGE": age,
            "TAGS": ",".join(f"{key}={value}" for key, value in (row["tags"] or {}).items()),
            "DETAIL": row["reason"] or " ".join(waits),
        }

    table = list(map(cells, rows))
    titles = [title for title in table[0] if title == "DETAIL" or any(row[title] for row in table)]
    _show_table(titles, [[row[title] for title in titles] for row in table])


def _show_redis(found: dict[str, Any]) -> None:
    say()
    _show_table(
        ["QUEUE", "DEPTH", "LONGEST WAIT", "WORKERS"],
        [
            [name, f"{queue['depth']:,}", _duration(queue["longest_wait_seconds"]), str(queue["workers"])]
            for name, queue in found["queues"].items()
        ],
    )
    if found["workers"]:
        say()
        _show_table(
            ["HOST", "PID", "QUEUES", "CONCURRENCY", "ON ATTENTION"],
            [
                [
                    one["host"],
                    str(one["pid"]),
                    ", ".join(one["queues"]) or "(scheduler)",
                    str(one["concurrency"] or "-"),
                    one["on_attention"] or "-",
                ]
                for one in found["workers"]
            ],
        )
    timers, (used, limit) = found["timers"], found["redis"].values()
    late = f", by up to {_duration(timers['most_overdue_seconds'])}" if timers["overdue"] else ""
    say(("\nTimers: ", "bold"), f"{timers['waiting']:,} set, {timers['overdue']:,} overdue{late}")
    if used:
        say(("Redis: ", "bold"), f"{used / 1e6:,.1f} MB", f" of {limit / 1e6:,.1f} MB" if limit else "")
    if found["untold"]:
        say(("Attention: ", "bold"), f"no --on-attention hook has taken {found['untold']:,} yet")
    if found["source"] == "store":
        say(("Index: ", "bold"), "not built yet, so every head was read. A worker or a scheduler builds it.")


def _show_table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A line for each row. Only the last column is ever cut, so that ids can be copied."""
    lines = [list(map(one_line, row)) for row in (titles, *rows)]
    widths = [max(map(cell_len, column)) + 2 for column in zip(*lines, strict=True)][:-1]
    room = max(console.width - sum(widths), _LEAST_DETAIL) if console.is_terminal else _PIPED_DETAIL
    texts = [
        "".join(map(set_cell_size, cells, widths))
        + (last if cell_len(last) <= room else set_cell_size(last, room - 3) + "...")
        for *cells, last in lines
    ]
    say((texts[0], "bold"))
    print("\n".join(map(str.rstrip, texts[1:])))


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    unit = next((unit for unit, length in _UNITS.items() if seconds >= 2 * length), "s")
    return f"{max(seconds, 0) // _UNITS[unit]:.0f}{unit}"
