"""The Lua scripts, on a real Redis and on fakeredis, which must agree."""

import secrets
import time

import fakeredis
import pytest

from hibernate.store.redis.cache import Cache, Release
from hibernate.store.redis.commit import Commit, Verdict
from hibernate.store.redis.leasing import Leasing
from hibernate.store.redis.queue import WakeQueues


@pytest.fixture(params=["redis", "fakeredis"])
def cache(request):
    redis = (
        fakeredis.FakeRedis()
        if request.param == "fakeredis"
        else request.getfixturevalue("redis_server").client
    )
    redis.flushall()
    cache = Cache(redis, "test")
    cache.track("a", Release("ready", head="h"), queue="q", inbox=0, enqueue=False)
    return cache


def acquire(cache, lease, lease_ms=60_000, role="shared"):
    return Leasing(cache.scripts, "w", lease_ms).acquire("a", role, lease)[1]


def jobs(cache):
    return cache.scripts.redis.llen("rq:queue:q")


def take(cache):
    popped = WakeQueues(cache.scripts.redis, ["q"]).pop()
    return Leasing(cache.scripts, "w", 60_000).take(*popped, most=8)[1]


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
    assert (fresh.crashes, fresh.manifest, fresh.chunks) == (1, b"late", {"late": b"x"})
    assert not commit(cache, stale, 2, b"stale")
    assert Leasing(cache.scripts, "w", 60_000).renew([stale, fresh])[1] == [None, (0, 0)]
    cache.release(stale, Release("completed"), cache_ms=0)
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


@pytest.mark.parametrize("message_first", [True, False])
@pytest.mark.parametrize(
    ("state", "listens", "is_order", "wakes"),
    [
        ("hibernated", True, False, 1),
        ("hibernated", False, False, 0),
        ("hibernated", False, True, 1),
        ("paused", False, False, 0),
        ("paused", False, True, 1),
        ("needs_attention", False, False, 0),
        ("needs_attention", False, True, 1),
        ("completed", False, True, 0),
        ("completed", False, False, 1),
    ],
)
def test_a_message_on_either_side_of_a_release_wakes_once(
    cache, message_first, state, listens, is_order, wakes
):
    grant = acquire(cache, "one")
    steps = [
        lambda: cache.inboxes.deliver("a", message=1, is_order=is_order),
        lambda: cache.release(grant, Release(state, listens=listens), cache_ms=60_000),
    ]
    for step in steps if message_first else reversed(steps):
        step()
        step()
    assert jobs(cache) == wakes
    if wakes:
        assert [(grant.inbox, grant.urgent) for grant in take(cache).grants] == [(1, is_order)]
        assert cache.scripts.redis.keys("rq:job:*") == []


def test_a_message_that_redis_missed_is_taken_for_an_order(cache):
    cache.release(acquire(cache, "one"), Release("paused"))
    cache.inboxes.deliver("a", message=2, is_order=False)
    assert take(cache).grants[0].urgent == 1


def test_a_timer_is_neither_early_nor_claimed_twice(cache):
    due = cache.now_ms() + 300
    cache.release(acquire(cache, "one"), Release("hibernated", due))
    while cache.enqueue_due(limit=10) == (0, []):
        time.sleep(0.01)
    assert cache.now_ms() >= due
    assert cache.enqueue_due(limit=10) == (0, [])
    assert jobs(cache) == 1 and take(cache).grants


def test_a_job_is_offered_again_only_once_it_is_lost(cache):
    def claim():
        cache.scripts.redis.zadd("hibernate:test:due", {"a": 1})
        assert cache.enqueue_due(limit=10) == (1, [])
        return jobs(cache)

    assert [claim(), claim()] == [1, 1]
    cache.scripts.redis.lpop("rq:queue:q")
    cache.track("b", Release("ready"), queue="q", inbox=0, enqueue=True)
    assert [claim(), claim()] == [2, 2]
    assert [grant.ref for grant in take(cache).grants] == ["b", "a"]


