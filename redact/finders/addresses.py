"""Find street addresses: first the street, and then the unit, town, postcode and country around it."""

import re
from collections.abc import Callable, Iterator

from hibernate.redact.finders.shapes import CANADIAN_POSTCODE, UK_POSTCODE
from hibernate.redact.lazy_patterns import lazy_ascii
from hibernate.redact.searching import Rule, Rules, compiled, rule
from hibernate.redact.spans import Span
from hibernate.redact.words import class_of

MAX_PARTS = 8  # The most parts that are read after the street.
LOOK_BEHIND, LOOK_AHEAD = 40, 120

_PLAIN_TYPES = "street|avenue|ave|road|rd|boulevard|blvd|lane|st"
_TYPES = (
    f"{_PLAIN_TYPES}|ln|drive|dr|court|ct|place|pl|way|terrace|circle|parkway|pkwy|highway|hwy|square|sq|trail|"
    "crescent|close|plaza|gardens|grove|mews|row|walk|hill|park|alley|parade|quay|wharf|heights|ridge|pike|"
    "turnpike|crossing|broadway|esplanade|str|nagar|marg"
)
_TYPES_BEFORE = (
    "[Rr]ue|R[u]a|Via|Viale|Vicolo|Corso|Piazza|Piazzetta|Strada|Largo|Calle|Carrer|Carrera|Camino|Paseo|Plaza|"
    "Avenida|Avda|Av|[Aa]venue|[Bb]oulevard|Bd|Allee|[Cc]hemin|Impasse|Quai|Praca|Travessa|Alameda|[Uu]l|Ulica|"
    "Aleja|Jalan|Jl"
)
_TYPES_AFTER = (
    "u|ut|utca|utja|ter|krt|rkp|tee|gate|vei|vej|Str|Stras+e|Weg|Platz|Allee|Gasse|ulica|cesta|Cad|Sok"
)
_ENDINGS = (
    "stras+e|str|gasse|weg|platz|allee|damm|ufer|straat|laan|plein|gracht|dreef|kade|vej|gade|straede|vagen|gatan|"
    "gata|veien|vegen|vei|katu|tie|kuja|braut|vegur|-(?:Stras+e|Str|Gasse|Weg|Platz|Allee|Ring)"
)
_WORD = r"[A-Z][A-Za-z'-]*\.?"
PARTICLE = (
    "(?:de|del|dell[aeo]|dei|des|di|do|da|dos|das|du|la|le|los|van|von|der|den|am|an|im|nad|na|u|upon|on|of|"
    "sur|el|al|pri|pod|ob|v|e|y)"
)
_NAME = rf"{_WORD}(?: (?:{PARTICLE} )*{_WORD}){{0,3}}"
_HOUSE = r"\d{1,5}[A-Za-z]?(?:[/-]\d{1,4})?\b"
_UNIT = (
    r"(?i:suite|ste|apt|apartment|unit|flat|floor|room|building|bldg|studio|level|block|blk|plot|sector|piso|"
    r"puerta|interior|depto|dpto|phase|edif|ap|bl|sc|no|nr)\.? #?(?:\d+[A-Za-z]?|[A-Z]\d*)\b"
)
_POSTCODE = (
    rf"(?:{UK_POSTCODE}|{CANADIAN_POSTCODE}|\d{{4}} ?[A-Z]{{2}}|\d{{2,5}}-\d{{3,4}}|\d{{3}} \d\d|\d{{4,6}})\b"
)
_STATES = (
    "A[LKZR]|C[AOT]|D[EC]|FL|GA|HI|I[ALN]|K[SY]|LA|M[ADEINOST]|N[CDEHJMVY]|O[HKR]|P[AR]|RI|S[CD]|T[NX]|UT|V[AT]|"
    "W[AIVY]"
)
_CUES = (
    r"(?i:address(?:es)?(?: is| to)?:?|(?:live[sd]?|living|located|reside[sd]?|meet you|is) (?:at|on)|"
    r"(?:sent?|ship(?:ped)?|deliver(?:ed)?|moved?)(?: it)? to)"
)

