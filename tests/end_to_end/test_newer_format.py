"""What a later version stored is left, whole and `ready`, for a worker of that version."""

import json
import signal

import pytest

from hibernate.testing.harness.polling import eventually
from support.site import reaches, stop

APP = """
from hibernate.model import documents

if newer := os.environ.get("NEWER"):  # The documents that this process writes in the next format.
    documents.FORMAT, to_bytes = documents.FORMAT + 1, documents.Document.to_bytes
    documents.Document.to_bytes = lambda self: to_bytes(
        self.model_copy(update={"format": documents.FORMAT - (type(self).__name__ not in newer.split())})
    )

@hibernate.tool(effect="read")
def look(dies):
    if dies:
        die_once()
    log("looked")

@hibernate.tool
def pay():
    log("paying")
    while not os.path.exists("release"):
        time.sleep(0.02)

@hibernate.agent
async def waiter(dies=False):
    await look(False)
    await look(dies)
    return await hibernate.receive("go")

@hibernate.agent
async def payer():
    await pay()
    return await hibernate.receive("go")

@hibernate.agent
async def parent():
    return await (await hibernate.spawn(waiter, id="kid", queue="new")).result()

def tell(handle, status):
    log("told")
"""


@pytest.fixture
def newer_worker(site, monkeypatch):
    site.write(APP)

    def start(documents="nothing", *options):
        with monkeypatch.context() as patch:
            patch.setenv("NEWER", documents)
            return site.worker(*options)

    return start


def as_newer_client(site, documents, call):
    setup = f"import os; os.environ['NEWER'] = {documents!r}; import app; client = app.hibernate.Client()"
    assert site.python("-c", f"{setup}; client.{call}").stderr == ""


def is_handed_back(case, times=2):
    key = case._cache.scripts.keys(case.ref)[1]
    eventually(lambda: int(case._backend.redis.hget(key, "handbacks") or 0) >= times)
    return reaches(case, "ready") and eventually(lambda: case.status().reason).startswith("newer_format: ")


@pytest.mark.parametrize("document", ["Head", "Summary", "Head Summary"])
def test_a_newer_head_outlasts_an_older_worker_and_its_rebuild(
    site, redis_server, newer_worker, monkeypatch, document
):
    worker, case = newer_worker(document), site.client.start("waiter", id="x")
    eventually(lambda: case._cache.state(case.ref) == "hibernated")
    stop(worker)
    as_newer_client(site, "nothing", "get('x').signal('go', 1)")
    before = site.stored_bytes()
    monkeypatch.setenv("HIBERNATE_EXPIRE_SECONDS", "100")
    worker = site.worker("--on-attention", "app:tell")
    assert is_handed_back(case)
    redis_server.client.flushall()
    assert is_handed_back(case)
    assert [
        (row["agent"], row["state"]) for row in json.loads(site.cli("ls", "--scan", "--json").stdout)
    ] == [("waiter", "ready")]
    assert site.stored_bytes() == before and "ERROR" not in site.output and "attention" not in site.output
    newer_worker()
    eventually(lambda: case._cache.state(case.ref) == "completed")
    assert case.result() == 1 and site.ledger == ["looked"] * 2


def test_a_newer_manifest_in_redis_is_kept(site, newer_worker):
    case = site.client.start("waiter", True)
    assert newer_worker("Manifest").wait(timeout=60) == -signal.SIGKILL
    before = site.stored_bytes()
    site.worker()
    assert is_handed_back(case) and site.stored_bytes() == before
    newer_worker()
    reaches(case, "hibernated")
    assert site.ledger == ["looked"] * 2


@pytest.mark.parametrize("call", ["signal('other')", "wake()"])
def test_a_newer_message_lets_an_effect_in_flight_end(site, newer_worker, call):
    worker = site.worker()
    case = site.client.start("payer", id="x")
    eventually(lambda: site.ledger)
    as_newer_client(site, "Message", f"get('x').{call}")
    (site.folder / "release").touch()
    assert is_handed_back(case) and not case.status().pending_calls
    before = site.stored_bytes()
    assert is_handed_back(case, 4) and site.stored_bytes() == before
    stop(worker)  # Or it may be the one to take the job, time after time.
    newer_worker()
    case.signal("go", 1)
    assert case.result(timeout=60) == 1 and site.ledger == ["paying"]


def test_a_parent_of_a_newer_child_is_handed_back(site, newer_worker):
    worker, case = site.worker(), site.client.start("parent")
    reaches(case, "hibernated")
    newer_worker("Head Summary", "--queue", "new")
    as_newer_client(site, "nothing", "get('kid').signal('go', 1)")
    assert is_handed_back(case)
    stop(worker)
    newer_worker()
    assert case.result(timeout=60) == 1


def test_a_worker_that_cannot_read_the_nightly_rules_runs_nothing(site, newer_worker):
    as_newer_client(site, "NightlyRules", "add_nightly('22:00-06:00', tz='UTC', agent='another')")
    site.worker()
    eventually(lambda: site.client._backend.redis.keys("*:nightly"))
    assert is_handed_back(site.client.start("waiter")) and site.ledger == []


def test_an_agent_that_reads_newer_notes_is_handed_back(site, newer_worker):
    site.write(
        APP + "@hibernate.agent\nasync def reader():\n    return (await hibernate.Notes('n').get('k')).value"
    )
    as_newer_client(site, "NotesHead", "close(); app.asyncio.run(app.hibernate.Notes('n').put('k', 1))")
    worker, case = site.worker(), site.client.start("reader")
    assert is_handed_back(case)
    stop(worker)
    newer_worker()
    assert case.result(timeout=60) == 1
