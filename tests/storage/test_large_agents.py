import contextlib
import json
import os
import re
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import hibernate
from hibernate import Artifact, History, agent, checkpoint, run, tool
from hibernate.snapshot.sealing import Key
from hibernate.testing.harness.polling import eventually
from support.proxies import S3Proxy
from support.site import reaches, stop

APP = """
import random

@hibernate.agent
async def librarian(count, size):
    files, history = [], hibernate.History()
    for number in range(count):
        files.append(hibernate.Artifact(random.Random(number).randbytes(size)))
        history.extend(f"{number}.{line} " * 300 for line in range(10))
        await hibernate.checkpoint()
    while (number := await hibernate.receive("read")) is not None:
        log(await files[number].load() == random.Random(number).randbytes(size))
"""


def peak_mb(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1000


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.cold  # A fork's memory includes modules that a worker would not import.
def test_200_mb_are_stored_once_and_a_wake_holds_none_of_them(site, redis_server, monkeypatch):
    monkeypatch.setenv("HIBERNATE_CACHE_SECONDS", "600")
    monkeypatch.setenv("HIBERNATE_LEASE_SECONDS", "10")
    site.write(APP)
    writer, case = site.worker(), site.client.start("librarian", 125, 1_600_000)
    reaches(case, "hibernated")
    (work,) = redis_server.client.keys("*:work:*")
    eventually(lambda: redis_server.client.ttl(work) > 0)
    assert redis_server.client.memory_usage(work, samples=0) < 200_000
    assert peak_mb(writer) < 250
    stop(writer)
    reader = site.worker()
    case.signal("read", 60)
    case.signal("read", None)
    case.result(timeout=60)
    assert site.ledger == ["True"] and peak_mb(reader) < 150
    size = json.loads(site.cli("verify", "--json").stdout)["bytes"]
    assert 200_000_000 < size < 205_000_000


def test_a_cold_wake_reads_only_what_it_needs(s3_site, monkeypatch):
    s3_site.write(APP)
    with contextlib.closing(S3Proxy(os.environ["AWS_ENDPOINT_URL"])) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        s3_site.worker()
        case = s3_site.client.start("librarian", 40, 500_000)
        reaches(case, "hibernated")
        proxy.requests.clear()
        case.signal("read", 17)
        assert eventually(lambda: s3_site.ledger) == ["True"]
    from_packs = [size for method, path, size in proxy.requests if method == "GET" and "/packs/" in path]
    assert 500_000 < sum(from_packs) < 700_000 and len(from_packs) < 15


def test_a_sleeper_costs_redis_almost_nothing_once_cold(site, redis_server, monkeypatch):
    monkeypatch.setenv("HIBERNATE_CACHE_SECONDS", "2")
    site.write(APP)
    site.worker()
    case, redis = site.client.start("librarian", 5, 100_000), redis_server.client
    reaches(case, "hibernated")
    assert redis.keys("*:work:*")
    eventually(lambda: not redis.keys("*:work:*"))
    assert sum(map(redis.memory_usage, redis.keys(f"*{case._stored.ref}"))) < 500
    case.signal("read", 4)
    assert eventually(lambda: site.ledger) == ["True"]


@pytest.mark.parametrize(
    "wrap",
    [Artifact, lambda value: History([value]), lambda value: value],
    ids=["artifact", "history", "plain"],
)
def test_a_large_value_goes_in_bounded_pieces_and_past_redis(site, redis_server, wrap):
    array = np.random.default_rng(0).random(5_000_000)

    @tool(effect="read")
    def fetch():
        return wrap(array)

    @agent
    async def main():
        held = await fetch()
        await hibernate.sleep(0.01)
        loaded = held if isinstance(held, np.ndarray) else await held.load()
        return float(np.sum(loaded))

    before = redis_server.client.info("stats")["total_net_input_bytes"]
    assert run(main) == float(array.sum())
    assert redis_server.client.info("stats")["total_net_input_bytes"] - before < 2_000_000
    sizes = [path.stat().st_size for path in (site.folder / "store").rglob("packs/*")]
    assert max(sizes) < 11 * 2**20 and sum(sizes) < 1.05 * array.nbytes


def test_saving_and_loading_large_data_leave_the_event_loop_free(monkeypatch):

    on_loop = []

    def noting(method):
        def wrapper(self, data, place, **options):
            on_loop.append(len(data) * (threading.current_thread() is threading.main_thread()))
            return method(self, data, place, **options)

        return wrapper

    for name in ("seal", "open"):
        monkeypatch.setattr(Key, name, noting(getattr(Key, name)))

    @agent
    async def main():
        held = []
        for size in (1_000_000, 20_000_000):
            held += Artifact(os.urandom(size)), os.urandom(size), History([os.urandom(size)])
            await checkpoint()
        await hibernate.sleep(0.01)
        return len(await held[3].load()) + len((await held[5].load())[0])

    assert run(main) == 40_000_000
    assert len(on_loop) > 60 and max(on_loop) < 200_000


def huge(gibibytes):
    return np.zeros(int(gibibytes * 2**30), dtype="u1")  # Untouched pages take no memory.


def test_values_past_the_limits_are_named_with_their_size(site):
    made = []

    @tool
    def pay():
        made.append(1)

    @tool(effect="read", retries=3)
    def download():
        made.append(1)
        return huge(3)

    @agent
    async def holds(sizes):
        corpus, index = map(huge, sizes)
        await pay()
        return len(corpus) + len(index)

    @agent
    async def downloads():
        await download()

    with pytest.raises(
        hibernate.UnsaveableState, match=r"numpy.ndarray.*3,072 MiB, and the limit is 2,048 MiB"
    ):
        Artifact(huge(3))
    with pytest.raises(hibernate.AgentFailed, match=r"`corpus`.*3,072 MiB.*hibernate\.Artifact"):
        run(holds, [3, 0])
    with pytest.raises(
        hibernate.AgentFailed, match=r"limit is 1,024 MiB. The largest part is `index`, with 1,536"
    ):
        run(holds, [0.001, 1.5])
    assert made == []
    with pytest.raises(hibernate.AgentFailed, match=r"result of `download`.*3,072 MiB"):
        run(downloads)
    assert made == [1]
    with pytest.raises(hibernate.UnsaveableState, match=r"largest part is `sizes`, with 1,536 MiB"):
        site.client.start(holds, huge(1.5))
    with pytest.raises(hibernate.UnsaveableState, match=r"signal 'go'.*512 MiB, and the limit is 256 MiB"):
        site.client.start("any").signal("go", huge(0.5))


def test_an_oversized_local_that_is_never_read_again_is_left_out():
    @agent
    async def main():
        raw = huge(1.5)
        size = len(raw)
        await hibernate.sleep(0.01)
        return size

    assert run(main) == 1.5 * 2**30


def test_a_small_change_to_a_large_skeleton_waits_for_no_flush(site):
    @agent
    async def main():
        numbers = [number + 0.5 for number in range(500_000)]
        for _ in range(6):
            numbers.append(1.0)
            await checkpoint()

    run(main, id="x")
    assert site.client.get("x").checkpoints()[-1].number <= 3
