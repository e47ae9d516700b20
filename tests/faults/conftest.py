"""Real servers and real workers. The ledger is a file that never deduplicates."""

import contextlib

import pytest

from support.payroll import APP
from support.proxies import RedisProxy


@pytest.fixture(autouse=True)
def payroll_app(site):
    site.write(APP)


@pytest.fixture
def redis_proxy(site, redis_server, monkeypatch):
    with contextlib.closing(RedisProxy(redis_server.port)) as proxy:
        monkeypatch.setenv("HIBERNATE_REDIS_URL", proxy.url)
        yield proxy
