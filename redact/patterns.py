"""Find personal values in free text: by their shape, after cue words, and after `label:`."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import re2

from hibernate.redact import checks
from hibernate.redact.characters import as_ascii
from hibernate.redact.fields import BARE_NAME, PERSON, TOKEN, hint_of, kind_of
from hibernate.redact.spans import Span, merge

CONTEXT_CHARACTERS = 12
MAX_LABELLED_CHARACTERS = 256


class Rule(NamedTuple):
    """The pattern's one group is the value.

    A rule with a check looks again just after a refused start, so it must match a bounded length.
    """

    kind: str
    pattern: str
    check: Callable[[str, str, str], bool] = checks.always


_NAME_WORD = r"[A-Z](?:'?[A-Za-z])(?:[A-Za-z]|-[A-Za-z])*"
_NEXT_NAME_WORD = rf"(?: (?:[A-Z]\.?|van|von|der|de|del|da|la|bin|al))* {_NAME_WORD}"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_UNIT = r"(?:Suite|Ste|Apt|Apartment|Unit|Flat)\.? #?\d+[A-Za-z]?\b"
_STREET_TYPES = (
    "Street|St|Avenue|Ave|Road|Rd|Boulevard|Blvd|Lane|Ln|Drive|Dr|Court|Ct|Place|Pl|Way|Terrace|Circle|"
    "Parkway|Pkwy|Highway|Hwy|Square|Trail|Crescent|Close|Plaza"
)
_UK_POSTCODE = r"[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}"
_TOWN = r"(?:,? [A-Z][A-Za-z]+){1,5}"
_CODE = r"(?:[A-Z]{1,4}[ -]?)?\d[A-Z\d]{2,20}(?:[ -]\d[A-Z\d]{1,8}){0,6}\b"
_ID = r"[\w-]{0,60}\d[\w-]{0,60}"

# What a value looks like once a cue or a label has said what it is.
_SHAPES = {
    "NAME": rf"{_NAME_WORD}(?:{_NEXT_NAME_WORD}){{0,3}}",
    "DOB": rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|(?:{_MONTH} {_DAY}|{_DAY} (?:of )?{_MONTH}),? \d{{4}}",
    "PHONE": r"\+?\(?\d(?:[ .()-]{0,2}\d){6,14}",
    "POSTCODE": rf"(?:\d{{4,6}}(?:-\d{{4}})?|{_UK_POSTCODE}|[A-Z]\d[A-Z] ?\d[A-Z]\d)\b",
    "CARD": r"\d(?:[ -]?\d){11,18}\b",
    "CARD_LAST4": r"\d{4}\b",
    "CVV": r"\d{3,4}\b",
    "SSN": r"\d{3}[ -]?\d\d[ -]?\d{4}\b",
    "IBAN": _CODE,
    "ACCOUNT": _CODE,
    "GOV_ID": _CODE,
    "USER_ID": _ID,
    "PAYMENT_ID": _ID,
    "ADDRESS": r"\d+[A-Za-z]?,? [A-Z][^\n\"]*[A-Za-z\d]",
    "SECRET": r"[^\s'\"`,;&]{3,127}[^\s'\"`,;&.)]",
}
_GLUE = r"(?i:'s|\b(?:is|was|are|be|number|no|code|id|on|to|at|as|in|with)\b|[\s:#*'\"`(.,-]){1,8}"


def _cued(kind: str, cues: str, check: Callable[[str, str, str], bool] = checks.always) -> Rule:
    return Rule(kind, rf"\b(?i:{cues}){_GLUE}({_SHAPES[kind]})", check)


RULES = (
    Rule("SECRET", r"://[^\s/:@]*:([^\s/@]+)@"),
    Rule("EMAIL", r"(\w(?:[\w.%+-]|'\w)*(?:@|%40)(?:[A-Za-z\d-]+\.)+[A-Za-z]{2,})"),
    Rule("CARD", r"\b([2-6]\d{3}(?:(?:[ -]\d{4}){3}|[ -]\d{6}[ -]\d{4,5}|\d{10,12}))\b", checks.is_card),
    Rule("IBAN", r"\b([A-Z]{2}\d\d(?:[A-Z\d]{11,30}|(?: [A-Z\d]{4}){2,7}(?: \d{1,3})?))\b", checks.is_iban),
    Rule("SSN", r"\b(\d{3}-\d\d-\d{4})\b", checks.is_ssn),
    Rule("PHONE", r"(\+[1-9](?:[ .()-]{0,2}\d){7,14})\b", checks.is_phone),
    Rule("PHONE", r"((?:\b1[ .-])?(?:\(\d{3}\) ?|\b\d{3}[.-])\d{3}[ .-]\d{4})\b", checks.stands_alone),
    Rule("IP", r"\b(\d{1,3}(?:\.\d{1,3}){3})\b", checks.is_ip),
    Rule("IP", r"(?i)\b([\da-f]{4}(?:::?[\da-f]{1,4}){1,7})\b", checks.is_ip),
    Rule("SECRET", r"\b((?:[sr]k[_-]|gh[opsur]_|github_pat_|glpat-|xox[a-z]-|whsec_|hf_)[\w-]{16,})"),
    Rule("SECRET", r"\b((?:AKIA|ASIA)[A-Z\d]{16}|AIza[\w-]{35}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"),
    Rule("SECRET", r"\b(?:Bearer|Authorization: (?:Basic|Token)) ([\w.~+/=-]{11,}[\w=])"),
    Rule("SECRET", r"(-----BEGIN [A-Z ]*PRIVATE KEY-----(?:-?[^-])*(?:-----END [A-Z ]*-----)?)"),
    Rule("USER_ID", r"\b((?:cus|cust|usr|acct)_[A-Za-z]*\d[A-Za-z\d]*|cus_[A-Za-z]{14})\b"),
    Rule("USER_ID", r"\b((?:user|customer|member)[_-]\d{3,})\b"),
    Rule("PAYMENT_ID", r"\b((?:pm|pi|ch|ba|(?:[a-z]{1,12}_)?card)_[A-Za-z\d]{6,40})\b", checks.has_digit),
    Rule("CARD_LAST4", r"(?:\*{4}|[xX]{4})[ -]?(\d{4})\b"),
    Rule(
        "ADDRESS",
        rf"\b(\d{{1,6}}[A-Za-z]? (?:(?:[A-Z][A-Za-z']*\.?|\d+(?:st|nd|rd|th)) ){{1,4}}(?:{_STREET_TYPES})\b"
        rf"(?:\.?,? {_UNIT})?(?:\.?{_TOWN},? (?:\d{{5}}(?:-\d{{4}})?|{_UK_POSTCODE})\b)?)",
    ),
    Rule("ADDRESS", rf"\b({_UNIT}|P\.? ?O\.? Box \d+)"),
    Rule("POSTCODE", r"[a-z], [A-Z]{2},? (\d{5}(?:-\d{4})?)\b"),
    Rule("NAME", rf"\b(?:Mr|Mrs|Ms|Miss|Dr|Prof)\.? ({_SHAPES['NAME']})"),
    Rule("NAME", rf"\b(?:I'm|I am) ({_NAME_WORD}(?:{_NEXT_NAME_WORD}){{1,3}})"),
    Rule(
        "NAME",
        r"\b(?i:(?:my|his|her|their|first|last|full|the) name(?: is|'s| was)|surname is|call me|"
        rf"my (?:wife|husband|partner|son|daughter|mother|father|friend)(?:,| is)?) ({_SHAPES['NAME']})",
    ),
    Rule(
        "NAME",
        r"\b(?:Hi|Hello|Dear|Thanks|Thank you),? ([A-Z][a-z]{1,20}(?: [A-Z][a-z]{1,20})?)[,.!\n]",
        checks.greets_a_person,
    ),
    _cued("DOB", r"born|date of birth|birth ?da(?:te|y)|dob"),
    _cued("PHONE", r"(?:tele)?phone|mobile|cell|tel|fax|(?:call|text|reach) me|my number"),
    _cued("POSTCODE", r"zip(?:code)?|post(?:al)? ?code"),
    _cued("CARD", r"card"),
    _cued("CARD_LAST4", r"end(?:ing|s) (?:in|with)|card ending|last (?:four|4)(?: digits)?"),
    _cued("CVV", r"cvv2?|cvc|security code"),
    _cued("SSN", r"ssn|social security"),
    _cued("IBAN", r"iban"),
    _cued("ACCOUNT", r"bank account|(?:account|acct|routing) (?:number|no)|sort code"),
    _cued("GOV_ID", r"passport|driver'?s? licen[cs]e|(?:tax|national|voter) id|aadhaa?r"),
    _cued("USER_ID", r"(?:user|customer|member|account|patient|employee) (?:id|number)|username"),
    _cued("PAYMENT_ID", r"payment (?:method )?id"),
    Rule("SECRET", r"\b(?i:pass(?:word|code|phrase)|api key)(?: is| was)? ['\"`]([^\s'\"`]+)['\"`]"),
    Rule(
        "SECRET",
        rf"\b(?i:pass(?:word|code)|api key|pin) (?:is|was):? ({_SHAPES['SECRET']})",
        checks.looks_secret,
    ),
)
_LABEL = r"((?:[A-Za-z]+ ){0,2}[A-Za-z][\w-]*)(?:\\?['\"]|\*\*)? ?[:=](?:\*\*)? *"
_QUOTED = r"\\?\"([^\"\\\n]+)\\?\"|'([^'\n]+)'"


def detect(text: str) -> list[Span]:
    """The personal values in `text`: sorted, and not overlapping."""
    view = as_ascii(text)
    spans = [span for rule in _rules_that_match(view) for span in _apply(rule, view)]
    if b":" in view or b"=" in view:
        spans.extend(_labelled(view))
    return merge(spans)


def _rules_that_match(view: bytes) -> list[Rule]:
    """One pass over the text in place of one for each rule."""
    matched = sorted(_rule_set().Match(view) or ())
    # RE2 reports a failed search as no match; the empty pattern, added last, tells the two apart.
    return [RULES[index] for index in matched[:-1]] if matched else list(RULES)


def _apply(rule: Rule, view: bytes) -> Iterator[Span]:
    position = 0
    while match := _compiled(rule.pattern).search(view, position):
        start, end = match.span(1)
        before, after = view[max(0, start - CONTEXT_CHARACTERS) : start], view[end : end + CONTEXT_CHARACTERS]
        if rule.check(match[1].decode(), before.decode(), after.decode()):
            yield Span(start, end, rule.kind)
            position = end
        else:
            position = start + 1


def _labelled(view: bytes) -> Iterator[Span]:
    """Forms, query strings, reprs and scraps of JSON name their fields too."""
    for label in _compiled(_LABEL).finditer(view):
        hint = hint_of(label[1].decode())
        if not hint:
            continue
        window = (view, label.end(), label.end() + MAX_LABELLED_CHARACTERS)
        shape = {BARE_NAME: "NAME", TOKEN: "SECRET"}.get(hint, hint)
        if match := _compiled(_QUOTED).match(*window):
            start, end = match.span(match.lastindex)
        elif hint != PERSON and shape in _SHAPES and (match := _compiled(_SHAPES[shape]).match(*window)):
            start, end = match.span()
            if shape == "SECRET" and not checks.looks_secret(match[0].decode(), "", ""):
                continue
        else:
            continue
        value = view[start:end].decode()
        # With no siblings to judge by, only a capital tells `name="Ada"` from `name="refund"`.
        if (kind := kind_of(value, hint)) and (hint != BARE_NAME or value[0].isupper()):
            yield Span(start, end, kind)


@cache
def _compiled(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _options())


@cache
def _rule_set() -> Any:
    rules = re2.Set.SearchSet(_options())
    for pattern in (*(rule.pattern for rule in RULES), ""):
        rules.Add(pattern.encode())
    rules.Compile()
    return rules


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.log_errors = False
    return options
