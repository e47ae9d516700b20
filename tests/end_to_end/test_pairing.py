"""A store and a Redis belong together, and neither losing nor replacing one needs a person."""

import asyncio
import contextlib
import json
import logging
import os
import re
import shutil
import signal
import sys

import pytest

import hibernate
from hibernate import BadSetting, Client
from hibernate.keys.generation import generate_keys
from hibernate.testing.harness.polling import eventually
from support.proxies import S3Proxy
from support.site import reaches, stop

APP = """
@hibernate.agent
async def waiter():
    return await hibernate.receive("go")
"""


@hibernate.agent
async def quick():
    return "done"


@pytest.fixture
def elsewhere(bare_site, monkeypatch, tmp_path_factory):
    """Another machine: a folder of its own, and these settings changed or, with None, missing."""
    bare_site.write(APP)

    @contextlib.contextmanager
    def machine(**settings):
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path_factory.mktemp("machine"))
            for name, value in settings.items():
                name = name if name.isupper() else f"HIBERNATE_{name.upper()}"
                patch.delenv(name) if value is None else patch.setenv(name, str(value))
            yield

    return machine


@pytest.fixture
def waits(caplog):
    """How often this process has had to wait for an answer."""
    caplog.set_level(logging.INFO, "hibernate")
    return lambda: sum(record.hibernate_event == "claim_challenged" for record in caplog.records)


def verdict(site):
    checks = json.loads(site.cli("doctor", "--json").stdout)["checks"]
    (check,) = (check for check in checks if check["name"] == "Store and Redis")
    return check["status"], check["detail"]


def write_note():
    asyncio.run(hibernate.Notes("n").put("k", 1))


def works(site):
    with Client() as client:
        case = client.start("waiter")
        case.signal("go", 1)
        return case.result(timeout=60) == 1


def test_a_second_store_is_refused_at_once(site, elsewhere, waits):
    site.client.start("waiter", id="x")
    for settings in ({}, {"queue": "other"}, generate_keys()):
        with elsewhere(store_url=None, **settings):
            assert verdict(site)[0] == "failed"
            for use in (Client, lambda: hibernate.run(quick, id="x"), write_note):
                with pytest.raises(BadSetting, match="belongs to another store"):
                    use()
    with elsewhere(store_url=None, PYTHONPATH=site.folder):
        assert site.worker().wait(timeout=60) == 1 and "BadSetting" in site.output
        assert "belongs to another store" in site.cli("ls").stderr
    with elsewhere(store_url=None, queue="own", **generate_keys()):  # As meant for another installation.
        assert hibernate.run(quick) == "done"
    assert waits() == 0 and verdict(site) == ("ok", "They belong together.")


def test_the_remedies_for_a_new_store_work(site, redis_server, elsewhere):
    Client().close()
    with elsewhere(store_url="new", redis_url=redis_server.url[:-1] + "1"):
        assert hibernate.run(quick) == "done"
    with elsewhere(store_url="new"):
        with pytest.raises(BadSetting) as refusal:
            Client()
        redis_server.client.execute_command(*re.search("`redis-cli (.*?)`", str(refusal.value))[1].split())
        assert hibernate.run(quick) == "done"


def test_a_stray_that_is_first_at_an_emptied_redis_gives_way(site, redis_server, elsewhere):
    worker = site.worker()
    worker.send_signal(signal.SIGSTOP)
    redis_server.client.flushall()
    with elsewhere(store_url=None, PYTHONPATH=site.folder):
        stray = site.worker()
    worker.send_signal(signal.SIGCONT)
    assert stray.wait(timeout=60) == 1 and works(site)


@pytest.mark.parametrize("redis", ["private", "named"])
def test_a_second_redis_is_refused_while_the_first_is_in_use(any_site, start_redis, elsewhere, redis):
    worker = any_site.worker()
    with elsewhere(redis_url=start_redis().url if redis == "named" else None):
        with pytest.raises(BadSetting, match="is in use with another Redis"):
            Client()
        assert verdict(any_site)[0] == "failed"
        assert "Showing what the store has" in any_site.cli("stats").stderr
    assert works(any_site) and worker.poll() is None


def test_an_idle_store_moves_to_another_redis_and_back_with_its_agents(site, start_redis, elsewhere, waits):
    worker, first = site.worker(), site.client.start("waiter")
    reaches(first, "hibernated")
    stop(worker)
    with elsewhere(redis_url=start_redis().url), Client() as client:
        client.get(first.id).signal("go", 1)
        second = client.start("waiter").id
    site.worker()
    site.client.get(second).signal("go", 2)
    assert (first.result(timeout=60), site.client.get(second).result(timeout=60), waits()) == (1, 2, 1)


def test_a_client_that_was_open_first_finds_out(site, elsewhere):
    with elsewhere(redis_url=None):
        stray = Client()
    with stray:
        case = stray.start("waiter")
        site.worker()
        reaches(site.client.get(case.id), "hibernated")
        for use in (lambda: stray.start("waiter"), lambda: case.signal("go"), case.cancel):
            with pytest.raises(BadSetting, match="no HIBERNATE_REDIS_URL"):
                eventually(lambda: use() and False)  # noqa: B023


