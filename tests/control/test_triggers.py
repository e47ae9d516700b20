"""Everything that wakes an agent, on real workers."""

import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import hibernate
from hibernate.storage.stored_inbox import StoredInbox
from hibernate.testing.harness.polling import eventually
from support.site import reaches, stop

APP = """
@hibernate.agent
async def alarm(when):
    await hibernate.sleep_until(when)
    log("rang")
    return hibernate.now(), time.time()

@hibernate.agent
async def napper(*naps):
    for seconds in naps:
        await hibernate.sleep(seconds)
        log(f"slept {seconds}")
    return await hibernate.receive("go", timeout=0) if len(naps) == 1 else None

@hibernate.agent
async def collector(count):
    found = []
    while len(found) < count:
        found.append(await hibernate.receive("item"))
        log(found[-1])
    return found

@hibernate.agent
async def chooser():
    await hibernate.receive("start")
    found = [await hibernate.receive_any("yes", "no") for _ in range(3)]
    try:
        await hibernate.receive_any("yes", "no", timeout=0.1)
    except TimeoutError:
        return found
"""


@pytest.fixture
def site(site):
    site.write(APP)
    return site


def test_sleep_until_is_never_early(site):
    site.worker()
    when = datetime.now(UTC) + timedelta(days=1, microseconds=500)
    case = site.client.start("alarm", when)
    assert timedelta(0) <= reaches(case, "hibernated").wake_at - when < timedelta(milliseconds=1)
    when = datetime.now(UTC) + timedelta(seconds=1.5, microseconds=500)
    now, wall = site.client.start("alarm", when).result(timeout=60)
    assert now >= when and now.tzinfo is UTC and wall >= when.timestamp()
    assert site.client.start("alarm", datetime(1960, 1, 1, tzinfo=UTC)).result(timeout=60)


def test_a_cron_line_sets_the_timer_once_and_keeps_it(site, redis_server):
    cron = hibernate.Cron("30 2 29 2 *", "America/New_York")
    worker, case = site.worker(), site.client.start("alarm", cron)
    due = cron.next_after(datetime.now(UTC))
    assert reaches(case, "hibernated").wake_at == due
    stop(worker)
    redis_server.client.flushall()
    site.worker()
    (key,) = eventually(lambda: redis_server.client.keys("hibernate:*:due"))
    assert eventually(lambda: redis_server.client.zscore(key, case.ref)) == due.timestamp() * 1000


def test_receive_any_takes_the_earliest(site):
    case = site.client.start("chooser")
    for name, value in [("no", 1), ("other", 2), ("yes", 3), ("no", 4), ("start", None)]:
        case.signal(name, value)
    site.worker()
    found = case.result(timeout=60)
    assert [(one.name, one.value) for one in found] == [("no", 1), ("yes", 3), ("no", 4)]


@pytest.mark.parametrize("linger", ["0", "600"])
def test_wake_ends_only_the_sleep_that_it_was_sent_in(site, monkeypatch, linger):
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", linger)
    case = site.client.start("napper", 3600, 7200)
    case.wake()
    time.sleep(0.01)
    worker = site.worker()
    reaches(case, "hibernated")
    assert site.ledger == []
    worker.send_signal(signal.SIGSTOP)
    case.wake()
    case.wake()
    worker.send_signal(signal.SIGCONT)
    eventually(lambda: site.ledger)
    assert reaches(case, "hibernated").wake_at > datetime.now(UTC) + timedelta(seconds=7000)
    assert site.ledger == ["slept 3600"]


def test_signals_leave_a_sleeper_asleep(site):
    site.worker()
    case = site.client.start("napper", 3600)
    reaches(case, "hibernated")
    before = case.checkpoints()
    case.signal("go", 1)
    time.sleep(0.3)
    assert (case.status().state, case.checkpoints()) == ("hibernated", before)
    case.wake()
    assert case.result(timeout=60) == 1


