"""A soak in real time: Redis, MinIO, two workers and a client on five hosts, with a network that fails."""

import contextlib
import functools
import itertools
import json
import os
import random
import sys
import time
from collections import Counter

import pytest

from hibernate.testing.harness.polling import eventually
from hibernate.testing.harness.servers import MinioServer, RedisServer
from hibernate.testing.harness.workers import Workers, new_process
from support.leaks import assert_no_leaks
from support.network import network
from support.servers import require
from support.site import WORKER

WORKERS = ["worker 1", "worker 2"]
HOSTS = ["redis", "store", "client", *WORKERS]
CLERKS = ["a", "b", "c", "d"]
LEASE_SECONDS, PATIENCE_SECONDS = 2, 300

APP = """
import random

def noise(number):
    return random.Random(number).randbytes(20_000)  # Many packets, so that a fault can cut it short.

@hibernate.tool(effect="read")
async def look_up(number):
    await asyncio.sleep(0.2)
    return noise(number)

@hibernate.tool
def pay(name, number):
    log(f"{name} {number} {hibernate.current_call().key} {os.getpid()}")
    return number

@pay.reconcile
def find(key, name, number):
    is_paid = any(line.startswith(f"{name} {number} {key} ") for line in logged())
    return number if is_paid else hibernate.NOT_DONE

@hibernate.agent
async def helper(name, number):
    return await pay(name, number)

@hibernate.agent
async def clerk(name):
    history, paid = hibernate.History(), []
    while (number := await hibernate.receive("next")) is not None:
        history.append(await look_up(number))
        if number % 4:
            paid.append(await pay(name, number))
        else:
            paid.append(await (await hibernate.spawn(helper, name, number)).result())
        await hibernate.sleep(0.2)
    assert await history.load() == [noise(number) for number in paid]
    return paid
"""

CLIENT = """
import json, sys
from concurrent.futures import ThreadPoolExecutor

def insist(action, *arguments, **options):
    while True:
        try:
            return action(*arguments, **options)
        except (hibernate.RedisUnavailable, hibernate.StoreUnavailable):
            time.sleep(0.1)

def drive(name):
    case, sent = insist(client.start, "clerk", name, id=name), 0
    while not os.path.exists("enough"):
        if sent < 2 + sum(line.startswith(f"{name} ") for line in logged()):
            insist(case.signal, "next", sent, dedupe_key=str(sent))
            sent += 1
        time.sleep(0.1)
    insist(case.signal, "next", None, dedupe_key="last")
    return name, {"sent": sent, "result": insist(case.result)}

def drive_or_exit(name):
    try:
        return drive(name)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)

with hibernate.Client() as client, ThreadPoolExecutor(len(sys.argv)) as threads:
    pathlib.Path("report").write_text(json.dumps(dict(threads.map(drive_or_exit, sys.argv[1:]))))
"""


def cut(one, *others):
    return {pair: 1 for other in others or HOSTS for pair in ((one, other), (other, one))}


def plan(chance):
    """Each fault once, with the host that must carry every agent meanwhile, if one must."""
    (first, second), anyone = chance.sample(WORKERS, 2), functools.partial(chance.choice, WORKERS)
    faults = [
        ("a worker is cut off", cut(first), second),
        ("a worker loses Redis", cut(second, "redis"), first),
        ("a worker loses the store", cut(anyone(), "store"), None),
        ("a worker hears nothing from Redis", {("redis", anyone()): 1}, None),
        ("a worker hears nothing from the store", {("store", anyone()): 1}, None),
        ("the client hears nothing", {(server, "client"): 1 for server in ("redis", "store")}, None),
        ("Redis is cut off", cut("redis"), None),
        ("the store is cut off", cut("store"), None),
        (
            "packets are lost",
            dict.fromkeys(itertools.permutations(HOSTS, 2), chance.uniform(0.1, 0.25)),
            None,
        ),
    ]
    return chance.sample(faults, len(faults))


