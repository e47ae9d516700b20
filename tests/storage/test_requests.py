"""What a wake asks of the store, now that new chunks and copies of the hot ones are in the head."""

import collections
import contextlib
import os

import pytest

from hibernate.storage.head_layout import split_head
from hibernate.testing.harness.polling import eventually
from support.proxies import S3Proxy
from support.site import reaches, stop

APP = """
@hibernate.tool(effect="read")
async def answer(turn):
    return f"Answer {turn}: write to ada@example.com about parcel {os.urandom(60).hex()}."

@hibernate.tool
async def pay():
    pass

@hibernate.agent
async def talker(length):
    messages = [f"Parcel {os.urandom(20).hex()} is waiting at depot {n}. " * 2 for n in range(length)]
    while await hibernate.receive("go"):
        messages.append(await answer(len(messages)))
        log(len(messages))
    return len(messages)

@hibernate.agent
async def payer():
    for _ in range(100):
        await pay()
"""


@pytest.fixture
def requests(s3_site, monkeypatch):
    """Returns the counts of the requests about agents since it was last called."""

    def take():
        made, proxy.requests = proxy.requests, []
        return collections.Counter(method for method, path, _ in made if "/agents/" in path)

    s3_site.write(APP)
    with contextlib.closing(S3Proxy(os.environ["AWS_ENDPOINT_URL"])) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield take


def wake(site, case):
    count = len(site.ledger)
    case.signal("go", True)
    eventually(lambda: len(site.ledger) > count and case._cache.state(case.ref) == "hibernated")


@pytest.mark.quick
@pytest.mark.parametrize(("length", "cache_seconds"), [(0, "600"), (100, "600"), (100, "0")])
def test_a_signal_a_read_and_a_sleep_take_about_two_puts_and_two_gets(
    site, requests, monkeypatch, length, cache_seconds
):
    monkeypatch.setenv("HIBERNATE_CACHE_SECONDS", cache_seconds)
    site.worker()
    case = site.client.start("talker", length)
    reaches(case, "hibernated")
    wake(site, case)
    requests()
    for _ in range(20):
        wake(site, case)
    made = requests()
    assert made["PUT"] <= 2.25 * 20 and made["GET"] <= 2.25 * 20


def test_an_effect_waits_for_about_one_put(site, requests):
    case = site.client.start("payer")
    requests()
    site.worker()
    case.result(timeout=60)
    assert 100 <= requests()["PUT"] <= 120


def test_a_damaged_copy_in_the_head_is_made_up_for_by_its_pack(site, redis_server):
    site.write(APP)
    worker, case = site.worker(), site.client.start("talker", 100)
    reaches(case, "hibernated")
    stop(worker)
    redis_server.client.flushall()
    head, path = case._stored.read_head().head, site.folder / "store/agents" / case.ref / "head"
    assert head.copies and bytes(split_head(path.read_bytes())[1]) == head.copies.data
    path.write_bytes(path.read_bytes().replace(head.copies.data[: head.copies.size], bytes(head.copies.size)))
    assert site.cli("verify").returncode == 1
    site.worker()
    case.signal("go", False)
    assert case.result(timeout=60) == 100
