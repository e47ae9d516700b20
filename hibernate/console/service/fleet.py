"""Read the fleet as a caller may see it: its figures, its lists, and what needs a person."""

import contextlib
import dataclasses
import heapq
import itertools
from collections.abc import Iterator
from typing import Any

from hibernate.client.approvals import find_waiting, waiting_to_json
from hibernate.client.display_names import names_to_show, reveal_names, row_to_json
from hibernate.client.list_row import ListRow
from hibernate.client.listing import Filter, Search
from hibernate.client.stats import read_stats
from hibernate.console.problems import Problem
from hibernate.console.service.actions import is_escalation
from hibernate.console.service.agent import Fields, find_by_ref
from hibernate.console.service.visit import Visit
from hibernate.control.schedule import SCHEDULE_AGENT
from hibernate.errors import AgentNotFound, UnreadableState
from hibernate.model.stop_codes import code_of
from hibernate.store.redis.index import UNRESOLVED
from hibernate.timing import to_datetime

_MOST_COUNTED = 1000


def overview(visit: Visit) -> Fields:
    """Return what `hibernate stats` shows, with where agents sleep. A limited token sees only its agents."""
    caller, found = visit.caller, read_stats(visit.fleet, with_sites=True)
    agents = {
        name: counts
        for name, counts in found["agents"].items()
        if caller.reaches(name) and name != SCHEDULE_AGENT
    }
    states = {state: sum(counts[state] for counts in agents.values()) for state in found["states"]}
    own = {
        "total": sum(states.values()),
        "states": states,
        "agents": agents,
        "sites": [site for site in found["sites"] if caller.reaches(site["agent"])],
        "source": found["source"],
    }
    if caller.agents:
        waiting = find_waiting(visit.fleet, _MOST_COUNTED, caller.agents)
        return own | {"approvals": len({one.row.entry.ref for one in waiting})}
    lag = max((worker["store_lag_seconds"] for worker in found["workers"]), default=None)
    return found | own | {"approvals": visit.backend.cache.approvals.count(), "store_lag_seconds": lag}


def search(
    visit: Visit, wanted: Filter, after: str | None = None, *, with_logs: bool = False
) -> Iterator[ListRow]:
    """Yield the matching agents that the caller may reach, newest first."""
    if wanted.agent is not None:
        visit.caller.require_agent(wanted.agent)
    names: tuple[str | None, ...] = (
        visit.caller.agents if visit.caller.agents and not wanted.agent else (wanted.agent,)
    )
    searches = (
        Search(visit.fleet, dataclasses.replace(wanted, agent=name), after=after, with_logs=with_logs).rows()
        for name in names
    )
    rows = heapq.merge(*searches, key=lambda row: row.entry.place, reverse=True)
    return (row for row in rows if visit.caller.reaches(row.agent))


def list_agents(
    visit: Visit,
    wanted: Filter,
    after: str | None,
    limit: int,
    *,
    reveal: bool = False,
    with_logs: bool = True,
) -> Fields:
    """Return a page of what `hibernate ls` shows, and the cursor of the next."""
    visit.check_reveal(reveal)
    as_of = visit.backend.cache.now_ms()
    fleet, page = (
        visit.fleet,
        list(itertools.islice(search(visit, wanted, after, with_logs=with_logs), limit + 1)),
    )

    def to_json(row: ListRow) -> Fields:
        return row_to_json(
            row, reveal_names(fleet, row, visit.caller.name) if reveal else names_to_show(fleet, row)
        )

    rows = list(fleet.map(to_json, page[:limit]))
    return {"agents": rows, "next": rows[-1]["cursor"] if page[limit:] else None, "as_of": as_of}


def inbox(visit: Visit, limit: int) -> Fields:
    """Return up to `limit` each of approvals, of calls that wait for `resolve`, and of other stops."""
    fleet = visit.fleet
    waiting = find_waiting(fleet, limit + 1, visit.caller.agents)
    # These are sought apart, so that a flood of other stops does not hide a question.
    asking = list(itertools.islice(search(visit, Filter(site=UNRESOLVED)), _MOST_COUNTED + 1))
    asking.sort(key=lambda row: row.summary.saved_at_ms if row.summary else 0)
    stopped = list(itertools.islice(search(visit, Filter("needs_attention")), limit + 1))
    questions = {row.entry.ref for row in asking}
    rows = {
        row.entry.ref: row
        for row in (*asking[:limit], *(one for one in stopped[:limit] if one.entry.ref not in questions))
    }
    items = [{"kind": "approval", **waiting_to_json(fleet, one)} for one in waiting[:limit]]
    for found in fleet.map(lambda row: _needs_of(visit, row), rows.values()):
        items += found
    return {"items": items, "more": max(len(waiting), len(asking), len(stopped)) > limit}


def _needs_of(visit: Visit, row: ListRow) -> list[Fields]:
    """Return an item for each call of a stopped agent that waits for `resolve`, or else one for the stop."""
    summary, calls = row.summary, list[dict[str, Any]]()
    about = {
        "id": names_to_show(visit.fleet, row).id or row.entry.ref,
        "ref": row.entry.ref,
        "agent": row.agent,
        "state": row.state,
        "reason": row.current.reason,
        "code": code_of(row.current.reason),
        "asked_at": to_datetime(summary.saved_at_ms).isoformat() if summary else None,
    }
    if summary and summary.exported:
        return []
    if summary and any(call.unknown for call in summary.calls):
        with contextlib.suppress(Problem, AgentNotFound, UnreadableState):  # It may have an unread answer.
            calls = find_by_ref(Visit(visit.backend, visit.caller), row.entry.ref).status()["pending_calls"]
    items = [about | need_of(call) for call in calls if call["unknown"]]
    return items or ([about | {"kind": "stopped"}] if row.state == "needs_attention" else [])


def need_of(call: Fields) -> Fields:
    """Return what a pending call of a status needs from a person, as the inbox has it."""
    if call["needs_approval"]:
        kind = "approval"
    else:
        kind = (
            "escalation"
            if is_escalation(call["tool"], call["effect"], call["attempt"])
            else "unknown_outcome"
        )
    named = {name: call.get(name) for name in ("tool", "arguments", "key", "attempt", "deadline")}
    return {"kind": kind, "call": call["id"], **named}
