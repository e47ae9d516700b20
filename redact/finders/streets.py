"""Find an address whose street no pattern knows, by the number and the words beside its name."""

import re
from collections.abc import Iterator

from hibernate.redact.characters import DIGIT
from hibernate.redact.finders import addresses
from hibernate.redact.finders.street_words import STREET_ENDINGS, TYPES_OF_STREET, TYPES_THAT_LEAD
from hibernate.redact.finders.unknown_names import ENGLISH, is_technical
from hibernate.redact.lazy_patterns import lazy_ascii
from hibernate.redact.spans import Span
from hibernate.redact.words import class_of

LOOK_BEHIND, LOOK_AHEAD = 40, 160
CORNERS = ("corner of", "intersection of", "junction of")
HOMES = ("live on", "lives on", "lived on", "living on", "grew up on", "house on", "home on")

_UNITS = (
    r"(?:sec(?:ond)?|min(?:ute)?|hour|day|night|week|month|year|time|item|point|mile|dollar|euro|pound|ticket|"
    r"seat|bag|star|goal)s?|more|other|people|percent|[ap]\.?m|[kmg][gbm]|of|out|or|to|o'clock"
)
_HOUSE = r"\d{1,4}[A-Za-z]?(?:[/-]\d{1,3}[A-Za-z]?)?"
_WORD = r"[A-Z][\w'-]*+"
_NAME = lazy_ascii(rf"\b{_WORD}(?: (?:(?!o[fn] ){addresses.PARTICLE} )*{_WORD})*")
# The rest of a name, such as "utca" or what follows an abbreviation, and then the number.
_NUMBER_AFTER = lazy_ascii(
    rf"(?P<rest>(?:(?: [A-Z])?\. {_WORD}(?: {_WORD})?)?(?: [a-z]{{1,8}})?)"
    r"(?P<gap>\.?,? (?:N[or]\.? ?)?)"
    rf"(?P<house>{_HOUSE})(?![\w%]|[.,:/-]\d|-\w| \d{{3}}(?!\d{{1,2}} [A-Z])| (?:{_UNITS})\b)"
)
_NUMBER_BEFORE = lazy_ascii(r"(?<![\w.:/$#-])(?<!\d{3} )(?:\d{1,5} )?\d{1,6}[A-Za-z]?(?:/\d{1,4})?,? \Z")
_SURE_PLACE = lazy_ascii(r"(?i)\b(?:at|outside|opposite|address(?: is| was|:)?)\s+\Z")
_LIKELY_PLACE = lazy_ascii(r"(?i)(?:\b(?:on|to|of|from|is|near|off|and)|:)\s+\Z|[\n,] *\Z|\A\Z")
_ABOUT_PLACES = lazy_ascii(
    r"(?i)\b(?:address|live[sd]?|living|located|moved?|street|st|deliver\w*|"
    r"post|house|flat|office|shop|entrance|grew up)\b"
)
_NUMBER_SOON = lazy_ascii(rb"(?:(?: A)?\. A[Aa ]{0,24}?| a{1,8}+)?\.?,? (?:Aa\.? ?)?0")
_YEAR = lazy_ascii(r"(?:19|20)\d\d")
_WORDS = lazy_ascii(r"[A-Za-z][A-Za-z'-]*")
_PIECE = r"(?:[A-Z][\w'-]*+|\d{1,4}(?:st|nd|rd|th|[a-z])?\b)"
_STREET = rf"(?:[a-z]{{1,9}}\.? )?{_PIECE}(?:\.? (?:(?!and )[a-z]{{1,4}} ){{0,2}}?{_PIECE}){{0,5}}"
_SECOND_STREET = (
    rf"(?:(?!the )[a-z]{{1,9}}\.? )?{_PIECE}(?: (?:(?:d[aeiou]s?|del|la|van|von) )*{_PIECE}){{0,5}}"
)
_CORNER = lazy_ascii(
    rf" (?!the |a ){_STREET}(?: [a-z]{{1,6}})?\.? (?:and|&) {_SECOND_STREET}(?: (?P<last>[a-z]+))?"
)
_HOME = lazy_ascii(r" ((?:[A-Z][\w'-]*+ ){1,3}([A-Z][a-z]+))\b")


