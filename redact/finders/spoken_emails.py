"""Find an email address that is spelt out, as a transcript has it: "ida dot berg at example dot com"."""

from hibernate.redact.lazy_patterns import lazy_ascii
from hibernate.redact.spans import Span
from hibernate.redact.words import class_of

LOOK_BEHIND = 100
ENDINGS = ("dot com", "dot org", "dot net", "dot edu", "dot gov", "dot io", "dot co", "dot uk")

_ADDRESS = lazy_ascii(r"(?i)\b([\w.]++(?: (?:dot|underscore|dash) \w++){0,4}) at [\w-]++(?: dot \w++){1,3}\Z")


def find_before(view: str, end: int) -> Span | None:
    """Return the address that ends at `end`. In "find us at example dot com", there is none."""
    address = _ADDRESS.search(view, max(0, end - LOOK_BEHIND), end)
    return Span(address.start(), end, "EMAIL") if address and class_of(address[1]) not in "wr" else None
