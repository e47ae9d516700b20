"""Schedules: each firing starts exactly one agent."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import hibernate
from hibernate import BadArgument, agent, tool
from hibernate.testing.harness.polling import eventually
from support.site import stop

HOUR, DAY = 3600, 86400
RUNS = []


@pytest.fixture
def client(hibernate_env):
    RUNS.clear()
    hibernate_env.advance(datetime(2041, 1, 1, 0, 30, tzinfo=UTC))
    return hibernate_env.client


@tool
def run(label):
    RUNS.append((label, hibernate.now()))


@agent
async def report(label, hours=0):
    await run(label)
    await hibernate.sleep(hours * HOUR)


def hours():
    return [at.hour for _, at in RUNS]


def skips(client):
    return [(one.at.hour, one.reason) for one in client.schedules()[0].last_skipped]


def holder(client, id="a"):
    return client.get(f"hibernate.schedule:{id}")


def test_it_fires_on_time_and_shows_its_firings(hibernate_env, client):
    added = client.schedule("a", report, "x", cron="0 * * * *", tags={"team": "b"})
    assert client.schedules() == [added] and added.next_at == datetime(2041, 1, 1, 1, tzinfo=UTC)
    hibernate_env.advance(3 * HOUR)
    assert [("x", datetime(2041, 1, 1, hour, tzinfo=UTC)) for hour in (1, 2, 3)] == RUNS
    (shown,) = client.schedules()
    assert (shown.last_at.hour, shown.next_at.hour, shown.last_agent_id) == (3, 4, "a@2041-01-01T03:00Z")
    assert len(client.list(tags={"team": "b"})) == len(client.list()) == 3


@pytest.mark.parametrize(("month", "day", "line"), [(3, 8, "30 2 * * *"), (11, 1, "30 1 * * *")])
def test_it_fires_once_a_day_through_a_change_of_daylight_time(hibernate_env, client, month, day, line):
    hibernate_env.advance(datetime(2041, month, day, 12, tzinfo=UTC))
    client.schedule("a", report, "x", cron=line, tz="America/New_York")
    hibernate_env.advance(4 * DAY)
    assert [at.day for _, at in RUNS] == list(range(day + 1, day + 5)) and len(set(hours())) == 2


@pytest.mark.parametrize(
    ("overlap", "ran", "skipped"),
    [("skip", [1, 3, 5], [2, 4]), ("queue", [1, 2, 4], []), ("allow", [1, 2, 3, 4, 5], [])],
)
def test_a_firing_that_overlaps(hibernate_env, client, overlap, ran, skipped):
    client.schedule("a", report, "x", 1.5, cron="0 * * * *", overlap=overlap)
    hibernate_env.advance(4.9 * HOUR)
    assert hours() == ran and skips(client) == [(hour, "overlap") for hour in skipped]


@pytest.mark.parametrize(("catch_up", "count", "late"), [(None, 4, []), (timedelta(hours=2), 2, [1, 2])])
def test_firings_that_were_missed(hibernate_env, client, catch_up, count, late):
    client.schedule("a", report, "x", cron="0 * * * *", overlap="allow", catch_up=catch_up)
    hibernate_env.run_until_idle()
    holder(client).pause(4 * HOUR)
    hibernate_env.advance(4 * HOUR)
    assert len(RUNS) == count and skips(client) == [(hour, "late") for hour in late]


def test_pause_trigger_resume_remove_and_add_again(hibernate_env, client):
    client.schedule("a", report, "x", cron="0 * * * *")
    client.pause_schedule("a")
    assert (client.schedules()[0].paused, client.schedules()[0].next_at) == (True, None)
    hibernate_env.advance(2 * HOUR)
    client.trigger_schedule("a")
    hibernate_env.advance(2 * HOUR)
    client.resume_schedule("a")
    hibernate_env.advance(HOUR)
    client.remove_schedule("a")
    assert client.schedules() == []
    with pytest.raises(BadArgument, match="No schedule"):
        client.trigger_schedule("a")
    hibernate_env.advance(2 * HOUR)
    client.schedule("a", report, "y", cron="0 * * * *")
    hibernate_env.advance(HOUR)
    assert [(label, at.hour) for label, at in RUNS] == [("x", 2), ("x", 5), ("y", 8)]


def test_adding_it_again_changes_only_what_differs(hibernate_env, client):
    for label in "xxy":
        client.schedule("a", report, label, cron="0 * * * *")
        hibernate_env.advance(HOUR)
    client.schedule("a", report, "z", cron="0 */6 * * *")
    hibernate_env.advance(4 * HOUR)
    assert [(label, at.hour) for label, at in RUNS] == [("x", 1), ("x", 2), ("y", 3), ("z", 6)]
    assert [entry.event for entry in holder(client).audit()].count("signal") == 3


def test_one_whose_agent_was_cancelled_can_be_added_again(hibernate_env, client):
    client.schedule("a", report, "x", cron="0 * * * *")
    hibernate_env.advance(HOUR)
    holder(client).cancel()
    hibernate_env.advance(HOUR)
    assert client.schedules() == []
    client.schedule("a", report, "x", cron="0 * * * *")
    hibernate_env.advance(HOUR)
    assert hours() == [1, 3]


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_crash_in_a_firing_starts_one_agent(hibernate_env, client, when):
    client.schedule("a", report, "x", cron="0 * * * *")
    hibernate_env.run_until_idle()
    hibernate_env.crash("schedule.act", when)
    hibernate_env.advance(2 * HOUR)
    assert hours() == [1, 2] and not skips(client)


def test_the_night_holds_its_agents_and_not_the_schedule(hibernate_env, client):
    client.add_nightly("00:45-03:30", tz="UTC", spread=0)
    client.schedule("a", report, "x", cron="0 * * * *", overlap="allow", catch_up=60)
    hibernate_env.advance(3.2 * HOUR)
    assert hours() == [3, 3, 3]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"cron": "61 * * * *"}, "61"),
        ({"tz": "Mars/Olympus"}, "Mars/Olympus"),
        ({"overlap": "replace"}, "not 'replace'"),
        ({"catch_up": "1h"}, "not '1h'"),
        ({"catch_up": 0}, "not 0"),
    ],
)
def test_a_malformed_value_is_refused_where_it_is_written(client, options, named):
    with pytest.raises(BadArgument, match=named):
        client.schedule("a", report, "x", **{"cron": "@daily"} | options)
    assert client.schedules() == []


APP = """
@hibernate.tool
def send(to):
    log(to)