def test_numbered_signals_cross_flushes_and_a_cache_expiry_once_and_in_order(
    any_site, monkeypatch, redis_server
):
    any_site.write(APP)
    monkeypatch.setenv("HIBERNATE_CACHE_SECONDS", "0.2")
    monkeypatch.setenv("HIBERNATE_FLUSH_SECONDS", "0.01")
    any_site.worker()
    case = any_site.client.start("collector", 100)
    for number in range(100):
        case.signal("item", number, dedupe_key=str(number))
        case.signal("item", "again", dedupe_key=str(number // 2))
        if number % 25 == 24 and number < 99:
            eventually(lambda count=number + 1: len(any_site.ledger) == count)
            eventually(lambda: not redis_server.client.keys("hibernate:*:work:*"))
    assert case.result(timeout=60) == list(range(100))
    assert any_site.ledger == list(map(str, range(100)))


def test_racing_duplicates_arrive_once_even_after_redis_is_lost(any_site, redis_server):
    any_site.write(APP)
    case = any_site.client.start("collector", 11)
    for _ in range(2):
        with ThreadPoolExecutor(6) as threads:
            list(threads.map(lambda n: case.signal("item", n // 3, dedupe_key=f"k{n // 3}"), range(30)))
        redis_server.client.flushall()
    case.signal("item", "last")
    any_site.worker()
    *found, last = case.result(timeout=60)
    assert (sorted(found), last) == (list(range(10)), "last")
    case.signal("item", 0, dedupe_key="k0")
    with pytest.raises(hibernate.AgentFinished):
        case.signal("item", 0, dedupe_key="new")


@pytest.mark.parametrize("failing", ["_write_message", "deliver"])
def test_a_keyed_signal_that_was_cut_off_is_sent_again(site, monkeypatch, failing):
    site.worker()
    case = site.client.start("collector", 2)
    reaches(case, "hibernated")

    def fail(*args, **kwargs):
        raise hibernate.Unavailable

    with monkeypatch.context() as patch, pytest.raises(hibernate.Unavailable):
        patch.setattr(
            StoredInbox if failing == "_write_message" else type(case._cache.inboxes), failing, fail
        )
        case.signal("item", "keyed", dedupe_key="k")
    case.signal("item", "keyed", dedupe_key="k")
    eventually(lambda: site.ledger)
    case.signal("item", "plain")
    assert case.result(timeout=60) == ["keyed", "plain"]


def test_a_full_inbox_refuses_signals_but_not_orders(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_INBOX_LIMIT", "3")
    case = site.client.start("collector", 4)
    for number in range(3):
        case.signal("item", number, dedupe_key=str(number))
    with pytest.raises(hibernate.InboxFull, match="3 unread signals"):
        case.signal("item", "refused", dedupe_key="3")
    case.signal("item", "again", dedupe_key="0")
    case.resume()
    site.worker()
    eventually(lambda: len(site.ledger) == 3)
    reaches(case, "hibernated")
    case.signal("item", 3, dedupe_key="3")
    assert case.result(timeout=60) == [0, 1, 2, 3]


@pytest.mark.parametrize("id", ["a:b:c", "../a/b/", "{crm}:{1}", "Zoë Núñez", "*", " ", "名前\n"])
def test_any_id_works(site, id):
    site.worker()
    case = site.client.start("collector", 1, id=id)
    reaches(case, "hibernated")
    site.client.get(id).signal("item", 1, dedupe_key=id)
    assert (case.result(timeout=60), [one.id for one in site.client.list()]) == ([1], [id])


SKEW = """
import datetime, sys, time
real, real_ns, skew = time.time, time.time_ns, float(sys.argv.pop(1))
time.time, time.time_ns = lambda: real() + skew, lambda: real_ns() + int(skew * 1e9)

class Skewed(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return cls.fromtimestamp(time.time(), tz)

import hibernate, hibernate.cli
for name, module in list(sys.modules.items()):
    if name.startswith("hibernate") and name != "hibernate.timing.moments" and hasattr(module, "datetime"):
        module.datetime = Skewed
"""


@pytest.mark.parametrize("skew", [-86400, 86400])
def test_skewed_clocks_change_nothing(site, skew):
    site.spawn(sys.executable, "-c", SKEW + "hibernate.cli.main()", str(-skew), "worker", "app")
    began = datetime.now(UTC)

    def client(code):
        assert site.python("-c", f"{SKEW}client = hibernate.Client()\n{code}", str(skew)).stderr == ""

    client("client.start('napper', 3600, 600, id='nap')")
    case = site.client.get("nap")
    assert 3600 <= (reaches(case, "hibernated").wake_at - began).total_seconds() < 3700
    client("client.get('nap').wake()")
    eventually(lambda: site.ledger)
    client("client.get('nap').pause(60)")
    assert 60 <= (reaches(case, "paused").wake_at - began).total_seconds() < 160
    assert all(began <= saved.saved_at <= datetime.now(UTC) for saved in case.checkpoints())
    when = datetime.now(UTC) + timedelta(seconds=1)
    assert when <= site.client.start("alarm", when).result(timeout=60)[0] <= datetime.now(UTC)


def test_three_schedulers_of_which_one_is_frozen_fire_each_timer_once(site, redis_server):
    worker = site.worker()
    cases = [site.client.start("alarm", datetime.now(UTC) + timedelta(hours=1)) for _ in range(40)]
    for case in cases:
        reaches(case, "hibernated")
    stop(worker)
    schedulers = [site.spawn(sys.executable, "-m", "hibernate", "scheduler") for _ in range(3)]
    eventually(lambda: site.output.count("Scheduler ready") == 3)
    redis, (due,) = redis_server.client, redis_server.client.keys("hibernate:*:due")
    for number, case in enumerate(cases):  # Brought forward, so that the test need not guess its own speed.
        at = int(time.time() * 1000) + 20 * number
        redis.zadd(due, {case.ref: at})
        if number == 20:
            schedulers[0].send_signal(signal.SIGSTOP)
    eventually(lambda: redis.llen("rq:queue:hibernate") >= 40)
    schedulers[0].send_signal(signal.SIGCONT)
    time.sleep(2.5)  # Past the time at which a lost job is offered again.
    jobs = redis.lrange("rq:queue:hibernate", 0, -1)
    assert sorted(job.split(b"-")[2].decode() for job in jobs) == sorted(case.ref for case in cases)
    for scheduler in schedulers:
        scheduler.terminate()
    assert [scheduler.wait(timeout=30) for scheduler in schedulers] == [0, 0, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hibernate.sleep_until(datetime(2030, 1, 1)), "naive"),
        (lambda: hibernate.sleep_until("0 9 * * *"), "not str"),
        (lambda: hibernate.receive_any(), "at least one"),
        (lambda: hibernate.receive_any(["a", "b"]), "not list"),
    ],
)
def test_a_bad_trigger_is_refused_at_the_call(call, message):
    with pytest.raises(hibernate.BadArgument, match=message):
        call()
