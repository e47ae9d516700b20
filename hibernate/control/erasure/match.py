"""Judge, from what is stored for one agent or log, whether it holds a person, and whether it holds others."""

import contextlib
import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import unquote

from hibernate.control.erasure.contents import Contents, kept_record
from hibernate.control.erasure.erase import read_even_if_damaged
from hibernate.errors import CorruptState, NewerFormat, UnreadableState
from hibernate.model.head import Tombstone
from hibernate.model.manifest import Manifest
from hibernate.redact.emails import emails_in, emails_in_id
from hibernate.redact.field_names import hint_of
from hibernate.redact.redactor import Redactor
from hibernate.redact.subject import Match, Subject
from hibernate.redact.vault import Known, known_in_vault
from hibernate.snapshot.columns import columns_of
from hibernate.snapshot.inert import OPENED, Mixed, Piece, pieces_of
from hibernate.snapshot.redaction_policy import new_learner
from hibernate.storage.backend import Backend
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.redis.unflushed import read_unflushed

T = TypeVar("T")

_TRIES = 10
_HEADLESS = "it has no head, as after a start that was cut off"


class _KeptChanging(UnreadableState):
    """An agent changed during every attempt to read it."""


@dataclass
class Finding:
    """What a search found in one agent or log."""

    match: Match = Match.NONE
    named: Match = Match.NONE  # The match in its id and tags alone.
    has_others: bool = False
    kinds: set[str] = field(default_factory=set)  # What sort of value the subject is there.
    is_detached: bool = False
    unreadable: str | None = None  # Why it could not be searched to the end.

    @property
    def is_damaged(self) -> bool:
        return self.unreadable not in (None, _HEADLESS)


class SubjectMatcher:
    """Gathers the evidence that some values hold the subject, or other people."""

    def __init__(self, subject: Subject, kinds: Collection[str] = ()) -> None:
        """Begin with no evidence. `kinds` has the kinds that the subject is known to have elsewhere."""
        self._subject, self._kinds, self._redactor = subject, kinds, new_learner()
        self._match, self._has_others, self._known = Match.NONE, False, list[tuple[str, str]]()

    def learn(self, known: Known) -> None:
        self._known += known

    def read(self, value: object, *, others_in_binary: bool = True) -> None:
        subject = self._subject
        for piece in pieces_of(value):
            in_text = subject.in_text(piece.text)
            self._match = max(self._match, in_text, subject.in_binary(piece.binary))
            columns = columns_of(piece.value) if in_text and not subject.email else ()
            self._has_others = (
                self._has_others
                or subject.has_others_in_text(piece.text)
                or (others_in_binary and subject.has_others_in_binary(piece.binary))
                or any(map(subject.has_others_beside_it, [*piece.collections, *columns]))
            )
            if not subject.email:  # An email shows its kind by itself.
                self._redactor.learn_from(piece.value, OPENED)

    def finding(self) -> Finding:
        subject, known = self._subject, [*self._known, *_detected(self._redactor)]
        kinds = subject.kinds_in(known, otherwise=self._kinds)
        has_others = self._has_others or subject.has_others_in_detected(known, kinds)
        return Finding(max(self._match, subject.in_detected(known)), has_others=has_others, kinds=kinds)


def may_hold(subject: Subject, values: Iterable[object]) -> bool:
    """Tell whether the values may hold the subject. This is much quicker than a `SubjectMatcher`.

    It is True wherever that could find a match.
    """
    return any(_may_be_in(subject, piece) for value in values for piece in pieces_of(value))


def _may_be_in(subject: Subject, piece: Piece) -> bool:
    return subject.may_be_in(piece.text) or bool(piece.binary and subject.in_binary(piece.binary))


def match_of_name(subject: Subject, name: str) -> Match:
    """Return how well an id or a namespace's name matches the subject."""
    return max(subject.in_id(name), subject.in_detected(_detected_in(name)))


def match_of_tags(subject: Subject, tags: Mapping[str, str]) -> Match:
    ids = [(value, "USER_ID") for name, value in tags.items() if hint_of(name) == "USER_ID"]
    return max(subject.in_detected([*ids, *_detected_in(tags)]), subject.in_text("\0".join(tags.values())))


def is_in_redis(backend: Backend, ref: str, subject: Subject) -> bool:
    """Tell whether what the agent has not flushed, or its events, may hold the subject."""
    try:
        return bool(_reading(backend, ref, lambda contents, _: may_hold(subject, contents.unstored_values())))
    except UnreadableState:
        return True  # `examine` says what is wrong.


