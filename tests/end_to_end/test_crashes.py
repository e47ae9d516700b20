"""Real workers, killed with SIGKILL. The ledger is a file that never deduplicates."""

import signal
import time

import pytest

import hibernate
from hibernate.testing.harness.polling import eventually
from support.site import reaches, stop

pytestmark = pytest.mark.quick

APP = """
from hibernate.storage.flush import Flush

def at(point):
    if point == "{point}":
        die_once()

write = Flush.run
def write_or_die(self):
    if self._manifest.calls:
        at("intent in redis only")
    return write(self)
Flush.run = write_or_die

@hibernate.tool(effect="{effect}")
def pay(cents):
    at("after intent")
    log(f"paid {{hibernate.current_call().key}}")
    at("after effect")
    return cents

if {reconcile}:
    @pay.reconcile
    def find(key, cents):
        return cents if f"paid {{key}}" in logged() else hibernate.NOT_DONE

@hibernate.agent
async def case():
    log("began")
    await hibernate.checkpoint()
    at("before intent")
    paid = await pay(5)
    at("after result")
    return paid
"""
POINTS = ["before intent", "after intent", "after effect", "after result"]


def crash_and_restart(site, effect, point, reconcile=False):
    site.write(APP.format(effect=effect, point=point, reconcile=reconcile))
    case = site.client.start("case")
    site.crash()
    site.worker()
    return case


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("effect", ["read", "idempotent"])
def test_a_call_that_may_repeat_does_so_only_if_its_result_was_lost(site, effect, point):
    assert crash_and_restart(site, effect, point).result(timeout=60) == 5
    began, *payments = site.ledger
    assert began == "began"
    assert len(payments) == (2 if point == "after effect" else 1)
    assert len(set(payments)) == 1, "every attempt has the same key"


@pytest.mark.parametrize("point", POINTS)
def test_once_with_reconcile_happens_once(any_site, point):
    assert crash_and_restart(any_site, "once", point, reconcile=True).result(timeout=60) == 5
    assert [line.split()[0] for line in any_site.ledger] == ["began", "paid"]


@pytest.mark.parametrize("point", ["before intent", "intent in redis only", "after result"])
def test_once_needs_no_reconcile_when_its_outcome_is_known(site, point):
    assert crash_and_restart(site, "once", point).result(timeout=60) == 5
    assert len(site.ledger) == 2


@pytest.mark.parametrize(
    ("point", "answer", "result"), [("after intent", hibernate.NOT_DONE, 5), ("after effect", 7, 7)]
)
def test_once_without_reconcile_waits_for_a_person(site, point, answer, result):
    case = crash_and_restart(site, "once", point)
    status = reaches(case, "needs_attention")
    (call,) = status.pending_calls
    assert (call.tool, call.unknown) == ("pay", True)
    assert call.key in status.reason and "reconcile" in status.reason
    assert len(site.ledger) == (2 if point == "after effect" else 1)
    case.retry()
    assert reaches(case, "needs_attention").pending_calls == [call]
    case.resolve(call.id, result=answer)
    assert case.result(timeout=60) == result
    assert site.ledger == ["began", f"paid {call.key}"]


@pytest.mark.parametrize("point", ["after intent", "after effect", "after result"])
def test_losing_redis_with_the_worker_repeats_no_effect(site, redis_server, point):
    site.write(APP.format(effect="once", point=point, reconcile=True))
    case = site.client.start("case")
    site.crash()
    redis_server.client.flushall()
    site.worker()
    assert case.result(timeout=60) == 5
    assert len(site.ledger) == 2


def test_three_rounds_in_three_processes_call_the_tool_three_times(any_site):
    any_site.write("""
        @hibernate.tool
        def propose(round):
            log(f"{round} {os.getpid()}")

        @hibernate.agent
        async def case():
            answers = []
            for round in range(3):
                await propose(round)
                answers.append(await hibernate.receive("approval"))
            return answers
    """)
    case, expected = any_site.client.start("case"), []
    for round in range(3):
        worker = any_site.worker()
        assert reaches(case, "hibernated").waiting_for == ["approval"]
        stop(worker)
        expected.append(f"{round} {worker.pid}")
        case.signal("approval", round * 10)
    any_site.worker()
    assert case.result(timeout=60) == [0, 10, 20]
    assert any_site.ledger == expected


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_long_tool_goes_on_from_its_saved_progress(site, kind):
    site.write(f"""
        @hibernate.tool(effect="idempotent")
        {kind} export(pages):
            call = hibernate.current_call()
            for page in range(call.progress or 0, pages):
                log(f"page {{page}} attempt {{call.attempt}} for {{call.agent_id}}")
                call.save_progress(page + 1)
                if page == 1:
                    die_once()
            return call.progress

        @hibernate.agent
        async def case():
            return await export(4)
    """)
    case = site.client.start("case", id="x")
    site.crash()
    site.worker()
    assert case.result(timeout=60) == 4
    assert site.ledger == [f"page {page} attempt {1 + page // 2} for x" for page in range(4)]


