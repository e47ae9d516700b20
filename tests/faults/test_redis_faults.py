import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import hibernate
from hibernate.testing.harness.polling import eventually
from support.payroll import APP, Payroll, assert_sound, now_and_then
from support.site import reaches, stop

POINTS = [
    "in a read",
    "before a pack",
    "before a head",
    "after a head",
    "before an effect",
    "after an effect",
    "after a result",
    "before letting go",
]
# Round n stops at point n, and waits there until the test has done its worst.
STOPPING = f"""
from hibernate.storage import flush
from hibernate.storage.packs import Packs
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.redis.cache import Cache

current_round = 0

def at(point, round=None):
    global current_round
    current_round = current_round if round is None else round
    flush._MOST_INLINE_BYTES = 0 if {POINTS}[current_round] == "before a pack" else 65536
    if {POINTS}[current_round] == point and first_time(point):
        while not os.path.exists(f"{{point}}.done"):
            time.sleep(0.01)

def around(owner, name, before, after=None):
    method = getattr(owner, name)
    def wrapper(*args, **kwargs):
        at(before)
        result = method(*args, **kwargs)
        at(after)
        return result
    setattr(owner, name, wrapper)

around(Packs, "write", "before a pack")
around(StoredAgent, "write_head", "before a head", "after a head")
around(Cache, "release", "before letting go")
"""


def flush_all(server):
    server.client.flushall()


def kill(server):
    server.kill()
    server.start()


def kill_and_lose_its_files(server):
    server.kill()
    shutil.rmtree(server.folder / "appendonlydir")
    server.start()


def delete_working_copies(server):
    for key in server.client.keys("*:work:*"):
        server.client.delete(key)


@pytest.mark.parametrize("fault", [flush_all, kill, kill_and_lose_its_files, delete_working_copies])
def test_losing_redis_at_each_point_of_a_step(site, own_redis, fault):
    site.write(APP + STOPPING)
    payroll = Payroll(site, len(POINTS)).signal(len(POINTS))
    site.worker()
    for point in POINTS:
        eventually((site.folder / f"{point}.happened").exists)
        fault(own_redis)
        (site.folder / f"{point}.done").touch()
    payroll.finishes()
    assert_sound(site)


def test_losing_redis_and_workers_at_random_moments(any_site, own_redis):
    draw, workers = random.Random(1), [any_site.worker(), any_site.worker()]
    payrolls = [Payroll(any_site, 12, name) for name in "abcd"]
    for round in range(8):
        for payroll in payrolls:
            payroll.signal()
        time.sleep(draw.uniform(0, 0.3))
        draw.choice([flush_all, kill, kill_and_lose_its_files])(own_redis)
        if round % 4 == 1:
            stop(workers.pop(0))
            workers.append(any_site.worker())
        time.sleep(draw.uniform(0, 0.7))
    for payroll in payrolls:
        payroll.finishes()
    assert_sound(any_site)


def test_a_stale_replica_is_promoted(site, start_redis, monkeypatch):
    primary = start_redis("--repl-diskless-sync-delay", "0")
    replica = start_redis("--replicaof", "127.0.0.1", str(primary.port))
    monkeypatch.setenv("HIBERNATE_REDIS_URL", primary.url)
    site.worker()
    asleep, ended, busy = Payroll(site, 4, "asleep"), Payroll(site, 2, "ended"), Payroll(site, 30, "busy")
    for payroll in (asleep, ended):
        payroll.waits()
    eventually(lambda: replica.client.info("replication")["master_link_status"] == "up")
    busy.signal(30)
    eventually(lambda: len(busy.paid) > 2)
    replica.client.replicaof("NO", "ONE")
    timer = Payroll(site, 1, "newer", pause=3).signal()
    ended.finishes()
    asleep.signal(2)
    eventually(lambda: len(asleep.paid) == 3 and timer.paid)
    primary.kill()
    # As a failover does, this puts the other server at the same address.
    replica.client.config_set("port", primary.port)
    replica.client = primary.client
    for payroll in (timer, busy, asleep, ended):
        payroll.finishes()
    assert_sound(site)