def test_taking_jobs_twice_gives_the_same_leases(cache):
    for ref in "bcde":
        cache.track(ref, Release("ready"), queue="q", inbox=0, enqueue=True)
    arguments = (*WakeQueues(cache.scripts.redis, ["q"]).pop(), "w", 60_000, "one", "two", "three")
    first, second = (cache.scripts.run("take", None, *arguments)[2] for _ in range(2))
    assert (len(first), second, jobs(cache)) == (3, first, 1)


def test_a_stray_job_does_not_wake_a_sleeper(cache):
    cache.release(acquire(cache, "one"), Release("hibernated", cache.now_ms() + 60_000))
    assert acquire(cache, "two") is None


def die(cache, role):
    """Gives the grant, if the agent may run in that role once it has backed off."""
    for _ in range(2):
        time.sleep(0.01)
        if grant := acquire(cache, secrets.token_hex(4), lease_ms=1, role=role):
            return grant
    return None


def test_only_deaths_alone_condemn_an_agent(cache):
    assert [die(cache, "shared").crashes for _ in range(3)] == [0, 1, 2]
    assert die(cache, "shared") is None, "it has to run aside"
    assert not any(die(cache, "aside").keeps_crashing for _ in range(6))
    for _ in range(3):
        assert die(cache, "aside")
        cache.blame("a", worker="another")
        cache.blame("a", worker="w")
    assert die(cache, "aside").keeps_crashing


def test_new_rules_wake_those_held_by_older_ones(cache):
    cache.announce_nightly(5)
    cache.release(acquire(cache, "one"), Release("hibernated", cache.now_ms() + 60_000), held_by=5)
    cache.announce_nightly(4)
    assert (cache.enqueue_due(limit=10), jobs(cache)) == ((0, []), 0)
    cache.announce_nightly(6)
    assert (cache.enqueue_due(limit=10), jobs(cache)) == ((1, []), 1)


def test_events_keep_their_order_and_the_newest_bytes(cache, monkeypatch):
    monkeypatch.setattr("hibernate.store.redis.events.KEPT_BYTES", 3000)
    for number in range(5):
        cache.events.append("a", [bytes([number]) * 900], keep_ms=60_000)
    kept = cache.events.read("a", after=None)
    assert [event[0] for _, event in kept] == [2, 3, 4]
    assert cache.events.read("a", after=kept[0][0]) == kept[1:]


def rebuild(cache, step, token, identity="server"):
    return cache.rebuild(step, token, identity, lock_ms=200)


def test_one_worker_rebuilds_once_for_each_server(cache):
    assert rebuild(cache, "begin", "one") and not rebuild(cache, "begin", "two")
    assert rebuild(cache, "go on", "one") and rebuild(cache, "finish", "one")
    assert not rebuild(cache, "begin", "two")
    assert rebuild(cache, "begin", "two", "promoted replica")


def test_a_new_server_is_rebuilt_a_second_time_and_no_third(cache):
    def rebuilds(identity):
        return rebuild(cache, "begin", "one", identity) and rebuild(cache, "finish", "one", identity)

    for identity, again in [("first", False), ("promoted replica", True)]:
        assert rebuilds(identity)
        time.sleep(0.65)
        assert [rebuilds(identity), rebuilds(identity)] == [again, False]


def test_a_rebuild_whose_worker_goes_silent_passes_to_another(cache):
    assert rebuild(cache, "begin", "one")
    time.sleep(0.25)
    assert rebuild(cache, "begin", "two") and not rebuild(cache, "finish", "one")


def test_a_rebuild_counts_only_if_redis_lasted_through_it(cache):
    assert rebuild(cache, "begin", "one")
    cache._redis.flushall()
    assert not rebuild(cache, "finish", "one")
    assert rebuild(cache, "begin", "two")
