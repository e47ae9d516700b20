from datetime import UTC
from importlib import resources
from zoneinfo import ZoneInfo

import pytest

from hibernate.errors import BadArgument
from hibernate.timing import Cron, Window


def test_every_iana_name_is_accepted():
    for name in resources.files("tzdata").joinpath("zones").read_text().split():
        assert Window("22:00-06:00", name).tz == name


@pytest.mark.parametrize(
    "tz",
    [
        *["Mars/Olympus", "", "America", "America/", "UTC/Extra", "UTC\0", "+02:00", "\ud800"],
        *["/usr/share/zoneinfo/UTC", "../UTC", "zone.tab", "localtime", "right/UTC", None, 5, b"UTC", UTC],
        pytest.param("A" * 10_000_000, id="huge"),
    ],
    ids=ascii,
)
def test_a_bad_zone_is_refused(tz):
    with pytest.raises(BadArgument, match="IANA name"):
        Cron("@daily", tz)
    with pytest.raises(BadArgument, match="IANA name"):
        Window("22:00-06:00", tz)


def test_a_zone_that_no_other_worker_could_find_is_refused():
    with resources.files("tzdata").joinpath("zoneinfo", "UTC").open("rb") as file:
        nameless = ZoneInfo.from_file(file)
    with pytest.raises(BadArgument, match="no key"):
        Cron("@daily", nameless)


@pytest.mark.parametrize(("typed", "meant"), [("utc", "UTC"), ("America/New York", "America/New_York")])
def test_a_near_miss_gets_a_suggestion(typed, meant):
    with pytest.raises(BadArgument, match=f"Did you mean '{meant}'"):
        Cron("@daily", typed)
