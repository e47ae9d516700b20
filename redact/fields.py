"""Judge values by the names of the fields that hold them.

A name gives a *hint*: a kind, or one of the vaguer ones below. `kind_of` then checks it against the value.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

from hibernate.redact.plain import TYPE_KEY, Pairs, Plain

BARE_NAME = "bare name"  # of a person or of a thing
PERSON = "person"  # a name, an id or a whole profile
TOKEN = "token"  # a credential, or a piece of a model's output
MEASURE = "measure"  # a count or a price, which may equal a personal number by chance
CERTAIN = "!"  # before a kind: the user has said that all in this field is personal
MAX_NAME_CHARACTERS = 80

Marks = Callable[[str], str]  # The kind that the user has given a field, or "".

_ROLES = (
    "user|customer|cust|client|member|patient|employee|passenger|travell?er|guest|person|people|owner|holder|"
    "cardholder|contact|recipient|sender|author|buyer|payer|payee|beneficiary|subscriber|student|applicant|"
    "spouse|driver|attendee|caller|tenant|assignee|requester"
)
_NAMED_THINGS = (
    "tool|function|func|fn|call|product|model|agent|signal|file|class|module|package|plan|service|company|"
    "organization|org|brand|category|tag|variant|hotel|airline|airport|project|repo|command|metric"
)
_OTHER_THINGS = (
    "item|event|table|column|field|key|type|method|host|domain|bucket|queue|app|task|job|step|city|country|"
    "state|region|bank|store|team|group|role|dir|folder|path|index|db|database|schema|branch|param|var|node"
)
# In English the last word says what a field holds: `billing_email` is an email, `email_count` is not.
_HINT_BY_ENDING = {
    MEASURE: r"^(max|min|num|n|total|number of) .*|count|price|amount|total|cents|cost|balance|size|length|"
    r"limit|quantity|tokens|seconds|ms|port|status|lineno|(prompt|completion) token",
    "EMAIL": r"e ?mail( addr(ess)?)?|mail",
    "IP": r"ip( ?v)?( ?addr(ess)?)?|remote addr",
    "PHONE": r"(tele|cell)?phone(number)?|mobile|cell|tel|fax|msisdn|whatsapp|contact (number|no)",
    "DOB": r"dob|birth ?(date|day|year)?|dateofbirth|born( on| at)?",
    "POSTCODE": r"(zip|post|postal) ?code|zip|postal",
    "CVV": r"cvv|cvc|csc|(security|verification) code",
    "CARD_LAST4": r"last ?four|ending( in)?|card suffix",
    "PAYMENT_ID": r"(payment|card|wallet|billing|paypal|mandate)( method| source)? id|payment method",
    "CARD": r"(credit|debit)? ?card(number)?|cc|pan",
    "IBAN": r"iban",
    "ACCOUNT": r"(account|acct|routing) (number|num|no)|bank account|sort code|routing",
    "SSN": r"ssn|social security",
    "GOV_ID": r"passport( id)?|(national|tax|taxpayer|government|gov|voter) id|national insurance|tin|nino|"
    r"(drivers?|driving|driver s) licen[cs]e|licen[cs]e (number|no|plate)|aadhaa?r|id (number|card)",
    "SECRET": r"pass(word|wd|phrase|code)|pwd|pin( code)?|otp|secret|credential|authorization|cookie|jwt|"
    r"(api|access|secret|private|signing|encryption|license|store|vault) ?key|"
    r"(access|refresh|auth|api|bearer|session|id) ?token",
    TOKEN: r"token",
    "USER_ID": rf"({_ROLES}|account|loyalty) ?(id|uuid|ref|number|no)|user ?name|login|uid|mrn|"
    r"(frequent flyer|membership|loyalty|policy|medical record) (id|number|no)",
    "ADDRESS": r"addr(ess)?|street( name)?|apartment|apt|house (number|no)|(ship|bill|deliver) to",
    "": rf"({_NAMED_THINGS}|{_OTHER_THINGS}) name",
    BARE_NAME: r"^name",
    "NAME": r"(first|last|full|given|family|middle|maiden|sur|fore|nick|f|l)name|\w+ name",
    PERSON: rf"{_ROLES}|(created|approved|signed|requested) by",
}
_ENDINGS = [(hint, re.compile(rf"\b(?:{ending})(?:e?s)?$")) for hint, ending in _HINT_BY_ENDING.items()]
_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_FILLER = re.compile(
    r" (\d+|(number|num|no|value|digit|line)s?|str|text|raw|list|hash|home|work|primary|first|last|"
    r"(on|of|for) \w+)$"
)
_STRUCTURAL = re.compile(
    r"\b(type|kind|brand|source|network|country|state|province|currency|description|title|format|required|"
    r"enum|label|role|at|url|version|provider|scope)( code)?$"
)
_THING = re.compile(rf"\b({_NAMED_THINGS}|tool use|categorie|companie)s?$")
_SIBLING_OF_THING = re.compile(
    r"arguments|args|parameters|input( schema)?|effect|(tool )?call id|price|sku|variants|version|"
    r"(product|item) id|unit price|quantity"
)
_PLACEHOLDER = re.compile(
    r"(?i)\W*+(|none|null|n/?a|unknown|true|false|yes|redacted|str|string|user|assistant|system)\W*+|<\w+>"
)
_DIGIT = re.compile(r"\d")
_SHORT_WITH_DIGIT = re.compile(r"(?=.*\d).{1,64}$")
_EVIDENCE = {
    "EMAIL": re.compile(r"\S{1,64}(@|%40| at )\S++( dot \S++)*$"),
    "PHONE": re.compile(r"(?=(\D*+\d){5}).{5,64}$"),
    "NAME": re.compile(r"[^\n]{1,100}$"),
    "ADDRESS": re.compile(r"(?!\w+://|0x)"),
    "SECRET": re.compile(""),
    "USER_ID": re.compile(r"[^\n]{1,100}$"),
    TOKEN: re.compile(r"(?=.*\d)\S{6}|^\S{16}"),
}
_PROPER_NAME = re.compile(r"[^\W\d_]+(?:[ .,'\u2019-]+[^\W\d_]+){0,4}\.?")
_HANDLE = re.compile(r"[\w.:#|-]{3,}")


def kind_of(value: str, hint: str) -> str:
    """The kind of a whole value, or "" where it is not what its field suggests."""
    if hint.startswith(CERTAIN):
        return hint[1:] if value.strip() else ""
    if hint in ("", MEASURE) or _PLACEHOLDER.fullmatch(value):
        return ""
    if hint in (PERSON, "USER_ID") and _is_proper_name(value):
        return "NAME"
    if hint == PERSON:
        return "USER_ID" if _HANDLE.fullmatch(value) else ""
    kind = "NAME" if hint == BARE_NAME else hint
    if not _EVIDENCE.get(kind, _SHORT_WITH_DIGIT).match(value.strip()):
        return ""
    return "SECRET" if kind == TOKEN else kind


def hint_of(name: str) -> str:
    return _hint_of_words(_words(name))


def words_of(name: str) -> str:
    """`billingEmail`, `billing_email` and `Billing-Email` all give "billing email"."""
    return _words(name)


def leaves(tree: Plain, hint: str = "", marks: Marks | None = None) -> Iterator[tuple[Plain, str]]:
    """Every key and scalar with its hint, in the order in which JSON would write them."""
    pending = [(tree, hint, "")]
    while pending:
        node, hint, parent = pending.pop()
        if isinstance(node, list):
            pending.extend((item, hint, parent) for item in reversed(node))
        elif isinstance(node, tuple):
            for key, item in reversed(node):
                if marks and (kind := marks(key)):
                    pending.append((item, CERTAIN + kind, key))
                elif hint.startswith(CERTAIN):
                    pending.append((item, hint, key))
                else:
                    pending.append((item, _field_hint(key, node, hint, parent), key))
                is_id = hint in (PERSON, "PAYMENT_ID") and len(_DIGIT.findall(key)) > 3
                pending.append((key, hint if is_id else "", ""))
        else:
            yield node, hint


def _is_proper_name(value: str) -> bool:
    if len(value) > MAX_NAME_CHARACTERS or not _PROPER_NAME.fullmatch(value):
        return False
    words = value.split()
    return sum(word[0].isupper() for word in words) > len(words) / 2


def _field_hint(key: str, siblings: Pairs, inherited: str, parent: str) -> str:
    words = _words(key)
    own = _hint_of_words(words)
    if own == BARE_NAME:
        # Looking at the siblings of every `name` in a huge mapping would take quadratic time.
        return "" if inherited != PERSON and _is_thing(siblings[:64], parent) else "NAME"
    if own or inherited in (MEASURE, "EMAIL") or _STRUCTURAL.search(words):
        return own
    if inherited == PERSON:
        return {"id": "USER_ID", "first": "NAME", "last": "NAME"}.get(words, "")
    if words == "id" and not inherited and siblings[0][0] == TYPE_KEY:
        return "USER_ID" if hint_of(str(siblings[0][1])) == PERSON else ""
    return inherited


def _is_thing(fields: Pairs, parent: str) -> bool:
    if any(hint_of(key) in ("EMAIL", "PHONE", "DOB", "SSN", "ADDRESS") for key, _ in fields):
        return False
    types = [item for key, item in fields if key in (TYPE_KEY, "type", "role") and isinstance(item, str)]
    return any(_THING.search(_words(name)) for name in (parent, *types)) or any(
        _SIBLING_OF_THING.fullmatch(_words(key)) for key, _ in fields
    )


def _words(name: str) -> str:
    return _split(name[-MAX_NAME_CHARACTERS:])


@lru_cache(maxsize=4096)
def _split(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower().replace("last 4", "last four")


@lru_cache(maxsize=4096)
def _hint_of_words(words: str) -> str:
    for hint, ending in _ENDINGS:
        # `name_on_card` is a name, whatever follows the preposition.
        if ending.search(words) and not words.startswith("name on "):
            return hint
    shorter = _FILLER.sub("", words)
    return _hint_of_words(shorter) if shorter != words else ""