def test_each_key_is_deleted_in_turn(site, redis_server):
    """With one agent that waits for a signal, one for its timer, and one for a worker."""
    redis, deleted = redis_server.client, []
    for kind in ("hibernate:*:control:*", "hibernate:*:work:*", "hibernate:*:due", "rq:queue*", "rq:job:*"):
        worker, number = site.worker(), len(deleted)
        waiting, timer = Payroll(site, 1, f"waiting{number}"), Payroll(site, 1, f"timer{number}", pause=1.5)
        waiting.waits()
        reaches(timer.signal().handle, "hibernated")
        stop(worker)
        ready = Payroll(site, 1, f"ready{number}").signal()
        deleted.append(redis.delete(*redis.keys(kind)))
        worker = site.worker()
        for payroll in (ready, timer, waiting):
            payroll.finishes()
        eventually(lambda: not redis.zcount(redis.keys("*:due")[0], 0, "(+inf"))
        stop(worker)
    assert all(deleted)


def test_each_chunk_of_a_dead_workers_copy_is_deleted_in_turn(site, redis_server):
    site.write(APP + "def at(point, round):\n    if (point, round) == ('in a read', 1): die_once()")
    payroll, redis = Payroll(site, 2).signal(2), redis_server.client
    site.crash()
    (work,) = redis.keys("*:work:*")
    keys, store = {key: redis.dump(key) for key in redis.keys("hibernate:*")}, site.folder / "store"
    keys = {key: dump for key, dump in keys.items() if dump}  # The dead worker's own may just have expired.
    lifetimes = {key: 60_000 * (redis.pttl(key) != -1) for key in keys}
    shutil.copytree(store, site.folder / "backup")
    ledger, fields = (site.folder / "ledger").read_text(), redis.hkeys(work)
    assert len(fields) > 4
    for field in fields:
        redis.flushall()
        for key, dump in keys.items():
            redis.restore(key, lifetimes[key], dump)
        redis.hdel(work, field)
        shutil.rmtree(store)
        shutil.copytree(site.folder / "backup", store)
        (site.folder / "ledger").write_text(ledger)
        done = site.python("-c", "import app, hibernate; print(hibernate.run('payroll', id='a'))")
        assert (done.stdout, payroll.paid) == ("[0, 1]\n", [0, 1]), (field, done.stderr)


def test_a_running_effect_is_not_repeated_when_its_mark_is_deleted(site, redis_server, monkeypatch):
    site.write(
        APP
        + "def at(point, round):\n    if point == 'before an effect' and first_time('x'): wait_for_file('go')"
    )
    monkeypatch.setenv("HIBERNATE_LEASE_SECONDS", "4")
    first, payroll, redis = site.worker(), Payroll(site, 1).signal(), redis_server.client
    (calls,) = eventually(lambda: redis.keys("*:calls"))
    began = time.monotonic()
    site.worker()
    first.send_signal(signal.SIGSTOP)  # Briefly, so that it is the other worker that takes over.
    redis.delete(*redis.keys("*:control:*"), *redis.keys("*:due"))
    time.sleep(1)
    first.send_signal(signal.SIGCONT)
    time.sleep(max(began + 7.5 - time.monotonic(), 0))  # By now only the mark holds the other worker back.
    assert redis.delete(calls)
    time.sleep(3.5)
    (site.folder / "go").touch()
    payroll.finishes()


def test_a_full_redis(site, own_redis):
    site.write(APP + "def at(point, round):\n    if point == 'before an effect': time.sleep(0.5)")
    site.worker()
    running = Payroll(site, 3, pause=0).signal(3)
    sleeper = Payroll(site, 2, "sleeper")
    eventually(lambda: running.paid)
    own_redis.client.config_set("maxmemory", 1)
    running.finishes()  # Through the store alone.
    with pytest.raises(hibernate.RedisFull, match="maxmemory"):
        site.client.start("payroll", "late", 1, 0, id="late")
    own_redis.client.config_set("maxmemory", 0)
    sleeper.finishes()
    Payroll(site, 1, "late", pause=0).finishes()
    assert_sound(site)


def test_replies_to_scripts_are_lost(site, redis_proxy):
    payrolls = [Payroll(site, 10, name).signal(10) for name in "abc"]
    site.worker()
    is_lost = now_and_then(0.05)
    redis_proxy.loses = lambda request: b"EVALSHA" in request and is_lost()
    eventually(lambda: all(len(payroll.paid) == 10 for payroll in payrolls), seconds=120)
    redis_proxy.loses = lambda request: False
    for payroll in payrolls:
        payroll.finishes()
    assert redis_proxy.lost > 10
    assert_sound(site)


