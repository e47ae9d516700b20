"""Tell whether a text or a detected value is the person whom an operator has named, and how surely."""

import re
import string
import unicodedata
from collections.abc import Collection, Iterable
from enum import IntEnum

from hibernate.errors import BadArgument
from hibernate.redact.characters import without_surrogates
from hibernate.redact.detection import detect
from hibernate.redact.emails import (
    UNSPACED,
    email_ranges,
    emails_in,
    emails_in_id,
    spellings,
    unescaped,
    with_form_spaces,
)
from hibernate.redact.encodings import narrow, plain_spelling
from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.phones import Phone
from hibernate.redact.rules import Rules
from hibernate.redact.vault import NO_SUBJECT, Known

NUMBER_KINDS = ("PHONE", "CARD", "IBAN", "ACCOUNT", "SSN", "GOV_ID")

_MAX_CHARACTERS, _SHORTEST_ID, _SHORTEST_IN_BINARY = 1000, 4, 6
_SHORTEST_EMAIL_IN_BINARY = 14
_CONTEXT_CHARACTERS = 40
_NAME = lazy(r"[^\W\d_]+(?:(?:[.,]?\s+|['\u2019-])[^\W\d_]+)*\.?")
_NAME_WORD = lazy(r"[^\W\d_]+")
_NUMBER = lazy(r"[\d\W]+")
_PREFIX = lazy(r"([A-Za-z]+[_-])[A-Za-z\d]+|([A-Za-z]+)(\d+)")
_UUID = lazy(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")
_PLUS_AS_SPACE = lazy(r"(?<=[\d)])\+")
_ACCENTS = lazy("[\u0300-\u036f]")
_PUNCTUATION, _NO_WORD = (string.punctuation + string.whitespace).encode(), lazy(r"[^\w\0]+|_")


class Match(IntEnum):
    """How sure a match is, from the least to the most. Any short of `CERTAIN` may be someone else's."""

    NONE = 0
    ONCE_HELD = 1
    BINARY = 2
    PART_OF_ID = 3
    SHORT_ID = 4
    BARE_NUMBER = 5
    NAME = 6
    LETTER_CASE = 7
    NATIONAL_PHONE = 8
    CERTAIN = 9

    @property
    def reason(self) -> str:
        """The reason why this match is in doubt, in words for an operator."""
        return {
            Match.ONCE_HELD: "the index lists it, but the value is no longer in its state",
            Match.BINARY: "the value is only in binary data",
            Match.PART_OF_ID: "the value is only a part of its id or name",
            Match.SHORT_ID: "a short value, which nothing shows to be a person's id",
            Match.BARE_NUMBER: "a bare number, which nothing shows to be a person's id",
            Match.NAME: "only the name matches",
            Match.LETTER_CASE: "the id has another letter case",
            Match.NATIONAL_PHONE: "the phone number matches only without a country code",
        }[self]


class Subject:
    """The email, phone number, id or name by which an operator has named a person."""

    def __init__(self, value: str, rules: Rules) -> None:
        self.value, self._rules = value.strip(), rules
        if not any(map(str.isalnum, value)):
            raise BadArgument("--subject takes an email, a phone number, an id or a name, and this is empty.")
        if len(value) > _MAX_CHARACTERS:
            raise BadArgument(f"--subject takes one value of up to {_MAX_CHARACTERS:,} characters.")
        plain = narrow(unescaped(self.value)).removeprefix("mailto:").strip("<>")
        self.email = plain.casefold() if emails_in(plain) == {plain} else None
        self._phone = Phone.parse(plain_spelling(self.value))
        self._name = _NAME_WORD.findall(_folded(self.value)) if _NAME.fullmatch(self.value) else []
        self._is_number = bool(_NUMBER.fullmatch(self.value))
        self._alphanumeric = _alphanumeric(self.value)
        self._required_text = (
            self._phone.last_digits if self._phone else max(self._name or [self._alphanumeric], key=len)
        )
        self._exactly, self._in_any_case = (re.compile(_whole(self.value), flags) for flags in (0, re.I))
        self._as_name = re.compile(_name_pattern(self._name)) if self._name else None
        self._alike = _pattern_of_alike(self.value)

    @property
    def unverified_match(self) -> Match:
        """The match that the index alone gives. It knows a number's digits, and not its kind."""
        return Match.BARE_NUMBER if self._is_number else Match.CERTAIN

    def may_be_in_id(self, id: str) -> bool:
        return self.may_be_in(id) or bool(self.in_id(id))

    def may_be_in(self, text: str) -> bool:
        """Return False quickly if neither the text nor a value that is detected in it can match."""
        if self.email:
            return self.in_text(text) is Match.CERTAIN
        return any(self._required_text in _alphanumeric(one) for one in spellings(text))

    def in_text(self, text: str) -> Match:
        """Return how surely the subject occurs in a text."""
        if self.email:
            return Match.CERTAIN if self.email in map(str.casefold, emails_in(text)) else Match.NONE
        return max(map(self._in_plain_text, spellings(text)))

    def _in_plain_text(self, text: str) -> Match:
        if self._required_text not in _alphanumeric(text):
            return Match.NONE
        if self._as_name:
            return Match.NAME if self._as_name.search(_folded(text)) else Match.NONE
        found = list(self._phone.find(text)) if self._phone else []
        if any(is_exact for _, is_exact in found):
            return Match.CERTAIN
        if not all(written.isdigit() and self.value.isdigit() for written, _ in found):
            return Match.NATIONAL_PHONE
        if self._is_number:
            return Match.BARE_NUMBER if found or self._exactly.search(text) else Match.NONE
        if not self._in_any_case.search(text):
            return Match.NONE
        if len(self.value) < _SHORTEST_ID:
            return Match.SHORT_ID
        return Match.CERTAIN if self._exactly.search(text) else Match.LETTER_CASE

    def in_binary(self, text: str) -> Match:
        """Return the match in decoded binary data, where a short value may occur by chance and is ignored."""
        return Match.BINARY if len(self.value) >= _SHORTEST_IN_BINARY and self.in_text(text) else Match.NONE

    def in_id(self, id: str) -> Match:
        """Return the match in the id of an agent, thread or namespace, where any mark separates words."""
        if id.strip() == self.value:
            return Match.CERTAIN
        if match := self.in_text(id):
            return match
        if self.email:
            return Match.PART_OF_ID if self.email in map(str.casefold, emails_in_id(id)) else Match.NONE
        words, own = (re.findall(r"[^\W_]+", _folded(one)) for one in (_UUID.sub("", id), self.value))
        is_part = "@" not in id and f" {' '.join(own)} " in f" {' '.join(words)} "
        return Match.PART_OF_ID if is_part else Match.NONE

    def in_detected(self, known: Known) -> Match:
        """Return the best match among values whose kinds are known."""
        names = {" ".join(_words_of_name(value)) for value, kind in known if kind == "NAME"}
        halves = ((self._name[:at], self._name[at:]) for at in range(1, len(self._name)))
        in_two_fields = any({" ".join(first), " ".join(last)} <= names for first, last in halves)
        return max([Match.NAME if in_two_fields else Match.NONE, *(self._match_value(*one) for one in known)])

    def _match_value(self, value: str, kind: str) -> Match:
        value = value.strip()
        if self.email or kind == "EMAIL" or kind in NO_SUBJECT:
            return self.in_text(value)
        return max(self._match_spelling(one, kind) for one in {value, plain_spelling(value)})

    def _match_spelling(self, value: str, kind: str) -> Match:
        if kind == "PHONE" and self._phone:
            is_exact = self._phone.is_exact_in(_PLUS_AS_SPACE.sub(" ", value))
            return Match.NONE if is_exact is None else Match.CERTAIN if is_exact else Match.NATIONAL_PHONE
        if value == self.value or (kind in NUMBER_KINDS and _alphanumeric(value) == self._alphanumeric):
            return Match.CERTAIN
        return Match.LETTER_CASE if value.casefold() == self.value.casefold() else Match.NONE

    def kinds_in(self, known: Known, *, otherwise: Collection[str] = ()) -> set[str]:
        """Return the subject's kinds among the known values, or else `otherwise`, or those it looks like."""
        if self.email:
            return {"EMAIL"}
        if kinds := {
            kind for value, kind in known if self._match_value(value, kind) and self._is_all_of(value)
        }:
            return kinds
        if otherwise:
            return set(otherwise)
        if self._phone:
            return {"PHONE", "USER_ID"} if self.value.isdigit() else {"PHONE"}
        return {"NAME"} if len(self._name) > 1 else {"USER_ID"}

    def _is_all_of(self, value: str) -> bool:
        return bool(self._phone or self._name) or self._alphanumeric in map(
            _alphanumeric, (value, plain_spelling(value))
        )

    def has_others_in_detected(self, known: Known, kinds: Collection[str]) -> bool:
        """Tell whether the known values of these kinds include someone else's."""

        def is_part_of_name(value: str) -> bool:
            return bool(self._name) and set(_words_of_name(value)) <= set(self._name)

        values = (
            (value, kind) for value, kind in known if kind in kinds and not self._match_value(value, kind)
        )
        return any(not (is_part_of_name(value) or self.is_allowed(value)) for value, _ in values)

    def has_others_in_text(self, text: str) -> bool:
        """Tell whether a text has other emails, or other ids with the same prefix."""
        text = narrow(unescaped(with_form_spaces(text) if self.email and "+" not in self.email else text))
        if not self.email:
            return bool(self._alike) and any(map(self._is_another, re.findall(self._alike, text)))
        for start, end in email_ranges(text):
            if text[start:end].casefold() != self.email and not self.is_allowed(text[start:end]):
                # Detection knows that logo@2x.png is nobody's address.
                first = max(start - _CONTEXT_CHARACTERS, 0)
                spans = detect(without_surrogates(text[first:end]).replace("\0", "\n"))
                if any(span.kind == "EMAIL" and first + span.end == end for span in spans):
                    return True
        return False

    def has_others_in_binary(self, text: str) -> bool:
        """Tell whether binary data has others. Short emails do not count, as random bytes hold some."""
        if not self.email:
            return self.has_others_in_text(text)
        return any(
            len(one) >= _SHORTEST_EMAIL_IN_BINARY and self.has_others_in_text(one) for one in emails_in(text)
        )

    def has_others_beside_it(self, items: Iterable[str]) -> bool:
        """Tell whether one list, set or column has both the subject and other values written like it."""
        alike = [item for item in items if _shape(item) == _shape(self.value)]
        is_there = not (self.email or self._name or self._alike) and not all(map(self._is_another, alike))
        return is_there and any(map(self._is_another, alike))

    def _is_another(self, id: str) -> bool:
        return id.casefold() != self.value.casefold() and not self.is_allowed(id)

    def is_allowed(self, value: str) -> bool:
        """Tell whether the user's rules say that a whole value is not personal."""
        return (0, len(value)) in self._rules.allowed_ranges(without_surrogates(value))


def _whole(value: str) -> str:
    """Return a pattern for a value as a whole: cus_4 is in customer-cus_4, but not in cus_42."""
    joins = ".@+'-" if "@" in value else ".-" if re.search(r"-|^\d", value) else "."
    joins += "@" * ("." in value)  # A domain is not everyone who has an address there.
    letter = _letter_beside(value)
    before = rf"(?<!{letter})(?<!{letter}[{re.escape(joins)}])"
    after = rf"(?![-.@]?{letter}|\+[\w.+-]{{0,64}}@\w)"
    return before + r"\s+".join(map(re.escape, value.split())) + after


def _name_pattern(words: list[str]) -> str:
    """Return a pattern for a name outside an email, allowing a middle name or the last name first."""
    # Detection marks off the names in Chinese and Japanese. In other text with no spaces, nothing does.
    name = "".join(words)
    letter = _letter_beside(name if re.search("[\u3040-\u9fff]", name) else "")
    gap = r"(?:[.,]?\s+|['\u2019-])"
    orders = [gap.join(words), gap.join([words[-1], *words[:-1]])]
    if len(words) > 1:
        orders.append(rf"{words[0]}\s+(?:[^\W\d_]+\.?\s+)?{words[-1]}")
    return rf"(?<!{letter})(?<!{letter}[-@])(?:{'|'.join(orders)})(?!-?{letter}|[\w.+-]{{0,64}}@\w)"


def _letter_beside(value: str) -> str:
    return r"\w" if re.search(f"[{UNSPACED}]", value) else rf"[^\W{UNSPACED}]"


def _pattern_of_alike(id: str) -> str:
    """Return a pattern for the ids with the same prefix as this one, or an empty string."""
    if not (parts := _PREFIX.fullmatch(id)) or not any(map(str.isdigit, id)):
        return ""
    body = rf"{parts[1]}(?=[A-Za-z]*\d)[A-Za-z\d]+" if parts[1] else rf"{parts[2]}\d{{{len(parts[3])}}}"
    return rf"(?<![\w.]){body}(?![\w-])"


def _shape(value: str) -> str:
    """Return a key that is equal for ids that are written alike, such as ada_king and bob_ng."""
    letters = r"[^\W_]" if value.isalnum() else r"[^\W_]+"
    return re.sub(letters, "0" if value.isdigit() else "a", value) if len(value) <= _MAX_CHARACTERS else ""


def _words_of_name(name: str) -> list[str]:
    return _NAME_WORD.findall(_folded(plain_spelling(name)))


def _folded(text: str) -> str:
    """Return a text in lower case and without accents."""
    return (
        text.lower() if text.isascii() else _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))
    )


def _alphanumeric(text: str) -> str:
    """Return only a text's letters and digits, in lower case and without accents."""
    if text.isascii():
        return text.encode().translate(None, _PUNCTUATION).lower().decode()
    return _NO_WORD.sub("", _folded(text))
