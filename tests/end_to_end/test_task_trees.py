"""Trees of tasks on real workers: killed, with Redis emptied, exported, erased and inspected."""

import json
import random
import time

import pytest

import hibernate
from hibernate.testing.harness.polling import eventually
from support.deploying import check
from support.site import reaches, stop
from support.warehouse import WAREHOUSE, items

ORDERS, COUNT = 6, 5


@pytest.mark.parametrize("seed", range(2))
def test_each_item_ships_once_through_kills_and_an_emptied_redis(site, own_redis, seed):
    site.write(WAREHOUSE)
    chance, worker, case = random.Random(seed), site.worker(), site.client.start("warehouse", ORDERS, COUNT)
    for order in range(ORDERS):
        case.signal("order", order)
        goal = order * COUNT + chance.randrange(1, COUNT)
        eventually(lambda: len(site.ledger) >= goal)  # noqa: B023
        time.sleep(chance.uniform(0, 0.05))
        stop(worker)
        if order % 2:
            own_redis.client.flushall()
        worker = site.worker()
    assert reaches(case, "hibernated").journal is None
    case.signal("order", None)
    try:
        assert case.result(timeout=60) == (items(ORDERS, COUNT), False)
    except hibernate.ResultTimeout as error:  # Where each task stands tells a deadlock from a lost signal.
        error.add_note(site.cli("inspect", case.id, "--full").stdout + site.cli("log", case.id).stdout)
        raise
    assert sorted(site.ledger) == ["shift ended", *(f"shipped {item}" for item in items(ORDERS, COUNT))]


SLOW_CLOCK = """
from hibernate.runtime.process.clock import Clock
from hibernate.runtime.process.host import Host

async def slow_now_ms(host, now_ms=Host.now_ms):
    await asyncio.sleep(0.2)
    return await now_ms(host)

Clock.at_most_ms, Host.now_ms = lambda clock: None, slow_now_ms

@hibernate.tool(effect="read")
async def look_up(number):
    return number

async def look_around():
    return [await look_up(number) for number in range(3)]

@hibernate.agent
async def main():
    return await asyncio.gather(hibernate.receive("go", timeout=3600), look_around())
"""


@pytest.mark.quick
def test_a_wait_is_saved_though_another_task_is_cut_while_it_asks_for_the_time(site):
    site.write(SLOW_CLOCK)
    site.worker()
    status = reaches(case := site.client.start("main"), "hibernated")
    assert status.waiting_for == ["go"] and status.wake_at
    case.signal("go", "news")
    assert case.result(60) == ["news", [0, 1, 2]]


LETTERS = """
import threading
from hibernate import agent, checkpoint, receive

async def write_to(email, place):
    draft = f"Letter {place}"
    draft += await receive(f"go {place}")
    await receive("end")
    return email

@agent
async def letters(count):
    emails = [f"person{number}@example.com" for number in range(count)]
    tasks = [asyncio.create_task(write_to(emails.pop(0), place)) for place in range(count)]
    return await asyncio.gather(*tasks)

async def guarded():
    guard = threading.Lock()
    await receive("go")
    return guard.locked()

@agent
async def journalled():
    await guarded()
"""


@pytest.fixture
def letters(site):
    site.write(LETTERS)
    site.worker()

    def start(count):
        reaches(case := site.client.start("letters", count, id="x"), "hibernated")
        return case

    return start


def test_inspect_and_diff_show_each_tasks_stack_redacted(site, letters):
    case = letters(2)
    before = case.checkpoints()[-1].number
    case.signal("go 1", " signed")
    eventually(lambda: "end" in case.status().waiting_for and case.status().state == "hibernated")
    tasks = json.loads(site.cli("inspect", "x", "--json").stdout)["tasks"]
    assert [task["stack"][0]["locals"]["draft"] for task in tasks] == ["Letter 0", "Letter 1 signed"]
    shown = site.cli("inspect", "x").stdout
    changes = site.cli("diff", "x", str(before), str(case.checkpoints()[-1].number)).stdout
    assert "task 1" in shown and "task 2" in shown and "write_to of task 2" in changes and "signed" in changes
    assert "example.com" not in shown + changes
    assert "person1@example.com" in site.cli("inspect", "x", "--reveal").stdout


def test_status_inspect_and_check_say_what_put_an_agent_on_the_journal(site, letters):
    reaches(site.client.start("journalled", id="j"), "hibernated")
    for command in (("status", "j"), ("inspect", "j"), ("check", "app")):
        assert "`guard`" in site.cli(*command).stdout
    assert check(site)["ok"]


@pytest.mark.parametrize("count", [2, 150])
def test_erasure_finds_a_person_whom_only_one_task_holds(site, letters, count):
    case = letters(count)
    done = site.cli("erase", "--subject", f"person{count - 1}@example.com", "--shared", case.ref, "--yes")
    assert done.returncode == 0 and case.ref in done.stdout, done.stderr
    assert not [path for path in site.stored_bytes() if case.ref in path.parts and "packs" in path.parts]


def test_an_export_has_every_task(site, letters, monkeypatch, start_redis):
    letters(80)
    assert site.cli("export", "x", "x.hibernate").returncode == 0
    monkeypatch.setenv("HIBERNATE_REDIS_URL", start_redis().url)
    monkeypatch.setenv("HIBERNATE_STORE_URL", str(site.folder / "other"))
    assert site.cli("import", "x.hibernate").returncode == 0
    with hibernate.Client() as client:
        for place in range(80):
            client.get("x").signal(f"go {place}", "")
            client.get("x").signal("end")
        site.worker()
        assert client.get("x").result(timeout=60) == [f"person{number}@example.com" for number in range(80)]


def test_a_dropped_kind_leaves_every_task(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_REDACT_DROP", "EMAIL")
    site.write(LETTERS)
    site.worker()
    reaches(case := site.client.start("letters", 70), "hibernated")
    for place in range(70):
        case.signal(f"go {place}", "")
        case.signal("end")
    results = case.result(timeout=60)
    assert len(results) == 70 and "example.com" not in str(results)
