import importlib
import pkgutil
import re
from pathlib import Path

import pytest

from hibernate.redact import detect, finders
from hibernate.redact.finders import cues
from hibernate.redact.searching import Rules, compiled
from hibernate.redact.spans import Guess

TEXTS = Path(__file__).parents[2] / "benchmarks/redaction/prose/development/en.txt"
MARK = re.compile(r"\[\[\w+\|(.*?)\]\]", re.DOTALL)


def found(text):
    return [(text[start:end], kind) for start, end, kind in detect(text)]


@pytest.mark.parametrize("line", TEXTS.read_text().splitlines(), ids=lambda line: line[:40])
def test_each_marked_value_is_hidden_and_a_text_without_one_is_left(line):
    pieces = MARK.split(line.replace("\\n", "\n"))
    text, position = "".join(pieces), 0
    hidden = {place for start, end, _ in detect(text) for place in range(start, end)}
    for index, piece in enumerate(pieces):
        if index % 2:
            assert all(position + at in hidden for at, letter in enumerate(piece) if letter.isalnum()), piece
        position += len(piece)
    assert len(pieces) > 1 or not hidden


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Tevita needs the refund.", [("Tevita", "NAME")]),
        ("It was signed for by Mason.", [("Mason", "NAME")]),
        ("can you tell dmitri about it", [("dmitri", "NAME")]),
        ("Her licence number, issued in Ohio last year, is RT448120.", [("RT448120", "GOV_ID")]),
    ],
)
def test_a_weak_sign_gives_a_guess(text, expected):
    assert found(text) == expected
    assert all(isinstance(kind, Guess) for _, kind in found(text))


@pytest.mark.parametrize(
    ("text", "address"),
    [("Send it to 12 Elm Street, {}.", ["12 Elm Street"]), ("Pay at Zalando {} for me.", [])],
)
def test_an_address_never_takes_in_a_card(text, address):
    values = found(text.format(card := "4111 1111 1111 1111"))
    assert values == [*((one, "ADDRESS") for one in address), (card, "CARD")]


@pytest.mark.parametrize(
    "text",
    [
        "Install Werkzeug with `pip` and restart the server.",
        "We flew to Rovaniemi and stayed in Levi for the week.",
        "The list is sorted by Price and the lamp comes in Black.",
        "You can find us at example dot com for the details.",
        "if the x:\n    pass\nelif y for z",
        "It goes from Atlanta to Las Vegas on May 13, 2024.",
    ],
)
def test_things_and_places_stay_readable(text):
    assert found(text) == []


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Her passport was lost along with her SSN 521-44-9382.", "SSN"),
        ("Both accounts were paid with 4111111111111111.", "CARD"),
        ("The PAN is 4111111111111111.", "CARD"),
    ],
)
def test_a_guess_never_stands_in_for_a_kind_that_may_be_dropped(text, kind):
    [(_, found_kind)] = found(text)
    assert (found_kind, type(found_kind)) == (kind, str)


def test_every_pattern_compiles():
    """They are compiled on first use, which for a rare one might be in production."""
    for cue in cues.CUES:
        compiled(cue.pattern)
    for module in pkgutil.iter_modules(finders.__path__, f"{finders.__name__}."):
        for value in vars(importlib.import_module(module.name)).values():
            if isinstance(value, Rules):
                assert value.find("") == []
                for rule in value._rules:
                    compiled(rule.pattern)
            elif isinstance(getattr(value, "flags", None), int):
                value.search(value.pattern[:0])