@pytest.mark.quick
def test_redis_forgets_its_scripts(site, redis_server):
    site.worker()
    payroll = Payroll(site, 2)
    payroll.waits()
    redis_server.client.script_flush()
    payroll.finishes()


def test_more_than_a_thousand_agents_are_rebuilt(s3_site, redis_server, monkeypatch):
    s3_site.write("@hibernate.agent\nasync def any(): pass")
    with ThreadPoolExecutor(4) as threads:
        client = s3_site.client
        list(threads.map(lambda number: client.start("any", id=str(number)), range(1010)))
    redis_server.client.flushall()
    monkeypatch.setenv("HIBERNATE_QUEUE", "another")
    s3_site.worker()
    eventually(lambda: len(redis_server.client.keys("*:control:*")) == 1010)


def test_a_failover_leaves_the_old_primary_running_as_a_replica(site, start_redis, redis_proxy):
    old = start_redis("--repl-diskless-sync-delay", "0")
    new = start_redis("--repl-diskless-sync-delay", "0", "--replicaof", "127.0.0.1", str(old.port))
    eventually(lambda: new.client.info("replication")["master_link_status"] == "up")
    redis_proxy.redis_port = old.port
    site.worker()
    payroll = Payroll(site, 12).signal(10)
    eventually(lambda: len(payroll.paid) > 1)
    redis_proxy.redis_port = new.port
    new.client.replicaof("NO", "ONE")
    old.client.replicaof("127.0.0.1", new.port)
    payroll.finishes()


def test_the_connection_goes_silent_in_the_middle_of_a_large_commit(site, redis_proxy):
    site.write("""
        hibernate.store.redis.commit_pipeline.REPLY_SECONDS = 2

        @hibernate.tool(effect="read")
        async def download():
            log("downloaded")
            return os.urandom(3_000_000)

        @hibernate.agent
        async def case():
            return len(await download())
    """)
    silenced = []
    redis_proxy.silences = lambda request: not silenced and b".values" in request and not silenced.append(1)
    site.worker()
    assert site.client.start("case").result(timeout=30) == 3_000_000
    assert silenced and site.ledger == ["downloaded"]


def test_a_full_redis_costs_a_running_effect_no_lease(site, own_redis):
    site.write(
        APP + "def at(point, round):\n    if point == 'before an effect': log('began 0'); wait_for_file('go')"
    )
    site.worker()
    payroll = Payroll(site, 1).signal()
    eventually(lambda: site.ledger)
    own_redis.client.config_set("maxmemory", 1)
    time.sleep(2.5)
    assert payroll.handle.status().state == "running"
    own_redis.client.config_set("maxmemory", 0)
    (site.folder / "go").touch()
    payroll.finishes()


def test_a_commit_that_outlasts_the_agent_does_not_end_it_in_redis_alone(site, own_redis):
    site.write("""
        from hibernate.storage.stored_agent import StoredAgent

        seal_head = StoredAgent.seal_head
        def seal_or_die(self, summary, head):
            if summary.state == "completed" and first_time("the end"):
                time.sleep(3)
                die_once()
            return seal_head(self, summary, head)
        StoredAgent.seal_head = seal_or_die

        @hibernate.tool(effect="read")
        def slow():
            log("began")
            while not os.path.exists("down"):
                time.sleep(0.01)
            hibernate.current_call().save_progress(1)

        @hibernate.agent
        async def case():
            task = asyncio.ensure_future(slow())
            while not os.path.exists("down"):
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.5)
            log("ending")
            return "done"
    """)
    first, case = site.worker(), site.client.start("case")
    eventually(lambda: site.ledger)
    own_redis.kill()
    (site.folder / "down").touch()
    eventually(lambda: "ending" in site.ledger)
    own_redis.start()
    first.wait(timeout=60)
    site.worker()
    assert case.result(timeout=60) == "done"


def test_a_rebuild_gets_past_a_stray_file_and_an_agent_that_cannot_be_read(site, redis_server):
    site.write("@hibernate.agent\nasync def case(): pass")
    cases = [site.client.start("case") for _ in range(70)]
    (site.folder / "store/agents/0-notes.txt").touch()
    (site.folder / f"store/agents/{'0' * 32}/head").mkdir(parents=True)
    redis_server.client.flushall()
    site.worker()
    assert [case.result(timeout=60) for case in cases] == [None] * 70
    assert "will be tried again" in site.output