@hibernate.agent
async def main(to):
    await send(to)
"""


def test_the_commands_work_through_the_loss_of_redis_and_an_erasure_finds_the_schedule(site, own_redis):
    def listed():
        return json.loads(site.cli("schedule", "ls", "--json").stdout)

    site.write(APP)
    email = "maria.lopez@example.com"
    added = site.cli("schedule", "add", "digest", "main", json.dumps(email), "--cron", "0 0 29 2 *")
    assert "digest" in added.stdout, added.stderr
    assert site.cli("schedule", "trigger", "digest").returncode == 0
    own_redis.client.flushall()
    worker = site.worker()
    eventually(lambda: listed()[0]["last_agent_id"])
    site.client.get(listed()[0]["last_agent_id"]).result(60)
    assert site.ledger == [email]
    assert "maria" not in site.cli("inspect", "hibernate.schedule:digest", "--json").stdout
    assert site.cli("check", "app").returncode == 0
    assert site.cli("schedule", "pause", "nothing").returncode != 0
    stop(worker)
    assert site.cli("erase", "--subject", email, "--yes").returncode == 0
    assert listed() == []


@pytest.mark.parametrize("then", ["pause", "remove"])
def test_a_trigger_fires_whatever_command_follows_it(hibernate_env, client, then):
    client.schedule("a", report, "a", cron="0 0 29 2 *")
    client.trigger_schedule("a")
    getattr(client, f"{then}_schedule")("a")
    hibernate_env.advance(HOUR)
    assert len(RUNS) == 1


def test_it_moves_to_its_new_queue(site):
    site.write("@hibernate.agent\nasync def main():\n    log('ran')\n")
    site.client.schedule("a", "main", cron="0 0 29 2 *", queue="typo")
    site.client.schedule("a", "main", cron="0 0 29 2 *", queue="new")
    site.worker("--queue", "new")
    site.client.trigger_schedule("a")
    assert eventually(lambda: site.ledger) == ["ran"]
