"""ADK's sessions and shared state as logbooks' entries. It sees only JSON, and imports no ADK."""

import copy
import json
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from hibernate.runtime.boundaries import check_name
from hibernate.runtime.logbook.entries import Change, Entry
from hibernate.runtime.logbook.scribe import Label

Deltas = dict[str, dict[str, Any]]  # By scope: "session", "user" and "app".

_KINDS = {"session": "ADK session", "user": "ADK user state", "app": "ADK app state"}
_MOST_ENTRIES = 256  # Of shared state, before they are merged into one.


def label(scope: str, app: str, *user_and_session: str) -> Label:
    parts = [
        check_name(part, "An app's name, a user's id or a session's id") for part in (app, *user_and_session)
    ]
    escaped = [part.replace("%", "%25").replace("/", "%2F") for part in parts]
    name = "/".join([scope, *escaped])
    known = [(id, "EMAIL" if "@" in id else "USER_ID") for id in (*parts[1:2], *escaped[1:2])]
    return Label(name, _KINDS[scope], name, known)


def parts_of(name: str) -> list[str]:
    return list(map(unquote, name.split("/")[1:]))


def group(app: str, user: str | None) -> str:
    return f"ADK sessions {(app, user)!r}"


@dataclass
class SessionView:
    revision: str = ""  # Empty if there is no such session.
    updated: float = 0
    state: dict[str, Any] = field(default_factory=dict)
    events: list[tuple[float, bytes]] = field(default_factory=list)
    unshared: dict[str, Deltas] = field(default_factory=dict)  # What shared state may lack, by revision.

    def copy(self) -> "SessionView":
        state = copy.deepcopy(self.state)
        return SessionView(self.revision, self.updated, state, list(self.events), dict(self.unshared))

    def apply(self, entry: Entry) -> None:
        if "shared" in entry.fields:
            self.unshared.pop(entry.fields["shared"], None)
            return
        self.revision, self.updated = entry.fields["revision"], entry.fields["updated"]
        deltas, *events = json.loads(entry.values[0]), *entry.values[1:]
        self.state.update(deltas["session"])
        self.events += zip(entry.fields["times"], events, strict=True)
        if deltas["user"] or deltas["app"]:
            self.unshared[self.revision] = deltas


def session_entry(revision: str, updated: float, deltas: Deltas, events: Sequence[dict[str, Any]]) -> Entry:
    fields = {"revision": revision, "updated": updated, "times": [event["timestamp"] for event in events]}
    return Entry(fields, [json.dumps(one).encode() for one in (deltas, *events)])


def mark_shared(view: SessionView, revision: str) -> Change | None:
    return Change([Entry({"shared": revision})], ["shared its state"]) if revision in view.unshared else None


@dataclass
class SharedView:
    state: dict[str, Any] = field(default_factory=dict)
    revisions: deque[str] = field(
        default_factory=lambda: deque(maxlen=_MOST_ENTRIES)
    )  # The last to change it.
    entries: int = 0

    def apply(self, entry: Entry) -> None:
        self.state.update(json.loads(entry.values[0]))
        self.revisions.extend(entry.fields)
        self.entries += 1

    def change(self, revision: str, delta: dict[str, Any]) -> Change | None:
        if revision in self.revisions:
            return None
        merges = self.entries >= _MOST_ENTRIES
        state, revisions = (
            (self.state | delta, [*self.revisions, revision]) if merges else (delta, [revision])
        )
        return Change([Entry(revisions, [json.dumps(state).encode()])], [state], afresh=merges)
