"""Redis behind TLS, a password, an ACL or Sentinel, set up by HIBERNATE_REDIS_URL alone."""

import asyncio
import contextlib
import json
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlencode

import pytest
import redis

import hibernate
from hibernate.store.redis import sentinels
from hibernate.store.redis.connection import async_connection, connect
from hibernate.store.redis.url import parse_url
from hibernate.testing.harness.polling import eventually
from hibernate.testing.harness.servers import free_port
from support.leaks import assert_no_leaks
from support.payroll import APP, Payroll, assert_sound
from support.servers import Certificates, RedisServer, SentinelServer
from support.site import reaches

PASSWORD = "hunter2@:/?#%41&+= [é]"
SENTINEL_PASSWORD = "hunter2&of=the+sentinels@"
LOGIN = f"app:{quote(PASSWORD, safe='')}@"
LEAST_RIGHTS = [
    "~hibernate:*",
    "~rq:*",
    "resetchannels",
    "&hibernate:*",
    "&rq:*",
    "+@all",
    "-@dangerous",
    "+info",
]
RQ_WORKER = [
    "-m",
    "rq.cli",
    "worker",
    "-c",
    "hibernate.store.rq_config",
    "-S",
    "rq.serializers.JSONSerializer",
    "hibernate",
]
WAITER = """
@hibernate.agent
async def waiter():
    return await hibernate.receive("go")
"""


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def start(tmp_path_factory):
    started = []

    def start(kind, *arguments, **options):
        started.append(kind(tmp_path_factory.mktemp("redis"), *arguments, **options))
        return started[-1]

    yield start
    for server in started:
        server.kill()


def start_guarded(start, *options, tls=None):
    """Its user `app` has only the rights that hibernate needs."""
    server = start(RedisServer, "--masterauth", "admin", *options, tls=tls, password="admin")
    server.client.execute_command("ACL", "SETUSER", "app", "on", f">{PASSWORD}", *LEAST_RIGHTS)
    return server


def sentinel_url(ports, tls=None, service="main", password=SENTINEL_PASSWORD):
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    query = urlencode({"sentinel_password": password, **(tls.options if tls else {})})
    return f"{'rediss' if tls else 'redis'}+sentinel://{LOGIN}{hosts}/{service}?{query}"


