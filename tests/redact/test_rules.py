import functools
import json
import re
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Annotated, Generic, NamedTuple, TypeVar

import pytest
from pydantic import BaseModel

from hibernate import BadSetting
from hibernate.redact import Personal, Rules
from hibernate.redact.annotations import marked
from hibernate.redact.redactor import Redactor

if TYPE_CHECKING:
    from decimal import Decimal

T = TypeVar("T")
Diagnosis = Annotated[str, Personal("HEALTH")]


class Stage(Enum):
    LATE = 1


@dataclass
class Visit:
    ward: str
    finding: Diagnosis
    codes: Annotated[list[int], Personal()]
    smoker: Annotated[bool, Personal] | None
    stage: "Annotated[Stage, Personal()]"
    fee: "Decimal | None" = None


class Chart(BaseModel):
    finding: Diagnosis
    ward: Annotated[str, "print(1 / 0)"] = "B"


class Row(NamedTuple):
    finding: Diagnosis


@dataclass(slots=True)
class Bill:
    excess: "Annotated[Decimal, Personal('MONEY')]"


class Boxed(BaseModel, Generic[T]):
    content: T


@dataclass
class Nested:
    Inner = Diagnosis
    finding: "Inner"
    stay: "Annotated[Decimal.Days, Personal('MONEY')]" = None


class SubChart(Chart):
    pass


def record(value, **rules):
    return Redactor(rules=Rules(**rules)).record(value)


def test_an_annotation_hides_whatever_the_field_holds():
    assert record([Visit("B", "gout", [7], True, Stage.LATE), "it is gout", "True"]) == [
        {
            "__type__": "Visit",
            "ward": "B",
            "finding": "<HEALTH_1>",
            "codes": ["<PERSONAL_1>"],
            "smoker": "<PERSONAL_2>",
            "stage": "<PERSONAL_3>",
            "fee": None,
        },
        "it is <HEALTH_1>",
        "True",
    ]


@pytest.mark.parametrize(
    "value",
    [
        Chart(finding="gout"),
        SubChart(finding="gout"),
        Row("gout"),
        Bill("gout"),
        Boxed[Diagnosis](content="gout"),
        Nested("gout"),
        Nested(None, "gout"),
        Row("<GOUT_1>"),
    ],
)
def test_annotations_count_on_every_sort_of_class(value):
    assert re.search(r"<(HEALTH|MONEY)_1>", str(record(value)))
    assert "gout" not in str(record(value)).lower()


def test_parameters_are_marked_on_any_callable():
    def treat(ward, finding: Diagnosis): ...

    class Doctor:
        def __call__(self, finding: Diagnosis): ...

    for function in (treat, functools.partial(treat, "B"), Doctor(), Doctor().__call__):
        assert record(marked(function, {"finding": "gout"})) == {"finding": "<HEALTH_1>"}
    assert marked(len, {"finding": "gout"}) == {"finding": "gout"}


def test_an_added_field_is_found_in_any_spelling_and_in_text():
    value = {
        "visitorBadge": "blue-7",
        "BADGE": {"front": 12},
        "badge_colour": "red",
        "body": '{"badge": "green-8"}',
        "error": "Visitor(badge='pink 9') is unknown; try ?badge=grey",
        "имя": "ада",
    }
    assert record(value, fields={"badge": "BADGE", "имя": "NAME"}) == {
        "visitorBadge": "<BADGE_1>",
        "BADGE": {"front": "<BADGE_2>"},
        "badge_colour": "red",
        "body": '{"badge": "<BADGE_3>"}',
        "error": "Visitor(badge='<BADGE_4>') is unknown; try ?badge=<BADGE_5>",
        "<withheld: Cyrillic text>": "<NAME_1>",
    }


def test_a_pattern_hides_its_whole_match_or_its_value_group():
    patterns = {"BADGE": r"(AB|CD)-\d{3}", "LOCKER": r"locker (?P<value>\d+)"}
    assert record("é AB-123 has locker 77", patterns=patterns) == "é <BADGE_1> has locker <LOCKER_1>"


def test_allowed_values_stay_but_not_as_part_of_another():
    value = [{"name": "Ada Morgan"}, "at morgan stanley, Morgan Stanley", "Help@x.org", "self-help@x.org"]
    assert record(value, allow=["Morgan Stanley", "help@x.org"]) == [
        {"name": "<NAME_1>"},
        *value[1:3],
        "<EMAIL_1>",
    ]


def test_what_a_detector_finds_is_hidden_everywhere():
    def pets(text):
        return [(match.start(1), match.end(1), "PET") for match in re.finditer(r"my dog (\w+)", text)]

    assert record(["rex barks", "my dog rex"], detectors=[pets]) == ["<PET_1> barks", "my dog <PET_1>"]


def raises(text):
    raise ValueError(text)


def exits(text):
    raise SystemExit(text)


@pytest.mark.parametrize(
    "fault",
    [
        raises,
        exits,
        lambda text: None,
        lambda text: [(0, 999, "PET")],
        lambda text: [(0.5, 1, "PET")],
        lambda text: [(0, 1, text)],
        lambda text: [(0, 1)],
    ],
)
def test_a_faulty_detector_withholds_that_value_and_says_so(fault):
    def picky(text):
        return fault(text) if "secret" in text else []

    subject = Redactor(rules=Rules(detectors=[picky]))
    found = subject.record(["a secret of a@x.org", "fine", '{"a": "secret", "b": "fine"}'])
    (failure,) = subject.take_failures()
    assert failure.startswith("the detector `picky`")
    assert found[:2] == [f"<withheld: {failure}>", "fine"]
    assert json.loads(found[2]) == {"a": found[0], "b": "fine"}
    assert "secret" not in str(found)
    assert subject.take_subjects() == [("a@x.org", "EMAIL")]


def test_a_value_that_was_withheld_is_tried_again():
    outages = [True]

    def remote(text):
        return 1 / 0 if outages and outages.pop() else []

    subject = Redactor(rules=Rules(detectors=[remote]))
    assert "withheld" in subject.record('["fine"]')
    assert subject.record('["fine"]') == '["fine"]'


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"patterns": {"BADGE": "(B-"}}, "pattern for BADGE cannot be used"),
        ({"patterns": {"BADGE": r"(?<=B)\d"}}, "no lookaround"),
        ({"patterns": {"BADGE": r"\d*"}}, "matches empty text"),
        ({"patterns": {"BADGE": re.compile("B")}}, "must be a string"),
        ({"patterns": {"badge": "B"}}, "cannot be a kind"),
        ({"patterns": ["B"]}, "a pattern for each kind"),
        ({"fields": "badge"}, "takes a list"),
        ({"fields": [" "]}, "not empty"),
        ({"fields": [["a"]]}, "one line of text"),
        ({"allow": [7]}, "one line of text"),
        ({"detectors": ["module:function"]}, "takes functions"),
    ],
)
def test_bad_rules_are_refused_as_they_are_made(rules, cause):
    with pytest.raises(BadSetting, match=cause):
        Rules(**rules)
