"""Choose the name under which a listing shows an agent, thread or session. Other commands accept it."""

import contextlib
import re
from typing import Any, NamedTuple

from hibernate.client.fleet import Fleet
from hibernate.client.list_row import ListRow
from hibernate.client.records import find_agent
from hibernate.errors import UnreadableState
from hibernate.model.manifest import Manifest
from hibernate.storage.logs.names import THREAD
from hibernate.storage.logs.writers import Writers
from hibernate.storage.records.audit import add_action
from hibernate.timing import to_datetime

_UUID_OR_NUMBER = re.compile(r"([\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})|\d{4,}")


class Names(NamedTuple):
    """How one row of a listing is named."""

    id: str | None  # Its id, or else its ref. None if its head cannot be read.
    redacted_id: str | None = None  # Set if the ref stands in for the id.
    tags: dict[str, str] | None = None


def names_to_show(fleet: Fleet, row: ListRow) -> Names:
    """Return a row's names from its redacted summary alone, even if there is a vault key."""
    if row.summary is None:
        return Names(None)
    redacted = without_long_numbers(row.summary.id)
    id = _usable_id(fleet, row, redacted)
    return Names(id) if id else Names(row.entry.ref, redacted)


def without_long_numbers(id: str) -> str:
    """Mask each number of four digits or more, except in a UUID.

    In an id or a tag, such as `crm:4711`, a number often identifies a person though nothing beside it says
    so.
    """
    return _UUID_OR_NUMBER.sub(lambda found: found[1] or "<NUMBER>", id)


def reveal_names(fleet: Fleet, row: ListRow, by: str | None) -> Names:
    """Return a row's exact id and tags, and audit that first. This needs the vault key."""
    stored, current = fleet.agent(row.entry.ref), None
    with contextlib.suppress(UnreadableState):
        current = stored.read_head(or_log=True)
    if current is None:
        return names_to_show(fleet, row)
    add_action(stored, "reveal", by)
    manifest = current.manifest
    tags = _tags_of_log(manifest) if row.is_log else manifest.tags
    return Names(_usable_id(fleet, row, manifest.id) or stored.ref, tags=tags)


def row_to_json(listed: ListRow, names: Names) -> dict[str, Any]:
    """Return one row as `ls --json` prints it."""
    entry, summary, (state, reason, _) = listed.entry, listed.summary, listed.current
    waits = summary.waiting_for if summary and state in ("hibernated", "paused") else []
    times = {
        "started_at": entry.started_at_ms,
        "saved_at": summary and summary.saved_at_ms,
        "wake_at": listed.current.wake_at_ms if state in ("ready", "hibernated", "paused") else None,
    }
    return {
        **names._asdict(),
        "ref": entry.ref,
        "agent": listed.agent,
        "state": listed.state,
        "reason": reason,
        "waiting_for": [without_long_numbers(one) if one.startswith("child ") else one for one in waits],
        "published": summary.published if summary else {},
        "queue": summary and summary.queue,
        **{name: to_datetime(at_ms).isoformat() if at_ms else None for name, at_ms in times.items()},
        "cursor": entry.place,
    }


def _usable_id(fleet: Fleet, row: ListRow, id: str) -> str | None:
    """Return a form of the id by which commands find this same row, or None if there is none.

    A redacted id has no such form.
    """
    if not row.is_log:
        return id if fleet.keys.ref(id) == row.entry.ref else None
    # The prefixed form is tried first, since an agent often has the same id as its thread.
    for name in (THREAD + id, id):
        with contextlib.suppress(UnreadableState):
            if find_agent(fleet.store, fleet.keys, name).ref == row.entry.ref:
                return name
    return None


def _tags_of_log(manifest: Manifest) -> dict[str, str]:
    owner = Writers.from_tags(manifest.tags).owner
    return {"owner": owner} if owner else {}
