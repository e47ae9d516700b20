"""Store ADK's sessions and shared state as logs' entries. This sees only bytes, and imports no ADK."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from hibernate.api.boundaries import check_name
from hibernate.contrib._log.values import dump, load_to_show
from hibernate.contrib._log.writer import Label
from hibernate.storage.logs.entries import Change, Entry

Values = dict[str, bytes]  # By key. Each is loaded only when it is read.
Deltas = dict[str, Values]  # By scope: "session", "user" and "app".

_KINDS = {"session": "ADK session", "user": "ADK user state", "app": "ADK app state"}
_MOST_ENTRIES = 256  # Of shared state, before they are merged into one.


def label(scope: str, app: str, *user_and_session: str) -> Label:
    """Return the label of a session's log, or of the log for a user's or an app's state."""
    parts = [
        check_name(part, "An app's name, a user's id or a session's id") for part in (app, *user_and_session)
    ]
    escaped = [part.replace("%", "%25").replace("/", "%2F") for part in parts]
    name = "/".join([scope, *escaped])
    known = [(id, "EMAIL" if "@" in id else "USER_ID") for id in (*parts[1:2], *escaped[1:2])]
    return Label(name, _KINDS[scope], name, known)


def parts_of(name: str) -> list[str]:
    """Return the app, the user and the session in a log's name."""
    return list(map(unquote, name.split("/")[1:]))


def group(app: str, user: str | None) -> str:
    """Return the group of a user's sessions or, with no user, of all of an app's."""
    return f"ADK sessions {(app, user)!r}"


@dataclass
class SessionView:
    """A session, as its log's entries build it up."""

    revision: str = ""  # Empty if there is no such session.
    updated: float = 0
    state: Values = field(default_factory=dict)
    events: list[tuple[float, bytes]] = field(default_factory=list)
    unshared: dict[str, Deltas] = field(default_factory=dict)  # What shared state may lack, by revision.

    def copy(self) -> "SessionView":
        return SessionView(
            self.revision, self.updated, dict(self.state), list(self.events), dict(self.unshared)
        )

    def apply(self, entry: Entry) -> None:
        if "shared" in entry.fields:
            self.unshared.pop(entry.fields["shared"], None)
            return
        self.revision, self.updated = entry.fields["revision"], entry.fields["updated"]
        values = iter(entry.values)
        if "keys" in entry.fields:
            deltas = {scope: _take(keys, values) for scope, keys in entry.fields["keys"].items()}
        else:
            deltas = {scope: _from_format_1(state) for scope, state in json.loads(next(values)).items()}
        self.state.update(deltas["session"])
        self.events += zip(entry.fields["times"], values, strict=True)
        if deltas["user"] or deltas["app"]:
            self.unshared[self.revision] = deltas


def session_entry(
    revision: str, updated: float, deltas: Deltas, events: Sequence[tuple[float, bytes]]
) -> Entry:
    keys, times = {scope: list(state) for scope, state in deltas.items()}, [time for time, _ in events]
    values = [value for state in deltas.values() for value in state.values()]
    fields = {"revision": revision, "updated": updated, "times": times, "keys": keys}
    return Entry(fields, [*values, *(data for _, data in events)])


def mark_shared(view: SessionView, revision: str) -> Change | None:
    """Return the change that records that shared state has this revision, unless that is recorded."""
    return Change([Entry({"shared": revision})], ["shared its state"]) if revision in view.unshared else None


@dataclass
class SharedView:
    """A user's or an app's state, as its log's entries build it up."""

    state: Values = field(default_factory=dict)
    # The latest revisions that changed it.
    revisions: deque[str] = field(default_factory=lambda: deque(maxlen=_MOST_ENTRIES))
    entries: int = 0

    def apply(self, entry: Entry) -> None:
        if isinstance(entry.fields, dict):
            self.state.update(_take(entry.fields["keys"], iter(entry.values)))
            self.revisions.extend(entry.fields["revisions"])
        else:
            self.state.update(_from_format_1(json.loads(entry.values[0])))
            self.revisions.extend(entry.fields)
        self.entries += 1

    def change(self, revision: str, delta: Values) -> Change | None:
        """Return the change that applies a session's delta, or None if it has been applied."""
        if revision in self.revisions:
            return None
        merges = self.entries >= _MOST_ENTRIES
        state, revisions = (
            (self.state | delta, [*self.revisions, revision]) if merges else (delta, [revision])
        )
        entry = Entry({"revisions": revisions, "keys": list(state)}, list(state.values()))
        return Change([entry], [{key: load_to_show(value) for key, value in state.items()}], afresh=merges)


def _take(keys: Sequence[str], values: Iterator[bytes]) -> Values:
    return {key: next(values) for key in keys}


def _from_format_1(state: dict[str, Any]) -> Values:
    """Return the values of format 1, which has one JSON object for all of an entry's state."""
    return {key: dump(value) for key, value in state.items()}
