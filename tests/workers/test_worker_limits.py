"""A worker's places, its signals, and what it lets finish."""

import signal
import time

import pytest

from hibernate.testing.harness.polling import eventually
from support.site import reaches

APP = """
import multiprocessing
at_once = 0

@hibernate.tool(effect="read")
async def work():
    global at_once
    at_once += 1
    log(at_once)
    await asyncio.sleep(0.2)
    at_once -= 1

@hibernate.agent
async def waiter():
    await hibernate.receive("go")
    await work()

@hibernate.agent
async def poller():
    while True:
        await hibernate.sleep(0.3)

@hibernate.tool
def refund():
    log("began")
    while not os.path.exists("proceed"):
        time.sleep(0.01)
    log("ended")

@hibernate.agent
async def refunder():
    await refund()

@hibernate.agent
async def blocker():
    log("blocking")
    time.sleep(600)

@hibernate.tool(effect="read")
def fork():
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
    child.start()
    time.sleep(0.2)
    child.terminate()
    child.join()

@hibernate.agent
async def forker():
    await fork()
    await hibernate.sleep(0.3)
"""


@pytest.fixture
def site(site):
    site.write(APP)
    return site


def test_agents_that_linger_or_nap_neither_exceed_the_concurrency_nor_use_it_up(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", "600")
    site.worker("--concurrency", "2")
    for _ in range(2):
        site.client.start("poller")
    cases = [site.client.start("waiter") for _ in range(8)]
    for case in cases:
        reaches(case, "hibernated")
    for case in cases:
        case.signal("go")
    for case in cases:
        case.result(timeout=60)
    assert max(map(int, site.ledger)) == 2


@pytest.mark.parametrize("stock", [False, True])
def test_an_effect_that_outlasts_a_forced_cancel_is_not_cut_off_by_an_exit(site, redis_server, stock):
    worker = site.stock_worker(redis_server.url) if stock else site.worker()
    case = site.client.start("refunder")
    eventually(lambda: site.ledger)
    case.cancel(force=True)
    reaches(case, "cancelled")
    worker.terminate()
    time.sleep(1)
    (site.folder / "proceed").touch()
    assert (worker.wait(timeout=30), site.ledger) == (0, ["began", "ended"])


def test_a_worker_keeps_its_agents_through_an_outage_longer_than_the_lease(site, own_redis, monkeypatch):
    monkeypatch.setenv("HIBERNATE_LEASE_SECONDS", "4")
    own_redis.client.config_set("appendfsync", "always")
    site.worker()
    case = site.client.start("refunder")
    eventually(lambda: site.ledger)
    for _ in range(2):
        own_redis.kill()
        time.sleep(4.3)
        own_redis.start()
        time.sleep(1.5)
    (site.folder / "proceed").touch()
    case.result(timeout=60)
    assert "went to another worker" not in site.output


def test_a_second_signal_stops_a_worker_whose_loop_is_blocked(site):
    worker = site.worker()
    site.client.start("blocker")
    eventually(lambda: site.ledger)
    worker.terminate()
    eventually(lambda: "second signal" in site.output)
    worker.terminate()
    assert worker.wait(timeout=30) == -signal.SIGTERM


def test_a_tool_may_end_a_process_that_it_forked(site):
    worker = site.worker()
    site.client.start("forker").result(timeout=30)
    assert worker.poll() is None