def test_a_kill_inside_gather_repeats_no_finished_call(any_site):
    any_site.write("""
        @hibernate.tool
        async def pay(name, seconds):
            await asyncio.sleep(seconds)
            log(f"{name} {hibernate.current_call().key}")
            if name == "last":
                die_once()
            return name

        @pay.reconcile
        def find(key, name, seconds):
            return name if f"{name} {key}" in logged() else hibernate.NOT_DONE

        @hibernate.agent
        async def case():
            return await asyncio.gather(pay("twin", 0), pay("last", 1), pay("twin", 0))
    """)
    case = any_site.client.start("case")
    any_site.crash()
    any_site.worker()
    assert case.result(timeout=60) == ["twin", "last", "twin"]
    assert [line.split()[0] for line in any_site.ledger] == ["twin", "twin", "last"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    ["def work():\n    time.sleep(3.2)", "async def work():\n    time.sleep(3.2)"],
    ids=["thread", "blocking"],
)
def test_a_tool_that_lasts_three_leases_runs_once_beside_an_idle_worker(site, body):
    site.write(f"""
@hibernate.tool(effect="read")
{body}
    log("worked")

@hibernate.agent
async def case():
    log("began")
    await work()
""")
    site.worker()
    site.worker()
    site.client.start("case").result(timeout=60)
    time.sleep(1.5)  # A second run would have begun a lease after the first.
    assert site.ledger == ["began", "worked"]


FROZEN = """
from hibernate.storage.flush import Flush

def at(point):
    if point == "{point}":
        die_once(how=signal.SIGSTOP)

write = Flush.run
def slow_write(self):
    if self._manifest.calls:
        at("before the head")
    head = write(self)
    if self._manifest.calls:
        at("after the head")
    return head
Flush.run = slow_write

@hibernate.tool(effect="read")
def who():
    at("in a read")
    return os.getpid()

@hibernate.tool
def pay():
    log(hibernate.current_call().key)
    return os.getpid()

@pay.reconcile
def find(key):
    return -1 if key in logged() else hibernate.NOT_DONE

@hibernate.agent
async def case():
    await who()
    at("in plain code")
    payer = await pay()
    await hibernate.receive("finish")
    return payer
"""


@pytest.mark.parametrize("point", ["in a read", "in plain code", "before the head", "after the head"])
def test_a_worker_frozen_past_its_lease_can_neither_save_nor_act(any_site, point):
    any_site.write(FROZEN.format(point=point))
    frozen = any_site.worker()
    case = any_site.client.start("case")
    eventually(lambda: (any_site.folder / "death.happened").exists())
    other = any_site.worker()
    reaches(case, "hibernated")
    frozen.send_signal(signal.SIGCONT)
    eventually(lambda: "went to another worker" in any_site.output)
    assert case.status().state == "hibernated"
    case.signal("finish")
    assert case.result(timeout=60) == other.pid
    assert len(any_site.ledger) == 1


@pytest.mark.slow
def test_a_call_still_running_after_redis_is_emptied_is_not_made_again(site, redis_server, monkeypatch):
    site.write("""
        @hibernate.tool
        def pay():
            log("began")
            time.sleep(10)
            log("paid")

        @pay.reconcile
        def find(key):
            return "found" if "paid" in logged() else hibernate.NOT_DONE

        @hibernate.agent
        async def case():
            return await pay()
    """)
    monkeypatch.setenv("HIBERNATE_LEASE_SECONDS", "4")
    first = site.worker()
    case = site.client.start("case")
    eventually(lambda: site.ledger)
    site.worker()
    first.send_signal(signal.SIGSTOP)  # Briefly, so that it is the other worker that takes over.
    redis_server.client.flushall()
    time.sleep(0.7)
    first.send_signal(signal.SIGCONT)
    assert case.result(timeout=60) == "found"
    assert site.ledger == ["began", "paid"]
