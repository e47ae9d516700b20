"""Find what names a person's account after a word as common as "user", by its shape alone."""

from hibernate.redact.lazy_patterns import lazy_ascii
from hibernate.redact.spans import Guess, Span
from hibernate.redact.words import class_of

PHRASES = ("login", "account", "user", "handle", "client", "customer", "patient", "member", "employee")

_NAME = lazy_ascii(
    r"(?: for| of| named)? (?:#(?P<number>\d{5,12})|(?P<quote>['\"])?"
    r"(?P<name>[a-z]{3,20}+\d{1,4}+|[a-z]{1,11}+[._][a-z]{3,20}+\d{0,4}+))(?![\w(=@]|[.-]\w)"
)
_LETTERS = lazy_ascii(r"[a-z]{4,}")
_KIND = Guess("USER_ID")


def find_after(view: str, position: int) -> Span | None:
    """Return `dpatel88`, `b.nakamura`, `#558201` or a quoted `ops_admin` after one of the `PHRASES`."""
    if not (found := _NAME.match(view, position)):
        return None
    if found["number"]:
        return Span(*found.span("number"), _KIND)
    is_quoted = found["quote"] and view.startswith(found["quote"], found.end())
    is_unusual = any(class_of(word) in "ugs" for word in _LETTERS.findall(found["name"]))
    return Span(*found.span("name"), _KIND) if is_quoted or is_unusual else None
