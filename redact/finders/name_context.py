"""Judge by the words around a capitalised word whether it names a person."""

from collections.abc import Iterator

from hibernate.redact.lazy_patterns import lazy_ascii
from hibernate.redact.spans import Span
from hibernate.redact.words import class_of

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
    "friend colleague boss neighbor neighbour passenger patient customer guest employee i'm myself him her "
    "judge captain "
    "coach agent grandmother grandfather grandma grandpa niece nephew fiance fiancee girlfriend "
    "boyfriend roommate tenant landlord manager coworker teacher"
)
_INTRODUCING_PAIRS = lazy_ascii(
    r"(?i)\b(?:i am|thank you,?|calls? me|(?:speak|spoke|talk|talked|met|meet) (?:to|with)|on behalf of|"
    r"(?:written|directed|signed|sung) by:?|good (?:morning|afternoon|evening),?)\s+\Z"
)
_ADDRESSED = lazy_ascii(r"(?:\b[a-z]+|(?:^|[.!?] )[A-Z][a-z]+), \Z")
_ACTS = lazy_ascii(
    r" (?:said|says|told|wrote|asked|replied|lives|lived|phoned|emailed|married|was born|is from|thinks|"
    r"forgot|joined|called|agreed|complained|apologi[sz]ed|died|grew up|and I)\b|"
    r"'s (?:wife|husband|son|daughter|kid|mother|father|birthday|address|phone|email|passport|account)\b|"
    r", (?:can|could|would|please|are|do) (?:you|I|we)\b|: ?\"[A-Z]\w*+[ ']| <[\w.+-]++@"
)
_NOT_BEFORE_A_PERSON = _set("in at near the a an class def import raise except type struct new")
_COMPOUNDS = _set("based style like era led run owned made type")
_JOINED_AFTER = lazy_ascii(r"[\w(]|\.[a-z_]")
_CODE_AFTER = lazy_ascii(r" ?[=\[{]|-[a-z\d]| v?\d+\.\d|://")
_INITIALS = lazy_ascii(r"(?<![\w.])(?:[A-Z]\. ?){1,3}\Z")
_DETAIL = lazy_ascii(
    r"\**(?:,? and |,? from [A-Z][A-Za-z ,]{2,30} \(?|, | \(| - | )"
    r"(?:(?P<POSTCODE>\d{5})(?![\w-]|[.,]\d| [a-z]+s\b)|"
    r"(?P<DOB>(?:19\d|200)\d-\d\d-\d\d|\d\d?/\d\d?/(?:19\d|200)\d)\b)"
)
_INTRODUCED = lazy_ascii(r"(?:\b(?:called|named|[Ii]'m|I am) ([A-Z][a-z]+)|[a-z,] ([A-Z][a-z]+)) \Z")
# The second half of a given name, as in Ji-sung, and then a generation or a degree.
_NAME_AFTER = lazy_ascii(r"(?:-([a-z]{2,5})\b)?(,? (?:[JS]r|I{2,3}|IV|MD|PhD|DDS|DVM|Esq)\b(?![-\w]| \d))?")
_LIST_GAP = lazy_ascii(r",? (?:and|&) |, ")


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
    if classes == "u" and before.endswith(". ") and _INITIALS.search(before):
        return True
    if strength != "possible":
        if classes == "Gp" and view.startswith(("Will ", "May "), start):  # It may begin a question.
            return previous[-1:].isalpha()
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


def whole_name(view: str, start: int, end: int, is_whole_run: bool) -> tuple[int, int]:
    """Return a name's range with its initials and suffix, and with a given name that is also a word."""
    before = None if is_whole_run else _INTRODUCED.search(view, max(0, start - LOOK_BEHIND), start)
    if before and (word := before[1] or before[2]).lower() not in _INTRODUCERS:
        start -= (len(word) + 1) * (bool(before[1]) or class_of(word) == "r")
    if (after := _NAME_AFTER.match(view, end)) and after[0]:
        is_compound = after[1] and (after[1] in _COMPOUNDS or " " not in view[start:end])
        end = end if is_compound else after.end()
    return with_initials(view, start), end


def detail_after(view: str, end: int) -> Span | None:
    """Return a postcode or date of birth after a full name, as people give to identify themselves."""
    detail = _DETAIL.match(view, end)
    return Span(*detail.span(detail.lastgroup), detail.lastgroup) if detail and detail.lastgroup else None


def listed_with(view: str, names: list[Span], doubtful: list[tuple[int, int]]) -> Iterator[Span]:
    """Yield each doubtful word that is listed beside a sure name, as Green is in "Okafor and Green"."""
    starts, ends = {name.start for name in names}, {name.end for name in names}
    for start, end in (*doubtful, *reversed(doubtful)):  # A list is followed in both directions.
        if start in starts:
            continue
        gap = _LIST_GAP.match(view, end)
        follows = any(
            start - len(one) in ends and view.endswith(one, 0, start) for one in (" and ", ", and ")
        )
        # After a comma alone, it may be the person's town.
        is_between = start - 2 in ends and view[start - 2] == "," and gap and "and" in gap[0]
        if (follows or is_between or (gap and gap.end() in starts)) and not is_in_code(view, start, end):
            starts.add(start)
            ends.add(end)
            yield Span(start, end, "NAME")
