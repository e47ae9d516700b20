"""Find the code after any "... ID" or "... number" in prose, unless it is known to be a thing's.

No list can name every card, permit and register that a person may have a number in.
"""

from hibernate.redact.field_names import THINGS
from hibernate.redact.finders import checks
from hibernate.redact.finders.unknown_names import ENGLISH, LOOK_AROUND, is_technical
from hibernate.redact.lazy_patterns import lazy_ascii
from hibernate.redact.spans import Guess, Span

PHRASES = ("id", "number", "no.", "file", "record", "identifier")

_MORE_THINGS = (
    "order tracking invoice item serial transaction version ticket case error reservation booking flight "
    "reference ref request commit confirmation part sku lot batch shipment parcel receipt po purchase quote "
    "job run task trace span event message thread session process build issue bug incident report log "
    "document doc page line row room seat gate train route store branch asset resource instance node object "
    "correlation workflow image video post listing refund return rma transfer charge subscription offer "
    "promo coupon catalog catalogue article isbn patent standard port sequence block random prime large "
    "the a an this that its with and of by new same correct"
)
_THINGS = frozenset(f"{THINGS} {_MORE_THINGS}".split())
_CODE = lazy_ascii(
    r"(?: number| no\.)?(?: is| was|,)? ['\"(#]{0,2}"
    r"((?=[A-Z/-]{0,12}+\d)[A-Z\d][A-Z\d/-]{4,30}(?<=[A-Z\d]))(?!\w)"
)
_NAME_BACKWARDS = lazy_ascii(r"(?:\.on|rebmun|[Dd][Ii]|elif|drocer|reifitnedi) (?:DI |di )?([A-Za-z]++)")
_KIND = Guess("USER_ID")


def find_after(view: str, position: int) -> Span | None:
    """Return the code after one of the `PHRASES`, which ends at `position`."""
    if not (code := _CODE.match(view, position)):
        return None
    first = max(0, position - LOOK_AROUND)
    name = _NAME_BACKWARDS.match(view[first:position][::-1])
    if not name or name[1][::-1].lower().removesuffix("s") in _THINGS or name[1][::-1].lower() in _THINGS:
        return None
    start, end = code.span(1)
    is_code = not code[1].endswith("000") and checks.is_code(code[1], "", view[end : end + 8])
    is_prose = (
        is_code and ENGLISH.search(view, first, end + LOOK_AROUND) and not is_technical(view, start, end)
    )
    return Span(start, end, _KIND) if is_prose else None
