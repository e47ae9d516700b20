import pickle
import pickletools
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hibernate.errors import BadArgument
from hibernate.timing import Cron

NEW_YORK = "America/New_York"
at = datetime.fromisoformat


def firings(cron, after, count):
    moment, found = at(after), []
    for _ in range(count):
        moment = cron.next_after(moment)
        assert moment.tzinfo is UTC
        found.append(f"{moment:%m-%d %H:%M}")
    return found


@pytest.mark.parametrize(
    ("expr", "after", "expected_in_utc"),
    [
        ("30 2 * * *", "2025-03-08T00:00Z", ["03-08 07:30", "03-09 07:00", "03-10 06:30"]),
        ("30 1 * * *", "2025-03-08T00:00Z", ["03-08 06:30", "03-09 06:30", "03-10 05:30"]),
        ("30 2 * * *", "2025-11-01T00:00Z", ["11-01 06:30", "11-02 07:30", "11-03 07:30"]),
        ("30 1 * * *", "2025-11-01T00:00Z", ["11-01 05:30", "11-02 05:30", "11-03 06:30"]),
        ("30 1 * * *", "2025-11-02T01:45-04:00", ["11-03 06:30"]),
        ("30 1 * * *", "2025-11-02T01:10-05:00", ["11-03 06:30"]),
        ("0,30 2,3 * * *", "2025-03-09T00:00Z", ["03-09 07:00", "03-09 07:30", "03-10 06:00"]),
        ("30 * * * *", "2025-11-02T05:00Z", ["11-02 05:30", "11-02 06:30", "11-02 07:30"]),
        ("*/30 2 * * *", "2025-03-09T00:00Z", ["03-10 06:00", "03-10 06:30"]),
    ],
)
def test_new_york_over_both_clock_changes(expr, after, expected_in_utc):
    assert firings(Cron(expr, NEW_YORK), after, len(expected_in_utc)) == expected_in_utc


@pytest.mark.parametrize("start", ["2025-03-09T04:00Z", "2025-11-02T04:00Z"])
def test_quarter_hours_stay_fifteen_real_minutes_apart(start):
    cron, quarter = Cron("*/15 * * * *", NEW_YORK), timedelta(minutes=15)
    for moment in (at(start) + step * quarter for step in range(24)):
        assert cron.next_after(moment.astimezone(ZoneInfo(NEW_YORK))) == moment + quarter


def test_a_firing_is_strictly_after_to_the_microsecond():
    cron, nine, tick = Cron("0 9 * * *"), at("2025-01-01T09:00Z"), timedelta(microseconds=1)
    assert cron.next_after(nine - tick) == nine
    assert cron.next_after(nine) == cron.next_after(nine + tick) == nine + timedelta(days=1)


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ("@hourly", ["01-01 01:00", "01-01 02:00"]),
        (" @Daily\n", ["01-02 00:00", "01-03 00:00"]),
        ("@weekly", ["01-05 00:00", "01-12 00:00"]),
        ("@monthly", ["02-01 00:00", "03-01 00:00"]),
        ("@yearly", ["01-01 00:00"]),
        ("  5\t4  * *\t*\r\n", ["01-01 04:05"]),
        ("0 0 * * 0", ["01-05 00:00"]),
        ("0 0 * * 7", ["01-05 00:00"]),
        ("0 0 * feb Mon-Fri", ["02-03 00:00", "02-04 00:00"]),
        ("0 0 * * SAT-SUN", ["01-04 00:00", "01-05 00:00", "01-11 00:00"]),
        ("0 0 * * SUN-SUN", ["01-05 00:00", "01-12 00:00"]),
        ("0 0 2 * FRI", ["01-02 00:00", "01-03 00:00", "01-10 00:00"]),
        ("0 0 */2 * MON", ["01-13 00:00", "01-27 00:00"]),
        ("0 0 L * *", ["01-31 00:00", "02-28 00:00"]),
        ("0 0 LW 5 *", ["05-30 00:00"]),
        ("0 0 * * 5L", ["01-31 00:00"]),
        ("0 0 * * MON#2", ["01-13 00:00"]),
        ("10-40/20 */24 * * *", ["01-01 00:10", "01-01 00:30", "01-02 00:10"]),
    ],
)
def test_syntax(expr, expected):
    assert firings(Cron(expr), "2025-01-01T00:00Z", len(expected)) == expected


