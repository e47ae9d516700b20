"""A redactor that remembers earlier records gives just what one that reads everything again gives."""

import dataclasses
import json
import random
from typing import Annotated

import pytest

from hibernate.redact import Personal, Rules, reading
from hibernate.redact.redactor import Redactor

FILLER = "The parcel is waiting at the depot, and will be kept there for ten days. " * 2
WORDS = ("Zorblat", "Quennell", "Vexley", "ok")


@dataclasses.dataclass
class Visit:
    badge: Annotated[str, Personal()]
    note: str


def value(rng):
    word, number = rng.choice(WORDS), rng.randrange(3)
    return rng.choice(
        [
            f"{FILLER}{number}",
            f"{word} left a note.",
            f"{word.upper()} left one too.",
            f"Write to {word.lower()}{number}@example.com.",
            "What is your zip code?",
            f"9818{number}",
            98180 + number,
            {"first_name": word},
            {"address": f"Ada {word}"},
            {"name": f"Ada {word}"},
            json.dumps({"note": f"Ask\n{word}"}),
            json.dumps({"inner": json.dumps(word).replace(word[0], f"\\u{ord(word[0]):04x}")}),
            Visit(word, f"Seen {number}"),
            [f"{word} {n}" for n in range(33)],
            f"\ud800 {word}",
        ]
    )


def change(state, rng):
    items = state[rng.choice(["messages", "others"])]
    match rng.randrange(5):
        case 0:
            items.append(value(rng))
        case 1:
            items[rng.randrange(len(items))] = value(rng)
        case 2:
            state["content"] = value(rng)
        case 3:
            for visit in (one for one in items if isinstance(one, Visit)):
                visit.note = rng.choice(WORDS)


@pytest.mark.parametrize("seed", range(25))
def test_records_are_the_same_across_changes_and_wakes(seed):
    rng = random.Random(seed)
    plain = [f"{FILLER}{rng.choice(WORDS)} {n}" for n in range(40)]
    state = {"content": "", "messages": ["98181", *plain], "others": [*plain, value(rng)]}
    ours, forgetful = Redactor(), Redactor()
    for _ in range(30):
        change(state, rng)
        once = [value(rng)]
        assert ours.record_state(once, [state], {}) == forgetful.record([once, state])
        if rng.random() < 0.4:
            readings, vault = ours.readings(), ours.vault()
            assert readings and vault == forgetful.vault()
            ours = Redactor(vault, readings=readings)
            # What it learned as another kind, it learns again only while the text is still there.
            forgetful = Redactor(vault)
            forgetful.learn(json.loads(readings)[1][1])


@pytest.fixture
def read(monkeypatch):
    texts, detect = [], reading.detect
    monkeypatch.setattr(reading, "detect", lambda text: texts.append(text) or detect(text))
    return texts


def sleep_and_wake(state, rules=None, then=None):
    first = Redactor(rules=rules or Rules())
    first.record_state([], [state], {})
    readings = first.readings()
    return Redactor(first.vault(), readings=readings, rules=then or rules or Rules())


def test_a_wake_reads_only_new_texts_and_those_that_hold_a_new_value(read):
    state = [*(f"{FILLER}{n}" for n in range(40)), "Zorblat left a note."]
    redactor = sleep_and_wake(state)
    read.clear()
    record = redactor.record_state([], [[*state, {"first_name": "Zorblat"}]], {})[1]
    assert sorted(read) == ["Zorblat", "Zorblat left a note."]
    assert record[-2] == "<NAME_1> left a note."


@pytest.mark.parametrize(
    "rules",
    [
        {"patterns": {"PLACE": "depot"}},
        {"detectors": [lambda text: [(text.index("depot"), text.index("depot") + 5, "PLACE")]]},
    ],
)
def test_new_rules_apply_to_old_texts(rules):
    state = [f"{FILLER}{n}" for n in range(40)]
    redactor = sleep_and_wake(state, then=Rules(**rules))
    assert "depot" not in str(redactor.record_state([], [state], {}))


def test_an_unchanged_container_is_not_walked_again(monkeypatch):
    stock, redactor, leaves = {f"sku{n}": Visit("B7", str(n)) for n in range(500)}, Redactor(), []
    first = redactor.record_state([], [{"count": 0, "stock": stock}], {})
    read = reading.Reader.read_in_field
    monkeypatch.setattr(reading.Reader, "read_in_field", lambda *args: leaves.append(args[1]) or read(*args))
    assert redactor.record_state([], [{"count": 1, "stock": stock}], {})[1]["stock"] == first[1]["stock"]
    assert leaves == ["count", 1, "stock"]
