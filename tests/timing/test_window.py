import itertools
import pickle
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from hibernate.errors import BadArgument
from hibernate.timing import Window

NEW_YORK, LORD_HOWE = "America/New_York", "Australia/Lord_Howe"
NIGHT = Window("22:00-06:00", NEW_YORK)
at = datetime.fromisoformat


def shown(span):
    return " to ".join(f"{moment:%d %H:%M%z}" for moment in span)


@pytest.mark.parametrize(
    ("hours", "tz", "day", "expected"),
    [
        ("22:00-06:00", NEW_YORK, "2025-03-08", "08 22:00-0500 to 09 06:00-0400"),
        ("22:00-02:30", NEW_YORK, "2025-03-08", "08 22:00-0500 to 09 03:00-0400"),
        ("01:00-03:00", NEW_YORK, "2025-03-09", "09 01:00-0500 to 09 03:00-0400"),
        ("02:30-06:00", NEW_YORK, "2025-03-09", "09 03:00-0400 to 09 06:00-0400"),
        ("02:00-02:30", NEW_YORK, "2025-03-09", "09 03:00-0400 to 09 03:30-0400"),
        ("02:30-03:00", NEW_YORK, "2025-03-09", "09 03:00-0400 to 09 03:30-0400"),
        ("22:00-06:00", NEW_YORK, "2025-11-01", "01 22:00-0400 to 02 06:00-0500"),
        ("22:00-01:30", NEW_YORK, "2025-11-01", "01 22:00-0400 to 02 01:30-0400"),
        ("01:15-01:45", NEW_YORK, "2025-11-02", "02 01:15-0400 to 02 01:45-0400"),
        ("01:00-03:00", NEW_YORK, "2025-11-02", "02 01:00-0400 to 02 03:00-0500"),
        ("02:00-02:20", LORD_HOWE, "2025-10-05", "05 02:30+1100 to 05 02:50+1100"),
        ("01:45-02:00", LORD_HOWE, "2025-04-06", "06 01:45+1100 to 06 02:00+1030"),
        ("00:00-00:30", "America/Santiago", "2025-09-07", "07 01:00-0300 to 07 01:30-0300"),
        ("23:00-24:00", "America/Santiago", "2025-04-05", "05 23:00-0300 to 06 00:00-0400"),
        ("00:00-00:30", "America/Havana", "2025-11-02", "02 00:00-0400 to 02 00:30-0400"),
        ("23:00-23:30", "America/Nuuk", "2025-03-29", "30 00:00-0100 to 30 00:30-0100"),
    ],
)
def test_the_night_of_a_clock_change(hours, tz, day, expected):
    [span] = Window(hours, tz).preview(1, date.fromisoformat(day))
    assert shown(span) == expected
    assert span.start.tzinfo is span.end.tzinfo is ZoneInfo(tz)


def test_a_date_that_a_zone_never_had_has_no_span():
    spans = Window("01:00-03:00", "Pacific/Apia").preview(2, date(2011, 12, 29))
    assert list(map(shown, spans)) == ["29 01:00-1000 to 29 03:00-1000", "31 01:00+1400 to 31 03:00+1400"]


def test_the_first_span_may_be_under_way_until_its_end():
    end = at("2025-01-02T06:00-05:00")
    assert next(NIGHT.spans(end - timedelta(microseconds=1))).end == end
    assert next(NIGHT.spans(end)).start == at("2025-01-02T22:00-05:00")


def test_a_repeated_hour_does_not_open_the_window_again():
    second_time_round = datetime(2025, 11, 2, 1, 20, fold=1, tzinfo=ZoneInfo(NEW_YORK))
    assert next(Window("01:15-01:45", NEW_YORK).spans(second_time_round)).start.day == 3


def test_a_preview_has_only_spans_that_begin_at_or_after_its_start():
    start = at("2025-01-01T22:00-05:00")
    assert NIGHT.preview(1, start)[0].start == start
    assert NIGHT.preview(1, start + timedelta(microseconds=1))[0].start == start + timedelta(days=1)
    now = datetime.now(UTC)
    assert now <= NIGHT.preview(1)[0].start <= now + timedelta(hours=26)


def test_the_longest_preview_has_one_span_a_day():
    spans = Window("02:00-02:30", NEW_YORK).preview(10_000, date(2025, 1, 1))
    assert [span.start.date() for span in spans] == [date(2025, 1, 1) + timedelta(n) for n in range(10_000)]


@pytest.mark.parametrize(
    ("typed", "hours"),
    [
        (" 22:00 - 6:00\n", "22:00-06:00"),
        ("22:00\N{EN DASH}06:00", "22:00-06:00"),
        ("22:00\N{NO-BREAK SPACE}\N{EM DASH} 06:00", "22:00-06:00"),
        ("0:05-24:00", "00:05-00:00"),
    ],
)
def test_hours_are_normalised(typed, hours):
    assert Window(typed, "UTC").hours == hours
    assert Window(typed, "UTC") == Window(hours, "UTC")


@pytest.mark.parametrize(
    "hours",
    [
        *["", "22:00", "22-6", "10pm-6am", "24:00-06:00", "22:00-24:01", "25:00-06:00", "22:60-06:00"],
        *["22:0-06:00", "22:00:00-06:00:00", "01:00-02:00-03:00", "22:00-06:00\0", None, 22, b"1:00-2:00"],
        pytest.param(" " * 10_000_000, id="huge"),
    ],
)
def test_bad_hours_are_refused(hours):
    with pytest.raises(BadArgument, match="HH:MM-HH:MM"):
        Window(hours, "UTC")


@pytest.mark.parametrize("hours", ["6:00-06:00", "00:00-24:00"])
def test_equal_start_and_end_are_refused(hours):
    with pytest.raises(BadArgument, match="two different times"):
        Window(hours, "UTC")


@pytest.mark.parametrize("count", [0, -1, 10_001, True, 1.0, "3", None])
def test_a_bad_count_is_refused(count):
    with pytest.raises(BadArgument, match="1 to 10,000"):
        NIGHT.preview(count)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (datetime(2025, 1, 1), "add a tzinfo"),
        ("2025-01-01", "a date or an aware datetime"),
        (date.min, "nearer date"),
        (date.max, "nearer date"),
        (date(9998, 12, 30), "nearer date"),
        (datetime.min.replace(tzinfo=UTC), "nearer date"),
        (datetime.max.replace(tzinfo=UTC), "nearer date"),
    ],
)
def test_a_bad_start_is_refused(start, message):
    with pytest.raises(BadArgument, match=message):
        NIGHT.preview(5, start)


def test_spans_refuses_at_the_call_and_at_the_calendars_end():
    with pytest.raises(BadArgument, match="add a tzinfo"):
        NIGHT.spans(datetime(2025, 1, 1))
    with pytest.raises(BadArgument, match="nearer date"):
        list(itertools.islice(NIGHT.spans(at("9998-12-01T00:00Z")), 100))


@pytest.mark.parametrize("tz", ["Etc/GMT+12", "Etc/GMT-14"])
@pytest.mark.parametrize("day", [date(2, 1, 1), date(9998, 12, 31)])
def test_the_first_and_last_dates_work(tz, day):
    assert Window("22:00-06:00", tz).preview(1, day)[0].start.date() == day


def test_it_is_a_value():
    assert {NIGHT} == {Window("22:00-6:00", ZoneInfo(NEW_YORK))} == {pickle.loads(pickle.dumps(NIGHT))}
    assert repr(NIGHT) == "Window(hours='22:00-06:00', tz='America/New_York')"
    with pytest.raises(AttributeError):
        NIGHT.tz = "UTC"
