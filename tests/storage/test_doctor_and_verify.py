import contextlib
import json
import os
import sys

import pytest

import hibernate
from hibernate.control.preflight import check_redis
from hibernate.keys.generation import generate_keys
from hibernate.storage.verify import verify_agent
from hibernate.testing.harness.servers import free_port
from support.proxies import S3Proxy

pytestmark = pytest.mark.quick


def doctor(site):
    done = site.cli("doctor", "--json")
    report = json.loads(done.stdout)
    assert done.returncode == (not report["ok"])
    return {
        check["name"]: (check["status"], check["detail"])
        for check in report["checks"]
        if check["status"] != "ok"
    }


def refusal(site):
    site.write("@hibernate.agent\nasync def any(): pass")
    assert site.spawn(sys.executable, "-m", "hibernate", "worker", "app").wait(timeout=60) == 1
    assert site.output.count("\n") == 1
    return site.output


def test_a_sound_set_up_passes_and_is_left_as_it_was(any_site):
    assert doctor(any_site) == {}
    assert any_site.stored_bytes() == {}


@pytest.mark.parametrize(
    ("options", "name", "cause"),
    [
        (["--maxmemory-policy", "allkeys-lru"], "Redis eviction", "allkeys-lru"),
        (["--cluster-enabled", "yes", "--cluster-port", "{port}"], "Redis mode", "Cluster"),
        (["--replicaof", "127.0.0.1", "{primary}"], "Redis mode", "replica"),
    ],
)
def test_a_worker_refuses_an_unsafe_redis(site, redis_server, start_redis, monkeypatch, options, name, cause):
    server = start_redis(*(option.format(port=free_port(), primary=redis_server.port) for option in options))
    monkeypatch.setenv("HIBERNATE_REDIS_URL", server.url)
    ((status, detail),) = [doctor(site)[name]]
    assert status == "failed" and cause in detail and cause in refusal(site)


def test_what_only_costs_time_is_a_warning(site, start_redis, monkeypatch):
    server = start_redis("--maxmemory-policy", "volatile-lru", "--appendonly", "no")
    monkeypatch.setenv("HIBERNATE_REDIS_URL", server.url)
    assert [status for status, _ in doctor(site).values()] == ["warning", "warning"]


@pytest.mark.parametrize(("version", "status"), [("6.0.16", "failed"), ("6.2.0", "ok"), ("10.0.1", "ok")])
def test_an_old_redis_fails(redis_server, monkeypatch, version, status):
    info = {**redis_server.client.info(), "redis_version": version}
    monkeypatch.setattr(redis_server.client, "info", lambda: info)
    assert next(check_redis(redis_server.client)).status == status


def test_a_worker_refuses_a_store_that_ignores_conditions(s3_site, monkeypatch):
    with contextlib.closing(S3Proxy(os.environ["AWS_ENDPOINT_URL"])) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        proxy.fault = lambda method, path: method == "PUT" and "probes" in path and "overwrites"
        assert "6 of 6 racing" in doctor(s3_site)["Store"][1]
        assert "racing conditional writes" in refusal(s3_site)


def test_every_failure_is_reported_together(site, monkeypatch):
    site.client.list()
    monkeypatch.setenv("HIBERNATE_VAULT_KEY", generate_keys()["HIBERNATE_VAULT_KEY"])
    monkeypatch.setenv("HIBERNATE_REDIS_URL", f"redis://127.0.0.1:{free_port()}")
    found = doctor(site)
    assert set(found) == {"Redis", "Keys"} and "HIBERNATE_VAULT_KEY" in found["Keys"][1]


@pytest.fixture
def case(site):
    @hibernate.agent
    async def main():
        history = hibernate.History(range(1100))
        file = hibernate.Artifact(os.urandom(3000))
        await hibernate.checkpoint(milestone="only this has the file")
        del file
        history.append(await hibernate.receive("go"))

    case = site.client.start(main, id="x")
    case.signal("go", 1)
    hibernate.run(main, id="x")
    return case


def test_verify_finds_a_changed_byte_anywhere_and_any_missing_object(site, case):
    files = {
        path: data for path, data in site.stored_bytes().items() if path.name not in ("installation", "claim")
    }
    assert verify_agent(case._stored).problems == [] and len(files) >= 4
    for path, data in files.items():
        damaged = [
            data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in range(0, len(data), len(data) // 23)
        ]
        for version in [*damaged, data[:-1], b"", None]:
            path.unlink() if version is None else path.write_bytes(version)
            assert verify_agent(site.client._backend.agent(case._stored.ref)).problems, path
        path.write_bytes(data)


def test_verify_needs_no_redis_and_names_the_agent(site, case, monkeypatch):
    monkeypatch.setenv("HIBERNATE_REDIS_URL", f"redis://127.0.0.1:{free_port()}")
    before = site.stored_bytes()
    assert "All sound" in site.cli("verify", "x").stdout and site.stored_bytes() == before
    assert "'nobody'" in site.cli("verify", "nobody").stderr
    next(path for path in before if path.parent.name == "packs").unlink()
    done = site.cli("verify")
    assert done.returncode == 1 and case._stored.ref in done.stdout and "missing" in done.stdout