def test_the_rarest_date_is_found():
    assert Cron("0 0 * 2 SUN#5").next_after(at("2088-03-01T00:00Z")) == at("2128-02-29T00:00Z")


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        ("", "needs 5 fields and has 0"),
        ("* * * *", "needs 5 fields and has 4"),
        ("0 0 9 * * *", "6 fields.*sleep"),
        ("60 * * * *", "bad minute.*0-59"),
        ("*/0 * * * *", "bad minute"),
        ("0 22-2 * * *", "bad hour.*rising"),
        ("0 0 32 * *", "bad day of the month"),
        ("0 0 * 13 *", "bad month"),
        ("0 0 * * 8", "bad day of the week"),
        ("0 0 * * \0", "bad day of the week"),
        ("*/90 * * * *", "step of more than 60"),
        ("@reboot", "alias.*@daily"),
        ("0 0 30 2 *", "never fires"),
        ("0 0 31 4,6 *", "never fires"),
        ("0 0 */31 * MON#2", "never fires"),
        ("* 2 * 3 SUN#2", "never fires in America/New_York"),
        (None, "string, not NoneType"),
        (b"* * * * *", "string, not bytes"),
        pytest.param("1," * 5_000_000 + "1 * * * *", "1000 characters", id="huge"),
    ],
)
def test_a_bad_line_is_refused(expr, message):
    with pytest.raises(BadArgument, match=message):
        Cron(expr, NEW_YORK)


pieces = st.sampled_from([*"**,-/#LW?0127", "31", "SUN", "FEB", "\N{SUPERSCRIPT TWO}"])
odd_fields = st.just("*") | st.lists(pieces, min_size=1, max_size=5).map("".join)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.integers(0, 4), odd_fields)
def test_any_field_works_or_is_refused(index, field):
    try:
        cron = Cron(" ".join(field if place == index else "*" for place in range(5)))
    except BadArgument:
        return
    assert cron.next_after(at("2025-01-01T00:00Z")) > at("2025-01-01T00:00Z")


@pytest.mark.parametrize(
    ("moment", "message"),
    [
        (datetime(2025, 1, 1), "add a tzinfo"),
        ("2025-01-01", "must be a datetime"),
        (datetime.min.replace(tzinfo=UTC), "nearer date"),
        (datetime.max.replace(tzinfo=UTC), "nearer date"),
        (at("9997-01-01T00:00Z"), "nearer date"),
    ],
)
def test_a_bad_moment_is_refused(moment, message):
    with pytest.raises(BadArgument, match=message):
        Cron("0 0 29 2 *", NEW_YORK).next_after(moment)


def test_it_is_a_value():
    cron = Cron(" 30  2 * * *\n", ZoneInfo(NEW_YORK))
    assert {cron} == {Cron("30 2 * * *", NEW_YORK)}
    assert cron != Cron("30 2 * * *")
    assert repr(cron) == "Cron(expr='30 2 * * *', tz='America/New_York')"
    with pytest.raises(AttributeError):
        cron.expr = "@daily"


def test_a_pickle_holds_only_the_line_and_the_zones_name():
    cron = Cron("@daily", NEW_YORK)
    data = pickle.dumps(cron)
    strings = [value for _, value, _ in pickletools.genops(data) if isinstance(value, str)]
    assert strings == ["hibernate.timing.cron", "Cron", "@daily", NEW_YORK]
    assert pickle.loads(data) == cron
    assert firings(pickle.loads(data), "2025-01-01T00:00Z", 1) == ["01-01 05:00"]
