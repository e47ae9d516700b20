"""Several processes, agents that kill theirs, and agents that reach no boundary."""

import os
import signal
import sys
import time

import pytest

from hibernate.testing.harness.polling import eventually
from support.site import reaches, stop

APP = """
@hibernate.tool(effect="read")
async def slow():
    log(f"in {os.getpid()}")
    while not os.path.exists("proceed"):
        await asyncio.sleep(0.02)

@hibernate.tool(effect="read")
def poison():
    if not os.path.exists("mended"):
        time.sleep(0.3)
        log("killing")
        os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(1)

@hibernate.agent
async def innocent():
    await slow()
    await hibernate.checkpoint()
    return os.getpid()

@hibernate.agent
async def killer():
    await hibernate.checkpoint()
    await poison()
    return "mended"

@hibernate.agent
async def unlucky(times):
    for number in range(times):
        await hibernate.checkpoint()
        die_once(str(number))

@hibernate.tool(effect="read")
async def crunch(blocks):
    while not os.path.exists("proceed"):
        call = hibernate.current_call()
        call.save_progress((call.progress or 0) + 1)
        log(f"attempt {call.attempt} at {call.progress}")
        time.sleep(0.05) if blocks else await asyncio.sleep(0.05)

@hibernate.agent
async def cruncher(blocks):
    await crunch(blocks)
    await hibernate.sleep(3600)
"""


@pytest.fixture
def site(site):
    site.write(APP)
    return site


def is_gone(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return ") Z " in file.read()
    except (FileNotFoundError, ProcessLookupError):
        return True


def busy_pids(site):
    return [int(line[3:]) for line in site.ledger if line.startswith("in ")]


def test_processes_share_the_work_are_replaced_and_stop_together(site):
    parent = site.worker("--processes", "2", "--concurrency", "1")
    cases = [site.client.start("innocent") for _ in range(2)]
    first, second = eventually(lambda: len(pids := busy_pids(site)) == 2 and pids)
    assert len({first, second, parent.pid}) == 3
    os.kill(first, signal.SIGKILL)
    third = eventually(lambda: busy_pids(site)[2:])[0]
    parent.terminate()
    os.kill(second, signal.SIGTERM)  # As systemd does.
    time.sleep(0.5)
    (site.folder / "proceed").touch()
    assert parent.wait(timeout=30) == 0 and is_gone(second) and is_gone(third)
    assert [case.status().state for case in cases] == ["ready", "ready"]
    heir = site.worker()
    assert [case.result(timeout=30) for case in cases] == [heir.pid] * 2 and len(busy_pids(site)) == 3


def test_no_process_outlives_a_killed_parent(site):
    parent = site.worker("--processes", "2")
    site.client.start("innocent")
    (pid,) = eventually(lambda: busy_pids(site))
    stop(parent)
    eventually(lambda: is_gone(pid))


def test_a_killer_is_stopped_and_its_neighbours_are_not(site, monkeypatch, redis_server):
    monkeypatch.setenv("HIBERNATE_LEASE_SECONDS", "2")
    neighbours, killer = [site.client.start("innocent") for _ in range(3)], site.client.start("killer")
    deaths, worker, reasons = 0, site.worker(), set()
    while (status := killer.status()).state != "needs_attention":
        reasons.add(status.reason)
        if worker.poll() is not None:
            deaths, worker = deaths + 1, site.worker()
        time.sleep(0.05)
    assert "Its worker died" in status.reason and any("backing off" in (reason or "") for reason in reasons)
    assert deaths == 3 and "needs_attention" not in [case.status().state for case in neighbours]
    (site.folder / "proceed").touch()
    assert [case.result(timeout=60) for case in neighbours] == [worker.pid] * 3
    kills = site.ledger.count("killing")
    killer.wake()
    redis_server.client.flushall()
    time.sleep(2)
    assert (killer.status().state, site.ledger.count("killing")) == ("needs_attention", kills)
    (site.folder / "mended").touch()
    killer.retry()
    assert killer.result(timeout=60) == "mended" and worker.poll() is None


def test_a_killer_is_stopped_under_a_stock_worker_and_can_be_forced_to_end(site, redis_server):
    site.spawn(sys.executable, "-m", "hibernate", "scheduler")
    site.stock_worker(redis_server.url)
    killer = site.client.start("killer")
    reaches(killer, "needs_attention")
    killer.cancel(force=True)
    reaches(killer, "cancelled")
    assert site.ledger == ["killing"] * 3


def test_suspects_run_in_the_worker_if_no_side_process_can_start(site):
    site.write(f"{APP}\nimport multiprocessing\nassert not multiprocessing.parent_process()")
    case = site.client.start("innocent")
    for count in range(3):
        worker = site.worker()
        eventually(lambda count=count: len(busy_pids(site)) > count)
        stop(worker)
    (site.folder / "proceed").touch()
    worker = site.worker()
    assert case.result(timeout=60) == worker.pid and "did not start" in site.output


def test_crashes_with_progress_between_them_are_not_held_against_an_agent(site):
    case = site.client.start("unlucky", 5)
    for _ in range(5):
        site.crash()
    site.worker()
    case.result(timeout=60)
    assert "separate process" not in site.output


@pytest.mark.parametrize("blocks", [False, True], ids=["awaiting", "blocking the loop"])
def test_a_long_call_is_flagged_and_its_progress_reaches_the_store(site, monkeypatch, redis_server, blocks):
    monkeypatch.setenv("HIBERNATE_FLUSH_SECONDS", "86400")
    monkeypatch.setenv("HIBERNATE_SNAPSHOT_SECONDS", "1")
    worker, case = site.worker(), site.client.start("cruncher", blocks)
    eventually(lambda: site.ledger)
    assert not case.status().stalled
    status = eventually(lambda: (status := case.status()).stalled and status)
    assert status.state == "running" and "no boundary" in status.reason
    eventually(lambda: len(case.checkpoints()) > 1)
    stop(worker)
    redis_server.client.flushall()
    site.worker()
    resumed = eventually(lambda: [line for line in site.ledger if line.startswith("attempt 2")])
    assert int(resumed[0].split()[-1]) > 2
    (site.folder / "proceed").touch()
    assert not reaches(case, "hibernated").stalled
