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
from hibernate.storage.notes.namespace import Current, Namespace, at_once, notebook_ref, notebook_refs
from hibernate.storage.notes.pages import Entry
from hibernate.storage.notes.sweep import clear_remains
from hibernate.storage.notes.transaction import Transaction
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.objects.interface import Store

Verdict = Literal["erase", "clear source", "shared", "stay"] | Match  # A `Match` is only possible.


@dataclass
class Held:
    """What one namespace has of a person. Its name and its notes' keys are redacted."""

    ref: str
    namespace: str | None = None  # None if it cannot be read.
    whole: bool = False  # The namespace is theirs.
    keys: list[str] = field(default_factory=list)  # Of the notes to erase,
    sources: list[str] = field(default_factory=list)  # of those that only lose their source,
    shared: list[str] = field(default_factory=list)  # and of those that are left.
    possible: list[str] = field(default_factory=list)
    match: Match = Match.NONE  # The surest of those that are possible.
    damaged: bool = False

    @property
    def changes(self) -> bool:
        return self.whole or (bool(self.keys or self.sources) and not self.damaged)


class NoteSearch:
    def __init__(
        self, store: Store, keys: Keys, subject: Subject, confirmed: Collection[str], shared: Collection[str]
    ) -> None:
        """`confirmed`, `shared`: the refs of namespaces whose possible or shared matches are to go."""
        self._store, self._keys, self._subject = store, keys, subject
        self._confirmed, self._shared = {*confirmed, *shared}, shared
        self.searched = 0

    def find(self) -> list[Held]:
        """With the namespaces that are too damaged to tell."""
        refs = list(notebook_refs(self._store))
        self.searched = len(refs)
        return list(filter(None, at_once(lambda ref: self._search(self._book(ref)), refs)))

    def erase(self, found: list[Held], now_ms: int) -> None:
        """Safe to repeat. Old versions go in every namespace: a replaced note may have named them."""
        for held in found:
            if held.changes:
                self._remove(self._book(held.ref), held.whole, now_ms)
        damaged = {held.ref for held in found if held.damaged and not held.whole}
        refs = [ref for ref in notebook_refs(self._store) if ref not in damaged]
        at_once(lambda ref: clear_remains(self._book(ref)), refs)

    def _book(self, ref: str) -> Namespace:
        return Namespace(self._store, self._keys, ref)

    def _search(self, book: Namespace) -> Held | None:
        subject = self._subject
        held = Held(book.ref, whole=book.ref == notebook_ref(book.keys, subject.value))

        def read(current: Current) -> None:
            nonlocal held
            head = current.head
            is_named = bool(head.pages) and subject.may_be_in_id(head.namespace)
            named = match_of_name(subject, head.namespace) if is_named else Match.NONE
            held = Held(book.ref, whole=self._is_sure(book, named))
            lists = {"erase": held.keys, "clear source": held.sources, "shared": held.shared}
            for entry in (entry for page in book.contents(current, head.pages) for entry in page.entries):
                verdict = "erase" if held.whole else self._judge(book, entry)
                if named and verdict == "stay":
                    verdict = named
                if isinstance(verdict, Match):
                    held.match = max(held.match, verdict)
                if verdict != "stay":
                    key = str(json.loads(entry.record)["key"])
                    (held.possible if isinstance(verdict, Match) else lists[verdict]).append(key)
            for keys in filter(None, (*lists.values(), held.possible)):
                keys.sort()
                held.namespace = new_redactor().text(head.namespace)

        try:
            book.reading(read)
        except UnreadableState:
            held = Held(book.ref, whole=held.whole, damaged=True)
        return held if held.damaged or held.namespace is not None else None

    def _is_sure(self, book: Namespace, match: Match) -> bool:
        return match is Match.CERTAIN or bool(match and book.ref in self._confirmed)

    def _judge(self, book: Namespace, entry: Entry) -> Verdict:
        subject, source = self._subject, entry.source or ""
        value = Parcel.from_bytes(entry.pickled).data if entry.pickled else entry.text
        if not (may_hold(subject, [(entry.key, entry.category, value)]) or subject.may_be_in_id(source)):
            return "stay"
        # A source that is an agent's id says who wrote the note last, and not whom it is about.
        writer = StoredAgent(self._store, self._keys, self._keys.ref(source))
        is_writer = bool(source) and exists(writer)
        names = [entry.key, *([] if is_writer else [source])]
        judge = SubjectMatcher(subject)
        judge.learn(_without_source(entry).known if is_writer else entry.known)
        judge.read(Mixed((names[1:], entry.category, {entry.key: value})))
        finding, named = judge.finding(), max(match_of_name(subject, name) for name in names)
        if self._is_sure(book, match := max(finding.match, named)):
            is_shared = finding.has_others and not (subject.in_id(entry.key) or book.ref in self._shared)
            return "shared" if is_shared else "erase"
        if is_writer and (in_source := match_of_name(subject, source)):
            head, _ = read_even_if_damaged(writer)
            if in_source is Match.CERTAIN or (isinstance(head, Tombstone) and head.erased):
                return "clear source"
        return match or "stay"

    def _remove(self, book: Namespace, is_whole: bool, now_ms: int) -> None:
        def remove(edit: Edit) -> None:
            if is_whole:
                return edit.remove_all()
            for entry in edit.entries():
                if (verdict := self._judge(book, entry)) == "erase":
                    edit.remove(entry)
                elif verdict == "clear source":
                    edit.set(_without_source(entry))
            return None

        try:
            Transaction(book, remove).apply()
        except CorruptState:
            if not is_whole:
                raise
            # Damage must not keep a person's data. Its counts are lost, and none can have passed the clock's.
            stored = book.store.get(book.head_object)
            empty = book.seal_head(NotesHead(generation=now_ms, floor=now_ms, highest=now_ms))
            if not book.store.put(book.head_object, empty, replacing=stored.etag if stored else None):
                self._remove(book, is_whole, now_ms)


def _without_source(entry: Entry) -> Entry:
    rest, source = f"{entry.key}\0{entry.category}\0{entry.text}", entry.source or ""
    known = tuple(one for one in entry.known if one[0] in rest or one[0] not in source)
    record = json.dumps(json.loads(entry.record) | {"source": None}).encode()
    return entry._replace(source=None, known=known, record=record)
