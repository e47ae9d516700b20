import json
import runpy
from pathlib import Path

import pytest

from hibernate.redact import detect, reading
from hibernate.redact.redactor import Redactor

DATA = Path(__file__).parents[3] / "shared" / "data"


def test_a_value_is_hidden_before_the_place_that_reveals_it():
    assert Redactor().record(["ask Ada", {"Ada": 1}, {"first_name": "Ada"}]) == [
        "ask <NAME_1>",
        {"<NAME_1>": 1},
        {"first_name": "<NAME_1>"},
    ]


def test_text_seen_before_is_redacted_with_what_was_learned_since():
    subject = Redactor()
    assert subject.text('["ask Hope"]') == '["ask Hope"]'
    subject.record({"name": "Hope"})
    assert subject.text('["ask Hope"]') == '["ask <NAME_1>"]'


def test_parts_of_a_name_are_found_as_whole_capitalised_words():
    subject = Redactor()
    subject.record({"name": "Will Lee"})
    assert subject.text("Will Leeds will see LEE") == "<NAME_2> Leeds will see <NAME_3>"


def test_short_numbers_are_not_found_in_prices_dates_or_counters():
    subject = Redactor()
    subject.record({"last4": "2024"})
    useful = {"max_tokens": 2024, "note": "$2024 on 2024-05-26 at app.py:2024"}
    assert subject.record(useful) == useful
    assert subject.record(["Visa 2024", 2024]) == ["Visa <CARD_LAST4_1>", "<CARD_LAST4_1>"]


def test_tokens_stay_stable_through_the_vault():
    first = Redactor()
    first.record({"name": "Ada", "email": "a@x.org"})
    second = Redactor(first.vault())
    assert second.text("Ada, a@x.org") == "<NAME_1>, <EMAIL_1>"
    assert second.vault() == first.vault()
    assert second.text("b@x.org") == "<EMAIL_2>"


def test_detection_runs_once_for_each_string(monkeypatch):
    scanned = []
    monkeypatch.setattr(reading, "detect", lambda text: scanned.append(text) or detect(text))
    subject = Redactor()
    subject.record(["one word", "a@x.org"])
    subject.record(["one word", "a@x.org", "b@x.org"])
    assert scanned == ["one word", "a@x.org", "b@x.org"]


def test_a_full_cache_changes_no_answer(monkeypatch):
    monkeypatch.setattr(reading, "MAX_CACHE_BYTES", 2_000)
    subject = Redactor()
    for _ in range(2):
        assert subject.record([f"{n}@x.org" for n in range(50)]) == [f"<EMAIL_{n + 1}>" for n in range(50)]
    assert len(subject._reader._cache) < 10


def test_a_failing_detector_withholds_only_that_value(monkeypatch):
    monkeypatch.setattr(reading, "detect", lambda text: 1 / 0 if "@" in text else [])
    assert Redactor().record(["a@x.org", "fine"]) == [
        "<withheld: detection raised ZeroDivisionError>",
        "fine",
    ]


@pytest.mark.skipif(not DATA.is_dir(), reason="the public test data is not in ../shared/data")
@pytest.mark.parametrize("name", ["airline_dev.jsonl", "retail_dev.jsonl"])
def test_recorded_support_conversations_leak_nothing(name):
    score = runpy.run_path(str(DATA / "score.py"))
    for conversation in score["load"](DATA / name):
        stored = json.dumps(Redactor().record(conversation["messages"]), ensure_ascii=False)
        assert score["leaked_values"](conversation, stored) == []
        assert "<withheld" not in stored or "꼭" in str(conversation)  # One customer lapses into Korean.
