"""Strings of a given size in bytes, in shapes that make careless scanners quadratic."""

import itertools
import json
import string
from collections.abc import Callable, Iterable

Shape = Callable[[int], str]


def _repeated(unit: str) -> Shape:
    return lambda size: unit * (size // len(unit.encode()))


def _joined(pieces: Iterable[str], size: int) -> str:
    """Join as many of the ASCII pieces as fit in `size` bytes."""
    taken = []
    for piece in pieces:
        if (size := size - len(piece)) < 0:
            break
        taken.append(piece)
    return "".join(taken)


def _words() -> Iterable[str]:
    return map("".join, itertools.product(string.ascii_lowercase, repeat=5))


def _json_records(size: int) -> str:
    records = (
        json.dumps({"id": number, "name": word.title(), "email": f"{word}@example.com", "price": 9.5}) + ","
        for number, word in enumerate(_words())
    )
    return f"[{_joined(records, size).removesuffix(',')}]"


SHAPES: dict[str, Shape] = {
    "digits": _repeated("1234567890"),
    "groups of digits": _repeated("4111 1111-"),
    "digits and dots": _repeated("1."),
    "capitals": _repeated("A"),
    "capitalised words": _repeated("Anna Berg "),
    "at signs": _repeated("a@"),
    "nested brackets": lambda size: "[" * (size // 2) + "]" * (size // 2),
    "unclosed brackets": _repeated('{"a":['),
    "quotes": _repeated('"'),
    "backslashes": lambda size: json.dumps(["\\" * (size // 2)]),
    "one long word": _repeated("a"),
    "spaces after a cue": lambda size: "password" + " " * size,
    "cue words": _repeated("name: password: card ending in "),
    "distinct emails": lambda size: _joined((f"{word}@x.io " for word in _words()), size),
    "distinct names": lambda size: _joined((f"Mr {word.title()}, " for word in _words()), size),
    "non-ASCII": _repeated("Žofia Müller 住所は東京です 😀 Привет, zoë@example.de "),
    "prose": _repeated(
        "The parcel left on Monday, and Jane Roe asked us to call 212-555-0147 if it is late. "
    ),
    "JSON records": _json_records,
    "percent escapes": _repeated("%2525252541"),
    "entities": _repeated("&#64;a"),
    "plus signs": _repeated("a=b+"),
    "invisible characters": _repeated("a\u200b"),
    "loose accents": _repeated("e\u0301"),
    "street words": _repeated("at Zavojna 7 "),
    "Spanish cues": _repeated("teléfono dni calle de la 12 señor "),
    "Spanish capitals": lambda size: "Hola, señor " + _repeated("De La A. Mayor ")(size),
    "German compounds": lambda size: "Ich heiße " + _repeated("straße")(size),
    "distinct Polish numbers": lambda size: _joined(
        (f"numer {n * 7919} jest " for n in range(10**5, 10**8)), size
    ),
    "Chinese surnames": _repeated("王李张"),
    "Chinese addresses": _repeated("市区路1号"),
    "katakana": _repeated("ヤマダ・"),
    "Thai": _repeated("ภาษาไทย"),
    "alternating scripts": _repeated("a\u044f\ud55c\u03b1 "),
    "short Turkish sentences": lambda size: _joined(
        (f"benim adim {word} degil. " for word in _words()), size
    ),
}
