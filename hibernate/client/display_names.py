"""Choose what a listing calls an agent or a logbook: always something that other commands take."""

import contextlib
import re
from typing import NamedTuple

from hibernate.client.fleet import Fleet
from hibernate.client.list_row import ListRow
from hibernate.client.records import find_agent
from hibernate.errors import UnreadableState
from hibernate.model.manifest import Manifest
from hibernate.storage.logs.names import THREAD
from hibernate.storage.logs.writers import Writers
from hibernate.storage.records.audit import add_action

_UUID_OR_NUMBER = re.compile(r"([\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})|\d{4,}")


class Names(NamedTuple):
    id: str | None  # Its id, or else its ref. None if its head cannot be read.
    redacted_id: str | None = None  # Set if the ref stands in for the id.
    tags: dict[str, str] | None = None


def names_to_show(fleet: Fleet, seen: ListRow) -> Names:
    """Use only the redacted summary, whatever keys there are."""
    if seen.summary is None:
        return Names(None)
    redacted = without_long_numbers(seen.summary.id)
    id = _leading_to(fleet, seen, redacted)
    return Names(id) if id else Names(seen.entry.ref, redacted)


def without_long_numbers(id: str) -> str:
    """In an id or a tag, as in `crm:4711`, a number is often a person's, though nothing beside it says so."""
    return _UUID_OR_NUMBER.sub(lambda found: found[1] or "<NUMBER>", id)


def reveal_names(fleet: Fleet, seen: ListRow, by: str | None) -> Names:
    """Needs the vault key. The reveal is in the agent's audit before this returns."""
    stored, current = fleet.agent(seen.entry.ref), None
    with contextlib.suppress(UnreadableState):
        current = stored.read_head(or_logbook=True)
    if current is None:
        return names_to_show(fleet, seen)
    add_action(stored, "reveal", by)
    manifest = current.manifest
    tags = _tags_of_logbook(manifest) if seen.is_log else manifest.tags
    return Names(_leading_to(fleet, seen, manifest.id) or stored.ref, tags=tags)


def _leading_to(fleet: Fleet, seen: ListRow, id: str) -> str | None:
    """Return a form of the id by which commands find this very one. A redacted id has none."""
    if not seen.is_log:
        return id if fleet.keys.ref(id) == seen.entry.ref else None
    # A thread has its prefix, since an agent often has the same id.
    for name in (THREAD + id, id):
        with contextlib.suppress(UnreadableState):
            if find_agent(fleet.store, fleet.keys, name).ref == seen.entry.ref:
                return name
    return None


def _tags_of_logbook(manifest: Manifest) -> dict[str, str]:
    owner = Writers.from_tags(manifest.tags).owner
    return {"owner": owner} if owner else {}
