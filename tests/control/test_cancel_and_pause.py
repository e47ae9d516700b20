"""Cancel, pause and resume."""

import time
from datetime import UTC, datetime, timedelta

import pytest

import hibernate
from hibernate.testing.harness.polling import eventually
from support.site import reaches, stop

APP = """
@hibernate.tool
def note(text):
    log(text)

@hibernate.tool
def pay(name="pay"):
    log(f"{name} began")
    while not os.path.exists("proceed"):
        time.sleep(0.01)
    log(f"{name} ended")
    return name

@hibernate.tool(effect="idempotent", retries=1000)
def flaky():
    first_time("tried")
    raise ConnectionError

@hibernate.resumable
async def lane(name, first):
    try:
        await first
        await note(f"{name} went on")
    finally:
        for _ in range(3 if name == "b" else 0):  # So that the other ends first.
            await hibernate.checkpoint()
            await hibernate.sleep(0.02)
        await note(f"{name} cleaned")

@hibernate.agent
async def case(how):
    try:
        if how == "sleep":
            await hibernate.sleep(3600)
        elif how == "receive":
            log(await hibernate.receive("go"))
        elif how == "retry":
            await flaky()
        elif how == "pay":
            log(f"got {await pay()}")
        elif how == "group":
            async with asyncio.TaskGroup() as group:
                group.create_task(lane("a", hibernate.receive("go")))
                group.create_task(lane("b", hibernate.sleep(3600)))
        else:
            lanes = lane("a", hibernate.receive("go")), lane("b", hibernate.sleep(3600))
            await asyncio.gather(*lanes, return_exceptions=how == "hiding gather")
        await note("went on")
    except Exception:
        log("caught")
    finally:
        await asyncio.gather(note("clean 1"), hibernate.sleep(0.05))
        await hibernate.sleep(0.05)
        if os.path.exists("crash"):
            die_once()
        await note("clean 2")

@hibernate.agent
async def stubborn():
    for round in range(2):
        try:
            await hibernate.sleep(3600)
        except hibernate.Cancelled:
            pass
        await hibernate.sleep(0.05)
        await note(f"survived {round}")
    return "done"

class Hold:
    async def __aenter__(self):
        await note("held")

    async def __aexit__(self, *details):
        await note("released")

async def two_steps():
    await hibernate.receive("go")
    await note("step 2")

@hibernate.agent
async def charger():
    async with Hold():
        try:
            await pay()
        finally:
            await note("finally")
            await hibernate.sleep(0.05)
            await hibernate.receive("first")
            await asyncio.gather(two_steps())
    await note("went on")

@hibernate.agent
async def undo():
    await note("undone")

@hibernate.agent
async def compensator():
    import library

    try:
        await library.holding(pay, note)
        raise ValueError("declined")
    except ValueError:
        await (await hibernate.spawn(undo)).result()
        try:
            async with asyncio.timeout(0.1):
                await hibernate.receive("never")
        except TimeoutError:
            await note("gave up")
        raise

@hibernate.agent
async def hurried():
    async with asyncio.timeout(0.5):
        try:
            await pay()
        finally:
            await note("released")
        await note("went on")

@hibernate.agent
async def relapser():
    async def lane():
        try:
            await hibernate.sleep(3600)
        except hibernate.Cancelled:
            await note("caught")
        await hibernate.receive("go")
        await note("refunded")
    await asyncio.gather(lane())
"""
CLEAN = ["clean 1", "clean 2"]


@pytest.fixture(params=["0", "600"], ids=["dropped", "lingering"])
def site(site, monkeypatch, request):
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", request.param)
    site.write(APP)
    return site


def cancelled(case):
    with pytest.raises(hibernate.AgentCancelled):
        case.result(timeout=60)
    return case.status().state == "cancelled"


