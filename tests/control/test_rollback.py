"""Rollbacks, compensations and forks."""

import pytest

import hibernate
from hibernate import History, agent, checkpoint, current_call, receive, tool
from hibernate.testing.harness.polling import eventually
from support.site import reaches, stop

APP = """
@hibernate.tool
def book(what):
    log(f"book {what} {hibernate.current_call().key}")
    return what.upper()

@book.compensate(not_done_on=ValueError)
def unbook(booking, what):
    if os.path.exists(f"refuse {what}"):
        raise ValueError("no")
    if os.path.exists("die before") and what == "flight":
        die_once()
    log(f"unbook {booking} {hibernate.current_call().key}")
    if os.path.exists("die after") and what == "flight":
        die_once()

if os.path.exists("reconciles"):
    @unbook.reconcile
    def was_unbooked(key, booking, what):
        return None if any(key in line for line in logged()) else hibernate.NOT_DONE

@hibernate.tool(timeout=0.05)
def slow():
    time.sleep(0.2)

@hibernate.agent
async def trip(email="ana@example.com"):
    notes = hibernate.History([email])
    await hibernate.checkpoint(milestone="planned")
    for what in ("flight", "hotel"):
        notes.append(await book(what))
    return await notes.load(), await hibernate.receive("go")

@hibernate.agent
async def unsure():
    await hibernate.checkpoint(milestone="planned")
    await slow()
"""
BOOKED = ["book flight", "book hotel"]
UNDONE = [*BOOKED, "unbook HOTEL", "unbook FLIGHT", *BOOKED]
NOTES = ["ana@example.com", "FLIGHT", "HOTEL"]


def booked(site, *flags):
    for flag in flags:
        (site.folder / flag).touch()
    site.write(APP)
    worker, case = site.worker(), site.client.start("trip", id="trip", tags={"plan": "gold"})
    reaches(case, "hibernated")
    return worker, case


def ends_with(site, case, lines):
    case.signal("go", 1)
    assert case.result(timeout=40) == (NOTES, 1)
    assert [line.rpartition(" ")[0] for line in site.ledger] == lines
    assert len({line.rpartition(" ")[2] for line in site.ledger}) == len(lines)


def test_a_rollback_lists_effects_needs_consent_and_uses_new_keys(any_site, redis_server):
    site = any_site
    worker, case = booked(site)
    before = case.checkpoints(), case.audit()
    with pytest.raises(hibernate.EffectsCrossed, match=r"2 effects.*book\(.*flight") as refusal:
        case.rollback("planned")
    assert [effect.key for effect in refusal.value.effects] == [line.split()[2] for line in site.ledger]
    assert (case.checkpoints(), case.audit()) == before

    stop(worker)
    assert (
        case.rollback("planned", accept_effects=True, by="desk", reason="wrong day") == refusal.value.effects
    )
    redis_server.client.flushall()
    site.worker()
    ends_with(site, case, BOOKED * 2)
    (entry,) = [entry for entry in case.audit() if entry.event == "rolled_back"]
    assert (entry.by, entry.details["reason"], entry.details["left_standing"]) == ("desk", "wrong day", 2)
    assert site.cli("verify").returncode == 0


@pytest.mark.parametrize("death", ["die before", "die after"])
def test_compensations_run_newest_first_and_once_through_a_kill(site, redis_server, death):
    worker, case = booked(site, death, "reconciles")
    case.rollback("planned", compensate=True)
    worker.wait(timeout=30)
    redis_server.client.flushall()
    site.worker()
    ends_with(site, case, UNDONE)


def test_a_compensation_whose_outcome_is_unknown_waits_for_a_person(site):
    worker, case = booked(site, "die after")
    case.rollback("planned", compensate=True)
    worker.wait(timeout=30)
    site.worker()
    status = reaches(case, "needs_attention")
    assert status.reason.startswith("unknown_outcome")
    with pytest.raises(hibernate.WrongState):
        case.rollback("planned", accept_effects=True)
    case.resolve(status.pending_calls[0].id, result=None)
    ends_with(site, case, UNDONE)


@pytest.mark.parametrize("remedy", ["retry", "leave"])
def test_a_compensation_that_raises_stops_the_agent(site, remedy):
    _, case = booked(site, "refuse hotel")
    case.rollback("planned", compensate=True)
    status = reaches(case, "needs_attention")
    assert status.reason.startswith("compensation_failed")
    assert len(site.ledger) == 2
    if remedy == "retry":
        (site.folder / "refuse hotel").unlink()
        case.retry()
    else:
        case.resolve(status.pending_calls[0].id, error="It stands.")
    ends_with(site, case, [line for line in UNDONE if remedy == "retry" or line != "unbook HOTEL"])


