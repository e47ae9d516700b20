"""`hibernate worker --health-port`."""

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from hibernate.testing.harness.polling import eventually
from hibernate.testing.harness.servers import free_port
from support.site import reaches

APP = """
    @hibernate.tool
    def hold():
        wait_for_file("go")

    @hibernate.agent
    async def main(email, how):
        if how == "blocks":
            wait_for_file("go")
        await (hold() if how == "holds" else hibernate.receive("never"))
"""


@pytest.fixture
def port(site):
    site.write(APP)
    return free_port()


def get(port, path):
    return httpx.get(f"http://127.0.0.1:{port}{path}", timeout=60, trust_env=False)


def statuses(port):
    return [get(port, path).status_code for path in ("/livez", "/readyz")]


def metrics(port):
    families = text_string_to_metric_families(get(port, "/metrics").text)
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


@pytest.mark.parametrize("processes", [1, 2])
def test_metrics_count_and_a_stopping_worker_is_live_but_not_ready(site, port, processes, monkeypatch):
    monkeypatch.setenv("HIBERNATE_LEASE_SECONDS", "60")  # A lost lease would be another wake.
    worker = site.worker("--health-port", str(port), "--processes", str(processes))
    reaches(site.client.start("main", "ada@example.com", "sleeps", id="ada@example.com"), "hibernated")
    held = site.client.start("main", "ada@example.com", "holds")
    eventually(lambda: held.status().pending_calls)
    expected = {
        ("hibernate_agents", "hibernated"): 1,
        ("hibernate_agents", "running"): 1,
        ("hibernate_worker_processes",): processes,
        ("hibernate_worker_agents_running",): 1,
        ("hibernate_worker_wakes_total",): 2,
        ("hibernate_queue_depth", "hibernate"): 0,
    }
    eventually(lambda: expected.items() <= metrics(port).items())
    assert statuses(port) == [200, 200] and get(port, "/other").status_code == 404
    assert "ada" not in get(port, "/metrics").text
    taken = site.cli("worker", "app", "--health-port", str(port))
    assert taken.returncode == 1 and "already in use" in taken.stderr
    worker.terminate()
    eventually(lambda: metrics(port)[("hibernate_worker_processes",)] == 1)  # An idle one has ended.
    eventually(lambda: statuses(port) == [200, 503])
    (site.folder / "go").touch()
    assert worker.wait(60) == 0


def test_in_an_outage_it_is_live_but_not_ready(site, port, own_redis):
    site.worker("--health-port", str(port))
    eventually(lambda: statuses(port) == [200, 200])
    (site.folder / "store/installation").rename(site.folder / "away")
    assert statuses(port) == [200, 503] and "store" in get(port, "/readyz").text
    (site.folder / "away").rename(site.folder / "store/installation")
    own_redis.kill()
    assert statuses(port) == [200, 503] and "Redis" in get(port, "/readyz").text
    assert metrics(port)[("hibernate_redis_up",)] == 0


def test_a_loop_that_stays_blocked_is_not_live(site, port, monkeypatch):
    monkeypatch.setenv("HIBERNATE_SNAPSHOT_SECONDS", "1")
    site.worker("--health-port", str(port))
    site.client.start("main", "", "blocks")
    eventually(lambda: statuses(port) == [503, 503])
    (site.folder / "go").touch()
    eventually(lambda: statuses(port) == [200, 200])
