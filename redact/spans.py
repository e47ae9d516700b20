"""Where in a text something personal is."""

from collections.abc import Iterable
from typing import NamedTuple

KINDS = frozenset(
    ("NAME", "EMAIL", "PHONE", "ADDRESS", "POSTCODE", "DOB", "IP", "SECRET", "SSN", "GOV_ID", "USER_ID")
) | frozenset(("CARD", "CARD_LAST4", "CVV", "IBAN", "ACCOUNT", "PAYMENT_ID"))


class Span(NamedTuple):
    """Character offsets, and the kind that names the token: `EMAIL` gives `<EMAIL_1>`."""

    start: int
    end: int
    kind: str


def merge(spans: Iterable[Span]) -> list[Span]:
    """Sort spans and join those that overlap. Of two equal ones, the first given decides the kind."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not merged or span.start >= merged[-1].end:
            merged.append(span)
        elif span.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=span.end)
    return merged