def test_an_effect_that_was_undone_is_not_undone_again(site):
    _, case = booked(site)
    for round in (1, 2):
        assert len(case.rollback("planned", compensate=True)) == 2
        eventually(lambda round=round: len(site.ledger) == 2 + 4 * round)
        reaches(case, "hibernated")
    ends_with(site, case, UNDONE + UNDONE[2:])


def test_both_refuse_while_an_intent_is_pending(site):
    site.write(APP)
    site.worker()
    case = site.client.start("unsure")
    reaches(case, "needs_attention")
    for action in (
        lambda: case.rollback("planned", accept_effects=True),
        lambda: case.fork("copy", at="planned", accept_effects=True),
    ):
        with pytest.raises(hibernate.WrongState, match="outcome is unknown"):
            action()
    assert len(site.client.list()) == 1


def test_a_fork_lives_apart_from_its_source(any_site):
    site = any_site
    _, case = booked(site)
    with pytest.raises(hibernate.EffectsCrossed):
        case.fork("early", at="planned")
    with pytest.raises(hibernate.AgentNotFound):
        site.client.get("early")

    early, late = case.fork("early", at="planned", accept_effects=True), case.fork("late")
    assert case.fork("late").id == "late"
    with pytest.raises(hibernate.WrongState, match="Another agent"):
        early.fork("late", accept_effects=True, at="planned")
    assert {one.id for one in site.client.list(tags={"plan": "gold"})} == {"trip", "early", "late"}
    holders = site.cli("erase", "--subject", "ana@example.com", "--dry-run").stdout
    assert all(one.ref in holders for one in (case, early, late))

    case.erase(everything=True)
    ends_with(site, early, BOOKED * 2)
    ends_with(site, late, BOOKED * 2)
    assert site.cli("verify").returncode == 0


def test_a_parent_rolled_back_spawns_a_new_child(hibernate_env):
    @agent
    async def child():
        return 1

    @agent
    async def main():
        await checkpoint(milestone="start")
        spawned = await hibernate.spawn(child)
        await spawned.result()
        await receive("go")

    case = hibernate_env.client.start(main)
    hibernate_env.run_until_idle()
    with pytest.raises(hibernate.EffectsCrossed, match="spawn"):
        case.rollback("start")
    case.rollback("start", accept_effects=True)
    hibernate_env.run_until_idle()
    assert len(hibernate_env.client.list(state="completed")) == 2


def test_what_a_rollback_keeps(hibernate_env):
    @tool(effect="read")
    def look():
        return current_call().key

    @agent
    async def main():
        seen = History()
        await checkpoint(milestone="start")
        seen.append(await receive("n"))
        await look()
        await checkpoint(milestone="later")
        await receive("end")
        return await seen.load()

    case = hibernate_env.client.start(main)
    for n in (1, 2):
        case.signal("n", n)
    hibernate_env.run_until_idle()
    case.pause()
    assert case.rollback("start", signals="drop") == []
    hibernate_env.run_until_idle()
    assert case.status().state == "paused"
    abandoned = next(one for one in case.checkpoints() if one.abandoned)
    with pytest.raises(hibernate.WrongState, match="behind"):
        case.rollback(abandoned)
    with pytest.raises(hibernate.HibernateError, match="start"):
        case.rollback("strat")

    case.resume()
    case.signal("end")
    assert case.result() == [2]
    with pytest.raises(hibernate.WrongState, match="Fork it"):
        case.rollback("start")


def test_a_call_made_again_is_approved_again(hibernate_env):
    made = []

    @tool(approval=True)
    def pay():
        made.append(current_call().key)

    @agent
    async def main():
        await pay()
        await receive("end")

    case = hibernate_env.client.start(main)
    hibernate_env.run_until_idle()
    waiting, (first,) = case.checkpoints()[-1], case.status().pending_calls
    case.approve(first.id)
    hibernate_env.run_until_idle()
    copy = case.fork(at=waiting, accept_effects=True)
    case.rollback(waiting, accept_effects=True)
    hibernate_env.run_until_idle()
    assert len(made) == 1
    for handle in (case, copy):
        (call,) = handle.status().pending_calls
        assert call.needs_approval and call.id != first.id
        handle.approve(call.id)
    hibernate_env.run_until_idle()
    assert len(set(made)) == 3


def test_effects_are_listed_from_a_long_trail(hibernate_env):
    undone = []

    @tool
    def pay(n):
        return n

    pay.compensate(lambda result, n: undone.append(n))

    @agent
    async def main():
        for n in range(40):
            await pay(n)
            if n == 6:
                await checkpoint(milestone="seven")
        await receive("end")

    case = hibernate_env.client.start(main)
    hibernate_env.run_until_idle()
    assert len(case.rollback("seven", compensate=True)) == 33
    hibernate_env.run_until_idle()
    assert undone == list(range(39, 6, -1))