def test_a_worker_that_was_frozen_while_its_store_moved_stops(site, start_redis, elsewhere):
    old = site.worker()
    old.send_signal(signal.SIGSTOP)
    with elsewhere(redis_url=start_redis().url, PYTHONPATH=site.folder):
        new = site.worker()
        old.send_signal(signal.SIGCONT)
        assert old.wait(timeout=60) == 1 and works(site) and new.poll() is None


@pytest.mark.parametrize("has_info", [True, False])
def test_workers_go_on_with_a_redis_that_came_back_empty(site, start_redis, monkeypatch, elsewhere, has_info):
    server = start_redis("--appendonly", "no", *([] if has_info else ["--rename-command", "INFO", ""]))
    monkeypatch.setenv("HIBERNATE_REDIS_URL", server.url)
    workers = [site.worker() for _ in range(2)]
    for _ in range(2):
        server.kill()
        server.start()
        assert works(site)
    with elsewhere(redis_url=None), pytest.raises(BadSetting):
        Client()
    assert [worker.poll() for worker in workers] == [None, None]


def test_nothing_waits_after_redis_is_emptied_or_restarted(site, own_redis, waits):
    for fault in (own_redis.client.flushall, lambda: (own_redis.kill(), own_redis.start()), lambda: None):
        assert hibernate.run(quick) == "done"
        fault()
    assert waits() == 0


@pytest.mark.parametrize("fixture", ["bare_site", "no_redis_on_path"])
def test_nothing_waits_with_no_settings_or_in_a_moved_folder(bare_site, monkeypatch, request, waits, fixture):
    request.getfixturevalue(fixture)
    (bare_site.folder / "0").mkdir()
    for number in range(2):
        monkeypatch.chdir(bare_site.folder / str(number))
        assert hibernate.run(quick) == hibernate.run(quick) == "done"
        ignored = shutil.ignore_patterns("redis")
        shutil.copytree(".", bare_site.folder / str(number + 1), ignore=ignored)
    assert waits() == 0


def test_a_copy_of_the_store_is_refused_only_while_the_original_is_in_use(site, elsewhere, waits):
    worker = site.worker()
    shutil.copytree(site.folder / "store", site.folder / "copy")
    with elsewhere(store_url=site.folder / "copy"):
        with pytest.raises(BadSetting, match="another copy"):
            Client()
        assert verdict(site)[0] == "failed"
        worker.terminate()
        worker.wait()
        assert hibernate.run(quick) == "done" and waits() == 1


def test_the_same_store_by_another_address_is_accepted(s3_site, elsewhere, waits):
    s3_site.worker()
    with (
        contextlib.closing(S3Proxy(os.environ["AWS_ENDPOINT_URL"])) as proxy,
        elsewhere(AWS_ENDPOINT_URL=proxy.url),
    ):
        assert works(s3_site) and works(s3_site) and waits() == 1


def test_an_idle_fleet_writes_nothing_to_keep_its_claim(s3_site, elsewhere):
    with contextlib.closing(S3Proxy(os.environ["AWS_ENDPOINT_URL"])) as proxy:
        with elsewhere(AWS_ENDPOINT_URL=proxy.url, PYTHONPATH=s3_site.folder):
            s3_site.worker()
        proxy.requests.clear()
        eventually(lambda: sum(path.endswith("/claim") for _, path, _ in proxy.requests) >= 4)
        assert {method for method, _, _ in proxy.requests} == {"GET"}


def test_run_and_a_stock_worker_refuse_a_store_that_ignores_conditions(s3_site, elsewhere):
    case = s3_site.client.start("waiter")
    with contextlib.closing(S3Proxy(os.environ["AWS_ENDPOINT_URL"])) as proxy:
        proxy.fault = lambda method, path: "overwrites" if method == "PUT" and "/probes/" in path else None
        with elsewhere(AWS_ENDPOINT_URL=proxy.url, PYTHONPATH=s3_site.folder):
            with pytest.raises(hibernate.UnsafeSetup, match="racing"):
                hibernate.run(quick)
            rq = [sys.executable, "-m", "rq.cli", "worker", "--url", os.environ["HIBERNATE_REDIS_URL"]]
            s3_site.spawn(*rq, "-S", "json", "-c", "app", "hibernate")
            eventually(lambda: "UnsafeSetup" in s3_site.output)
            assert case.status().state == "ready" and len(s3_site.client.list()) == 1
            proxy.fault = lambda method, path: None
            s3_site.spawn(sys.executable, "-m", "hibernate", "scheduler")
            reaches(case, "hibernated")
            proxy.requests.clear()
            case.signal("go")
            case.result(timeout=60)
            assert not [path for _, path, _ in proxy.requests if "/probes/" in path]
