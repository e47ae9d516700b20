"""Give each personal value a stable token, and find the value again in other text."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ahocorasick_rs import AhoCorasick, Implementation

from hibernate.redact.annotations import PERSONAL
from hibernate.redact.characters import is_in_word, lowercase
from hibernate.redact.encodings import plain_spelling
from hibernate.redact.seals import KEY_ENTRY, new_key
from hibernate.redact.spans import Span, span_from

Known = Sequence[tuple[str, str]]  # Personal values, each with its kind.

MAX_SEARCHED_CHARACTERS = 10_000
MAX_AMBIGUOUS_DIGITS = 4

# Many people share each of these, so none says whose data an agent holds.
NO_SUBJECT = frozenset(("NAME", "ADDRESS", "POSTCODE", "DOB", "CARD_LAST4", "CVV", "SECRET", "IP", PERSONAL))
_NAME_PART = re.compile(r"[^\W\d_]{2,}")
_FEW_TERMS = 32
_FLAGS = ("True", "False")
_TITLES = {"Mr", "Mrs", "Ms", "Miss", "Dr", "Prof", "Jr", "Sr", "The"}
_ESCAPE_BEFORE = re.compile(r"(\\[nrt]|%[\dA-F]{2})\Z")
_NUMBER_BEFORE = re.compile(r"(\d[.:/-]|[\da-f]{4}-|[$\u20ac\u00a3]|\.[a-z]{1,4}:|, line )\Z")
_NUMBER_AFTER = re.compile(r"[.:/-]\d")


class Learned(NamedTuple):
    """What a vault searched for at some time, in terms of the tokens that it saves."""

    tokens: int = 0  # It had learned the values of this many, the oldest first.
    other_kinds: Known = ()  # It had also learned these values as a kind that their tokens do not show.


class Vault:
    """The personal values that are known, each with its token. `saved` is from `to_bytes`."""

    def __init__(self, saved: bytes | None = None, learned: Learned | None = None) -> None:
        """`learned` is from an earlier vault. `first_revision` is then the one that knew only that much."""
        self._tokens: dict[str, str] = {}
        self._unsaved: dict[str, str] = {}
        self._subjects: set[tuple[str, str]] = set()
        self._new_subjects: list[tuple[str, str]] = []
        self._counts: Counter[str] = Counter()
        self._kinds: dict[str, str] = {}  # The kind of each search term, in lower case.
        self._capitalised_only: set[str] = set()
        self._searchers: list[tuple[list[str], AhoCorasick]] = []
        self._new_terms: list[str] = []
        self._saved: tuple[object, bytes] = (0, None), b"{}"
        self._changed_terms: list[str] = []  # One for each revision.
        self._since: tuple[int, int, AhoCorasick] | None = None
        self._other_kinds: dict[tuple[str, str], None] = {}
        self._tokens_learned = 0
        self.revision = 0  # This changes whenever `find` may give a new answer.
        known, learned = [], learned or Learned()
        values = json.loads(saved or b"{}")
        self._key: str | None = values.pop(KEY_ENTRY, None)
        for token, value in values.items():
            kind, _, number = token[1:-1].rpartition("_")
            self._tokens[value] = token
            self._counts[kind] = max(self._counts[kind], int(number))
            known.append((value, kind))
        for value, kind in (*known[: learned.tokens], *learned.other_kinds):
            self.learn(value, kind)
        self.first_revision = self.revision
        for value, kind in known[learned.tokens :]:
            self.learn(value, kind)
        self._tokens_learned, self._new_subjects = len(self._tokens), []

    @property
    def learned(self) -> Learned:
        return Learned(self._tokens_learned, list(self._other_kinds))

    @property
    def key(self) -> str:
        """The key that seals withheld texts. It is made on first use, so that most vaults have none."""
        self._key = self._key or new_key()
        return self._key

    def may_find_more(self, text: str, revision: int) -> bool:
        """Tell whether `find` may give more for this text now than it did at an earlier revision."""
        if self._since is None or self._since[:2] != (revision, self.revision):
            self._since = (
                revision,
                self.revision,
                AhoCorasick(self._changed_terms[revision:], implementation=Implementation.ContiguousNFA),
            )
        return bool(self._since[2].find_matches_as_indexes(lowercase(text)))

    def choose(self, text: str, spans: list[Span], is_certain: bool) -> list[Span]:
        """Return the spans whose values belong in this vault. A subclass may take only some."""
        return spans

    def take_subjects(self) -> Known:
        """Return the values that identify a person and have been learned since the last call."""
        subjects, self._new_subjects = self._new_subjects, []
        return subjects

    def has_subject(self, value: str, kind: str) -> bool:
        return (value, kind) in self._subjects

    def hide_unsaved(self, value: str, token: str) -> None:
        """Search for a dropped value too, without keeping it."""
        self._unsaved[value] = token
        self._search_for(value, token[1:].rpartition("_")[0])

    def is_unsaved(self, value: str) -> bool:
        return value in self._unsaved

    def to_bytes(self) -> bytes:
        if self._saved[0] != (state := (len(self._tokens), self._key)):
            key = {KEY_ENTRY: self._key} if self._key else {}
            data = json.dumps(key | {token: value for value, token in self._tokens.items()}).encode()
            self._saved = state, data
        return self._saved[1]

    def token(self, value: str, kind: str) -> str:
        """Return a value's token, making a new one if need be."""
        if value not in self._tokens:
            if value in self._unsaved:
                return self._unsaved[value]
            self._tokens[value] = f"<{kind}_{self._next_number(kind)}>"
            self._add_subject(value, kind)
        return self._tokens[value]

    def _next_number(self, kind: str) -> int:
        self._counts[kind] += 1
        return self._counts[kind]

    def _add_subject(self, value: str, kind: str) -> None:
        if kind not in NO_SUBJECT and (value, kind) not in self._subjects:
            self._subjects.add((value, kind))
            self._new_subjects.append((value, str(kind)))  # Subjects are pickled, and a `Guess` may not be.

    def learn(self, value: str, kind: str) -> None:
        """Give a value a token, and search for it from now on. For a name, search for its parts too."""
        count = len(self._tokens)
        if self.token(value, kind)[1:].rpartition("_")[0] != kind:
            self._other_kinds[value, kind] = None
        if self._tokens_learned == count:  # A token that `token` alone has made is not learned.
            self._tokens_learned = len(self._tokens)
        self._add_subject(value, kind)  # Its token may be of another kind.
        self._search_for(value, kind)
        if (plain := plain_spelling(value)) != value:
            self._search_for(plain, kind)
        if kind == "NAME":
            for part in _NAME_PART.findall(plain):
                if part[0].isupper() and part not in _TITLES:
                    self._search_for(part, kind)

    def find(self, text: str) -> list[Span]:
        """Return the whole-word occurrences of the learned values, in any case. They may overlap."""
        if not self._kinds:
            return []
        if self._new_terms:
            self._add_searcher()
        lower, spans = lowercase(text), []
        for terms, searcher in self._searchers:
            for index, start, end in searcher.find_matches_as_indexes(lower, overlapping=True):
                term = terms[index]
                if term in self._capitalised_only and text[start].islower():
                    continue
                if _is_whole_word(text, start, end):
                    spans.append(span_from((start, end, self._kinds[term])))
        return spans

    def _add_searcher(self) -> None:
        """Build an automaton for the new terms. It absorbs only small ones, to avoid quadratic time."""
        terms, self._new_terms = self._new_terms, []
        while self._searchers and len(self._searchers[-1][0]) <= max(4 * len(terms), _FEW_TERMS):
            terms = self._searchers.pop()[0] + terms
        self._searchers.append((terms, AhoCorasick(terms, implementation=Implementation.ContiguousNFA)))

    def _search_for(self, value: str, kind: str) -> None:
        # A user id of 7 says nothing about any other 7, nor a marked flag about any other.
        if not (2 if kind == "NAME" else 3) <= len(value) <= MAX_SEARCHED_CHARACTERS or value in _FLAGS:
            return
        term = lowercase(value)
        # Will Brown must not hide every "will" and "brown".
        capitalised = value.isalpha() and value[0].isupper() and kind != "SECRET"
        if term not in self._kinds:
            self._kinds[term] = str(kind)
            self._new_terms.append(term)
            self._note_change(term)
            if capitalised:
                self._capitalised_only.add(term)
        elif not capitalised and term in self._capitalised_only:
            self._capitalised_only.remove(term)
            self._note_change(term)

    def _note_change(self, term: str) -> None:
        self._changed_terms.append(term)
        self.revision += 1


def known_in_vault(values: Mapping[str, str]) -> Known:
    """Return each value of a parsed vault, with the kind of its token."""
    return [(value, token[1:].rpartition("_")[0]) for token, value in values.items() if token != KEY_ENTRY]


def is_ambiguous(value: str) -> bool:
    """Tell whether a value is a number so short that the same digits often mean something else."""
    return len(value) <= MAX_AMBIGUOUS_DIGITS and value.isdigit()


def _is_whole_word(text: str, start: int, end: int) -> bool:
    if is_in_word(text[end : end + 1]) and is_in_word(text[end - 1]):
        return False
    before = text[max(0, start - 8) : start]
    if is_in_word(before[-1:]) and is_in_word(text[start]) and not _ESCAPE_BEFORE.search(before):
        return False
    if is_ambiguous(text[start:end]):
        return not (_NUMBER_BEFORE.search(before) or _NUMBER_AFTER.match(text, end))
    return True
