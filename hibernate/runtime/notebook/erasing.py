"""Find and erase a person's notes. It reads every namespace, so it also finds what no detector recognised."""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

from hibernate.errors import CorruptState, UnreadableState
from hibernate.redact.vault import NO_SUBJECT, Known, is_ambiguous
from hibernate.runtime.keys import Keys
from hibernate.runtime.notebook.book import Current, Notebook, at_once, notebook_ref, notebook_refs
from hibernate.runtime.notebook.change import Change
from hibernate.runtime.notebook.edit import Edit
from hibernate.runtime.notebook.head import NotesHead
from hibernate.runtime.notebook.pages import Entry
from hibernate.runtime.notebook.sweeping import clear_remains
from hibernate.runtime.privacy import new_redactor
from hibernate.runtime.storage.subjects import comparable, comparable_forms
from hibernate.store.interface import Store

_SHORTEST_SEARCHED = 3
# Thai, Lao, kana, Han and Hangul, which put no space between an id and the next letter.
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\[nrt"/\\])+')


class Held(NamedTuple):
    """What one namespace has of a person."""

    ref: str
    namespace: str | None  # Redacted. None if it cannot be read.
    whole: bool  # The namespace is theirs.
    keys: list[str]  # Redacted.
    damaged: bool = False


class Subject:
    def __init__(self, value: str) -> None:
        self.value, self._forms = value.strip(), comparable_forms(value)
        is_telling = len(self.value) >= _SHORTEST_SEARCHED and not is_ambiguous(self.value)
        self._word = _as_a_word(self.value) if is_telling else None

    def owns(self, namespace: str) -> bool:
        if self._is_in([namespace], "", ()):
            return True
        redactor = new_redactor()
        redactor.text(namespace)
        return self._is_in([], "", redactor.take_subjects())

    def is_in(self, entry: Entry) -> bool:
        return self._is_in(filter(None, (entry.key, entry.source, entry.category)), entry.text, entry.known)

    def _is_in(self, names: Iterable[str], text: str, known: Known) -> bool:
        names = list(names)
        return (
            self.value in names
            or any(kind not in NO_SUBJECT and comparable(one, kind) in self._forms for one, kind in known)
            or bool(self._word and any(map(self._word.search, (*names, *{text, _unescaped(text)}))))
        )


def _as_a_word(value: str) -> re.Pattern[str]:
    """cus_4 is not in cus_42, nor ada@a.com in mia.ada@a.com, but cus_4 is in customer-cus_4."""
    joins = ".@+'-" if "@" in value else ".-" if re.search(r"-|^\d", value) else "."
    joins += "@" * ("." in value)  # A domain is not everyone who has an address there.
    letter = r"\w" if re.search(f"[{_UNSPACED}]", value) else rf"[^\W{_UNSPACED}]"
    phrase = r"\s+".join(map(re.escape, value.split()))
    before = rf"(?<!{letter})(?<!{letter}[{re.escape(joins)}])"
    after = rf"(?![-.@]?{letter}|\+[\w.+-]{{0,64}}@\w)"
    return re.compile(before + phrase + after, re.IGNORECASE if "@" in value else 0)


def _unescaped(text: str) -> str:
    """A value is often JSON or a URL, as a tool gave it."""
    return unquote(_JSON_ESCAPES.sub(lambda escapes: str(json.loads(f'"{escapes[0]}"')), text))


def find_notes(store: Store, keys: Keys, subject: Subject) -> list[Held]:
    """With the namespaces that are too damaged to tell."""
    found = at_once(lambda ref: _search(Notebook(store, keys, ref), subject), list(notebook_refs(store)))
    return [held for held in found if held.keys or held.whole or held.damaged]


def erase_notes(store: Store, keys: Keys, subject: Subject, found: list[Held], now_ms: int) -> None:
    """Safe to repeat. Old versions go in every namespace: a note that was replaced may have named them."""
    damaged = {held.ref for held in found if held.damaged and not held.whole}
    for held in found:
        if held.ref not in damaged:
            _remove(Notebook(store, keys, held.ref), subject, held.whole, now_ms)
    refs = [ref for ref in notebook_refs(store) if ref not in damaged]
    at_once(lambda ref: clear_remains(Notebook(store, keys, ref)), refs)


def _search(book: Notebook, subject: Subject) -> Held:
    held = Held(book.ref, None, book.ref == notebook_ref(book.keys, subject.value), [])

    def read(current: Current) -> Held:
        nonlocal held
        head = current.head
        held = held._replace(whole=bool(head.pages) and subject.owns(head.namespace))
        entries = (entry for page in book.contents(current, head.pages) for entry in page.entries)
        if not (entries_held := [entry for entry in entries if held.whole or subject.is_in(entry)]):
            return held
        keys = sorted(str(json.loads(entry.record)["key"]) for entry in entries_held)
        return held._replace(namespace=new_redactor().text(head.namespace), keys=keys)

    try:
        return book.reading(read)
    except UnreadableState:
        return held._replace(damaged=True)


def _remove(book: Notebook, subject: Subject, is_whole: bool, now_ms: int) -> None:
    def remove(edit: Edit) -> None:
        if is_whole:
            return edit.remove_all()
        for entry in filter(subject.is_in, edit.entries()):
            edit.remove(entry)
        return None

    try:
        Change(book, remove).apply()
    except CorruptState:
        if not is_whole:
            raise
        # Damage must not keep a person's data. Its counts are lost, and none can have passed the clock's.
        stored, empty = (
            book.store.get(book.head_object),
            NotesHead(generation=now_ms, floor=now_ms, highest=now_ms),
        )
        if not book.store.put(
            book.head_object, book.seal_head(empty), replacing=stored.etag if stored else None
        ):
            _remove(book, subject, is_whole, now_ms)
