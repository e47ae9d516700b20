"""Check a value against what the name of its field suggests."""

import re

from hibernate.redact.annotations import PERSONAL
from hibernate.redact.characters import as_ascii, without_accents
from hibernate.redact.field_names import (
    BARE_NAME,
    CERTAIN,
    MAX_NAME_CHARACTERS,
    MEASURE,
    PERSON,
    SOME_NUMBER,
    TOKEN,
    UNREAD,
)
from hibernate.redact.spans import Guess
from hibernate.redact.words import class_of

_NO_VALUE = {"none", "null", "na", "n/a", "unknown", "true", "false", "yes", "redacted"}
_NO_VALUE |= {"str", "string", "user", "assistant", "system"}  # Types, and the roles in a chat.
_PLACEHOLDER = re.compile(
    r"\W*+(?i:|none|null|redacted)\W*+|(<~?\w+>[\s,]*+)++|"
    r"\$?\{\{?[ \w.]*+\}\}?|(%\(?\w*?\)?[sr]\W?){1,4}|\$[A-Z_]++"
)
_SHORT_WITH_DIGIT = r"(?=\D{0,63}\d).{1,64}$"
_CODE = r"(?=(\D{0,30}\d){3})(?!\d{4}-\d\d-\d\d(T|$))\S{1,40}( \S{1,12}){0,8}$"
_MASKED_DIGITS = r"(?=\D{0,30}\d)[\d*xX#\u2022 .-]"
# For each hint, the kinds that its value may have. The first whose pattern matches is taken.
_EVIDENCE: dict[str, dict[str, str]] = {
    "EMAIL": {"EMAIL": r"\S{1,64}(@|%40| at )\S++( dot \S++)*+$"},
    "PHONE": {"PHONE": r"(?=(\D{0,20}\d){5})(?!\d{4}-\d\d-\d\d(T|$))(\w{1,10}: ?)?[+(\d*xX].{4,64}$"},
    "NAME": {"NAME": r"(?!#\d)[^\n]{1,100}$"},
    "ADDRESS": {"ADDRESS": r"(?!\w++://|0x|localhost|\S{1,64}@|[\d.]{7,15}(:\d+)?$)"},
    "POSTCODE": {"POSTCODE": r"(?=\D{0,11}\d)[\w -]{2,12}$"},
    "IP": {"IP": r"(?!127\.|0\.0\.0\.0|::1?$)(?=\w{0,4}[.:])" + _SHORT_WITH_DIGIT},
    "SECRET": {"SECRET": ""},
    TOKEN: {"SECRET": r"(?=\D*+\d)\S{6}|\S{16}"},
    "USER_ID": {"USER_ID": r"[^\s`(]{1,100}( \S{1,10}){0,3}$"},
    "PAYMENT_ID": {"CARD": r"\d(?:[ -]?\d){12,18}$", "PAYMENT_ID": r"(?=\D{0,63}\d|\w{18})\S{1,64}$"},
    "CARD": {
        "CARD": _MASKED_DIGITS + "{4,30}$",
        "GOV_ID": r"[A-Z]{5}\d{4}[A-Z]$",  # India's tax number is a PAN too.
        "PAYMENT_ID": r"(?=\D{0,63}\d|\w{18})[\w-]{6,64}$",
    },
    "CARD_LAST4": {"CARD_LAST4": _MASKED_DIGITS + "{2,20}$"},
    "CVV": {"CVV": r"\d{2,4}$", "SECRET": r"\d{5,10}$"},
    "ACCOUNT": {"IBAN": r"[A-Z]{2}\d\d[A-Z\d ]{11,38}$", "ACCOUNT": _CODE},
    "GOV_ID": {"GOV_ID": _CODE},
    UNREAD: {Guess(PERSONAL): r"(?=(\D{0,40}\d){5}|\D{0,40}[A-Z]\D{0,60}[\d A-Z]).{1,200}$"},
    SOME_NUMBER: {
        Guess(
            "USER_ID"
        ): r"(?=(\D{0,8}\d){5})(?!\d{1,4}([-/.])\d\d?\2\d{1,4}|[\d ]+[.,]\d\d?$)[A-Z\d ./-]{5,40}$"
    },
}
_COMPILED = {
    hint: [(kind, re.compile(pattern).match) for kind, pattern in kinds.items()]
    for hint, kinds in _EVIDENCE.items()
}
_DEFAULT = re.compile(_SHORT_WITH_DIGIT).match
_WORDS_ONLY = re.compile(r"[^\W\d_]++(?:[ .,'\u2019^-]++[^\W\d_]++){0,5}\.?")
_ROLE_OR_SOFTWARE = re.compile(
    r"\b(Admin\w*|Anonymous|Unassigned|Guest|Customer|Agent|Bot|Team|Support|Human|Adult|Child|Self|Me|No|"
    r"Other|Default|Inc|Ltd)\b|^.{,2}$"
)
_LETTERS = re.compile(r"[A-Za-z]{2,}")
_HANDLE = re.compile(r"(?=.*[\d_.@-])[\w.:#|@/-]{3,100}")
# These match a string with one letter for the class of each word, as `words` defines them.
_CAPITALISED_NAME = re.compile(r"[gGsP].?$|.?[gs].*|[uS]$|[uSr][uGP].*|u[SGr]$|[gGP].*[gGsSuP]$")
_UNCASED_NAME = re.compile(r"[gs]$|g[^w]|[GPusS][gs]|[GP][GSu]$")


