"""What a seed plans, and the pieces that the checkers and the report rest on."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hibernate.errors import BadArgument
from hibernate.testing.harness.ledger import Ledger
from hibernate.testing.soak import charts
from hibernate.testing.soak.evidence import Planted
from hibernate.testing.soak.faults import plan_faults
from hibernate.testing.soak.options import DEFAULT_SCENARIO, LEAST_DAYS, MOST_DAYS, Options
from hibernate.testing.soak.planning import plan_cases
from hibernate.testing.soak.scenario import Scenario

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
days = st.floats(LEAST_DAYS, MOST_DAYS)


def options(days=21, agents=200, seed=1):
    return Options(days, agents, seed, False, DEFAULT_SCENARIO, "folder")


@seeded
@given(st.builds(options, days, st.integers(1, 10_000), st.integers()))
def test_a_seed_plans_the_same_faults_within_the_soak_and_every_kind_but_a_storm(asked):
    faults = plan_faults(asked, 1000)
    assert faults == plan_faults(asked, 1000)
    assert 1000 <= faults[0].at_ms <= faults[-1].at_ms < 1000 + asked.span_ms
    assert {one.kind for one in plan_faults(options(), 0)} - {one.kind for one in faults} <= {"kill_storm"}


def test_a_case_depends_on_the_seed_and_its_number_alone():
    from hibernate.testing.soak.load.agents import order

    def script(case):
        case.wait(case.random.random())
        case.start(order, case.email, case.phone, 2, case.span)

    def planned(**asked):
        return [case._steps for case in plan_cases(Scenario([script]), options(**asked))]

    assert planned(agents=5) == planned(agents=50)[:5]
    assert all(one != other for one, other in zip(planned(seed=1), planned(seed=2), strict=True))


@pytest.mark.parametrize(
    "option",
    [
        {"mocks": [print]},
        {"growth": "2"},
        {"modules": "re"},
        {"modules": [re]},
        {"modules": None},
        {"real": "pay"},
    ],
)
def test_an_option_of_the_wrong_type_is_named(option):
    with pytest.raises(BadArgument, match=f"^{next(iter(option))}= "):
        Scenario([print], **option)


@seeded
@given(st.text(min_size=8), st.binary(), st.binary())
def test_a_planted_value_is_found_among_any_bytes_and_only_when_whole(tmp_path_factory, value, before, after):
    leaks, planted = Ledger(tmp_path_factory.mktemp("leaks") / "log"), Planted([(value, 7)])
    planted.report(value.encode()[:-1], "nowhere", leaks)
    planted.report(before + value.encode() + after, "here", leaks)
    assert {(leak["case"], leak["value"], leak["where"]) for leak in leaks.read()} == {(7, value, "here")}


@pytest.mark.parametrize("write", [repr, json.dumps, lambda value: json.dumps(value, ensure_ascii=False)])
def test_a_planted_value_is_found_where_it_was_escaped(tmp_path, write):
    leaks, value = Ledger(tmp_path / "log"), """Zoë "Z" O'Neil"""
    Planted([(value, 7)]).report(write(value).encode(), "here", leaks)
    assert [leak["value"] for leak in leaks.read()] == [value]


values = st.lists(st.just(0) | st.floats(1e-6, 1e12), min_size=5, max_size=5)


@seeded
@given(st.sampled_from(["lines", "areas", "bars"]), st.lists(values, max_size=12), days)
def test_a_chart_stays_in_its_frame(style, series, days):
    points = {
        str(n): [(days * at / 5, value) for at, value in enumerate(one)] for n, one in enumerate(series)
    }
    chart = charts.chart("", style, points, days, None)
    assert len(chart.shapes) == sum(map(any, series))
    assert 2 <= len(chart.y_ticks) <= 6
    for shape in chart.shapes:
        for x, y in re.findall(r"[ML](.+?),(-?[\d.]+)", shape.path):
            assert charts.LEFT <= float(x) <= charts.RIGHT
            assert charts.TOP <= float(y) <= charts.BOTTOM


@seeded
@given(st.lists(st.tuples(st.text(), st.integers(0, 30), st.booleans())))
def test_a_ledger_gives_whole_entries_once_while_they_are_written_or_cut_short(tmp_path_factory, writes):
    folder = tmp_path_factory.mktemp("logs")
    log, read, expected = Ledger(folder / "log"), [], []
    with open(folder / "log", "ab", buffering=0) as file:
        for number, (text, cut, is_killed) in enumerate(writes):
            Ledger(folder / str(number)).append(text=text)
            line = (folder / str(number)).read_bytes()
            cut %= len(line)
            file.write(line[:cut])
            read += log.read_new()
            if not is_killed:
                file.write(line[cut:])
                expected.append({"text": text})
    assert read + log.read_new() == expected == log.read()
