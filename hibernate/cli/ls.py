"""`hibernate ls`: list agents, threads and sessions."""

import itertools
import re
import time
from typing import Annotated, Any

import typer

from hibernate.cli.approvals import show_approvals
from hibernate.cli.fleet_view import scan_progress, show_table
from hibernate.cli.options import By, InState, NewerThan, OfAgent, OlderThan, Tagged, WithReason, check_by
from hibernate.cli.output import Json, as_pairs, print_json, say
from hibernate.client.display_names import names_to_show, reveal_names, row_to_json
from hibernate.client.fleet import Fleet, open_fleet
from hibernate.client.handle import not_found
from hibernate.client.list_row import ListRow
from hibernate.client.listing import CURSOR, Search, to_filter
from hibernate.client.records import find_agent
from hibernate.keys.keyring import check_keys
from hibernate.settings import load_settings
from hibernate.store.redis.index import place_of
from hibernate.text import format_duration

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
    approvals: Annotated[
        bool, typer.Option("--approvals", help="List the calls that wait for approval instead, oldest first.")
    ] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    """List agents, threads and sessions, newest first. Needs only the store key.

    An id that holds personal data is shown as a ref, which every command takes in its place.
    """
    if by is not None and not reveal:
        raise typer.BadParameter("--by goes only with --reveal.")
    by = check_by(by)
    if approvals:
        if any((state, agent, tag, older_than, newer_than, reason, after, scan, reveal)):
            raise typer.BadParameter("--approvals goes only with --limit and --json.")
        show_approvals(limit, as_json)
        return
    wanted = to_filter(state, agent, tag, older_than, newer_than, reason)
    page, rows = list[ListRow](), list[dict[str, Any]]()
    with scan_progress() as progress, open_fleet(load_settings(), progress) as fleet:
        if fleet:
            if reveal and not fleet.has_vault_key:
                check_keys(fleet.settings, fleet.store)  # This raises an error that names the missing key.
            place = None if after is None else _place(fleet, after)
            search = Search(fleet, wanted, after=place, scan=scan, with_logs=True)
            page = list(itertools.islice(search.rows(whole=True), limit + 1 if limit else None))

            def to_json(listed: ListRow) -> dict[str, Any]:
                return row_to_json(
                    listed, reveal_names(fleet, listed, by) if reveal else names_to_show(fleet, listed)
                )

            rows = list(fleet.map(to_json, page[: limit or None]))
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


def _place(fleet: Fleet, after: str) -> str:
    """Return the index position for `--after`, which is a cursor, an id or a ref."""
    if re.fullmatch(CURSOR, after):
        return after
    stored = find_agent(fleet.store, fleet.keys, after)
    if entry := fleet.backend and fleet.backend.cache.index.entry(stored.ref):
        return entry.place
    if summary := stored.read_summary():
        return place_of(summary.started_at_ms, stored.ref)
    raise not_found(after, stored)


def _show_agents(rows: list[dict[str, Any]]) -> None:
    """Print the table of agents, without the columns that no row fills.

    The first column is always a name that the other commands accept.
    """

    def cells(row: dict[str, Any]) -> dict[str, str]:
        started = int(row["cursor"].partition("-")[0]) / 1000
        waits = [f"waits for {', '.join(row['waiting_for'])}"] if row["waiting_for"] else []
        waits += [f"until {row['wake_at'][:19]}Z"] if row["wake_at"] else []
        age = format_duration(time.time() - started) if started else "?"
        return {
            "ID": row["id"] or row["ref"],
            "REDACTED ID": row["redacted_id"] or "",
            "AGENT": row["agent"] or "?",
            "STATE": row["state"],
            "AGE": age,
            "TAGS": ",".join(f"{key}={value}" for key, value in (row["tags"] or {}).items()),
            "PUBLISHED": as_pairs(row["published"]),
            "DETAIL": row["reason"] or " ".join(waits),
        }

    table = list(map(cells, rows))
    titles = [title for title in table[0] if title == "DETAIL" or any(row[title] for row in table)]
    show_table(titles, [[row[title] for title in titles] for row in table])
