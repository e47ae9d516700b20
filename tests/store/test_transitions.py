"""The Lua scripts, on a real Redis and on fakeredis, which must agree."""

import time

import fakeredis
import pytest

from hibernate.store.cache import Cache
from hibernate.store.commits import Commit, Verdict


@pytest.fixture(params=["redis", "fakeredis"])
def cache(request):
    redis = (
        fakeredis.FakeRedis()
        if request.param == "fakeredis"
        else request.getfixturevalue("redis_server").client
    )
    redis.flushall()
    cache = Cache(redis, "test")
    cache.track("a", head="h", state="ready", queue="q", wake_at_ms=None, seen=0, inbox=0, enqueue=False)
    return cache


def acquire(cache, lease, lease_ms=60_000):
    return cache.acquire("a", lease=lease, worker="w", lease_ms=lease_ms, despite_attention=False)


def verdict(cache, grant, number, manifest, dropped=(), after=0):
    return cache.commit(Commit(grant, number, after, manifest, {manifest.decode(): b"x"}, dropped))


def commit(*arguments, **options):
    return verdict(*arguments, **options) is Verdict.SAVED


def test_a_lease_has_one_holder_who_may_ask_twice(cache):
    assert acquire(cache, "one") and acquire(cache, "one")
    assert acquire(cache, "two") is None


def test_a_lease_that_was_taken_over_can_do_nothing(cache):
    stale = acquire(cache, "one", lease_ms=1)
    time.sleep(0.01)
    assert commit(cache, stale, 1, b"late"), "nobody has taken it yet"
    fresh = acquire(cache, "two")
    assert (fresh.taken_over, fresh.manifest, fresh.chunks) == (True, b"late", {"late"})
    assert not commit(cache, stale, 2, b"stale")
    assert cache.renew([stale, fresh], lease_ms=60_000) == [None, 0]
    cache.release(stale, state="completed")
    assert (cache.control("a").state, cache.read("a", ["manifest"])) == ("running", [b"late"])


def test_a_commit_that_comes_late_changes_nothing(cache):
    grant = acquire(cache, "one")
    assert commit(cache, grant, 2, b"second") and commit(cache, grant, 1, b"first", dropped=["second"])
    assert cache.read("a", ["manifest", "second"]) == [b"second", b"x"]


def test_a_commit_is_refused_without_the_one_that_it_builds_on(cache):
    grant = acquire(cache, "one")
    assert commit(cache, grant, 1, b"first")
    assert verdict(cache, grant, 3, b"third", after=2) is Verdict.GAP
    assert cache.read("a", ["manifest", "third"]) == [b"first", None]
    assert commit(cache, grant, 4, b"everything", after=0)


@pytest.mark.parametrize("signal_first", [True, False])
def test_a_signal_on_either_side_of_hibernating_wakes_once(cache, signal_first):
    grant = acquire(cache, "one")
    steps = [
        lambda: cache.deliver("a", message=1, urgent=False),
        lambda: cache.release(grant, state="hibernated"),
    ]
    for step in steps if signal_first else reversed(steps):
        step()
        step()
    assert [cache.queues.take("q"), cache.queues.take("q")] == ["a", None]
    assert acquire(cache, "two").inbox == 1


def test_a_timer_is_neither_early_nor_claimed_twice(cache):
    due = cache.now_ms() + 300
    cache.release(acquire(cache, "one"), state="hibernated", wake_at_ms=due)
    while cache.enqueue_due(limit=10) == (0, []):
        time.sleep(0.01)
    assert cache.now_ms() >= due
    assert cache.enqueue_due(limit=10) == (0, [])
    assert cache.queues.take("q") == "a" and acquire(cache, "two")


def test_a_stray_job_does_not_wake_a_sleeper(cache):
    cache.release(acquire(cache, "one"), state="hibernated", wake_at_ms=cache.now_ms() + 60_000)
    assert acquire(cache, "two") is None


def rebuild(cache, step, token, identity="server"):
    return cache.rebuild(step, token, identity, lock_ms=200)


def test_one_worker_rebuilds_once_for_each_server(cache):
    assert rebuild(cache, "begin", "one") and not rebuild(cache, "begin", "two")
    assert rebuild(cache, "go on", "one") and rebuild(cache, "finish", "one")
    assert not rebuild(cache, "begin", "two")
    assert rebuild(cache, "begin", "two", "promoted replica")


def test_a_rebuild_whose_worker_goes_silent_passes_to_another(cache):
    assert rebuild(cache, "begin", "one")
    time.sleep(0.25)
    assert rebuild(cache, "begin", "two") and not rebuild(cache, "finish", "one")


def test_a_rebuild_counts_only_if_redis_lasted_through_it(cache):
    assert rebuild(cache, "begin", "one")
    cache._redis.flushall()
    assert not rebuild(cache, "finish", "one")
    assert rebuild(cache, "begin", "two")