@pytest.mark.parametrize("how", ["sleep", "receive", "retry"])
def test_cancel_is_raised_once_and_clean_up_may_await(site, how):
    (site.folder / "crash").touch()
    worker, case = site.worker(), site.client.start("case", how)
    eventually(lambda: case.status().state == "hibernated" or (site.folder / "tried.happened").exists())
    case.cancel()
    worker.wait(timeout=60)
    case.cancel()
    site.worker()
    assert cancelled(case) and site.ledger == CLEAN
    for action in (case.cancel, case.pause, case.resume, case.wake):
        with pytest.raises(hibernate.AgentFinished, match="cancelled"):
            action()


@pytest.mark.parametrize("how", ["gather", "hiding gather", "group"])
def test_cancel_reaches_every_branch(site, how):
    site.worker()
    case = site.client.start("case", how)
    reaches(case, "hibernated")
    case.cancel()
    assert cancelled(case)
    assert sorted(site.ledger) == ["a cleaned", "b cleaned", *CLEAN]


def test_cancel_lets_an_effect_end_and_begins_no_other(site):
    site.worker()
    case = site.client.start("case", "pay")
    eventually(lambda: site.ledger)
    case.cancel()
    (site.folder / "proceed").touch()
    assert cancelled(case) and site.ledger == ["pay began", "pay ended", "got pay", *CLEAN]


@pytest.mark.parametrize("order", ["cancel", "pause"])
def test_an_order_that_comes_while_an_intent_is_saved_stops_the_effect(site, order):
    site.write(f"""{APP}
from hibernate.storage.stored_agent import StoredAgent
write_head = StoredAgent.write_head
def slowly(*args, **kwargs):
    first_time("saving")
    while not os.path.exists("proceed"):
        time.sleep(0.01)
    return write_head(*args, **kwargs)
StoredAgent.write_head = slowly
""")
    site.worker()
    case = site.client.start("case", "pay")
    eventually((site.folder / "saving.happened").exists)
    getattr(case, order)()
    (site.folder / "proceed").touch()
    if order == "cancel":
        assert cancelled(case) and site.ledger == CLEAN
    else:
        assert [call.attempt for call in reaches(case, "paused").pending_calls] == [0] and site.ledger == []
        case.resume()
        case.result(timeout=60)
        assert site.ledger.count("pay began") == 1


def test_cancel_outranks_an_earlier_signal_a_pause_and_the_loss_of_redis(site, redis_server):
    worker, case = site.worker(), site.client.start("case", "receive")
    reaches(case, "hibernated")
    stop(worker)
    case.signal("go", "approved")
    case.pause()
    case.cancel()
    redis_server.client.flushall()
    site.worker()
    assert cancelled(case) and site.ledger == CLEAN


def test_an_agent_that_catches_a_cancel_goes_on_and_can_be_cancelled_again(site):
    site.worker()
    case = site.client.start("stubborn")
    for round in range(2):
        eventually(lambda round=round: len(site.ledger) == round and case.status().state == "hibernated")
        case.cancel()
        eventually(lambda round=round: len(site.ledger) > round)
    assert case.result(timeout=60) == "done"


def test_no_cancel_skips_clean_up_that_began_without_an_exception(site):
    site.worker()
    case = site.client.start("charger")
    eventually(lambda: "pay began" in site.ledger)
    case.cancel()
    (site.folder / "proceed").touch()
    eventually(lambda: case.status().waiting_for == ["first"])
    case.signal("first")
    eventually(lambda: case.status().waiting_for == ["go"])
    case.cancel()
    time.sleep(0.2)
    case.signal("go")
    assert cancelled(case) and site.ledger[3:] == ["finally", "step 2", "released"]


def test_a_librarys_finally_and_a_handler_that_raises_again_are_clean_up_too(site):
    site.write(
        "async def holding(work, note):\n try:\n  await work()\n finally:\n  await note('released')",
        "library",
    )
    site.worker()
    case = site.client.start("compensator")
    eventually(lambda: site.ledger)
    case.cancel()
    (site.folder / "proceed").touch()
    with pytest.raises(hibernate.AgentFailed, match="declined"):
        case.result(timeout=60)
    assert site.ledger[2:] == ["released", "undone", "gave up"]


