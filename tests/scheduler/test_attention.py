"""`--on-attention`: someone is told of each stop, whatever is killed or lost, and then left in peace."""

import json
import sys

import pytest

from hibernate.storage.backend import open_backend
from hibernate.testing.harness.polling import eventually
from support.site import reaches, stop

APP = """
@hibernate.tool(timeout=0.05)
def slow():
    time.sleep(0.2)

@hibernate.agent
async def stuck():
    await slow()

@hibernate.agent
async def waiter():
    log("began")
    return await hibernate.receive("go")

@hibernate.agent
async def napper():
    await hibernate.sleep(2)

def tell(handle, status):
    log(f"{handle.id} {status.state} {status.reason.split(':')[0]}")

async def tell_async(handle, status):
    tell(handle, await handle.status())

def raises(handle, status):
    if first_time("raise"):
        raise ValueError("ana@example.com")
    tell(handle, status)

async def exits(handle, status):
    if first_time("exit"):
        raise SystemExit
    tell(handle, status)

def hangs(handle, status):
    time.sleep(600) if first_time("hang") else tell(handle, status)

async def waits(handle, status):
    await asyncio.sleep(600) if first_time("hang") else tell(handle, status)

async def blocks(handle, status):
    hangs(handle, status)

def dies(handle, status):
    die_once()
    tell(handle, status)

def takes_one(handle): ...
def yields(handle, status): yield
number = 3
"""
TOLD = "x needs_attention unknown_outcome"


@pytest.fixture
def backend(site):
    site.write(APP)
    backend = open_backend()
    yield backend
    backend.close()


def told(site, backend):
    """Once no call is owed."""
    cache = backend.cache
    eventually(lambda: cache.index.is_whole(cache.identity()) and not cache.gauges.untold())
    return [line for line in site.ledger if line != "began"]


def stops(backend, handle):
    eventually(lambda: backend.cache.state(handle.ref) == "needs_attention")
    return handle


def scheduler(site, hook):
    return site.spawn(sys.executable, "-B", "-m", "hibernate", "scheduler", "--on-attention", hook)


@pytest.mark.parametrize("options", [["app:tell"], ["app.py:tell_async", "--processes", "2"]])
def test_each_stop_is_told_once(site, backend, options):
    site.worker("--on-attention", *options)
    case = stops(backend, site.client.start("stuck", id="x"))
    assert told(site, backend) == [TOLD]
    for disturb in (case.pause, case.resume, lambda: case.signal("go"), backend.redis.flushall):
        disturb()
        stops(backend, case)
        assert told(site, backend) == [TOLD]
    case.retry()
    stops(backend, case)
    assert told(site, backend) == [TOLD] * 2


@pytest.mark.quick
@pytest.mark.parametrize("loses_redis", [False, True])
def test_a_stop_waits_for_a_hook(any_site, loses_redis):
    any_site.write(APP)
    worker, backend = any_site.worker(), any_site.client._backend
    stops(backend, any_site.client.start("stuck", id="x"))
    stops(backend, any_site.client.start("stuck", id="mended")).cancel(force=True)
    reaches(any_site.client.get("mended"), "cancelled")
    stop(worker)
    if loses_redis:
        backend.redis.flushall()
    scheduler(any_site, "app:tell")
    assert told(any_site, backend) == [TOLD]


@pytest.mark.parametrize("hook", ["raises", "exits", "hangs", "waits", "blocks", "dies"])
def test_a_hook_that_does_not_return_harms_no_agent_and_is_tried_again(site, backend, hook, monkeypatch):
    site.worker()
    monkeypatch.setenv("HIBERNATE_LEASE_SECONDS", "0.5")
    worker = site.worker("--on-attention", f"app:{hook}")
    case = stops(backend, site.client.start("stuck", id="x"))
    eventually(lambda: list(site.folder.glob("*.happened")))
    if hook == "dies":
        worker.wait()
        scheduler(site, "app:dies")
    other = site.client.start("waiter")
    other.signal("go", 1)
    assert (other.result(timeout=60), told(site, backend)) == (1, [TOLD])
    assert case.status().state == "needs_attention" and "ana@" not in site.output


@pytest.mark.parametrize(
    "hook",
    [
        "app",
        "app:",
        "nowhere:tell",
        "app:tel",
        "app:number",
        "app:takes_one",
        "app:yields",
        "app:slow",
        "bad:f",
    ],
)
def test_a_bad_hook_is_refused_at_start_up(site, hook):
    site.write(APP)
    site.write("1 / 0", "bad")
    done = site.cli(*(["scheduler"] if len(hook) % 2 else ["worker", "app"]), "--on-attention", hook)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
    assert done.stderr.startswith("BadArgument") and not (site.folder / "store").exists()


def spoil(site, head, how):
    data = head.read_bytes()
    if how == "missing":
        head.unlink()
    elif how == "another's":
        other = site.client.start("waiter", queue="idle")
        head.write_bytes((head.parents[1] / other.ref / "head").read_bytes())
    else:
        at = {"summary": 30, "rest": len(data) - 1}[how]
        head.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
    return data


@pytest.mark.parametrize("how", ["missing", "summary", "rest", "another's"])
def test_a_spoilt_head_is_reported_after_a_rebuild_and_goes_on_once_restored(site, backend, how):
    worker = site.worker("--queue", "own")
    case = site.client.start("waiter", id="x", queue="own")
    eventually(lambda: backend.cache.state(case.ref) == "hibernated")
    stop(worker)
    head = site.folder / "store/agents" / case.ref / "head"
    sound = spoil(site, head, how)
    backend.redis.flushall()
    site.worker("--queue", "own", "--on-attention", "app:tell")
    expected = [f"{'x' if how == 'summary' else case.ref} needs_attention corrupt"]
    stops(backend, case)
    assert told(site, backend) == expected
    rows = json.loads(site.cli("ls", "--json", "--state", "needs_attention").stdout)
    assert [(row["ref"], row["reason"][:8]) for row in rows] == [(case.ref, "corrupt:")]
    backend.redis.flushall()
    stops(backend, case)
    assert told(site, backend) == expected
    head.write_bytes(sound)
    case.retry()
    case.signal("go", 7)
    assert (case.result(timeout=60), site.ledger.count("began")) == (7, 1)


@pytest.mark.parametrize("how", ["missing", "rest"])
def test_a_timer_finds_a_spoilt_head(site, backend, how):
    worker, case = site.worker(), site.client.start("napper")
    eventually(lambda: backend.cache.state(case.ref) == "hibernated")
    stop(worker)
    spoil(site, site.folder / "store/agents" / case.ref / "head", how)
    site.worker("--on-attention", "app:tell")
    stops(backend, case)
    assert told(site, backend) == [f"{case.ref} needs_attention corrupt"]


def test_a_start_that_was_cut_off_is_no_loss(site, backend):
    case = site.client.start("waiter", id="x")
    (site.folder / "store/agents" / case.ref / "head").unlink()
    backend.redis.flushall()
    site.worker("--on-attention", "app:tell")
    assert (told(site, backend), site.client.list()) == ([], [])
    reaches(site.client.start("waiter", id="x"), "hibernated")