_BEFORE = lazy_ascii(
    rf"(?:{_UNIT},?\s{{1,3}}(?:[A-Z][\w' ]{{2,24}}[,\n] ?)??|(?<![\w.:/$-])\d{{1,6}},? ){{1,3}}\Z"
)
_CORNER_BEFORE = lazy_ascii(r"(?:\b(?:the )?corner of (?:[A-Z]\w+ )*(?:and )?|\b[A-Z][\w-]+ (?:and|&) )\Z")
_CORNER_AFTER = lazy_ascii(rf" (?:and|&) {_NAME}(?<!\.)")
# A new line may be quoted or indented.
_PART = lazy_ascii(
    rf"(?P<gap>\.?,?(?: *\r?\n){{1,2}}[ \t>?|,]*+|\.?, *+| / | ++|\. (?={_UNIT}))"
    rf"(?:(?P<unit>{_UNIT}|#\d+(?:-\d+|\w)?|(?<=\d )[A-Z] \d{{1,3}}\b|"
    rf"(?<=[a-z] )\d\d?(?=,)|\d+(?:st|nd|rd|th) [Ff]loor)|"
    rf"(?P<postcode>(?:[A-Z]-)?{_POSTCODE})(?![.,:/-]\d| \d{{3}})|"
    rf"(?P<place>(?:{PARTICLE} )*(?:St\. )?[A-Z][\w'-]*+"
    rf"(?: (?:{PARTICLE} )*(?!{_UNIT}|{_POSTCODE})\(?[A-Z][\w'-]*+\)?){{0,3}}+)(?![:@(])|"
    r"(?P<other>[a-z][a-z ]{1,30}?(?=[,\n]| \d| (?:suite|apt))|\d{1,3}(?=\n)))"
)
_PART_ENDS = lazy_ascii(r"[,.;!?)*\"'\n\r\0]|\Z| ?$| (?:for|by|and|on|after|before|please)\b")
_PROSE = lazy_ascii(
    r" (?:the|a|at|is|on|to|for|in|per|and|down|miles?|minutes?|hours?|[kmgt]b) |"
    r"(?i:(?:hard|flash|disk|usb|ssd|thumb|wheel|test|google) drive|(?:tennis|supreme) court)"
)
_LETTERS, _DIGIT = lazy_ascii(r"[A-Za-z]+"), lazy_ascii(r"\d")


def _street(pattern: str, check: Callable[[str], bool] | None = None) -> Rule:
    """Return a rule that finds a street by `pattern`, and extends each match to the whole address."""

    def find(view: str) -> Iterator[Span]:
        search, data, position = compiled(pattern).search, view.encode(), 0
        while found := search(data, position):
            start, position = found
            if check is None or check(view[start:position]):
                span = whole_address(view, start, position)
                position = span.end
                yield span

    return Rule(pattern, find)


def whole_address(view: str, start: int, end: int) -> Span:
    """Return a street's span, extended over the parts of the address before it and after it."""
    first = max(0, start - LOOK_BEHIND)
    if _DIGIT.search(view, first, start) and (before := _BEFORE.search(view, first, start)):
        start = before.start()
    elif not view[start].isdigit() and (before := _CORNER_BEFORE.search(view, first, start)):
        start = before.start()
        if "corner" in before[0] and (after := _CORNER_AFTER.match(view, end, end + LOOK_AHEAD)):
            end = after.end()
    position, has_postcode = end, False
    for _ in range(MAX_PARTS):
        part = _PART.match(view, position, position + LOOK_AHEAD)
        if not part or (has_postcode and (part["postcode"] or part["other"] or part["gap"].count("\n") > 1)):
            break
        position = part.end()
        # Other words count only if something surer follows them.
        if part["unit"] or part["postcode"] or (part["place"] and _is_place(view, part, has_postcode)):
            end = position
        elif part["gap"][0] == "." or has_postcode:
            break
        has_postcode = has_postcode or bool(part["postcode"])
    return Span(start, end, "ADDRESS")


def _is_place(view: str, part: re.Match[str], has_postcode: bool) -> bool:
    words = _LETTERS.findall(part["place"])
    if class_of("_".join(words)) in "pP":
        return True
    if len(part["place"]) < 2:
        return False
    classes, is_last = "".join(map(class_of, words)), bool(_PART_ENDS.match(view, part.end()))
    if part["place"].isupper():
        return is_last or part["gap"] != " " or (len(part["place"]) > 4 and "u" in classes)
    if has_postcode and "\n" in part["gap"] and not is_last:  # It is the next sentence.
        return False
    if not classes.strip("wr"):  # Ordinary words are a town only beside its postcode.
        return is_last and has_postcode and part["gap"] == " " and view[part.start() - 1].isdigit()
    return is_last or part["gap"] != " " or bool(classes.strip("wrGS"))


def _has_unusual_word(street: str) -> bool:
    """Tell whether a word is outside the dictionary, as in "Koivukuja 12" but not "Chapter 12"."""
    return any(
        class_of(word) in "ugs" and len(word) > 3 and word.istitle() for word in _LETTERS.findall(street)
    )


