import enum
import json
import threading
from collections import deque, namedtuple
from datetime import UTC, datetime
from decimal import Decimal

import numpy
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hibernate.redact.redactor import Redactor


def record(value):
    result = Redactor().record(value)
    json.dumps(result, allow_nan=False, ensure_ascii=False).encode()
    return result


class Cabin(enum.StrEnum):
    ECONOMY = "y"


class Profile(pydantic.BaseModel, extra="allow"):
    dob: str


class Slotted:
    __slots__ = ("phone", "unset")

    def __init__(self):
        self.phone = 5550147


class BillingClient:
    def __init__(self):
        self.key = "abc"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ((deque([1]), {"b", "a"}), [[1], ["a", "b"]]),
        (Cabin.ECONOMY, "Cabin.ECONOMY"),
        (Decimal("19.90"), "19.90"),
        (datetime(2024, 5, 8, tzinfo=UTC), "2024-05-08T00:00:00+00:00"),
        (Profile(dob="1984-03-03", seat="4A"), {"__type__": "Profile", "dob": "<DOB_1>", "seat": "4A"}),
        (Slotted(), {"__type__": "Slotted", "phone": "<PHONE_1>"}),
        (namedtuple("Row", "zip")(97301), {"__type__": "Row", "zip": "<POSTCODE_1>"}),
        (b"a@x.org", "<bytes: 7 bytes>"),
        ([numpy.zeros(4), numpy.int64(3)], ["<ndarray: 32 bytes>", 3]),
        ([record, Slotted, json, BillingClient()], ["<function>", "<type>", "<module>", "<BillingClient>"]),
        ([float("nan"), 2**20_000], ["nan", "<int: 20001 bits>"]),
        ("\ud800 a@x.org", "\ufffd <EMAIL_1>"),
        ({1: "a", "1": "b", (2, "a@x.org"): "c"}, {"1": "a", "1 #2": "b", '[2, "<EMAIL_1>"]': "c"}),
        ({"a@x.org": 1, "<EMAIL_1>": 2}, {"<EMAIL_1>": 1, "<~EMAIL_1>": 2}),
        ("[" * 100_000 + '"a@x.org"' + "]" * 100_000, "[" * 100_000 + '"<EMAIL_1>"' + "]" * 100_000),
    ],
    ids=lambda value: type(value).__name__,
)
def test_objects_become_plain_json(value, expected):
    assert record(value) == expected


def test_an_exception_shows_its_arguments_and_cause():
    error = ValueError("no user a@x.org")
    error.__cause__ = KeyError("a@x.org")
    assert record(error) == {
        "__type__": "ValueError",
        "args": ["no user <EMAIL_1>"],
        "cause": {"__type__": "KeyError", "args": ["<EMAIL_1>"]},
    }


def test_no_code_of_the_object_runs():
    calls = []

    class Watched:
        __repr__ = __str__ = __iter__ = __getattribute__ = lambda *args: calls.append(args)
        __class__ = total = property(calls.append)

    class WatchedList(Watched, list):
        pass

    watched, numbers = Watched(), iter([1])
    watched.seat = "4A"
    assert record([watched, WatchedList([1]), numbers]) == [
        {"__type__": "Watched", "seat": "4A"},
        [1],
        "<list_iterator>",
    ]
    assert calls == []
    assert next(numbers) == 1


def test_a_cycle_is_marked_but_an_alias_is_written_out():
    shared = [1]
    value = [shared, shared]
    value.append(value)
    assert record(value) == [[1], [1], "<cycle: list>"]


def test_shared_parts_do_not_multiply():
    value = ["a@x.org"]
    for _ in range(50):
        value = [value, value]
    written = json.dumps(record(value))
    assert len(written) < 1_000_000
    assert "<EMAIL_1>" in written and "<repeated list>" in written


def test_very_deep_nesting_is_cut():
    value = []
    for _ in range(10_000):
        value = [value]
    assert json.dumps(record(value)).strip("[]") == '"<withheld: too deep>"'


def test_a_container_may_change_while_it_is_recorded():
    changing, done = {"email": "a@x.org"}, threading.Event()

    def churn():
        while not done.is_set():
            for number in range(50):
                changing[number] = number
            for number in range(50):
                del changing[number]

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        results = [record(changing) for _ in range(100)]
    finally:
        done.set()
        thread.join()
    assert all(result == "<withheld>" or result["email"] == "<EMAIL_1>" for result in results)


EMAIL = "ada@example.com"
KEYS = st.text(max_size=8) | st.sampled_from(["name", "address", "user", "price", "token", EMAIL])
TREES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text() | st.text().map(lambda text: f"{text}\n{EMAIL}"),
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner) | inner.map(json.dumps),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(TREES)
def test_any_tree_gives_stable_json_without_the_planted_email(tree):
    before, redactor = repr(tree), Redactor()
    result = redactor.record(tree)
    written = json.dumps(result, allow_nan=False)
    assert EMAIL not in written and "<withheld>" not in written
    assert repr(tree) == before
    vault = redactor.vault()
    assert redactor.record(tree) == result == Redactor(vault).record(tree)
    assert redactor.vault() == vault