def search(backend: Backend, ref: str, subject: Subject) -> Finding | None:
    """Examine an agent or log, unless a quick look shows that it cannot hold the subject.

    Then return None.
    """

    def look(contents: Contents, manifest: Manifest) -> bool:
        return bool(subject.in_id(manifest.id)) or may_hold(subject, contents.values())

    with contextlib.suppress(UnreadableState):
        if _reading(backend, ref, look) is False:
            return None
    return examine(backend, ref, subject)


def examine(backend: Backend, ref: str, subject: Subject, kinds: Collection[str] = ()) -> Finding:
    """Read all of an agent or log, and return what it holds of the subject and of other people."""
    matcher, named, is_detached = SubjectMatcher(subject, kinds), Match.NONE, False

    def read(contents: Contents, manifest: Manifest) -> Finding:
        nonlocal named, is_detached
        named, is_detached = _match_of_names(subject, manifest, contents.is_log), manifest.detached
        matcher.learn(contents.detected())
        for value in contents.values() if named is not Match.CERTAIN else ():
            # A framework's bytes run into the emails in them, and the record has those anyway.
            matcher.read(value, others_in_binary=not contents.is_log)
        finding = matcher.finding()
        finding.has_others |= contents.is_log and manifest.tags["name"].startswith("app/")
        return finding

    try:
        finding = _reading(backend, ref, read) or _examine_headless(backend.agent(ref), subject)
    except UnreadableState as error:
        finding = matcher.finding()
        finding.unreadable = _why_unreadable(error)
    finding.match, finding.named, finding.is_detached = max(finding.match, named), named, is_detached
    return finding


def emails_held(backend: Backend, ref: str) -> set[str]:
    """Return the emails that a search would find in an agent or log. This may raise `UnreadableState`."""

    def read(contents: Contents, manifest: Manifest) -> set[str]:
        pieces = (piece for value in contents.values() for piece in pieces_of(value))
        return emails_in_id(manifest.id).union(*(emails_in(f"{one.text}\0{one.binary}") for one in pieces))

    return _reading(backend, ref, read) or set()


def _reading(backend: Backend, ref: str, read: Callable[[Contents, Manifest], T]) -> T | None:
    """Call `read` with an agent's contents, and again if they change meanwhile.

    Return None if it has no head, or has a tombstone.
    """
    stored = backend.agent(ref)
    for _ in range(_TRIES):
        unstored = read_unflushed(backend.cache.scripts, ref)
        if (current := stored.read_head(or_log=True)) is None:
            return None
        try:
            return read(Contents(stored, current.head, unstored), current.manifest)
        except CorruptState:  # A flush may have moved or dropped what this was reading.
            is_same = read_even_if_damaged(stored)[1] == current.etag
            if is_same and read_unflushed(backend.cache.scripts, ref).manifest == unstored.manifest:
                raise
    raise _KeptChanging


def _why_unreadable(error: UnreadableState) -> str:
    if isinstance(error, _KeptChanging):
        return "it kept changing during the search, so pause it"
    return "a newer version stored it" if isinstance(error, NewerFormat) else "it is damaged"


def _examine_headless(stored: StoredAgent, subject: Subject) -> Finding:
    """Examine an agent that has no head, or whose tombstone may have kept its record."""
    found, _ = stored.read_summary_or_tombstone()
    if found is None and next(stored.store.children(f"{stored.folder}/packs"), None):
        return Finding(unreadable=_HEADLESS)
    if not (isinstance(found, Tombstone) and found.summary):
        return Finding()
    matcher = SubjectMatcher(subject)
    for value in kept_record(stored, found.summary):
        matcher.read(Mixed(value))
    return Finding(matcher.finding().match)


def _match_of_names(subject: Subject, manifest: Manifest, is_log: bool) -> Match:
    match = match_of_name(subject, manifest.id)
    if is_log:
        scope, *parts = manifest.tags["name"].split("/")
        users = parts[1:2] if scope in ("session", "user") else []  # These are ADK's.
        return max(match, subject.in_detected([(unquote(user), "USER_ID") for user in users]))
    return max(match, match_of_tags(subject, manifest.tags))


def _detected_in(value: object) -> Known:
    (redactor := new_learner()).learn_from(value)
    return _detected(redactor)


def _detected(redactor: Redactor) -> Known:
    return [*known_in_vault(json.loads(redactor.vault())), *redactor.take_subjects()]
