"""Make a record in two passes: learn every personal value, then replace each wherever it occurs."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from hibernate.redact.dropping import Dropper
from hibernate.redact.fields import Context, leaves, leaves_in_fields
from hibernate.redact.plain import StandIns, to_plain
from hibernate.redact.reading import Reader, Reading
from hibernate.redact.rules import Rules
from hibernate.redact.saved_readings import SavedReadings, key_of
from hibernate.redact.seals import OPENING, with_seals_opened
from hibernate.redact.tokens import escape
from hibernate.redact.trees import WITHHELD, Marker, Plain
from hibernate.redact.unchanged import Part, ReusingWalk, distinct
from hibernate.redact.vault import Known, Vault

JsonValue: TypeAlias = bool | int | float | str | list["JsonValue"] | dict[str, "JsonValue"] | None

_NO_RULES = Rules()
_FEWEST_CHARACTERS_TO_SAVE = 2048  # Less is quicker to read again.


class Redactor:
    """Replaces personal values with tokens. Pass an earlier redactor's `vault()` to keep its tokens."""

    def __init__(
        self,
        vault: bytes | None = None,
        *,
        rules: Rules = _NO_RULES,
        dropper: Dropper | None = None,
        readings: bytes | None = None,
        withholds: bool = True,
        seals: bool = False,
    ) -> None:
        """Values that `dropper` drops never reach the vault.

        `readings` are what `readings()` gave with this vault, or with an earlier state of it. If it
        `withholds`, a marker stands for each text in a language that is not covered. If it also `seals`, the
        marker holds that text, for `reveal`, and must go through `without_seals` before it is shown.
        """
        self._withholds = withholds
        saved = SavedReadings.from_bytes(readings, rules, withholds) if readings and not dropper else None
        self._rules, self._dropper, self._vault = rules, dropper, Vault(vault, saved and saved.learned)
        self._reader = Reader(rules, self._vault, for_record=True, withholds=withholds, seals=seals)
        self._reader.saved = saved
        self._parts: dict[object, Part] = {}
        self._lasting: list[Reading | Part | None] = []
        self._ambiguous_seen = 0
        self._lock = threading.Lock()

    def record(self, value: object, stand_ins: StandIns | None = None) -> JsonValue:
        """Return any object as redacted JSON data. This never raises: what cannot be read is withheld.

        `stand_ins` says what to walk in place of the instances of some classes. Each is given one, and the
        names of the fields that lead to it.
        """
        with self._lock:
            self._reader.age_cache()
            try:
                return self._redact(to_plain(value, stand_ins))
            finally:
                self._reader.drop_old_cache()

    def record_state(self, once: object, state: Sequence[object], stand_ins: StandIns) -> JsonValue:
        """Return the record of `[once, *state]`, and remember the state, to redo only what has changed.

        What is dropped depends on the rest of the state, so nothing is remembered with a dropper.
        """
        if self._dropper:
            return self.record([once, *state], stand_ins)
        with self._lock:
            self._reader.age_cache()
            try:
                once, walk = to_plain(once, stand_ins), ReusingWalk(stand_ins, self._parts)
                rest = walk.visit(list(state), 0)
                self._parts, questions = walk.parts, dict[str, str]()
                parts = {id(part.tree): part for part in walk.parts.values()}
                first = self._read(once, "", "", questions, {})
                self._lasting = self._read(rest, "", "", questions, parts)
                written = self._write(once, iter(first), {}), self._write(rest, iter(self._lasting), parts)
                assert isinstance(written[1], list)
                return [written[0], *written[1]]
            except Exception as error:
                self._parts, self._lasting = {}, []
                return self._withhold_for(error)
            finally:
                self._reader.drop_old_cache()

    def readings(self) -> bytes | None:
        """Return what lets a later redactor skip the texts of the last state, or None if they are few.

        This may make tokens, so call it before `vault`. Store it only sealed, as the vault is.
        """
        with self._lock:
            readings = [one for one in distinct(self._lasting).values() if one.is_whole]
            self._parts, self._lasting = {}, []  # Only a resting agent is asked, and these are large.
            if sum(len(one.text) for one in readings) < _FEWEST_CHARACTERS_TO_SAVE:
                return None
            learned, texts, languages = self._vault.learned, {}, {}
            for one in readings:
                replaced = self._reader.replace(one)
                if one.revision == self._vault.revision:  # Otherwise a detector failed on reading it again.
                    texts[key := key_of(one.text, one.hint)] = "" if replaced == one.text else replaced
                    if one.language:
                        languages[key] = one.language
            return SavedReadings(learned, texts, languages).to_bytes(self._rules, self._withholds)

    def text(self, text: str) -> str:
        """Return a text redacted. JSON stays valid, and keeps its layout."""
        with self._lock:
            return str(self._redact(text))

    def replacements(self, text: str, *, only_tokens: bool = False) -> list[tuple[int, int, str]]:
        """Return the ranges of a text that redaction changes, in order, each with what takes its place.

        With `only_tokens`, nothing is withheld for its language.
        """
        with self._lock:
            return self._reader.replacements(self._reader.read(text, ""), only_tokens)

    def vault(self) -> bytes:
        """Return a JSON map of tokens to values. It holds the personal data, so store it only sealed."""
        with self._lock:
            return self._vault.to_bytes()

    def opened(self, redacted: str) -> str:
        """Return a text that this has redacted, with what was withheld from it. Its tokens stay."""
        with self._lock:
            return with_seals_opened(redacted, self._vault.key) if OPENING in redacted else redacted

    def take_subjects(self) -> Known:
        """Return the emails, phone numbers and ids that have been learned since the last call."""
        with self._lock:
            return self._vault.take_subjects()

    def has_subject(self, value: str, kind: str) -> bool:
        """Tell whether `take_subjects` gives this value, or gave it to whoever made the vault."""
        with self._lock:
            return self._vault.has_subject(value, kind)

    def take_failures(self) -> list[str]:
        """Return the reasons for which values have been withheld since the last call."""
        with self._lock:
            failures, self._reader.failures = sorted(self._reader.failures), set()
            return failures

    def known_in(self, value: object, stand_ins: StandIns | None = None) -> Known:
        """Return each known personal value that occurs in `value`."""
        texts = {str(leaf) for leaf, _ in leaves(to_plain(value, stand_ins)) if not isinstance(leaf, Marker)}
        with self._lock:
            found = ((text[start:end], kind) for text in texts for start, end, kind in self._vault.find(text))
            return sorted({(known, kind) for known, kind in found if not self._vault.is_unsaved(known)})

    def learn(self, known: Known) -> None:
        """Add values that are known to be personal, so that they are hidden wherever they occur."""
        with self._lock:
            for value, kind in known:
                self._vault.learn(value, kind)

    def learn_from(self, value: object, stand_ins: StandIns | None = None) -> None:
        """Learn the personal values in an object, as `record` does, without making a record."""
        tree = to_plain(value, stand_ins)
        with self._lock:
            self._reader.read_tree(self._without_dropped(tree))

    def _without_dropped(self, tree: Plain) -> Plain:
        if self._dropper:
            tree = self._dropper.tree(tree)
            for value, token in self._dropper.ambiguous_values(skip=self._ambiguous_seen):
                self._ambiguous_seen += 1
                self._vault.hide_unsaved(value, token)
        return tree

    def _redact(self, tree: Plain) -> JsonValue:
        try:
            tree = self._without_dropped(tree)
            return self._write(tree, iter(self._read(tree, "", "", {}, {})), {})
        except Exception as error:
            return self._withhold_for(error)

    def _withhold_for(self, error: Exception) -> str:
        self._reader.failures.add(f"the walk raised {type(error).__name__}")
        return str(WITHHELD)

    def _read(
        self,
        tree: Plain,
        context: Context,
        field: str | None,
        questions: dict[str, str],
        parts: Mapping[int, Part],
    ) -> list[Any]:
        """Return a reading or None for each key and scalar. Each of `parts` stands for those inside it."""
        read = self._reader.read_in_field
        return [
            self._read_part(parts[id(leaf)], hint, name, questions, parts)
            if id(leaf) in parts
            else read(leaf, hint, name, questions)
            for leaf, hint, name in leaves_in_fields(tree, context, field, self._reader.marks, parts)
        ]

    def _read_part(
        self,
        part: Part,
        context: Context,
        field: str | None,
        questions: dict[str, str],
        parts: Mapping[int, Part],
    ) -> Part:
        if part.setting == (setting := (context, field, dict(questions))):
            questions.clear()
            questions.update(part.questions)
            self._reader.keep(part.distinct)
        else:
            part.readings = self._read(part.tree, context, field, questions, parts)
            part.distinct = distinct(part.readings)
            part.setting = setting if all(one.is_whole for one in part.distinct.values()) else None
            part.questions, part.revision = dict(questions), -1
        return part

    def _write(self, tree: Plain, readings: Iterator[Any], parts: Mapping[int, Part]) -> JsonValue:
        """Return a tree redacted. It takes what `_read` gave for it."""
        if isinstance(tree, (list, tuple)):
            if id(tree) in parts:
                return self._write_part(next(readings), parts)
            return self._write_items(tree, readings, parts)
        if (reading := next(readings)) is None:
            return escape(str(tree)) if isinstance(tree, Marker) else tree
        redacted = self._reader.replace(reading)
        is_harmless_number = not isinstance(tree, str) and "<" not in redacted
        return tree if is_harmless_number else redacted

    def _write_items(self, tree: Plain, readings: Iterator[Any], parts: Mapping[int, Part]) -> JsonValue:
        write = self._write
        if isinstance(tree, list):
            return [write(item, readings, parts) for item in tree]
        assert isinstance(tree, tuple)
        return keep_every_key(
            [(str(write(key, readings, parts)), write(item, readings, parts)) for key, item in tree]
        )

    def _write_part(self, part: Part, parts: Mapping[int, Part]) -> JsonValue:
        if part.revision != self._vault.revision:
            part.redacted = self._write_items(part.tree, iter(part.readings), parts)
            is_current = all(one.revision == self._vault.revision for one in part.distinct.values())
            part.revision = self._vault.revision if is_current else -1
        redacted: JsonValue = part.redacted
        return redacted


def keep_every_key(pairs: list[tuple[str, JsonValue]]) -> dict[str, JsonValue]:
    """Return pairs as a dict, with " #2" and so on added to repeated keys."""
    if len(written := dict(pairs)) == len(pairs):
        return written
    written = {}
    repeats: Counter[str] = Counter()
    for key, item in pairs:
        unique = key
        while unique in written:
            repeats[key] += 1
            unique = f"{key} #{repeats[key] + 1}"
        written[unique] = item
    return written
