"""Find and erase a person's notes. It reads every namespace, so it also finds what no detector recognised."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from hibernate.control.erasure.erase import exists, read_even_if_damaged
from hibernate.control.erasure.match import SubjectMatcher, match_of_name, may_hold
from hibernate.errors import CorruptState, UnreadableState
from hibernate.keys.keyring import Keys
from hibernate.model.head import Tombstone
from hibernate.redact.subject import Match, Subject
from hibernate.snapshot.inert import Mixed
from hibernate.snapshot.parcels import Parcel
from hibernate.snapshot.redaction_policy import new_redactor
from hibernate.storage.notes.edit import Edit
from hibernate.storage.notes.head import NotesHead
from hibernate.storage.notes.namespace import Current, Namespace, namespace_ref, namespace_refs
from hibernate.storage.notes.pages import Entry
from hibernate.storage.notes.records import shown_note
from hibernate.storage.notes.sweep import delete_leftovers
from hibernate.storage.notes.transaction import Transaction
from hibernate.storage.parallel import at_once
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.objects.interface import Store

# A `Match` means that the note is only possibly the person's.
Verdict = Literal["erase", "clear source", "shared", "stay"] | Match


@dataclass
class NotesFound:
    """What one namespace has of a person. Its name and its notes' keys are redacted."""

    ref: str
    namespace: str | None = None  # None if it cannot be read.
    whole: bool = False  # The namespace is theirs.
    keys: list[str] = field(default_factory=list)  # The keys of the notes to erase.
    sources: list[str] = field(default_factory=list)  # The keys of the notes that only lose their source.
    # The keys of the notes that are left, since they hold other people too.
    shared: list[str] = field(default_factory=list)
    possible: list[str] = field(default_factory=list)
    match: Match = Match.NONE  # The surest of those that are possible.
    damaged: bool = False

    @property
    def changes(self) -> bool:
        return self.whole or (bool(self.keys or self.sources) and not self.damaged)


class NoteSearch:
    """Finds and erases one person's notes."""

    def __init__(
        self, store: Store, keys: Keys, subject: Subject, confirmed: Collection[str], shared: Collection[str]
    ) -> None:
        """Prepare a search.

        `confirmed` and `shared` have the refs of the namespaces whose possible or shared matches are to be
        erased.
        """
        self._store, self._keys, self._subject = store, keys, subject
        self._confirmed, self._shared = {*confirmed, *shared}, shared
        self.searched = 0

    def find(self) -> list[NotesFound]:
        """Return what each namespace has of the person, and the namespaces that are too damaged to tell."""
        refs = list(namespace_refs(self._store))
        self.searched = len(refs)
        return list(filter(None, at_once(lambda ref: self._search(self._open(ref)), refs)))

    def erase(self, found: list[NotesFound], now_ms: int) -> None:
        """Erase what `find` returned. This is safe to repeat.

        Old versions are deleted in every namespace, since a replaced note may have named the person.
        """
        for held in found:
            if held.changes:
                self._remove(self._open(held.ref), held.whole, now_ms)
        damaged = {held.ref for held in found if held.damaged and not held.whole}
        refs = [ref for ref in namespace_refs(self._store) if ref not in damaged]
        at_once(lambda ref: delete_leftovers(self._open(ref)), refs)

    def _open(self, ref: str) -> Namespace:
        return Namespace(self._store, self._keys, ref)

    def _search(self, namespace: Namespace) -> NotesFound | None:
        subject = self._subject
        held = NotesFound(namespace.ref, whole=namespace.ref == namespace_ref(namespace.keys, subject.value))

        def read(current: Current) -> None:
            nonlocal held
            head = current.head
            is_named = bool(head.pages) and subject.may_be_in_id(head.namespace)
            named = match_of_name(subject, head.namespace) if is_named else Match.NONE
            held = NotesFound(namespace.ref, whole=self._is_sure(namespace, named))
            lists = {"erase": held.keys, "clear source": held.sources, "shared": held.shared}
            for entry in (
                entry for page in namespace.contents(current, head.pages) for entry in page.entries
            ):
                verdict = "erase" if held.whole else self._judge(namespace, entry)
                if named and verdict == "stay":
                    verdict = named
                if isinstance(verdict, Match):
                    held.match = max(held.match, verdict)
                if verdict != "stay":
                    key = str(shown_note(json.loads(entry.record))["key"])
                    (held.possible if isinstance(verdict, Match) else lists[verdict]).append(key)
            for keys in filter(None, (*lists.values(), held.possible)):
                keys.sort()
                held.namespace = new_redactor().text(head.namespace)

        try:
            namespace.reading(read)
        except UnreadableState:
            held = NotesFound(namespace.ref, whole=held.whole, damaged=True)
        return held if held.damaged or held.namespace is not None else None

    def _is_sure(self, namespace: Namespace, match: Match) -> bool:
        return match is Match.CERTAIN or bool(match and namespace.ref in self._confirmed)

    def _judge(self, namespace: Namespace, entry: Entry) -> Verdict:
        """Decide what an erasure is to do with one note."""
        subject, source = self._subject, entry.source or ""
        value = Parcel.from_bytes(entry.pickled).data if entry.pickled else entry.text
        if not (may_hold(subject, [(entry.key, entry.category, value)]) or subject.may_be_in_id(source)):
            return "stay"
        # A source that is an agent's id says who wrote the note last, and not whom it is about.
        writer = StoredAgent(self._store, self._keys, self._keys.ref(source))
        is_writer = bool(source) and exists(writer)
        names = [entry.key, *([] if is_writer else [source])]
        matcher = SubjectMatcher(subject)
        matcher.learn(_without_source(entry).known if is_writer else entry.known)
        matcher.read(Mixed((names[1:], entry.category, {entry.key: value})))
        finding, named = matcher.finding(), max(match_of_name(subject, name) for name in names)
        if self._is_sure(namespace, match := max(finding.match, named)):
            is_shared = finding.has_others and not (subject.in_id(entry.key) or namespace.ref in self._shared)
            return "shared" if is_shared else "erase"
        if is_writer and (in_source := match_of_name(subject, source)):
            head, _ = read_even_if_damaged(writer)
            if in_source is Match.CERTAIN or (isinstance(head, Tombstone) and head.erased):
                return "clear source"
        return match or "stay"

    def _remove(self, namespace: Namespace, is_whole: bool, now_ms: int) -> None:
        def remove(edit: Edit) -> None:
            if is_whole:
                return edit.remove_all()
            for entry in edit.entries():
                if (verdict := self._judge(namespace, entry)) == "erase":
                    edit.remove(entry)
                elif verdict == "clear source":
                    edit.set(_without_source(entry))
            return None

        try:
            Transaction(namespace, remove).apply()
        except CorruptState:
            if not is_whole:
                raise
            # Damage must not keep a person's data from being erased. The head's counters are lost, so they
            # begin again from the clock, which none of them can have passed.
            stored = namespace.store.get(namespace.head_object)
            empty = namespace.seal_head(NotesHead(generation=now_ms, floor=now_ms, highest=now_ms))
            if not namespace.store.put(
                namespace.head_object, empty, replacing=stored.etag if stored else None
            ):
                self._remove(namespace, is_whole, now_ms)


def _without_source(entry: Entry) -> Entry:
    rest, source = f"{entry.key}\0{entry.category}\0{entry.text}", entry.source or ""
    known = tuple(one for one in entry.known if one[0] in rest or one[0] not in source)
    record = json.dumps(json.loads(entry.record) | {"source": None}).encode()
    return entry._replace(source=None, known=known, record=record)
