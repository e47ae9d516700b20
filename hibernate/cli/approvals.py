"""`hibernate ls --approvals`: the calls that wait for approval, across all agents."""

from typing import Any

from hibernate.cli.fleet_view import scan_progress, show_table
from hibernate.cli.output import print_json, say
from hibernate.client.approvals import find_waiting, waiting_to_json
from hibernate.client.fleet import open_fleet
from hibernate.settings import load_settings


def show_approvals(limit: int, as_json: bool) -> None:
    """Print the oldest `limit` calls, redacted, or with 0 all of them."""
    with scan_progress() as progress, open_fleet(load_settings(), progress) as fleet:
        rows = (
            [waiting_to_json(fleet, one) for one in find_waiting(fleet, limit + 1 if limit else None)]
            if fleet
            else []
        )
    has_more, rows = 0 < limit < len(rows), rows[: limit or None]
    if as_json:
        print_json(rows)
    elif rows:
        show_table(["ID", "CALL", "AGENT", "ASKED", "DEADLINE", "REQUEST"], list(map(_cells, rows)))
    else:
        say("No call waits for approval.")
    if has_more:
        say("There are more. Raise --limit to see them.", on_stderr=True)


def _cells(row: dict[str, Any]) -> list[str]:
    times = (f"{row[name][:19]}Z" if row[name] else "" for name in ("asked_at", "deadline"))
    return [row["id"], row["call"], row["agent"], *times, f"{row['tool']}({row['arguments']})"]
