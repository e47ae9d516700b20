"""The plain data that redaction reads. `plain.py` makes it from objects."""

from typing import TypeAlias

# A mapping is a tuple of pairs, because different keys may have the same text.
Pairs: TypeAlias = "tuple[tuple[str, Plain], ...]"
Plain: TypeAlias = "bool | int | float | str | list[Plain] | Pairs | None"

MAX_DEPTH = 64


class Marker(str):
    """Text of our own, such as a type name, that needs no redaction."""


class EnumName(Marker):
    """The name of an enum's member. It comes from the code, so it is personal only if marked so."""


WITHHELD = Marker("<withheld>")
TYPE_KEY = Marker("__type__")