def test_a_timeout_that_waited_for_an_effect_does_not_skip_its_finally(site):
    site.worker()
    case = site.client.start("hurried")
    eventually(lambda: site.ledger)
    time.sleep(0.7)
    (site.folder / "proceed").touch()
    with pytest.raises(hibernate.AgentFailed, match="TimeoutError"):
        case.result(timeout=60)
    assert site.ledger == ["pay began", "pay ended", "released"]


def test_a_replayed_cancel_does_not_hide_a_new_one(site):
    site.worker()
    case = site.client.start("relapser")
    reaches(case, "hibernated")
    case.cancel()
    eventually(lambda: site.ledger and case.status().state == "hibernated")
    case.cancel()
    case.signal("go")
    assert cancelled(case) and site.ledger == ["caught"]


def test_force_ends_one_whose_snapshot_is_damaged(site, redis_server):
    worker, case = site.worker(), site.client.start("case", "receive", id="ines@example.com")
    reaches(case, "hibernated")
    stop(worker)
    redis_server.client.flushall()
    site.damage_chunks(case)
    site.worker()
    case.signal("go")
    reaches(case, "needs_attention")
    case.cancel(force=True)
    assert cancelled(case)


def test_one_that_never_ran_is_cancelled_without_its_code(site):
    known, unknown = site.client.start("case", "sleep"), site.client.start("newcomer")
    known.cancel()
    unknown.cancel()
    site.worker()
    assert cancelled(known) and cancelled(unknown) and site.ledger == []


def test_force_waits_for_nothing_and_shows_the_call_in_flight(site):
    site.worker()
    case = site.client.start("case", "pay")
    eventually(lambda: site.ledger)
    case.cancel(force=True)
    assert cancelled(case) and site.ledger == ["pay began"]
    assert [call.tool for call in case.status().pending_calls] == ["pay"]


def test_force_ends_one_whose_code_no_longer_fits(site):
    worker, case = site.worker(), site.client.start("case", "sleep")
    reaches(case, "hibernated")
    stop(worker)
    site.write("@hibernate.agent\nasync def case(how):\n    await hibernate.receive('other')")
    site.worker()
    case.cancel()
    reaches(case, "needs_attention")
    case.cancel(force=True)
    assert cancelled(case)
    assert 'how = "sleep"' in site.cli("inspect", case.id).stdout
    assert site.cli("verify").returncode == 0


def test_a_pause_waits_for_the_effect_and_holds_the_next(site, redis_server):
    site.worker()
    case = site.client.start("case", "pay")
    eventually(lambda: site.ledger)
    case.pause()
    time.sleep(0.2)
    assert case.status().state == "running"
    (site.folder / "proceed").touch()
    reaches(case, "paused")
    redis_server.client.flushall()
    time.sleep(1)
    assert (case.status().state, site.ledger) == ("paused", ["pay began", "pay ended", "got pay"])
    case.resume()
    case.result(timeout=60)
    assert site.ledger[3:] == ["went on", *CLEAN]


def test_signals_queue_through_a_pause_that_ends_by_itself(site):
    site.worker()
    case = site.client.start("case", "receive")
    reaches(case, "hibernated")
    case.pause()
    case.signal("go", "queued")
    reaches(case, "paused")
    time.sleep(0.3)
    until = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=2)
    assert site.ledger == []
    case.pause(until)
    eventually(lambda: site.ledger)
    assert datetime.now(UTC) >= until
    case.result(timeout=60)
    assert site.ledger == ["queued", "went on", *CLEAN]


def test_a_pause_shows_before_any_worker_has_read_it(site):
    case = site.client.start("case", "pay")
    case.pause()
    case.wake()
    assert case.status().state == "paused"
    with pytest.raises(hibernate.BadArgument, match="needs_attention"):
        site.client.list(state="needs-attention")
    with pytest.raises(hibernate.BadArgument, match="naive"):
        case.pause(datetime(2030, 1, 1))
    site.worker()
    time.sleep(0.5)
    assert (case.status().state, site.ledger) == ("paused", [])
