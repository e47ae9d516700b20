import json
import sys

import pytest
import rq

from hibernate.testing.harness.polling import eventually
from support.site import reaches, stop

pytestmark = pytest.mark.quick

WAITER = """
@hibernate.tool
def pay():
    log("paying")
    time.sleep(1)
    while os.path.exists("hold"):
        time.sleep(0.02)
    log("paid")

@hibernate.agent
async def waiter(seconds=None):
    try:
        return await hibernate.receive("go", timeout=seconds)
    except TimeoutError:
        return "timed out"

@hibernate.agent
async def payer():
    await pay()
    log(f"between {os.getpid()}")
    await pay()
"""


@pytest.fixture
def site(site):
    site.write(WAITER)
    return site


def test_sigterm_finishes_the_effect_and_hands_the_agent_on(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_LEASE_SECONDS", "600")  # So a hand-over cannot be a lease running out.
    (site.folder / "hold").touch()
    first, case = site.worker(), site.client.start("payer")
    eventually(lambda: site.ledger)
    first.terminate()
    eventually(lambda: "Stopping at" in site.output)
    (site.folder / "hold").unlink()
    assert first.wait(timeout=30) == 0
    assert site.ledger == ["paying", "paid", f"between {first.pid}"]
    site.worker()
    case.result(timeout=60)
    assert site.ledger[3:] == ["paying", "paid"]


def test_timers_and_unread_signals_survive_the_loss_of_redis(any_site, redis_server):
    any_site.write(WAITER)
    worker = any_site.worker()
    timer, signalled, later = (any_site.client.start("waiter", seconds) for seconds in (5, None, None))
    for case in (timer, signalled, later):
        reaches(case, "hibernated")
    stop(worker)
    signalled.signal("go", "before")
    unstarted = any_site.client.start("waiter", 0)
    redis_server.client.flushall()
    later.signal("go", "after")
    any_site.worker()
    results = [case.result(timeout=60) for case in (timer, signalled, later, unstarted)]
    assert results == ["timed out", "before", "after", "timed out"]
    redis_server.client.flushall()
    assert signalled.result(timeout=0) == "before"


def test_a_result_waits_out_a_redis_restart(site, own_redis, monkeypatch):
    monkeypatch.setenv("HIBERNATE_LEASE_SECONDS", "30")
    site.worker()
    case = site.client.start("payer")
    eventually(lambda: site.ledger)
    own_redis.kill()
    eventually(lambda: "Trying again" in site.output)
    own_redis.start()
    case.result(timeout=60)
    assert site.ledger.count("paid") == 2


def test_a_lingering_agent_gets_its_signal_at_once(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", "600")
    monkeypatch.setenv("HIBERNATE_LEASE_SECONDS", "600")
    site.worker("--concurrency", "1")
    cases = [site.client.start("waiter") for _ in range(3)]
    for case in cases:
        reaches(case, "hibernated")
    for number, case in enumerate(cases):
        case.signal("go", number)
    assert [case.result(timeout=30) for case in cases] == [0, 1, 2]


def test_an_agent_that_no_worker_knows_is_visible_and_not_lost(site):
    worker, case = site.worker(), site.client.start("newcomer")
    eventually(lambda: "newcomer" in (case.status().reason or ""))
    assert case.status().state in ("ready", "running")
    stop(worker)
    site.write("@hibernate.agent\nasync def newcomer():\n    return 1")
    site.worker()
    assert case.result(timeout=60) == 1


def test_the_worker_runs_only_wakes_and_leaves_no_job_behind(site, redis_server):
    queue = rq.Queue("hibernate", connection=redis_server.client, serializer=rq.serializers.JSONSerializer)
    foreign = queue.enqueue("app.log", "a foreign job ran")
    pickled = rq.Queue("hibernate", connection=redis_server.client).enqueue("app.log", "a pickled job ran")
    site.worker()
    site.client.start("waiter", 0).result(timeout=60)
    assert site.ledger == []
    assert set(queue.failed_job_registry.get_job_ids()) == {foreign.id, pickled.id}
    kept = {f"rq:job:{job.id}".encode() for job in (foreign, pickled)}
    eventually(lambda: set(redis_server.client.keys("rq:job:*")) == kept)
    assert redis_server.client.keys("rq:queue:*") == []


def test_a_stock_rq_worker_runs_the_same_jobs(site, redis_server):
    assert (
        site.python("-c", "import app, hibernate; hibernate.Client().start(app.waiter, id='x')").stderr == ""
    )
    case = site.client.get("x")
    burst = [
        "-m",
        "rq.cli",
        "worker",
        "--burst",
        "-S",
        "rq.serializers.JSONSerializer",
        "--url",
        redis_server.url,
        "hibernate",
    ]
    site.python(*burst)
    assert case.status().state == "hibernated"
    case.signal("go", 3)
    site.python(*burst)
    assert case.result(timeout=0) == 3


def test_a_scripts_own_classes_reach_a_worker_and_come_back(site):
    site.write("""
        import enum

        class Colour(enum.Enum):
            RED, BLUE = 1, 2

        MISSING = object()

        @hibernate.agent
        async def paint(colour, default):
            await hibernate.sleep(0.05)
            return Colour.BLUE if colour is Colour.RED and default is MISSING else None

        if __name__ == "__main__":
            print(hibernate.Client().start(paint, Colour.RED, MISSING).result(timeout=60) is Colour.BLUE)
    """)
    site.worker()
    assert site.python("app.py").stdout == "True\n"


def test_a_sleeper_stops_unharmed_on_code_that_does_not_fit(site):
    worker, case = site.worker(), site.client.start("waiter")
    reaches(case, "hibernated")
    stop(worker)
    case.signal("go", 1)
    before = site.stored_bytes()
    site.write("@hibernate.agent\nasync def waiter():\n    return await hibernate.receive('stop')")
    worker = site.worker()
    assert "no longer there" in reaches(case, "needs_attention").reason
    assert site.stored_bytes() == before
    assert json.loads(site.cli("inspect", case.id, "--json").stdout)["state"] == "needs_attention"
    stop(worker)
    site.write("# A new first line.\n" + WAITER.replace("timeout=seconds", "timeout=60"))
    case.retry()
    site.worker()
    assert case.result(timeout=60) == 1


def test_inspect_needs_neither_the_vault_key_nor_redis_nor_the_code(site, monkeypatch):
    site.write("""
        @hibernate.resumable
        async def ask(note):
            return await hibernate.receive("go", timeout=3600)

        @hibernate.agent
        async def case():
            return await ask("\\x1b[2J[bold]\\ud800")
    """)
    worker, case = site.worker(), site.client.start("case")
    reaches(case, "hibernated")
    stop(worker)
    (site.folder / "app.py").unlink()
    monkeypatch.delenv("HIBERNATE_VAULT_KEY")
    monkeypatch.delenv("HIBERNATE_REDIS_URL")
    record = json.loads(site.cli("inspect", case.id, "--json").stdout)
    assert (record["state"], record["waiting_for"]) == ("hibernated", ["go"])
    assert [frame["function"] for frame in record["stack"]] == ["case", "ask"]
    assert record["stack"][1]["awaiting"] == "hibernate.receive('go', timeout=3600)"
    text = site.cli("inspect", case.id).stdout
    assert r"\u001b[2J[bold]" in text and "\x1b" not in text


@pytest.mark.parametrize(
    ("module", "message"),
    [("absent", "no module 'absent'"), ("../x", "no module"), ("json", "no @hibernate.agent")],
)
def test_a_worker_with_no_agents_says_so(site, module, message):
    done = site.spawn(sys.executable, "-m", "hibernate", "worker", module)
    assert done.wait(timeout=60) == 1
    assert message in site.output and site.output.count("\n") == 1


def test_sigterm_does_not_wait_for_a_calls_retries(site):
    site.write("""
        @hibernate.tool(effect="idempotent", retries=1000)
        def flaky():
            log("tried")
            raise ConnectionError

        @hibernate.agent
        async def case():
            await flaky()
    """)
    worker, case = site.worker(), site.client.start("case")
    eventually(lambda: site.ledger)
    worker.terminate()
    assert worker.wait(timeout=30) == 0
    assert (case.status().state, case.status().pending_calls[0].attempt) == ("ready", len(site.ledger))
