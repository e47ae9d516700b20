"""More threads than connections, and connections that lead to a server which has become a replica."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

import hibernate
from hibernate.store.redis.connection import connect, reporting
from hibernate.store.redis.embedded import in_process_redis
from hibernate.testing.harness.polling import eventually
from hibernate.testing.harness.servers import free_port
from support.payroll import Payroll
from support.servers import SentinelServer

WRITE = "return redis.call('INCR', 'count')"


@pytest.fixture(params=["one server", "Sentinel"])
def url(request, own_redis, tmp_path_factory):
    """It is ready for more options."""
    if request.param == "one server":
        yield f"{own_redis.url}?client_name=pooled"
        return
    with contextlib.ExitStack() as lifetime:
        sentinel = SentinelServer(tmp_path_factory.mktemp("sentinel"), own_redis, quorum=1)
        lifetime.callback(sentinel.kill)
        yield f"redis+sentinel://127.0.0.1:{sentinel.port}/main?client_name=pooled"


def waiting(client):
    return len(client.connection_pool._places._waiters)


def test_threads_beyond_the_pools_size_wait_for_a_connection(url, own_redis):
    with connect(f"{url}&socket_timeout=120") as client, ThreadPoolExecutor(150) as threads:
        popped = [threads.submit(client.blpop, "jobs", 100) for _ in range(150)]
        try:
            eventually(lambda: own_redis.client.info()["blocked_clients"] == 100 and waiting(client) == 50)
        finally:
            own_redis.client.rpush("jobs", *range(150))
        assert sorted(int(one.result()[1]) for one in popped) == list(range(150))
        assert sum(each["name"] == "pooled" for each in own_redis.client.client_list()) == 100


def test_threads_get_a_connection_in_the_order_in_which_they_asked(url, own_redis):
    with connect(f"{url}&max_connections=1&socket_timeout=120") as client, ThreadPoolExecutor(5) as threads:
        held = client.connection_pool.get_connection()
        for number in range(5):
            threads.submit(client.rpush, "order", number)
            eventually(lambda number=number: waiting(client) == number + 1)
        client.connection_pool.release(held)
        assert client.lrange("order", 0, -1) == [b"0", b"1", b"2", b"3", b"4"]


def test_a_wait_for_a_connection_ends_and_says_why(url):
    with connect(f"{url}&max_connections=1&socket_timeout=2") as client:
        held = client.connection_pool.get_connection()
        with pytest.raises(hibernate.RedisUnavailable, match="raise max_connections"), reporting():
            client.ping()
        client.connection_pool.release(held)
        assert client.ping()


def test_connections_that_fail_neither_shrink_nor_widen_the_pool(own_redis):
    with connect(f"{own_redis.url}?max_connections=1&socket_timeout=2") as client:
        own_redis.kill()
        for _ in range(3):
            with pytest.raises(redis.ConnectionError, match="refused"):
                client.ping()
        own_redis.start()
        client.connection_pool.get_connection()
        with pytest.raises(redis.ConnectionError, match="stayed busy"):
            client.ping()


def test_a_forked_child_has_the_whole_pool(site, url):
    program = f"""
import os
from hibernate.store.redis.connection import connect
client = connect("{url}&max_connections=1")
held = client.connection_pool.get_connection()
if os.fork() == 0:
    print(client.ping(), flush=True)
    os._exit(0)
os.wait()
"""
    assert site.python("-c", program).stdout == "True\n"


def test_the_redis_in_this_process_serves_any_number_of_threads(tmp_path):
    client, together = in_process_redis(tmp_path), threading.Barrier(150, timeout=60)

    def hold(_):
        with client.pubsub() as news:
            try:
                news.subscribe("news")
            finally:
                together.wait()

    with ThreadPoolExecutor(150) as threads:
        list(threads.map(hold, range(150)))


def test_a_worker_runs_more_agents_than_it_has_connections(site, own_redis, monkeypatch):
    monkeypatch.setenv("HIBERNATE_REDIS_URL", f"{own_redis.url}?max_connections=4")
    monkeypatch.setenv("HIBERNATE_LEASE_SECONDS", "30")
    payrolls = [Payroll(site, 1, f"p{number}").signal() for number in range(12)]
    site.worker()
    for payroll in payrolls:
        payroll.finishes()
    assert "Cannot use Redis" not in site.output


@pytest.mark.parametrize("serves_stale_data", ["yes", "no"])
def test_a_script_leaves_a_primary_that_has_become_a_replica(start_redis, redis_proxy, serves_stale_data):
    old, new = start_redis("--replica-serve-stale-data", serves_stale_data), start_redis()
    redis_proxy.redis_port = old.port
    with connect(redis_proxy.url) as client, connect(old.url) as stuck:
        assert client.eval(WRITE, 0) == 1
        redis_proxy.redis_port = new.port
        old.client.replicaof("127.0.0.1", free_port())
        assert client.eval(WRITE, 0) == 1 and new.client.get("count") == b"1"
        with pytest.raises(hibernate.RedisUnavailable, match="it is a replica"), reporting():
            stuck.eval(WRITE, 0)
    old.kill()