def kind_of(value: str, hint: str) -> str:
    """Return the kind of a whole value, or an empty string if it is not what its hint suggests."""
    if not hint or hint == MEASURE:
        return ""
    if type(hint) is Guess:
        return (kind := kind_of(value, str(hint))) and Guess(kind)
    if hint[0] == CERTAIN:
        return hint[1:] if value.strip() else ""
    value = value.strip()
    if value.lower() in _NO_VALUE if value[:1].isalnum() else _PLACEHOLDER.fullmatch(value):
        return ""
    if hint in (BARE_NAME, PERSON, "USER_ID") and reads_as_name(value):
        # In another script, a name is told from any other words only by its field.
        return "NAME" if value.isascii() or _LETTERS.search(without_accents(value)) else Guess("NAME")
    if hint == BARE_NAME:
        return ""
    if hint == PERSON:
        return _kind_of_person(value)
    if hint not in _COMPILED:
        return hint if _DEFAULT(value) else ""
    for kind, matches in _COMPILED[hint]:
        if matches(value):
            return kind
    return ""


def reads_as_name(value: str) -> bool:
    """Tell whether a value looks like a person's name, as "Grace" does and "Desk Lamp" does not."""
    if len(value) > MAX_NAME_CHARACTERS or not _WORDS_ONLY.fullmatch(value):
        return False
    words = _LETTERS.findall(as_ascii(value))
    if not words:
        return not value.isascii()  # The lexicon knows nothing of a script without case.
    is_identifier = len(words) == 1 and not value.istitle()
    pattern = _UNCASED_NAME if is_identifier or value.islower() or value.isupper() else _CAPITALISED_NAME
    return bool(pattern.match("".join(map(class_of, words))))


def _kind_of_person(value: str) -> str:
    """Return the kind of a value that stands for a person, but does not read as a name."""
    if _HANDLE.fullmatch(value):
        return "EMAIL" if "@" in value[1:] else "USER_ID"
    if len(value) > MAX_NAME_CHARACTERS or not _WORDS_ONLY.fullmatch(value):
        return ""
    classes = [class_of(word) for word in _LETTERS.findall(as_ascii(value))]
    if value.istitle():
        return "NAME" if classes.count("w") < 2 and _ROLE_OR_SOFTWARE.search(value) is None else ""
    return "USER_ID" if classes in (["u"], ["G"], ["S"], ["P"]) else ""