LOG = []


class Airline:
    def __init__(self, name):
        self.name = name

    @tool
    def book(self, flight, seats=2):
        return "B1"

    @book.compensate
    def unbook(self, booking, flight, seats):
        LOG.append((self.name, booking, flight, seats))

    @unbook.reconcile
    def was_unbooked(self, key, booking, flight, seats):
        LOG.append((self.name, key == current_call().key))


def test_methods_get_self_first_and_compensations_get_defaults(hibernate_env):
    @agent
    async def main():
        await checkpoint(milestone="start")
        await Airline("mine").book(flight="LH1")
        await receive("go")

    case = hibernate_env.client.start(main)
    hibernate_env.run_until_idle()
    hibernate_env.crash(Airline.unbook)
    case.rollback("start", compensate=True)
    hibernate_env.run_until_idle()
    assert LOG == [("mine", "B1", "LH1", 2), ("mine", True)]


def test_a_compensation_that_could_not_run_is_refused_at_decoration():
    @tool
    def book(flight): ...

    with pytest.raises(hibernate.BadArgument, match="result, then its arguments"):
        book.compensate(lambda booking: None)
    with pytest.raises(hibernate.BadArgument, match="no approval"):
        book.compensate(tool(approval=True)(lambda booking, flight: None))


def test_a_rollback_to_a_checkpoint_that_no_longer_fits_can_go_further_back(site):
    worker, case = booked(site)
    stop(worker)
    site.write(APP.replace('await hibernate.checkpoint(milestone="planned")', "pass"))
    site.worker()
    case.rollback("planned", compensate=True)
    assert reaches(case, "needs_attention").reason.startswith("code_changed")
    with pytest.raises(hibernate.WrongState, match="still compensating"):
        case.rollback(case.checkpoints()[-1])
    case.rollback(case.checkpoints()[0], compensate=True)
    ends_with(site, case, UNDONE)


def test_an_agent_that_was_killed_while_compensating_can_be_forked(site):
    _, case = booked(site, "refuse hotel")
    case.rollback("planned", compensate=True)
    reaches(case, "needs_attention")
    case.cancel(force=True)
    reaches(case, "cancelled")
    with pytest.raises(hibernate.EffectsCrossed, match="2 effects"):
        case.fork(at="planned")
    ends_with(site, case.fork(at="planned", accept_effects=True), BOOKED * 2)


def test_a_fork_cannot_steer_or_wait_for_the_originals_live_children(hibernate_env):
    @agent
    async def child():
        return await receive("x")

    @agent
    async def main():
        spawned = await hibernate.spawn(child, id="child")
        if await receive("go"):
            await spawned.cancel()
        return await spawned.result()

    case = hibernate_env.client.start(main)
    hibernate_env.run_until_idle()
    copy = case.fork()
    copy.signal("go", True)
    case.signal("go", False)
    with pytest.raises(hibernate.AgentFailed, match="is a fork"):
        copy.result()
    hibernate_env.run_until_idle()
    waiting = case.checkpoints()[-1].number
    with pytest.raises(hibernate.WrongState, match="waits for its child"):
        case.fork("refused")
    with pytest.raises(hibernate.AgentNotFound):
        hibernate_env.client.get("refused").status()
    hibernate_env.client.get("child").signal("x", 1)
    assert case.result() == 1
    assert case.fork("refused", at=waiting, accept_effects=True).result() == 1


def test_what_compensations_need_outlasts_collection(site, redis_server, monkeypatch):
    monkeypatch.setenv("HIBERNATE_KEEP_SNAPSHOTS", "2")
    site.write("""
        @hibernate.tool
        def put(blob, n):
            return hibernate.Artifact(os.urandom(70000) + bytes([n]))

        @put.compensate
        async def take_back(result, blob, n):
            log(f"{(await result.load())[-1]} {len(await blob.load())}")

        @hibernate.agent
        async def main():
            await hibernate.checkpoint(milestone="start")
            for n in range(25):
                await put(hibernate.Artifact(os.urandom(100000 + n)), n)
            await hibernate.receive("go")
    """)
    worker, case = site.worker(), site.client.start("main")
    reaches(case, "hibernated")
    stop(worker)
    case.rollback("start", compensate=True)
    redis_server.client.flushall()
    site.worker()
    case.signal("go")
    case.result(timeout=60)
    assert site.ledger == [f"{n} {100000 + n}" for n in reversed(range(25))]
    assert site.cli("verify").returncode == 0