class Group:
    """A primary, its replica, and sentinels that are ready to fail over."""

    def __init__(self, start, *, tls=None, count=3):
        self.old = start_guarded(start, "--repl-diskless-sync-delay", "0", tls=tls)
        self.new = start_guarded(start, "--replicaof", "127.0.0.1", str(self.old.port), tls=tls)
        eventually(lambda: self.new.client.info("replication")["master_link_status"] == "up")
        self.sentinels = [
            start(SentinelServer, self.old, quorum=count // 2 + 1, tls=tls, password=SENTINEL_PASSWORD)
            for _ in range(count)
        ]
        eventually(
            lambda: all(each.client.info()["master0"]["sentinels"] == count for each in self.sentinels)
        )
        eventually(lambda: all(each.ask("REPLICAS", "main") for each in self.sentinels))
        self.url = sentinel_url([sentinel.port for sentinel in self.sentinels], tls)

    def kill(self):
        self.old.kill()

    def freeze(self):
        """As when its machine goes: nothing is closed, and nothing answers."""
        self.old.process.send_signal(signal.SIGSTOP)

    def plan(self):
        eventually(lambda: self.sentinels[-1].ask("FAILOVER", "main"), errors=[redis.ResponseError])

    def never_demote(self):
        """The sentinels would close the old primary's connections some seconds after a planned failover."""
        self.old.client.execute_command("ACL", "SETUSER", "default", "-replicaof", "-slaveof")

    def fail_over(self, how):
        getattr(self, how)()
        eventually(lambda: any(sentinel.primary_port == self.new.port for sentinel in self.sentinels))


@pytest.mark.parametrize("kind", ["password", "ACL user", "TLS", "mutual TLS", "Sentinel", "Sentinel, TLS"])
def test_everything_works(site, start, tls, monkeypatch, kind):
    if kind == "password":
        url = start(RedisServer, password=PASSWORD).url
    elif kind == "ACL user":
        url = f"redis://{LOGIN}127.0.0.1:{start_guarded(start).port}/3"
    elif kind == "TLS":
        port = start(RedisServer, "--tls-auth-clients", "no", tls=tls).port
        url = f"rediss://127.0.0.1:{port}?ssl_ca_certs={quote(tls.ca)}"
    elif kind == "mutual TLS":
        url = start(RedisServer, tls=tls, password=PASSWORD).url
    else:
        tls = tls if "TLS" in kind else None
        primary = start_guarded(start, tls=tls)
        sentinel = start(SentinelServer, primary, quorum=1, tls=tls, password=SENTINEL_PASSWORD)
        url = sentinel_url([free_port(), sentinel.port], tls, service="main/2")
    monkeypatch.setenv("HIBERNATE_REDIS_URL", url)
    site.write(APP + WAITER)

    site.python("-c", "import app, hibernate; hibernate.Client().start(app.waiter, id='x').signal('go', 3)")
    done = site.python(*RQ_WORKER, "--burst")
    assert site.client.get("x").result(timeout=0) == 3 and "hunter2" not in done.stdout + done.stderr

    site.worker()
    Payroll(site, 3).finishes()
    assert "WARNING" not in site.output
    checks = json.loads(site.cli("doctor", "--json").stdout)["checks"]
    assert {check["status"] for check in checks} == {"ok"}
    done = site.cli("inspect", "a", "--json")
    assert (json.loads(done.stdout)["state"], done.stderr) == ("completed", "")


@pytest.mark.parametrize("has_tls", [False, True], ids=["plain", "TLS"])
@pytest.mark.parametrize("how", ["kill", "plan", "freeze"])
def test_effects_timers_and_signals_survive_a_failover(site, start, tls, monkeypatch, how, has_tls):
    group = Group(start, tls=tls if has_tls else None)
    monkeypatch.setenv("HIBERNATE_REDIS_URL", group.url)
    site.write(APP + "def at(point, round):\n    if point == 'after an effect': time.sleep(0.1)")
    workers = [site.worker(), site.worker()]
    asleep = Payroll(site, 2, "asleep")
    asleep.waits()
    busy = [Payroll(site, 25, name) for name in "ab"]
    timer = Payroll(site, 1, "timer", pause=5).signal()
    reaches(timer.handle, "hibernated")
    for payroll in busy * 24:  # The last signal is sent after the failover.
        payroll.signal()
    eventually(lambda: all(len(payroll.paid) > 1 for payroll in busy))
    group.fail_over(how)
    time.sleep(0.5)
    for payroll in (asleep, timer, *busy):
        payroll.finishes()
    assert [worker.poll() for worker in workers] == [None, None]
    assert "Traceback" not in site.output and "hunter2" not in site.output
    assert_sound(site)
    assert_no_leaks(group.new.client)


def test_what_the_old_primary_took_last_is_not_lost(site, start, monkeypatch):
    """The client hears of the failover after the worker does, and meanwhile signals and starts agents."""
    group = Group(start, count=1)
    monkeypatch.setenv("HIBERNATE_REDIS_URL", group.url)
    site.write(WAITER)
    site.worker()
    early = site.client.start("waiter")
    reaches(early, "hibernated")
    with sentinels.sentinels_for(group.url)._lock:
        group.fail_over("plan")
        time.sleep(0.75)
        early.signal("go", 1)
        late = site.client.start("waiter")
    assert early.result(timeout=60) == 1
    reaches(late, "hibernated")


@pytest.mark.parametrize("how", ["kill", "plan", "freeze"])
def test_every_kind_of_connection_moves_without_waiting_for_a_timeout(start, how):
    group = Group(start, count=1)
    group.never_demote()
    has_connected = threading.Event()

    async def is_closed():
        connection = async_connection(group.url)
        await connection.connect()
        has_connected.set()
        with pytest.raises(redis.ConnectionError):
            await connection.read_response()

    async def commit():
        connection = async_connection(group.url)
        await connection.send_command("SET", "hibernate:commit", 1)
        await connection.read_response()
        await connection.disconnect()

    def insist(action):
        return eventually(action, errors=[redis.ConnectionError])

    with (
        connect(f"{group.url}&socket_timeout=3600") as client,
        client.pubsub() as news,
        ThreadPoolExecutor() as threads,
        contextlib.ExitStack() as on_leaving,
    ):
        on_leaving.callback(group.kill)  # That ends any wait that has not moved.
        news.subscribe("hibernate:news")
        waits = [
            threads.submit(asyncio.run, is_closed()),
            threads.submit(insist, lambda: client.blpop("hibernate:jobs", 200)),
            threads.submit(insist, lambda: (news.get_message(timeout=1) or {}).get("data") == b"moved"),
        ]
        eventually(lambda: group.old.client.info()["blocked_clients"])
        eventually(has_connected.is_set)
        group.fail_over(how)
        group.new.client.rpush("hibernate:jobs", 1)
        eventually(lambda: group.new.client.publish("hibernate:news", "moved"))
        for wait in waits:
            wait.result(timeout=60)
        client.set("hibernate:pool", 1)
        asyncio.run(commit())
    assert group.new.client.exists("hibernate:pool", "hibernate:commit") == 2


@pytest.mark.parametrize("how", ["kill", "plan"])
def test_a_stock_rq_worker_outlives_a_failover(site, start, monkeypatch, how):
    group = Group(start, count=1)
    monkeypatch.setenv("HIBERNATE_REDIS_URL", group.url)
    site.write(WAITER)
    site.python("-c", "import app, hibernate; hibernate.Client().start(app.waiter, id='x')")
    worker, case = site.spawn(sys.executable, "-B", *RQ_WORKER), site.client.get("x")
    reaches(case, "hibernated")  # RQ is then still tidying up after the job, where an error would end it.
    group.fail_over(how)
    time.sleep(0.5)
    case.signal("go", 3)
    assert case.result(timeout=40) == 3 and worker.poll() is None


def test_a_sentinel_that_is_silent_or_missed_the_failover_is_passed_over(start):
    group = Group(start, count=1)
    stale, silent = (
        start(SentinelServer, start_guarded(start), quorum=1, password=SENTINEL_PASSWORD) for _ in "ab"
    )
    silent.process.send_signal(signal.SIGSTOP)
    group.fail_over("plan")
    url = sentinel_url([silent.port, stale.port, group.sentinels[0].port])
    with connect(f"{url}&socket_connect_timeout=3600") as client:
        eventually(lambda: client.info()["tcp_port"] == group.new.port)


def test_work_goes_on_while_every_sentinel_is_down(start):
    group = Group(start, count=1)
    with connect(group.url) as client:
        client.ping()
        group.sentinels[0].kill()
        time.sleep(0.5)
        group.old.client.client_kill_filter(user="app")
        assert client.set("hibernate:x", 1)


def test_a_forked_client_follows_a_failover_and_a_closed_one_leaves_no_thread(site, start):
    group = Group(start, count=1)
    group.never_demote()
    script = f"""if True:
        import os, threading, time
        from hibernate.store.redis.connection import connect

        with connect({group.url!r}) as client:
            client.ping()
            if os.fork():
                os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
            give_up = time.monotonic() + 60
            while client.info()["tcp_port"] != {group.new.port} and time.monotonic() < give_up:
                open("forked", "w").close()
                time.sleep(0.01)
        while threading.active_count() > 1 and time.monotonic() < give_up:
            time.sleep(0.01)
        os._exit(time.monotonic() > give_up)
    """
    process = site.spawn(sys.executable, "-c", script)
    eventually((site.folder / "forked").exists)
    group.fail_over("plan")
    assert process.wait(timeout=120) == 0


def test_a_command_costs_one_round_trip(start):
    group = Group(start, count=1)
    for url in (group.old.url, group.url):
        with connect(url) as client:
            client.ping()
            servers = group.old, group.sentinels[0]
            before = sum(server.client.info()["total_commands_processed"] for server in servers)
            for _ in range(500):
                client.get("hibernate:x")
            assert sum(server.client.info()["total_commands_processed"] for server in servers) - before < 600


def assert_refused(monkeypatch, url, error, cause):
    monkeypatch.setenv("HIBERNATE_REDIS_URL", url)
    monkeypatch.setattr("hibernate.store.redis.connection.REPLY_SECONDS", 3600)  # No refusal waits for it.
    with pytest.raises(error, match=cause) as caught:
        hibernate.Client()
    assert "\n" not in str(caught.value) and "HIBERNATE_REDIS_URL" in str(caught.value)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_server_that_cannot_be_used_is_explained(start, tls, tmp_path_factory, monkeypatch):
    other = Certificates(tmp_path_factory.mktemp("other"))
    plain, secure = start_guarded(start), start_guarded(start, tls=tls)
    sentinel = start(SentinelServer, plain, quorum=1, password=SENTINEL_PASSWORD)
    secure_sentinel = start(SentinelServer, secure, quorum=1, tls=tls, password=SENTINEL_PASSWORD)
    old = start(RedisServer)
    old.kill()
    old.options = ("--rename-command", "HELLO", "", "--rename-command", "AUTH", "")
    old.client = redis.Redis.from_url(old.url, protocol=2)
    old.start()

    def over_tls(port=secure.port, host="127.0.0.1", **options):
        return f"rediss://{LOGIN}{host}:{port}?{urlencode(tls.options | options)}"

    for url, cause in {
        f"redis://:hunter2@127.0.0.1:{plain.port}": "password .* is wrong or missing",
        f"redis://app:hunter2@127.0.0.1:{plain.port}?protocol=2": "password .* is wrong or missing",
        f"redis://127.0.0.1:{plain.port}": "password .* is wrong or missing",
        f"redis://:hunter2@127.0.0.1:{old.port}": "unknown command",
        f"redis://{LOGIN}127.0.0.1:{plain.port}/99": "DB index is out of range",
        f"redis://{LOGIN}127.0.0.1:{secure.port}": "If that port has TLS",
        f"{sentinel.url}?protocol=3": "that is a sentinel",
        over_tls(plain.port): "If that port has no TLS",
        over_tls(ssl_ca_certs=other.ca): "certificate is not trusted.*ssl_ca_certs",
        over_tls(host="localhost"): "certificate is not trusted.*mismatch",
        over_tls(ssl_certfile="", ssl_keyfile=""): "client certificate",
        over_tls(ssl_certfile=other.client, ssl_keyfile=other.client_key): "client certificate",
        sentinel_url([free_port(), free_port()]): "no sentinel .*refused",
        sentinel_url([sentinel.port], service="mian"): "'mian'.*no service of that name",
        sentinel_url([sentinel.port], password="hunter2"): "sentinel_password .* is wrong or missing",
        sentinel_url([sentinel.port], password=""): "sentinel_password .* is wrong or missing",
        sentinel_url([sentinel.port]).replace("app:", "app:x"): "the user or password .* is wrong",
        sentinel_url([plain.port], password="admin"): "not a sentinel",
        sentinel_url([secure_sentinel.port]): "If that port has TLS",
        sentinel_url([secure_sentinel.port], other): "certificate is not trusted",
    }.items():
        assert_refused(monkeypatch, url, hibernate.RedisUnavailable, cause)


def test_a_missing_right_is_explained(site, start, monkeypatch):
    server = start_guarded(start)
    server.client.execute_command("ACL", "SETUSER", "app", "resetkeys")
    monkeypatch.setenv("HIBERNATE_REDIS_URL", f"redis://{LOGIN}127.0.0.1:{server.port}")
    with pytest.raises(hibernate.RedisUnavailable, match=r"permissions.*ACL"):
        Payroll(site, 1)


def test_a_url_that_cannot_be_used_is_explained(tls, monkeypatch):
    host = f"127.0.0.1:{free_port()}"
    secure = f"rediss://:hunter2@{host}?"
    for url, cause in {
        f"http://:hunter2@{host}": "must look like",
        f"redis://:hunter2#x@{host}": "Percent-encode",
        f"redis://:1/hunter2@{host}": "Percent-encode",
        f"redis://:1?hunter2=@{host}": "Percent-encode",
        "redis://:hunter2": "host or port",
        "redis://:hunter2@127.0.0.1:99999": "host or port",
        "redis://:hunter2@[::1": "host or port",
        "redis://:hunter2@a..b": "host or port",
        f"redis://{host}/hunter2": "database",
        f"redis://{host},{host}": "several hosts",
        f"redis://:hunter2@{host}?decode_responses=1": "unknown option 'decode_responses'",
        f"redis://{host}?password=x&hunter2": "unknown option",
        f"redis://{host}?password:hunter2": "unknown option",
        f"redis://{host}?socket_timeout=nan": "value for socket_timeout",
        f"redis://{host}?ssl_ca_certs={tls.ca}": "needs rediss://",
        f"redis://{host}?sentinel_password=hunter2": r"needs redis\+sentinel://",
        f"redis+sentinel://:hunter2@{host}": "name of a service",
        f"redis+sentinel://:hunter2@{host},/main": "host or port",
        "unix://": "path of a socket",
        secure + "ssl_ca_cert=x": "unknown option 'ssl_ca_cert'.*ssl_ca_certs",
        secure + "ssl_cert_reqs=maybe": "value for ssl_cert_reqs",
        secure + "ssl_ca_certs=absent.pem": "ssl_ca_certs='absent.pem'.*No such file",
        secure + f"ssl_ca_certs={tls.client_key}": "ssl_ca_certs that is not a PEM certificate",
        secure + f"ssl_keyfile={tls.client_key}": "without ssl_certfile",
        secure + f"ssl_certfile={tls.client}&ssl_keyfile=absent.key": "ssl_keyfile='absent.key'",
        secure + f"ssl_certfile={tls.client}&ssl_keyfile={tls.server_key}": "goes with ssl_keyfile",
    }.items():
        assert_refused(monkeypatch, url, hibernate.BadSetting, cause)


def test_a_sentinel_url_in_full():
    url = parse_url("rediss+sentinel://me:p@ss@one,[::1]:7/my%20app/4?sentinel_username=s&sentinel_ssl=false")
    assert (url.addresses, url.service) == ([("one", 26379), ("::1", 7)], "my app")
    assert url.server_options() == {"username": "me", "password": "p@ss", "db": 4}
    assert url.sentinel_options() == {"username": "s", "password": None, "ssl": False}
    assert "p@ss" not in repr(url)


@pytest.mark.parametrize("kind", ["BadSetting", "RedisUnavailable"])
def test_commands_print_one_line(site, monkeypatch, kind):
    url = sentinel_url([free_port()], service="main" if kind == "RedisUnavailable" else "")
    monkeypatch.setenv("HIBERNATE_REDIS_URL", url)
    for done in (site.cli("worker", "app"), site.python(*RQ_WORKER)):
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert done.stderr.startswith(kind) and "hunter2" not in done.stderr
    done = site.cli("doctor")
    assert (done.returncode, done.stderr) == (1, "") and "hunter2" not in done.stdout
