"""An agent that is signalled often stays in memory, and is flushed only when someone could tell."""

import json
import re
import time

import pytest

from hibernate.testing.harness.polling import eventually
from support.site import reaches, stop

APP = """
@hibernate.tool(effect="read")
async def look_up(word):
    log(f"read {word}")
    return word.upper()

@hibernate.tool
def pay(word):
    log(f"paid {word}")

@hibernate.agent
async def chat(ballast=0):
    heard, ballast = [], os.urandom(ballast)
    while (word := await hibernate.receive("say", timeout=86400)) != "bye":
        heard.append(await look_up(word))
        if word == "pay":
            await pay(word)
        elif word == "emit":
            hibernate.emit("said", word)
        elif word == "elsewhere":
            await hibernate.receive("other")
    return heard, len(ballast)

@hibernate.tool(effect="read")
async def fetch(size):
    return os.urandom(size)

@hibernate.agent
async def discards():
    size = len(await fetch(2_000_000))
    return size, await hibernate.receive("say")

@hibernate.tool(effect="read")
async def until_freed():
    log("busy")
    while not os.path.exists("freed"):
        await asyncio.sleep(0.02)

@hibernate.agent
async def hog():
    await until_freed()

@hibernate.agent
async def impatient():
    async with asyncio.timeout(8):
        return await hibernate.receive("say")

@hibernate.agent
async def napper():
    await asyncio.sleep(2.5)
    while not os.path.exists("freed"):
        await asyncio.to_thread(time.sleep, 0.05)

@hibernate.agent
async def both():
    return await asyncio.gather(hibernate.receive("end"), listen())

async def listen():
    while (word := await hibernate.receive("say")) != "bye":
        await look_up(word)
"""


@pytest.fixture
def site(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", "600")
    monkeypatch.setenv("HIBERNATE_FLUSH_SECONDS", "600")
    monkeypatch.setenv("HIBERNATE_LEASE_SECONDS", "3")
    site.write(APP)
    return site


def asleep(site, *arguments, agent="chat", id="a"):
    case = site.client.start(agent, *arguments, id=id)
    reaches(case, "hibernated")
    return case


def say(case, *words):
    for word in words:
        case.signal("say", word)
        reaches(case, "hibernated")


def generation(case):
    return case._stored.read_head().head.generation


def is_in_memory(case):
    return case._cache.control(case.ref).leased_since_ms is not None


@pytest.mark.quick
@pytest.mark.parametrize("agent", ["chat", "both"])
def test_reads_are_not_flushed_and_the_agent_still_shows_as_hibernated(site, agent):
    site.worker()
    case = asleep(site, agent=agent)
    before, first = generation(case), case.status().wake_at
    say(case, "one", "two", "three")
    assert (generation(case), site.ledger) == (before, ["read one", "read two", "read three"])
    assert agent == "both" or case.status().wake_at > first
    assert json.loads(site.cli("status", "a", "--json").stdout)["state"] == "hibernated"
    assert re.search(r"\bhibernated\b", site.cli("ls").stdout) and generation(case) == before


@pytest.mark.parametrize("word", ["pay", "emit", "elsewhere"])
def test_what_a_person_may_act_on_is_in_the_store_once_it_shows_as_hibernated(site, redis_server, word):
    worker, case = site.worker(), asleep(site)
    say(case, "one", word)
    stop(worker)
    redis_server.client.flushall()
    site.worker()
    case.signal("other")
    case.signal("say", "bye")
    assert case.result(timeout=60) == (["ONE", word.upper()], 0)
    assert site.ledger == ["read one", f"read {word}", *["paid pay"] * (word == "pay")]


@pytest.mark.parametrize("loses_redis", [False, True])
def test_a_crash_loses_no_signal_and_only_the_loss_of_redis_repeats_reads(site, redis_server, loses_redis):
    worker, case = site.worker(), asleep(site)
    say(case, "one", "two")
    stop(worker)
    if loses_redis:
        redis_server.client.flushall()
    site.worker()
    case.signal("say", "bye")
    assert case.result(timeout=60) == (["ONE", "TWO"], 0)
    assert site.ledger == ["read one", "read two"] * (1 + loses_redis)


def test_the_store_trails_by_no_more_than_the_setting(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_FLUSH_SECONDS", "0.5")
    site.worker()
    case = asleep(site)
    say(case, "one")
    eventually(lambda: case._stored.read_summary().inbox_seen == 1)
    assert is_in_memory(case) and case.status().state == "hibernated"


@pytest.mark.parametrize("reader", ["inspect", "audit", "log", "checkpoints", "fork", "rollback", "export"])
def test_whoever_reads_the_store_gets_the_latest_state(site, reader):
    site.worker()
    case = asleep(site)
    first = case.checkpoints()
    say(case, "one")
    match reader:
        case "inspect":
            assert "ONE" in site.cli("inspect", "a").stdout
        case "audit":
            assert "look_up" in str(case.audit())
        case "log":
            assert "look_up" in site.cli("log", "a").stdout
        case "checkpoints":
            assert len(case.checkpoints()) == len(first) + 1
        case "fork":
            (fork := case.fork()).signal("say", "bye")
            assert fork.result(timeout=60) == (["ONE"], 0)
        case "rollback":
            case.rollback(first[-1], signals="drop")
            case.signal("say", "bye")
            assert case.result(timeout=60) == ([], 0)
        case "export":
            done = site.cli("export", "a", "a.agent")
            assert done.returncode == 0, done.stderr


def test_more_agents_linger_than_can_run_and_the_longest_idle_leave_when_memory_is_short(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_LINGER_MEGABYTES", "4")
    site.worker("--concurrency", "1")
    small = [asleep(site, id=f"small-{number}") for number in range(5)]
    assert all(map(is_in_memory, small))
    for case in small:
        say(case, case.id)
    large = [asleep(site, 200_000, id=f"large-{number}") for number in range(6)]
    eventually(lambda: not any(map(is_in_memory, [*small, *large[:3]])))
    assert is_in_memory(large[-1]) and small[0]._stored.read_summary().inbox_seen == 1


def test_a_result_that_was_discarded_counts_towards_the_budget(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_LINGER_MEGABYTES", "4")
    site.worker("--concurrency", "1")
    case = asleep(site, agent="discards")
    eventually(lambda: not is_in_memory(case))


def test_one_that_is_woken_on_a_full_worker_goes_to_another(site):
    site.worker("--concurrency", "1")
    case = asleep(site)
    site.client.start("hog")
    eventually(lambda: site.ledger)
    site.worker()
    case.signal("say", "bye")
    assert case.result(timeout=60) == ([], 0)
    (site.folder / "freed").touch()


def test_a_signal_that_came_in_time_beats_a_timeout_on_a_full_worker(site):
    site.worker("--concurrency", "1")
    case = asleep(site, agent="impatient")
    site.client.start("hog")
    eventually(lambda: site.ledger)
    case.signal("say", "in time")
    time.sleep(8)
    (site.folder / "freed").touch()
    assert case.result(timeout=60) == "in time"


def test_it_shows_as_running_once_its_asyncio_timer_has_fired(site):
    site.worker()
    case = site.client.start("napper")
    eventually(lambda: case._stored.read_summary().state == "hibernated")
    reaches(case, "running")
    (site.folder / "freed").touch()
    case.result(timeout=60)
