"""Cron lines and windows against an oracle that only watches a zone's clock, minute by minute."""

import functools
import itertools
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hibernate.timing import Cron, Window

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)
CHANGES = [
    (tz, datetime.fromisoformat(moment))
    for tz, moments in {
        "America/New_York": ["2025-03-09T07:00Z", "2025-11-02T06:00Z"],
        "Europe/Dublin": ["2025-03-30T01:00Z", "2025-10-26T01:00Z"],  # Its winter is the daylight time.
        "Australia/Lord_Howe": ["2025-04-05T15:00Z", "2025-10-04T15:30Z"],  # By half an hour.
        "Antarctica/Troll": ["2025-03-30T01:00Z", "2025-10-26T01:00Z"],  # By two hours.
        "Pacific/Chatham": ["2025-04-05T14:00Z", "2025-09-27T14:00Z"],  # At a quarter to.
        "America/Santiago": ["2025-04-06T03:00Z", "2025-09-07T04:00Z"],  # From midnight.
        "America/Havana": ["2025-11-02T05:00Z"],  # Back to midnight.
        "America/Nuuk": ["2025-03-30T01:00Z"],  # On to midnight.
        "America/St_Johns": ["2010-11-07T02:31Z"],  # Back into the day before.
    }.items()
    for moment in moments
]

each_change = pytest.mark.parametrize(("tz", "change"), CHANGES, ids=str)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=40)
hours = st.sampled_from([23, 0, 1, 2, 3]) | st.integers(0, 23)
minutes = st.sampled_from([0, 15, 30, 45]) | st.integers(0, 59)
offsets = st.one_of(
    st.integers(-12, 12).map(lambda quarters: quarters * 15 * MINUTE),
    st.timedeltas(-120 * MINUTE, 120 * MINUTE),
    st.timedeltas(-DAY, DAY),
)


@functools.cache
def watch(tz, change):
    """For each real minute: the moment, what the clock shows, and the times that it has newly reached."""
    moments = [change - 3 * DAY + step * MINUTE for step in range(8 * 24 * 60)]
    walls = [moment.astimezone(ZoneInfo(tz)).replace(tzinfo=None) for moment in moments]
    assert walls[3 * 24 * 60] - walls[3 * 24 * 60 - 1] != MINUTE, "the clock does not change here"
    ticks, latest = [], walls[0]
    for moment, wall in zip(moments, walls, strict=True):
        reached = []
        while latest < wall:
            reached.append(latest := latest + MINUTE)
        ticks.append((moment, wall, reached))
    return ticks


def cron_fields(values, size):
    listed = st.sets(values, min_size=1, max_size=3).map(lambda some: (",".join(map(str, some)), some))
    stepped = st.sampled_from([1, 2, 15]).map(lambda step: (f"*/{step}", range(0, size, step)))
    return listed | stepped


@each_change
@seeded
@given(minute=cron_fields(minutes, 60), hour=cron_fields(hours, 24), offset=offsets)
def test_cron_agrees_with_watching_the_clock(tz, change, minute, hour, offset):
    expr, asked = f"{minute[0]} {hour[0]} * * *", change + offset
    follows_clock = "*" in minute[0] + hour[0]
    expected = (
        moment
        for moment, wall, reached in watch(tz, change)
        if moment > asked
        and any(t.minute in minute[1] and t.hour in hour[1] for t in ([wall] if follows_clock else reached))
    )
    cron, firing = Cron(expr, tz), asked
    for moment in itertools.islice(expected, 3):
        firing = cron.next_after(firing.astimezone(ZoneInfo(tz)))
        assert firing == moment
    assert firing > asked


@each_change
@seeded
@given(times=st.lists(st.tuples(hours, minutes), min_size=2, max_size=2, unique=True), offset=offsets)
def test_a_window_agrees_with_watching_the_clock(tz, change, times, offset):
    (opens, closes), asked = times, change + offset
    length = ((closes[0] - opens[0]) * 60 + closes[1] - opens[1]) % (24 * 60) * MINUTE
    reached_at = {wall: moment for moment, _, reached in watch(tz, change) for wall in reached}
    expected = []
    for wall, start in reached_at.items():
        if (wall.hour, wall.minute) == opens and (end := reached_at.get(wall + length)):
            expected.append((start, end if end > start else start + length))

    window = Window("{}:{:02}-{}:{:02}".format(*opens, *closes), tz)
    local = asked.astimezone(ZoneInfo(tz))
    spans = in_utc(itertools.islice(window.spans(local), 3))
    assert spans == [span for span in expected if span[1] > asked][:3]
    assert in_utc(window.preview(2, local)) == [span for span in expected if span[0] >= asked][:2]
    assert all(start < end for start, end in spans)
    assert all(one[1] <= following[0] for one, following in itertools.pairwise(spans))


def in_utc(spans):
    return [(start.astimezone(UTC), end.astimezone(UTC)) for start, end in spans]
