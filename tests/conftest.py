import contextlib
import gc
import itertools
import os
import secrets
from pathlib import Path

import boto3
import pytest

from hibernate.keys.generation import generate_keys
from hibernate.testing import Environment
from support import servers
from support.definitions import own_definitions
from support.fork_server import share_boto_models
from support.forking import fork_servers
from support.leaks import assert_no_leaks
from support.library import in_library
from support.proxies import S3Proxy
from support.site import RestartingWorker, Site, assert_no_unlisted_name
from support.tiers import mark_slow_tests, spread_soaks

os.environ.update(AWS_EC2_METADATA_DISABLED="true", LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
# An idle pool of BLAS threads spins for a while in each process that imports numpy.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

_test_numbers = itertools.count(1)


def pytest_configure(config):
    for marker in (
        "quick: runs in `make test` with all its cases, even on real servers and processes",
        "slow: runs only in `make test-all`",
        "cold: each process that the test starts is a new interpreter, not a fork",
    ):
        config.addinivalue_line("markers", marker)
    if not hasattr(config, "workerinput"):
        stack = contextlib.ExitStack()
        stack.enter_context(fork_servers())
        config.add_cleanup(stack.close)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The frameworks leave a million objects that last for the run, so the collector is spared them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_runtest_logstart():
    """Likewise with what earlier tests have left, such as the modules that they imported."""
    if next(_test_numbers) % 25 == 0:
        gc.collect()
        gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    mark_slow_tests(items)
    yield  # Here pytest applies -m and -k.
    spread_soaks(items)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """A test on real processes spends most of its time waiting for leases and timers."""
    return (os.cpu_count() or 1) * (3 if config.option.markexpr == "slow" else 2)


@pytest.fixture(autouse=True)
def _patient_environment(monkeypatch):
    """Some tests run hundreds of tasks, on a machine that other tests keep busy."""
    monkeypatch.setattr(Environment, "timeout", 120)


@pytest.fixture(autouse=True)
def _own_definitions(request):
    with own_definitions(request.module.__name__):
        yield


@pytest.fixture(autouse=True)
def _no_unlisted_name(caplog):
    yield
    for record in (*caplog.get_records("setup"), *caplog.get_records("call")):
        if hasattr(record, "hibernate_event"):
            assert_no_unlisted_name(record.getMessage())


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    server = servers.RedisServer(tmp_path_factory.mktemp("redis"))
    yield server
    server.kill()


@pytest.fixture(scope="session")
def minio_environment(tmp_path_factory):
    share_boto_models()
    with servers.minio(tmp_path_factory.mktemp("minio")) as environment:
        yield environment


@pytest.fixture
def bare_site(tmp_path, monkeypatch, request):
    """No settings at all, bar a short lease."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("HIBERNATE_", "AWS_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HIBERNATE_LEASE_SECONDS", "1")
    site = Site(tmp_path, is_cold=bool(request.node.get_closest_marker("cold") or os.environ.get("COLD")))
    yield site
    site.close()


@pytest.fixture
def site(bare_site, redis_server, monkeypatch):
    """A real Redis and a folder store. Every wait drops the agent, so it always wakes from bytes."""
    redis_server.client.flushall()
    settings = {
        **generate_keys(),
        "HIBERNATE_REDIS_URL": redis_server.url,
        "HIBERNATE_STORE_URL": str(bare_site.folder / "store"),
        "HIBERNATE_LINGER_SECONDS": "0",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    yield bare_site
    assert_no_leaks(redis_server.client)


@pytest.fixture
def restarting(site):
    worker = RestartingWorker(site)
    yield worker
    worker.stop()


@pytest.fixture
def start_redis(site, tmp_path_factory):
    """Starts servers that a test may kill or set up as it likes."""
    started = []

    def start(*options):
        started.append(servers.RedisServer(tmp_path_factory.mktemp("redis"), *options))
        return started[-1]

    yield start
    try:
        for server in started:
            if server.process.poll() is None:
                assert_no_leaks(server.client)
    finally:
        for server in started:
            server.kill()


@pytest.fixture
def own_redis(start_redis, monkeypatch):
    server = start_redis()
    monkeypatch.setenv("HIBERNATE_REDIS_URL", server.url)
    return server


@pytest.fixture
def s3_site(site, minio_environment, monkeypatch):
    for name, value in {
        **minio_environment,
        "HIBERNATE_STORE_URL": f"s3://tests/{secrets.token_hex(4)}",
    }.items():
        monkeypatch.setenv(name, value)
    return site


@pytest.fixture
def s3_proxy(s3_site, monkeypatch):
    with contextlib.closing(S3Proxy(os.environ["AWS_ENDPOINT_URL"])) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture(params=["site", "s3_site"], ids=["folder", "minio"])
def any_site(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def versioned_site(s3_site, monkeypatch):
    s3, bucket = boto3.Session().client("s3"), f"versioned-{secrets.token_hex(4)}"
    s3.create_bucket(Bucket=bucket)
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    monkeypatch.setenv("HIBERNATE_STORE_URL", f"s3://{bucket}/prefix")
    return s3_site


@pytest.fixture(params=["site", "versioned_site"])
def either_site(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def no_redis_on_path(monkeypatch):
    folders = os.environ["PATH"].split(os.pathsep)
    clean = [folder for folder in folders if not any(Path(folder).glob("[rv][ea][dl][ik]*-server"))]
    monkeypatch.setenv("PATH", os.pathsep.join(clean))


@pytest.fixture
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the recorded conversations are not in ../shared/data")
    return folder


@pytest.fixture(params=["the user's", "a library's"])
def placed(request):
    """A decorator that leaves a helper the user's own, or puts it on the journal."""
    return in_library if request.param == "a library's" else lambda helper: helper
