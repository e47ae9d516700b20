"""Make a record in two passes: learn every personal value, then replace each wherever it occurs."""

import threading
from collections import Counter
from collections.abc import Iterator
from typing import TypeAlias

from hibernate.redact.dropping import Dropper
from hibernate.redact.fields import leaves
from hibernate.redact.plain import WITHHELD, Marker, Plain, StandIns, to_plain
from hibernate.redact.reading import Reader, Reading
from hibernate.redact.rules import Rules
from hibernate.redact.tokens import escape
from hibernate.redact.vault import Known, Vault

JsonValue: TypeAlias = bool | int | float | str | list["JsonValue"] | dict[str, "JsonValue"] | None

_NO_RULES = Rules()


class Redactor:
    """Replaces personal values with tokens. Pass an earlier redactor's `vault()` to keep its tokens."""

    def __init__(
        self, vault: bytes | None = None, *, rules: Rules = _NO_RULES, dropper: Dropper | None = None
    ) -> None:
        """Values that `dropper` drops never reach the vault."""
        self._dropper, self._vault = dropper, Vault(vault)
        self._reader = Reader(rules, self._vault, for_record=True)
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

    def text(self, text: str) -> str:
        """Return a text redacted. JSON stays valid, and keeps its layout."""
        with self._lock:
            return str(self._redact(text))

    def vault(self) -> bytes:
        """Return a JSON map of tokens to values. It holds the personal data, so store it only sealed."""
        with self._lock:
            return self._vault.to_bytes()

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
            return self._write(tree, iter(self._reader.read_tree(tree)))
        except Exception as error:
            self._reader.failures.add(f"the walk raised {type(error).__name__}")
            return str(WITHHELD)

    def _write(self, tree: Plain, readings: Iterator[tuple[Plain, Reading | None]]) -> JsonValue:
        """Return a tree redacted. It takes one reading for each key and scalar, in the order of `leaves`."""
        if isinstance(tree, list):
            return [self._write(item, readings) for item in tree]
        if isinstance(tree, tuple):
            return keep_every_key(
                [(str(self._write(key, readings)), self._write(item, readings)) for key, item in tree]
            )
        if (reading := next(readings)[1]) is None:
            return escape(str(tree)) if isinstance(tree, Marker) else tree
        redacted = self._reader.replace(reading)
        is_harmless_number = not isinstance(tree, str) and "<" not in redacted
        return tree if is_harmless_number else redacted


def keep_every_key(pairs: list[tuple[str, JsonValue]]) -> dict[str, JsonValue]:
    """Return pairs as a dict, with " #2" and so on added to repeated keys."""
    written: dict[str, JsonValue] = {}
    repeats: Counter[str] = Counter()
    for key, item in pairs:
        unique = key
        while unique in written:
            repeats[key] += 1
            unique = f"{key} #{repeats[key] + 1}"
        written[unique] = item
    return written