def _is_not_prose(street: str) -> bool:
    return not _PROSE.search(street)


_STREET_NAME = rf"(?:(?:{_WORD}|\d+(?:st|nd|rd|th)) ){{1,4}}"
_COMPASS = r"(?: (?:[NS][EW]?|[EW]))?"
_FOREIGN_NAME = rf"(?:{PARTICLE} )*(?:[dl]')?[A-Za-z][\w'-]+(?: (?:{PARTICLE} )*[A-Z][\w'-]+)*"
_TYPE_LAST = rf"(?:[A-Z][A-Za-z-]+(?:{_ENDINGS})|{_WORD}(?: [a-z]+)? (?:{_TYPES_AFTER}))"
_NUMBER_LAST = rf"{_NAME}(?: [a-z]+)? {_HOUSE}"
_HOME_UNIT = r"(?i:suite|ste|apt|apartment|unit|flat)\.? #?\d+[A-Za-z]?\b"

# This matches, in a text's shape, a number that is beside a word and is not a price or a date.
_NUMBER_BESIDE_WORD = lazy_ascii(
    rb"0(?:(?<=[Aa.,] 0)|(?<=[a.] #0)|(?<![$0Aa_]0)(?<!0[.:]0)0*+[Aa]?,? 0*+[Aa_])(?!000-00-|00000)"
)
# RE2 finds a whole match far more quickly than a group, so a rule has one only if it must.
_RULES = Rules(
    _street(
        rf"\b(?:{_HOUSE},? {_STREET_NAME}(?:{_TYPES.title()}|{_TYPES.upper()}){_COMPASS})\b", _is_not_prose
    ),
    _street(rf"\b(?:{_HOUSE} (?:\w+ ){{1,2}}(?:{_PLAIN_TYPES}))\b", _is_not_prose),
    _street(rf"\b{_CUES} ({_HOUSE} (?:\w+ ){{1,2}}(?:{_TYPES}))\b", _is_not_prose),
    _street(rf"\b(?:(?:{_TYPES_BEFORE})\.? (?:{PARTICLE} )*{_NAME},? {_HOUSE})", _has_unusual_word),
    _street(rf"\b(?:{_HOUSE},? (?:{_TYPES_BEFORE})\.? {_FOREIGN_NAME})", _is_not_prose),
    _street(rf"\b(?:(?:{_WORD} )?{_TYPE_LAST}\.? {_HOUSE})", _has_unusual_word),
    _street(r"(?i)\b(?:(?:p\.? ?o\.? |post ?)box \d+|(?:psc|unit) \d+,? box \d+|(?:private|locked) bag \d+)"),
    _street(r"\b((?:H\.? ?No\.?|House No\.?|Plot(?: No\.?)?|Flat|Blk) \d+[A-Za-z]?)(?:, |\n)[A-Z]"),
    _street(r"\b(Studio \d+[A-Za-z]?)\n[A-Z]"),
    _street(r"(?i)\b(?:(?:us[a-z]{1,3} [\w'-]+\s+)?[adf]po,? a[aep] \d{5})"),  # United States forces
    _street(rf"\b(?:(?:{_NUMBER_LAST}\.?(?: {_NAME})?|{_HOUSE} {_NAME}),?\s+{_HOME_UNIT})", _is_not_prose),
    _street(r"(?i)\b(?:(?:\d+ (?:[a-z.]+ ){1,3}\d+\s+)?(?:suite|apt|apartment)\.? #?\d+[a-z]?)\b"),
    # With no word for "street", it takes an unusual name and one more sign.
    _street(rf"\b(?:\d{{2,6}} {_NUMBER_LAST})", _has_unusual_word),
    _street(rf"\b{_CUES}\s+({_NAME} {_HOUSE}|{_HOUSE} {_NAME})", _has_unusual_word),
    _street(rf"\b({_NAME} {_HOUSE})(?:, |\n)\d{{4,5}} [A-Z][a-z]", _has_unusual_word),
    _street(rf"\b(\d\d?-\d\d?-\d\d? {_NAME}),", _has_unusual_word),  # Japan's blocks
    rule("POSTCODE", rf"[a-z](?:, (?:{_STATES}|ID)| (?:{_STATES})),? (\d{{5}}(?:-\d{{4}})?)\b"),
)


def find(view: str, shape: bytes) -> list[Span]:
    return _RULES.find(view) if _NUMBER_BESIDE_WORD.search(shape) else []