def may_be_one(shape: bytes, start: int, end: int, phrase: str) -> bool:
    """Tell quickly whether a phrase has a number near it, or a word that makes it a street."""
    return (
        DIGIT in shape[start - 3 if start > 3 else 0 : start]
        or bool(_NUMBER_SOON.match(shape, end))
        or phrase.endswith(STREET_ENDINGS)
        or phrase.partition(" ")[0].lower() in TYPES_THAT_LEAD
    )


def find_in_phrase(text: str, view: str, start: int, end: int) -> Iterator[Span]:
    """Yield the addresses whose street is named in a phrase of capitalised words."""
    for name in _NAME.finditer(view, start, end):
        if address := _find_at(text, view, *name.span()):
            yield address


def _find_at(text: str, view: str, start: int, end: int) -> Span | None:
    words = _WORDS.findall(view[start:end].lower())
    is_typed = words[-1][3:].endswith(STREET_ENDINGS) or (len(words) > 1 and words[0] in TYPES_THAT_LEAD)
    after = _NUMBER_AFTER.match(view, end, end + LOOK_AHEAD)
    before = _NUMBER_BEFORE.search(view, max(0, start - 16), start)
    if not (before or after or is_typed):
        return None
    is_accented = not text[start:end].isascii()
    is_unusual = is_accented or any(len(word) > 2 and class_of(word) in "ugs" for word in words)
    first = before.start() if before else start
    place = _strength_of_place(view, first)
    if after and is_unusual and _is_house(after, is_typed):
        address = addresses.whole_address(view, first, after.end())
        around = max(0, first - LOOK_BEHIND), after.end() + LOOK_BEHIND
        goes_on = address.end > after.end()
        signs = (
            bool(before),
            goes_on,
            len(after["house"]) > 2 or not after["house"].isdigit(),
            is_accented or max(map(len, words)) > 8,
            bool(_ABOUT_PLACES.search(view, *around)),
        )
        # In other languages, most nouns are unusual.
        is_english = goes_on or before or ENGLISH.search(view, *around)
        if is_typed or (is_english and place + sum(signs) >= (4 if is_technical(view, start, end) else 2)):
            return address
    if before:
        is_long = len(before[0]) > 3 and not _YEAR.match(before[0])
        ends_with_type = len(words) > 1 and words[-1] in TYPES_OF_STREET
        is_placed = place > 1 or (place and "/" in before[0])
        if is_typed or (
            is_unusual or is_long or place if ends_with_type else is_unusual and is_long and is_placed
        ):
            return addresses.whole_address(view, first, end)
    return addresses.whole_address(view, start, end) if is_typed and is_unusual and place else None


def _strength_of_place(view: str, start: int) -> int:
    """Return how surely a place begins here, from 0 to 2, by the word before it."""
    before = view[max(0, start - 16) : start]
    return 2 if _SURE_PLACE.search(before) else bool(_LIKELY_PLACE.search(before))


def _is_house(number: re.Match[str], is_typed: bool) -> bool:
    """Refuse a year, and a number that belongs to the next words, as in "Okafor has 3" or "Okafor, 41"."""
    last = number["rest"].rpartition(" ")[2]
    if (
        len(last) > 1
        and last.islower()
        and class_of(last) in "wr"
        and last not in ("gate", "tee", "ring", "pot")
    ):
        return False
    return is_typed or not (
        _YEAR.fullmatch(number["house"]) or ("," in number["gap"] and len(number["house"]) < 3)
    )


def find_corner(view: str, position: int) -> Span | None:
    """Return the two streets after one of the `CORNERS`, which ends at `position`."""
    if not (corner := _CORNER.match(view, position, position + LOOK_AHEAD)):
        return None
    is_type = corner["last"] and (corner["last"] in TYPES_OF_STREET or class_of(corner["last"]) == "u")
    end = corner.end() if is_type or not corner["last"] else corner.start("last") - 1
    start = view.rfind(" ", 0, position - len(" of")) + 1
    start -= 4 * (view[max(0, start - 4) : start].lower() == "the ")
    return None if is_technical(view, start, end) else addresses.whole_address(view, start, end)


def find_home(view: str, position: int) -> Span | None:
    """Return the street after one of the `HOMES`, which ends at `position`."""
    street = _HOME.match(view, position)
    is_one = street and street[2].lower() in TYPES_OF_STREET and street[2] not in ("Island", "Islands")
    return addresses.whole_address(view, *street.span(1)) if street and is_one else None
