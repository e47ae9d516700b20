"""A worker that cannot use a server gives its agents up, and nothing is lost or done twice."""

import json
import os
import signal
import time

import pytest

from hibernate.testing.harness.polling import eventually
from support.site import reaches

APP = """
from hibernate.workers import deadline, wakes

wakes._STOP_SECONDS, deadline._SECONDS = 1, 15

async def until(name):
    while not os.path.exists(name):
        await asyncio.sleep(0.02)

@hibernate.tool(effect="read")
async def look():
    log("looking")
    await asyncio.sleep(0.02)
    await until("looked")

@hibernate.tool
async def pay(name, size):
    log(f"paying {name}")
    await until("paid")
    log(f"paid {name}")
    return os.urandom(size)

@hibernate.agent
async def main(size=1):
    await look()
    first = await pay("first", size)
    await pay("second", 1)
    return len(first)

@hibernate.agent
async def reader():
    while True:
        await look()
"""
ONCE_EACH = ["looking", "paying first", "paid first", "paying second", "paid second"]


@pytest.fixture
def touch(site):
    site.write(APP)
    return lambda *names: [(site.folder / name).touch() for name in names]


@pytest.fixture
def unlucky(site, s3_proxy, minio_environment, monkeypatch, touch):
    """A worker behind the proxy. Clients and later workers reach the store directly."""
    worker = site.worker()
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio_environment["AWS_ENDPOINT_URL"])
    return worker


def expire(proxy):
    proxy.fault = lambda method, path: "400"


def events(case):
    return [entry.event for entry in case.audit()]


def assert_finishes(site, case, size=1):
    assert case.result(timeout=120) == size and site.ledger == ONCE_EACH
    assert "handed_over" in events(case) and "crashed" not in events(case)


@pytest.mark.quick
def test_an_agent_that_cannot_be_read_says_why_and_goes_to_another_worker(site, s3_proxy, unlucky, touch):
    site.client.list()
    expire(s3_proxy)
    touch("looked", "paid")
    case = site.client.start("main")
    eventually(lambda: "ExpiredToken" in (case.status().reason or ""))
    eventually(lambda: "ExpiredToken" in site.cli("stats").stdout)
    site.worker()
    assert case.result(timeout=120) == 1 and site.ledger == ONCE_EACH and "crashed" not in events(case)
    s3_proxy.fault = lambda method, path: None
    eventually(
        lambda: (
            not any(one["store_problem"] for one in json.loads(site.cli("stats", "--json").stdout)["workers"])
        )
    )


@pytest.mark.parametrize("fault", ["400", "lost reply"])
def test_an_effect_whose_intent_may_be_in_the_store_is_made_by_the_next_worker(
    site, s3_proxy, unlucky, touch, fault
):
    case = site.client.start("main")
    eventually(lambda: site.ledger)
    s3_proxy.fault = lambda method, path: fault
    touch("looked", "paid")
    site.worker()
    assert_finishes(site, case)


@pytest.mark.parametrize("size", [1, 6_000_000])
def test_an_effect_in_flight_ends_first_and_its_result_is_kept(
    site, s3_proxy, monkeypatch, touch, minio_environment, size
):
    monkeypatch.setenv("HIBERNATE_FLUSH_SECONDS", "0.2")
    site.write(
        APP.replace(
            'first = await pay("first", size)', 'first, _ = await asyncio.gather(pay("first", size), tick())'
        )
        + "async def tick():\n    await until('broken')\n    await hibernate.checkpoint()\n"
    )
    site.worker()
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio_environment["AWS_ENDPOINT_URL"])
    touch("looked")
    case = site.client.start("main", size)
    eventually(lambda: "paying first" in site.ledger)
    expire(s3_proxy)
    touch("broken")
    site.worker()
    eventually(lambda: "ExpiredToken" in site.cli("stats").stdout)
    time.sleep(3)
    assert "is handed over" not in site.output
    touch("paid")
    assert_finishes(site, case, size)


def test_agents_stay_and_go_on_reading_while_no_worker_can_use_the_store(site, s3_proxy, monkeypatch, touch):
    monkeypatch.setenv("HIBERNATE_FLUSH_SECONDS", "0.2")
    touch("looked")
    site.worker(), site.worker()
    site.client.start("reader")
    eventually(lambda: site.ledger)
    expire(s3_proxy)
    time.sleep(4)
    count = len(site.ledger)
    eventually(lambda: len(site.ledger) > count)
    assert "is handed over" not in site.output


def test_an_agent_whose_only_worker_cannot_save_it_says_why_until_it_can(site, s3_proxy, unlucky, touch):
    case = site.client.start("main")
    eventually(lambda: site.ledger)
    expire(s3_proxy)
    touch("looked")
    eventually(lambda: "ExpiredToken" in (case.status().reason or ""))
    s3_proxy.fault = lambda method, path: None
    eventually(lambda: "paying first" in site.ledger and case.status().reason is None)
    assert case.status().state == "running" and "is handed over" not in site.output


def test_a_stock_rq_worker_hands_its_agent_over(
    site, s3_proxy, redis_server, minio_environment, monkeypatch, touch
):
    stock = site.stock_worker(redis_server.url)
    case = site.client.start("main")
    eventually(lambda: site.ledger)
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio_environment["AWS_ENDPOINT_URL"])
    expire(s3_proxy)
    stock.terminate()
    touch("looked", "paid")
    assert stock.wait(timeout=120) == 0
    s3_proxy.fault = lambda method, path: None
    site.worker()
    assert_finishes(site, case)


def test_sigterm_ends_a_worker_whose_store_refuses(site, s3_proxy, unlucky, touch):
    touch("looked")
    case = site.client.start("main")
    eventually(lambda: "paying first" in site.ledger)
    expire(s3_proxy)
    unlucky.terminate()
    time.sleep(4)
    assert unlucky.poll() is None
    touch("paid")
    assert unlucky.wait(timeout=120) == 0
    site.worker()
    assert_finishes(site, case)


def test_sigterm_ends_a_worker_whose_store_never_answers(site, s3_proxy, unlucky, touch):
    case = site.client.start("main")
    eventually(lambda: site.ledger)
    s3_proxy.slow_seconds, s3_proxy.fault = 3600, lambda method, path: "slow"
    touch("looked", "paid")
    eventually(lambda: s3_proxy.faults)
    unlucky.terminate()
    assert unlucky.wait(timeout=120) == 1
    site.worker()
    assert_finishes(site, case)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_sigterm_without_redis_saves_an_effects_result_in_the_store(site, own_redis, touch, how):
    touch("looked")
    worker, case = site.worker(), site.client.start("main")
    eventually(lambda: "paying first" in site.ledger)
    own_redis.kill() if how == signal.SIGKILL else os.kill(own_redis.process.pid, how)
    worker.terminate()
    touch("paid")
    worker.wait(timeout=120)
    own_redis.start() if how == signal.SIGKILL else os.kill(own_redis.process.pid, signal.SIGCONT)
    site.worker()
    reaches(case, "completed")
    assert_finishes(site, case)
