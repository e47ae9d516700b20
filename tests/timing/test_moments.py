from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hibernate.errors import BadArgument
from hibernate.timing import to_datetime, to_milliseconds

at = datetime.fromisoformat


@pytest.mark.parametrize(
    ("moment", "milliseconds"),
    [
        (at("1970-01-01T00:00Z"), 0),
        (at("1970-01-01T00:00:00.000001Z"), 1),
        (at("1969-12-31T23:59:59.998999Z"), -1),
        (at("9999-12-31T23:59:59.998001Z"), 253_402_300_799_999),
        (datetime(2025, 11, 2, 1, 30, tzinfo=ZoneInfo("America/New_York")), 1_762_061_400_000),
        (datetime(2025, 11, 2, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")), 1_762_065_000_000),
    ],
)
def test_milliseconds_are_rounded_up(moment, milliseconds):
    assert to_milliseconds(moment, "until=") == milliseconds


@settings(derandomize=True, deadline=None, database=None)
@given(st.datetimes(max_value=datetime(9999, 12, 31), timezones=st.just(UTC)))
def test_a_round_trip_is_never_early_and_under_a_millisecond_late(moment):
    milliseconds = to_milliseconds(moment, "until=")
    back = to_datetime(milliseconds)
    assert back.tzinfo is UTC
    assert timedelta(0) <= back - moment < timedelta(milliseconds=1)
    assert to_milliseconds(back, "until=") == milliseconds


@pytest.mark.parametrize("moment", [datetime(2025, 1, 1), date(2025, 1, 1), "2025-01-01T00:00Z", 5, None])
def test_only_an_aware_datetime_is_a_moment(moment):
    with pytest.raises(BadArgument, match=r"^until= .*add a tzinfo"):
        to_milliseconds(moment, "until=")


def test_what_a_datetime_cannot_hold_is_refused_both_ways():
    for moment in [datetime.max.replace(tzinfo=UTC), at("0001-01-01T00:00+01:00")]:
        with pytest.raises(BadArgument, match=r"^until= .*1 to 9999"):
            to_milliseconds(moment, "until=")
    with pytest.raises(BadArgument, match="1 to 9999"):
        to_datetime(10**18)
