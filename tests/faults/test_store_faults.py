import resource
import signal
import sys
import time

import pytest

import hibernate
from support.payroll import APP, Payroll, assert_sound, now_and_then
from support.servers import eventually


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
    fails = now_and_then(0.15)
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


def test_every_put_loses_its_first_reply(site, s3_proxy):
    site.worker()
    site.client.list()
    puts = []
    s3_proxy.fault = lambda method, path: (
        method == "PUT" and (puts.append(path) or len(puts) % 2) and "lost reply"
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
    assert not list((site.folder / "store").rglob(".*"))
    assert_sound(site)


COLLECTING = """
from hibernate.runtime.storage import flush
from hibernate.store.folder import FolderStore

collect, put, delete = flush.collect, FolderStore.put, FolderStore.delete
collecting = False

def reach(point):
    if collecting and point == "{point}":
        die_once(how=signal.{how})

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
