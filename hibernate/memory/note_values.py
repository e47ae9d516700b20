"""The notes that users see, and their conversion to and from stored entries."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from hibernate.api.boundaries import check_name
from hibernate.errors import BadArgument, CodeChanged, UnsaveableState
from hibernate.redact.plain import to_plain
from hibernate.redact.trees import TYPE_KEY, Plain
from hibernate.redact.vault import Known, known_in_vault
from hibernate.runtime.state.context import now
from hibernate.snapshot.dump import dump_message
from hibernate.snapshot.parcels import Parcel
from hibernate.snapshot.redaction_policy import UNOPENED, new_redactor, policy, this_detector
from hibernate.storage.notes.namespace import Namespace
from hibernate.storage.notes.pages import Entry
from hibernate.storage.notes.records import DETECTOR
from hibernate.timing import to_datetime

MAX_NOTE_BYTES = 2**20


@dataclass(frozen=True)
class Note:
    """One version of a note, with a copy of its value."""

    namespace: str
    key: str
    value: Any
    source: str | None
    category: str | None
    version: int
    saved_at: datetime
    expires_at: datetime | None

    @property
    def age(self) -> timedelta:
        """The time since the note was saved. It is still right in an agent that has slept since the read."""
        return max(now() - self.saved_at, timedelta())


@dataclass(frozen=True)
class Match(Note):
    """A note that a search has found."""

    score: float  # The cosine similarity to the query, from -1 to 1.


def check_kept_name(name: str, what: str) -> str:
    """Return a valid name, or raise `BadArgument` if it has personal data that must be dropped.

    With a token in that data's place, it would name something else.
    """
    name = check_name(name, what)
    if (dropper := policy().new_dropper()) and dropper.text(name) != name:
        raise BadArgument(
            f"{what} contains personal data that HIBERNATE_REDACT_DROP forbids storing. Use another name."
        )
    return name


def dump_note(key: str, value: object) -> bytes:
    """Pickle a value without its dropped kinds of data. The key counts as the name of its field."""
    try:
        return dump_message(key, value, "The note's value", MAX_NOTE_BYTES)
    except UnsaveableState as error:
        raise UnsaveableState(
            f"{error} Put only the facts that it holds, in several notes if need be."
        ) from None


def load_note(pickled: bytes) -> Any:
    return Parcel.from_bytes(pickled).unwrap()


def to_entry(
    stored: Namespace,
    namespace: str,
    key: str,
    value: Any,
    source: str | None,
    category: str | None,
    known: Known,
) -> Entry:
    """Return a note as an entry to store, with its redacted record.

    `known` has personal values that detection might not recognise here.
    """
    redactor = new_redactor()
    redactor.learn(known)
    redacted = redactor.record([key, source, category, {key: value}, namespace], UNOPENED)
    # A walk that failed has withheld everything.
    shown: list[Any] = redacted if isinstance(redacted, list) else [redacted] * 4
    if isinstance(shown[3], dict):
        (shown[3],) = shown[3].values()
    in_vault = known_in_vault(json.loads(redactor.vault()))
    is_text = type(value) is str
    record = dict(zip(("key", "source", "category", "value"), shown, strict=False))
    return Entry(
        digest=stored.digest(key),
        key=key,
        text=value if is_text else ", ".join(_in_words(to_plain(value, UNOPENED))),
        pickled=b"" if is_text else dump_note(key, value),
        source=source,
        category=category,
        known=tuple(sorted({*in_vault, *redactor.take_subjects()})),
        record=json.dumps(record | {DETECTOR: this_detector()}).encode(),
    )


def fields_of(namespace: str, entry: Entry) -> dict[str, Any]:
    """Return the fields of the `Note` for an entry, with a new copy of its value."""
    return {
        "namespace": namespace,
        "key": entry.key,
        "value": _value_of(entry),
        "source": entry.source,
        "category": entry.category,
        "version": entry.version,
        "saved_at": to_datetime(entry.saved_ms),
        "expires_at": None if entry.expires_ms is None else to_datetime(entry.expires_ms),
    }


def _value_of(entry: Entry) -> Any:
    try:
        return load_note(entry.pickled) if entry.pickled else entry.text
    except CodeChanged as error:  # One such note fails a whole list, so say which.
        raise CodeChanged(
            f"The note {entry.key!r:.80} cannot be read. {error} Or put it anew, or delete it."
        ) from error


def _in_words(tree: Plain, name: str = "") -> Iterator[str]:
    """Yield the parts of a structured value as "name: value" phrases, for an embedder to read."""
    if isinstance(tree, list):
        yield from [name] if name and not tree else []
        for number, item in enumerate(tree):
            yield from _in_words(item, "" if number else name)
    elif isinstance(tree, tuple):
        yield from [name] if name else []
        for key, item in tree:
            if key != TYPE_KEY:
                yield from _in_words(item, str(key))
    else:
        yield f"{name}: {tree}" if name else str(tree)
