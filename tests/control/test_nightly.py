import json
import time
from datetime import UTC, datetime, timedelta

import pytest

import hibernate
from hibernate.testing.harness.polling import eventually
from support.site import reaches

APP = """
@hibernate.tool
def pay(name):
    log(f"{name} began")
    while not os.path.exists("proceed"):
        time.sleep(0.01)
    log(f"{name} ended")

@hibernate.agent
async def payer():
    await pay("first")
    await pay("second")

@hibernate.agent
async def listener(name="listener"):
    log(f"{name} got {await hibernate.receive('go')}")
    return time.time()

@hibernate.agent
async def survivor():
    try:
        await hibernate.sleep(3600)
    except hibernate.Cancelled:
        await hibernate.sleep(0.1)
        await pay("clean-up")
    await pay("ordinary")
"""


@pytest.fixture
def site(site):
    site.write(APP)
    return site


def tonight():
    now = datetime.now(UTC)
    end = (now + timedelta(hours=2)).replace(second=0, microsecond=0)
    return f"{now - timedelta(hours=2):%H:%M}-{end:%H:%M}", end


def held(case):
    return eventually(lambda: "Nightly" in ((status := case.status()).reason or "") and status)


def test_an_agent_stops_after_its_effect_and_goes_on_when_the_rule_is_removed(site, redis_server):
    site.worker()
    case = site.client.start("payer")
    eventually(lambda: site.ledger)
    hours, end = tonight()
    rule = site.client.add_nightly(hours, tz="UTC")
    time.sleep(1)
    assert case.status().state == "running"
    (site.folder / "proceed").touch()
    status = held(case)
    assert status.state == "hibernated" and end <= status.wake_at <= end + timedelta(seconds=60)
    redis_server.client.flushall()
    assert held(case).wake_at == status.wake_at and site.ledger == ["first began", "first ended"]
    site.client.remove_nightly(rule.id)
    case.result(timeout=30)
    assert site.ledger[2:] == ["second began", "second ended"] and site.client.list_nightly() == []


@pytest.mark.parametrize("linger", ["0", "600"])
def test_only_matching_agents_are_held_and_a_cancel_is_not(site, monkeypatch, linger):
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", linger)
    site.worker()
    night, day = {"shift": "night", "team": "a"}, {"shift": "day"}
    cases = {
        name: site.client.start("listener", name, tags=tags) for name, tags in [("n", night), ("d", day)]
    }
    for case in cases.values():
        reaches(case, "hibernated")
    site.client.add_nightly(tonight()[0], tz="UTC", agent="listener", tags={"shift": "night"})
    held(site.client.start("listener", "probe", tags=night))  # So the worker has the rule.
    for case in cases.values():
        case.signal("go", 1)
    (site.folder / "proceed").touch()
    site.client.start("payer", tags=night).result(timeout=60)
    cases["d"].result(timeout=60)
    held(cases["n"])
    assert "n got 1" not in site.ledger
    cases["n"].cancel()
    reaches(cases["n"], "cancelled")


def test_only_the_clean_up_after_a_cancel_runs_at_night(site):
    (site.folder / "proceed").touch()
    site.worker()
    case = site.client.start("survivor")
    reaches(case, "hibernated")
    site.client.add_nightly(tonight()[0], tz="UTC")
    case.cancel()
    held(case)
    assert site.ledger == ["clean-up began", "clean-up ended"]


def test_no_spread_reaches_into_the_next_window(site):
    site.worker()
    end = tonight()[1]
    site.client.add_nightly(f"{end + timedelta(minutes=10):%H:%M}-{end:%H:%M}", tz="UTC", spread=7200)
    cases = [site.client.start("listener") for _ in range(5)]
    assert all(end <= held(case).wake_at <= end + timedelta(minutes=5) for case in cases)


def test_signals_queue_and_agents_wake_at_the_end_spread_out(site):
    site.worker()
    now = datetime.now(UTC)
    end = (now + timedelta(seconds=70)).replace(second=0, microsecond=0)
    site.client.add_nightly(f"{now - timedelta(hours=1):%H:%M}-{end:%H:%M}", tz="UTC", spread=3)
    cases = [site.client.start("listener", id=str(number)) for number in range(12)]
    for case in cases:
        case.signal("go", case.id)
    planned = [held(case).wake_at.timestamp() for case in cases]
    assert end.timestamp() <= min(planned) < max(planned) - 0.5 < end.timestamp() + 2.5
    woke = [case.result(timeout=120) for case in cases]
    assert all(at >= due for at, due in zip(woke, planned, strict=True)) and len(site.ledger) == 12


def test_the_command_adds_lists_and_removes(site):
    command = [
        "nightly",
        "22:00-6:00",
        "--tz",
        "Europe/Paris",
        "--agent",
        "a",
        "--tag",
        "owner=ines@example.com",
    ]
    rule = json.loads(site.cli(*command, "--json").stdout)
    assert rule["id"] in site.cli(*command).stdout
    assert (rule["hours"], rule["tags"]) == ("22:00-06:00", {"owner": "ines@example.com"})
    (listed,) = json.loads(site.cli("nightly", "list", "--json").stdout)
    assert listed | {"tags": rule["tags"]} == rule
    assert b"ines" not in b"".join(site.stored_bytes().values())
    assert site.cli("nightly", "remove", rule["id"]).returncode == 0
    assert "no nightly rules" in site.cli("nightly", "list").stdout


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (
            "2027-03-13",
            ["2027-03-13T22:00:00-05:00", "2027-03-14T06:00:00-04:00", "2027-03-14T22:00:00-04:00"],
        ),
        (
            "2027-11-06",
            ["2027-11-06T22:00:00-04:00", "2027-11-07T06:00:00-05:00", "2027-11-07T22:00:00-05:00"],
        ),
    ],
)
def test_a_preview_crosses_a_clock_change_and_saves_nothing(bare_site, start, expected):
    options = ["--tz", "America/New_York", "--preview", "2", "--from", start, "--json"]
    first, second = json.loads(bare_site.cli("nightly", "22:00-06:00", *options).stdout)
    assert [first["start"], first["end"], second["start"]] == expected
    assert list(bare_site.folder.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("25:00-06:00 --tz UTC", 1, "25:00"),
        ("22:00-06:00 --tz Mars/Olympus", 1, "Mars/Olympus"),
        ("22:00-06:00", 2, "--tz"),
        ("22:00-06:00 --tz UTC --tag team", 1, "KEY=VALUE"),
        ("22:00-06:00 --tz UTC --preview 1 --from 03/04/2027", 1, "--from takes a date"),
        ("22:00-06:00 --tz UTC --from 2027-01-01", 2, "--preview"),
        ("remove nothing", 1, "No nightly rule"),
    ],
)
def test_a_bad_rule_is_refused(site, arguments, code, message):
    done = site.cli("nightly", *arguments.split())
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (code, True, False)
    assert site.client.list_nightly() == []


def test_bad_arguments_from_python_are_refused(site):
    rule = site.client.add_nightly("22:00-06:00", tz="UTC")
    for options in ({"hours": "22:00-22:00"}, {"tags": ["a=b"]}, {"spread": 86400}, {"agent": print}):
        with pytest.raises(hibernate.BadArgument):
            site.client.add_nightly(**{"hours": "01:00-02:00", "tz": "UTC", **options})
    with pytest.raises(hibernate.BadArgument, match="rule's id"):
        site.client.remove_nightly(rule)
    assert site.client.list_nightly() == [rule]
