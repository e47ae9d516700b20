import gc
import os
import resource
import signal
import sys
import time
import types

import pytest

import hibernate
from hibernate.store.objects.folder import FolderStore
from hibernate.testing.harness.polling import eventually
from support.payroll import APP, Payroll, assert_sound, now_and_then


@pytest.mark.parametrize("fault", ["down", "503"])
def test_agents_wait_out_an_outage_and_make_no_effect_meanwhile(site, s3_proxy, fault):
    site.worker()
    payroll = Payroll(site, 12).signal(11)
    eventually(lambda: len(payroll.paid) > 1)
    s3_proxy.fault = lambda method, path: fault
    eventually(lambda: "Trying again" in site.output)
    paid = payroll.paid
    with pytest.raises(hibernate.StoreUnavailable):
        payroll.signal()
    time.sleep(2)
    assert payroll.paid == paid and len(paid) < 12
    s3_proxy.fault = lambda method, path: None
    payroll.finishes()
    assert_sound(site)


@pytest.mark.parametrize("fault", ["down", "503", "slow", "lost reply"])
def test_some_requests_fail(site, s3_proxy, fault):
    payroll = Payroll(site, 6).signal(6)
    site.worker()
    fails = now_and_then(0.3)
    s3_proxy.fault = lambda method, path: fault if fails() else None
    eventually(lambda: len(payroll.paid) == 6, seconds=120)
    s3_proxy.fault = lambda method, path: None
    payroll.finishes()
    assert s3_proxy.faults > 5
    assert_sound(site)


def test_a_store_that_is_slower_than_a_lease(site, s3_proxy):
    payroll = Payroll(site, 1).signal()
    site.worker()
    s3_proxy.slow_seconds = 0.8
    s3_proxy.fault = lambda method, path: "slow" if method == "PUT" else None
    payroll.finishes()


@pytest.mark.quick
def test_every_put_loses_its_first_reply(site, s3_proxy):
    site.worker()
    site.client.list()
    puts = []
    s3_proxy.fault = lambda method, path: (
        method == "PUT" and (puts.append(path) or puts.count(path) % 2) and "lost reply"
    )
    Payroll(site, 2).finishes()
    assert {path.split("/")[5] for path in puts} == {"key", "packs", "head", "inbox"}
    assert_sound(site)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process's files")
def test_a_full_disk(site):
    worker, payroll = site.worker(), Payroll(site, 3)
    payroll.waits()
    # A write then fails part of the way through, as it does on a full disk.
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
    payroll.signal(2)
    eventually(lambda: "free space" in site.output)
    time.sleep(1.5)
    assert payroll.paid == [0]
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    payroll.finishes()
    eventually(lambda: not list((site.folder / "store").rglob(".*")))
    assert_sound(site)


COLLECTING = """
import threading
from hibernate.runtime.handlers.calls.tool_runner import ToolRunner
from hibernate.storage import flush
from hibernate.store.objects.folder import FolderStore

flush._MOST_INLINE_BYTES = 0  # So that every tenth flush collects.
collect, put, delete = flush.collect, FolderStore.put, FolderStore.delete
collecting, in_a_tool, begin = False, threading.Lock(), ToolRunner._begin

def reach(point):
    if collecting and point == "{point}":
        # Packs are deleted just as the next effect begins. A worker that is frozen after its last look at
        # the deadline makes that effect when it thaws, which only a provider's key can prevent.
        with in_a_tool:
            die_once(how=signal.{how})

def locked_begin(self):
    with in_a_tool:
        return begin(self)

ToolRunner._begin = locked_begin

def noting_collect(*args):
    global collecting
    collecting = True
    return collect(*args)

def stopping_put(self, key, *args, **kwargs):
    etag = put(self, key, *args, **kwargs)
    reach("head replaced" if key.endswith("head") else "pack rewritten")
    return etag

def stopping_delete(self, key):
    delete(self, key)
    reach("one pack deleted")

flush.collect, FolderStore.put, FolderStore.delete = noting_collect, stopping_put, stopping_delete
"""