class Fleet:
    """The servers, the workers and the client, each on its host."""

    def __init__(self, site, hosts, lifetime):
        self._site, self._hosts = site, hosts
        self.redis = RedisServer(site.folder / "redis", password="test", host=hosts["redis"].address)
        minio = MinioServer(site.folder / "minio", "tests", host=hosts["store"].address)
        for name, server in (("redis", self.redis), ("store", minio)):
            lifetime.callback(server.kill)
            hosts[name].run(server.start)
        self._variables = {
            **{name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")},
            **minio.environment,
            "HIBERNATE_REDIS_URL": self.redis.url,
            "HIBERNATE_STORE_URL": "s3://tests",
            "HIBERNATE_LEASE_SECONDS": str(LEASE_SECONDS),
        }
        self._logs, self._lifetime = [], lifetime
        self.workers = {}
        for name, linger in zip(WORKERS, ("0", "1"), strict=True):
            self.workers[name] = self.start(name, *WORKER, HIBERNATE_LINGER_SECONDS=linger)
            self.wait_until(lambda: "Worker ready" in self._logs[-1].output)
        self.client = self.start("client", "-B", "client.py", *CLERKS)

    def start(self, host, *arguments, **variables):
        spawn = functools.partial(new_process, env=self._variables | variables)
        self._logs.append(processes := Workers(self._site.folder / f"{host}.log", spawn))
        self._lifetime.callback(lambda: print(f"On {host}:\n{processes.output}"))
        self._lifetime.callback(processes.close)
        return self._hosts[host].run(processes.start, sys.executable, *arguments)

    def wait_until(self, condition):
        def is_met():
            for processes in self._logs:
                processes.check(expected=[0])
            return condition()

        eventually(is_met, PATIENCE_SECONDS)

    def wait_for_every_agent(self, worker=None):
        """Wait until each has made another payment, on this worker if one is named."""
        known = len(self._site.ledger)
        ending = f" {self.workers[worker].pid}" if worker else ""

        def payers():
            return {line.split()[0] for line in self._site.ledger[known:] if line.endswith(ending)}

        self.wait_until(lambda: payers() == set(CLERKS))


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 1))))
def test_nothing_is_lost_or_doubled_on_a_failing_network(site, seed):
    chance = random.Random(seed)
    with network(HOSTS, seed) as net, contextlib.ExitStack() as lifetime:
        require("minio")
        site.write(APP)
        site.write(CLIENT, "client")
        fleet = Fleet(site, net.hosts, lifetime)
        fleet.wait_for_every_agent()
        for name, loss, survivor in plan(chance):
            print(time.strftime("%X"), name)
            net.lost, net.loss = 0, loss
            time.sleep(chance.uniform(1.1, 2) * LEASE_SECONDS * float(os.environ.get("STRETCH", 1)))
            fleet.wait_until(lambda: net.lost)
            if survivor:
                fleet.wait_for_every_agent(survivor)
            net.loss = {}
            fleet.wait_for_every_agent()

        (site.folder / "enough").touch()
        fleet.wait_until(lambda: fleet.client.poll() == 0)
        report = json.loads((site.folder / "report").read_text())
        payments = [line.split() for line in site.ledger]
        for name in CLERKS:
            paid = [int(number) for payer, number, *_ in payments if payer == name]
            assert paid == report[name]["result"] == list(range(report[name]["sent"]))
        assert set(Counter(key for _, _, key, _ in payments).values()) == {1}
        assert fleet.start("client", "-m", "hibernate", "verify").wait(PATIENCE_SECONDS) == 0
        for worker in fleet.workers.values():
            assert worker.poll() is None
            worker.terminate()
        assert [worker.wait(PATIENCE_SECONDS) for worker in fleet.workers.values()] == [0, 0]
        net.hosts["redis"].run(assert_no_leaks, fleet.redis.client)
        print(len(payments), "payments")
