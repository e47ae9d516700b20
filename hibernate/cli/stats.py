"""`hibernate stats`: show the figures for the whole fleet."""

from typing import Any

import typer

from hibernate.cli.fleet_view import scan_progress, show_table
from hibernate.cli.output import Json, print_json, say
from hibernate.client.fleet import open_fleet
from hibernate.client.stats import read_stats
from hibernate.settings import load_settings
from hibernate.text import format_duration

commands = typer.Typer()


@commands.command()
def stats(as_json: Json = False) -> None:
    """Count agents by state and name; show queues, timers, workers and Redis. Needs only the store key."""
    with scan_progress() as progress, open_fleet(load_settings(), progress) as fleet:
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
        show_table(["AGENT", *map(str.upper, states), "TOTAL"], rows)
    else:
        say("No agents.")
    if found["stored"]:
        say()
        show_table(["STORED", "TOTAL"], [[kind, f"{count:,}"] for kind, count in found["stored"].items()])
    if found["redis"]:
        _show_redis(found)
    return None


def _show_redis(found: dict[str, Any]) -> None:
    """Print the part of the statistics that only Redis has: queues, workers, timers and memory."""
    say()
    show_table(
        ["QUEUE", "DEPTH", "LONGEST WAIT", "WORKERS"],
        [
            [
                name,
                f"{queue['depth']:,}",
                format_duration(queue["longest_wait_seconds"]),
                str(queue["workers"]),
            ]
            for name, queue in found["queues"].items()
        ],
    )
    if found["workers"]:
        say()
        show_table(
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
    for one in found["workers"]:
        if one["store_problem"]:
            say((f"\nWorker {one['pid']} on {one['host']}: ", "bold"), one["store_problem"])
    timers, (used, limit) = found["timers"], found["redis"].values()
    late = f", by up to {format_duration(timers['most_overdue_seconds'])}" if timers["overdue"] else ""
    say(("\nTimers: ", "bold"), f"{timers['waiting']:,} set, {timers['overdue']:,} overdue{late}")
    if used:
        say(("Redis: ", "bold"), f"{used / 1e6:,.1f} MB", f" of {limit / 1e6:,.1f} MB" if limit else "")
    if found["untold"]:
        say(("Attention: ", "bold"), f"no --on-attention hook has taken {found['untold']:,} yet")
    if found["source"] == "store":
        say(("Index: ", "bold"), "not built yet, so every head was read. A worker or a scheduler builds it.")
