"""The servers, workers and proxy that the tests, the demo, the soak and the benchmarks share."""

import contextlib
import signal
import subprocess
import sys

import pytest
import redis

from hibernate.testing.harness.errors import HarnessError
from hibernate.testing.harness.polling import eventually
from hibernate.testing.harness.proxy import RedisProxy
from hibernate.testing.harness.servers import RedisServer
from hibernate.testing.harness.workers import Workers, new_process, process_group
from support.servers import require


def test_the_harness_and_the_demo_need_neither_pytest_nor_the_test_environment():
    program = """
import importlib, pkgutil, sys
import hibernate.cli.demo.fleet, hibernate.testing.harness as harness
for module in pkgutil.iter_modules(harness.__path__, f"{harness.__name__}."):
    importlib.import_module(module.name)
print(sorted({"pytest", "fakeredis", "hibernate.testing.environment"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_a_server_keeps_its_data_over_a_kill_and_its_password_off_the_command_line(tmp_path):
    require("redis-server")
    with RedisServer(tmp_path, "--appendfsync", "always", password='a "b" \\é') as server:
        server.client.set("kept", 1)
        server.kill()
        server.check()
        server.start()
        assert server.client.get("kept") == b"1"
        assert '"b"' not in " ".join(server.process.args)
        with pytest.raises(redis.AuthenticationError):
            redis.Redis("127.0.0.1", server.port, retry=None).ping()
    assert server.process.returncode == -signal.SIGKILL


def test_a_server_that_cannot_start_shows_its_log(tmp_path):
    require("redis-server")
    with pytest.raises(HarnessError, match=r"(?s)stopped by itself.*no-such-option"):
        RedisServer(tmp_path, "--no-such-option", "1").start()


def test_a_server_ends_with_its_process_group(tmp_path):
    require("redis-server")
    with process_group() as group:
        server = RedisServer(tmp_path, group=group)
        server.start()
    assert server.process.wait(60) == -signal.SIGKILL


def test_a_worker_that_exits_is_reported_with_its_log_and_one_that_ignores_sigterm_is_killed(tmp_path):
    with contextlib.closing(Workers(tmp_path / "log", new_process)) as workers:
        stubborn = workers.start("sh", "-c", "trap '' TERM; echo ready; exec sleep 600")
        eventually(lambda: "ready" in workers.output)
        workers.check()
        workers.start("sh", "-c", "echo out of luck; exit 3").wait()
        workers.check(expected=[3])
        with pytest.raises(HarnessError, match=r"(?s)code 3.*out of luck"):
            workers.check()
        workers.stop(workers.processes, grace_seconds=0.01)
        assert (stubborn.returncode, workers.processes) == (-signal.SIGKILL, [])


def test_the_proxy_loses_a_reply_after_redis_has_acted_and_shows_requests_with_an_overlap(tmp_path):
    require("redis-server")
    seen = []

    class Proxy(RedisProxy):
        overlap, inspect = 7, seen.append

        def target_port(self):
            return server.port

        def loses(self, request):
            return b"doomed" in request

    with RedisServer(tmp_path) as server, contextlib.closing(Proxy()) as proxy:
        client = redis.Redis("127.0.0.1", proxy.port, retry=None)
        client.set("first", "value")
        with pytest.raises(redis.ConnectionError):
            client.incr("doomed")
        assert server.client.get("doomed") == b"1"
        eventually(lambda: any(data.startswith(b"value\r\n*") and b"doomed" in data for data in seen))
