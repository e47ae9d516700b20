"""Judge by the words around a capitalised word whether it names a person."""

import re
from collections.abc import Iterator

from hibernate.redact.spans import Span

LOOK_BEHIND = 32


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


PLACE_PREFIXES = _set("San Santa Los Las Fort Saint Port Mount Lake Cape New North South East West Sao Rio")
INSTITUTIONS = _set(
    "Inc Ltd Corp Corporation Company Co Group Bank University College School Institute Hospital Foundation "
    "Airport Airlines Airways International Hotel Museum Street Avenue Road City County River Island Islands "
    "Station Center Centre Software Systems Technologies Labs License Licence Public Error Exception Act "
    "Award"
)
_INTRODUCERS = _set(
    "hi hello hey dear thanks regards sincerely cheers said says asked told named mr mrs ms dr officer nurse "
    "doctor wife husband partner son daughter kid mother father mom mum dad brother sister aunt uncle cousin "
    "friend colleague boss neighbor neighbour passenger patient customer guest employee i'm myself him her"
)
_INTRODUCING_PAIRS = re.compile(
    r"(?i)\b(?:i am|thank you,?|calls? me|(?:speak|spoke|talk|talked|met|meet) (?:to|with)|on behalf of|"
    r"(?:written|directed|signed|sung) by:?|good (?:morning|afternoon|evening),?)\s+\Z"
)
_ADDRESSED = re.compile(r"(?:\b[a-z]+|(?:^|[.!?] )[A-Z][a-z]+), \Z")
_ACTS = re.compile(
    r" (?:said|says|told|wrote|asked|replied|lives|lived|phoned|emailed|married|was born|is from)\b|"
    r"'s (?:wife|husband|son|daughter|kid|mother|father|birthday|address|phone|email|passport|account)\b|"
    r", (?:can|could|would|please|are|do) (?:you|I|we)\b|: ?\"[A-Z]\w*+[ ']| <[\w.+-]++@"
)
_NOT_BEFORE_A_PERSON = _set("in at near the a an class def import raise except type struct new")
_JOINED_AFTER = re.compile(r"[\w(]|\.[a-z_]")
_CODE_AFTER = re.compile(r" ?[=\[{]|-[a-z\d]| v?\d+\.\d|://")
_INITIALS = re.compile(r"(?<![\w.])(?:[A-Z]\. ?){1,3}\Z")
_DETAIL = re.compile(
    r"\**(?:,? and |,? from [A-Z][A-Za-z ,]{2,30} \(?|, | \(| - | )"
    r"(?:(?P<POSTCODE>\d{5})(?![\w-]|[.,]\d| [a-z]+s\b)|"
    r"(?P<DOB>(?:19\d|200)\d-\d\d-\d\d|\d\d?/\d\d?/(?:19\d|200)\d)\b)"
)
_LIST_GAP = re.compile(r",? (?:and|&) |, ")


def is_in_code(view: str, start: int, end: int) -> bool:
    """Tell whether a word is a piece of an identifier, a path or a call."""
    before = view[max(0, start - 2) : start]
    is_joined = before.endswith(("/", "\\", "@", "$")) or (before.endswith(".") and before[0].islower())
    return is_joined or bool(_JOINED_AFTER.match(view, end))


def is_name(view: str, start: int, end: int, strength: str, classes: str) -> bool:
    """Tell whether a candidate is a name here. `strength` is "sure", "likely" or "possible"."""
    if strength == "sure" and classes != "uu":
        return True
    before = view[start - LOOK_BEHIND if start > LOOK_BEHIND else 0 : start]
    words = before.rsplit(None, 1)
    previous = words[-1].lower() if words else ""
    if _ACTS.match(view, end) or previous.rstrip(",") in _INTRODUCERS:
        return True
    if strength != "possible":
        is_short = end - start < 3
        is_thing = previous in _NOT_BEFORE_A_PERSON and (previous != "the" or classes == "uu")
        return not (is_short or is_thing or _CODE_AFTER.match(view, end))
    if previous.endswith(",") and view[end : end + 1] in (".", "!", "?") and classes != "S":
        return bool(_ADDRESSED.search(before))
    return previous in ("am", "you", "you,", "me", "to", "with", "of", "by", "by:") and bool(
        _INTRODUCING_PAIRS.search(before)
    )


def with_initials(view: str, start: int) -> int:
    """Return where a name starts if any initials before it are included."""
    initials = "." in view[max(0, start - 2) : start] and _INITIALS.search(view, max(0, start - 9), start)
    return initials.start() if initials else start


def detail_after(view: str, end: int) -> Span | None:
    """Return a postcode or date of birth after a full name, as people give to identify themselves."""
    detail = _DETAIL.match(view, end)
    return Span(*detail.span(detail.lastgroup), detail.lastgroup) if detail and detail.lastgroup else None


def listed_with(view: str, names: list[Span], doubtful: list[tuple[int, int]]) -> Iterator[Span]:
    """Yield each doubtful word that is listed beside a sure name, as Green is in "Okafor and Green"."""
    starts, ends = {name.start for name in names}, {name.end for name in names}
    for start, end in doubtful:
        gap = _LIST_GAP.match(view, end)
        follows = start - 5 in ends and view[start - 5 : start] == " and "
        if (follows or (gap and gap.end() in starts)) and not is_in_code(view, start, end):
            yield Span(start, end, "NAME")