@pytest.mark.parametrize("how", ["SIGKILL", "SIGSTOP"])
@pytest.mark.parametrize("point", ["pack rewritten", "head replaced", "one pack deleted"])
def test_a_worker_dies_or_freezes_during_a_collection(site, monkeypatch, point, how):
    monkeypatch.setenv("HIBERNATE_KEEP_SNAPSHOTS", "2")
    site.write(APP + COLLECTING.format(point=point, how=how))
    payroll, first = Payroll(site, 16).signal(15), site.worker()
    eventually((site.folder / "death.happened").exists)
    assert_sound(site)
    site.worker()
    eventually(lambda: len(payroll.paid) == 16)
    first.send_signal(signal.SIGCONT)
    time.sleep(0.5)
    payroll.finishes()
    assert_sound(site)
    stored = payroll.handle._stored
    listed = {pack.name for pack in stored.read_head().head.packs}
    eventually(lambda: set(stored.store.children(f"{stored.folder}/packs")) == listed)


def test_a_frozen_worker_comes_back_and_wins_during_its_successors_collection(site):
    site.write("""
        from hibernate.storage import flush
        from hibernate.storage.packs import Packs
        from hibernate.storage.stored_agent import StoredAgent

        collect, write_head, sweep = flush.collect, StoredAgent.write_head, Packs.sweep
        is_first, flush._MOST_INLINE_BYTES = False, 0  # So that every tenth flush collects.

        def slow_collect(*args):
            global is_first
            is_first = is_first or first_time("first")
            while not is_first and not os.path.exists("swept.happened"):
                first_time("second")
                time.sleep(0.01)
            return collect(*args)

        def freezing_write(*args, **kwargs):
            if is_first:
                die_once(how=signal.SIGSTOP)
            return write_head(*args, **kwargs)

        def noting_sweep(*args):
            sweep(*args)
            first_time("swept")

        flush.collect, StoredAgent.write_head, Packs.sweep = slow_collect, freezing_write, noting_sweep

        @hibernate.agent
        async def case():
            for _ in range(14):
                await hibernate.checkpoint("step")
            return "done"
    """)
    first, case = site.worker(), site.client.start("case")
    eventually((site.folder / "death.happened").exists)
    site.worker()
    eventually((site.folder / "second.happened").exists)
    first.send_signal(signal.SIGCONT)
    assert case.result(timeout=30) == "done"
    assert_sound(site)


def test_a_crash_after_the_last_head_leaves_no_pack_behind(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_KEEP_SNAPSHOTS", "1")
    site.write(APP + COLLECTING.format(point="head replaced", how="SIGKILL"))
    payroll = Payroll(site, 1).signal()
    site.crash()
    stored = payroll.handle._stored
    listed = {pack.name for pack in stored.read_summary().packs}
    assert payroll.handle.status().state == "completed"
    assert set(stored.store.children(f"{stored.folder}/packs")) > listed
    site.worker()
    eventually(lambda: set(stored.store.children(f"{stored.folder}/packs")) == listed)


@pytest.fixture
def refusing(monkeypatch):
    """In this process, the store refuses each write of which `refusing.when(data)` is true."""
    put, refusing = FolderStore.put, types.SimpleNamespace(when=lambda data: False, count=0)

    def put_or_refuse(self, key, data, **options):
        if refusing.when(data):
            refusing.count += 1
            raise hibernate.StoreUnavailable("No space left on device.")
        return put(self, key, data, **options)

    monkeypatch.setattr(FolderStore, "put", put_or_refuse)
    return refusing


def test_a_flush_does_not_wait_for_room_to_compact(site, monkeypatch, refusing, request):
    monkeypatch.setenv("HIBERNATE_KEEP_SNAPSHOTS", "1")
    request.addfinalizer(gc.enable)
    gc.disable()  # What an agent drops must go from the store without the help of Python's collector.

    @hibernate.agent
    async def main():
        files = [hibernate.Artifact(os.urandom(100_000)) for _ in range(20)]
        await hibernate.checkpoint("step")
        files, refusing.when = files[::2], lambda data: len(data) > 500_000
        for _ in range(12):
            await hibernate.checkpoint("step")
        return [len(await file.load()) for file in files]

    assert hibernate.run(main) == [100_000] * 10 and refusing.count
    assert_sound(site)


def test_with_no_redis_server_a_refused_save_of_progress_harms_nothing(
    site, no_redis_on_path, monkeypatch, refusing
):
    monkeypatch.delenv("HIBERNATE_REDIS_URL")

    @hibernate.tool(effect="read")
    async def work(found):
        found.append("new.person@example.com")
        refusing.when = lambda data: not refusing.count
        hibernate.current_call().save_progress(1)

    @hibernate.agent
    async def main():
        await work(found := [])
        for _ in range(2):
            await hibernate.sleep(0.01)
        return found

    assert hibernate.run(main) == ["new.person@example.com"] and refusing.count
    assert_sound(site)
