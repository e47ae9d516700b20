"""Real servers and real workers. The ledger is a file that never deduplicates."""

import contextlib
import os

import pytest

from support.payroll import APP
from support.proxies import RedisProxy, S3Proxy


@pytest.fixture(autouse=True)
def payroll_app(site):
    site.write(APP)


@pytest.fixture
def redis_proxy(site, redis_server, monkeypatch):
    with contextlib.closing(RedisProxy(redis_server.port)) as proxy:
        monkeypatch.setenv("HIBERNATE_REDIS_URL", proxy.url)
        yield proxy


@pytest.fixture
def s3_proxy(s3_site, monkeypatch):
    with contextlib.closing(S3Proxy(os.environ["AWS_ENDPOINT_URL"])) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy
