"""`retry` after a fix, and the steps that `on_error` takes unaided."""

import asyncio
import itertools

import pytest

import hibernate
from hibernate import agent, checkpoint, current_call, now, receive, tool
from hibernate.testing.harness.polling import eventually
from support.library import in_library
from support.site import reaches, stop

APP = """
@hibernate.tool
def pay(cents):
    log(f"paid {cents}")
    return cents

@hibernate.agent
async def case():
    paid = await pay(1)
    share = 10 // %s
    return await pay(paid + share)
"""


def test_a_fix_and_retry_go_on_from_the_last_snapshot(any_site, redis_server):
    site = any_site
    site.write(APP % 0)
    worker, case = site.worker(), site.client.start("case")
    assert "ZeroDivisionError" in reaches(case, "failed").reason
    stop(worker)
    redis_server.client.flushall()

    site.write(APP % 5)
    case.retry(by="desk")
    assert case.status().state == "ready"
    site.worker()
    assert case.result(timeout=30) == 3
    assert site.ledger == ["paid 1", "paid 3"]
    assert [entry.by for entry in case.audit() if entry.event == "retried"] == ["desk"]
    assert [one.id for one in site.client.list(state="completed")] == [case.id]
    with pytest.raises(hibernate.WrongState, match="this one is completed"):
        case.retry()


@pytest.mark.parametrize("how", ["bare", "wrapped", "gathered"])
def test_retry_makes_the_call_that_failed_again_with_its_key(hibernate_env, how):
    keys, others = [], []

    @tool
    def flaky():
        keys.append(current_call().key)
        if len(keys) == 1:
            raise ConnectionRefusedError
        return "ok"

    @tool
    def other():
        others.append(1)

    @agent
    async def main():
        if how == "gathered":
            return (await asyncio.gather(other(), flaky()))[1]
        await other()
        try:
            return await flaky()
        except ConnectionError as error:
            if how == "wrapped":
                raise RuntimeError from error
            raise

    case = hibernate_env.client.start(main)
    with pytest.raises(hibernate.AgentFailed):
        case.result()
    case.retry()
    assert case.result() == "ok"
    assert (len(keys), len(set(keys)), others) == (2, 1, [1])


def test_an_error_that_the_agent_acted_on_is_not_undone(hibernate_env):
    made = []

    @tool
    def step(name):
        made.append(name)
        if name == "pay":
            raise ValueError

    @agent
    async def main():
        try:
            await step("pay")
        finally:
            await step("apologise")

    case = hibernate_env.client.start(main)
    hibernate_env.run_until_idle()
    case.retry()
    hibernate_env.run_until_idle()
    assert (case.status().state, made) == ("failed", ["pay", "apologise"])


def test_a_wait_that_timed_out_starts_again(hibernate_env):
    @agent
    async def main():
        return await receive("go", timeout=60)

    case = hibernate_env.client.start(main)
    hibernate_env.advance(61)
    assert case.status().state == "failed"
    case.retry()
    hibernate_env.advance(30)
    case.signal("go", 1)
    assert case.result() == 1


def failing(times):
    """Plain code that fails so many times, with the times of its runs."""
    runs = []

    def check():
        runs.append(now())
        if len(runs) <= times:
            raise ValueError("not yet")

    return check, runs


@pytest.mark.parametrize(
    ("policy", "runs_made", "state"),
    [
        ("fail", 1, "failed"),
        ("retry", 4, "failed"),
        (["retry", "escalate"], 2, "needs_attention"),
        ("rollback", 1, "failed"),  # There is no milestone.
        (["rollback", "escalate"], 1, "needs_attention"),
        (lambda error, failures: "retry", 26, "failed"),
        (lambda error, failures: 1 / 0, 1, "needs_attention"),
        (lambda error, failures: "shrug", 1, "needs_attention"),
    ],
)
def test_attempts_are_bounded(hibernate_env, policy, runs_made, state):
    check, runs = failing(1000)

    @agent(on_error=policy)
    async def main():
        await checkpoint()
        check()

    case = hibernate_env.client.start(main)
    hibernate_env.advance(86400)
    assert (len(runs), case.status().state) == (runs_made, state)
    assert "not yet" in case.status().reason
    pauses = [(later - earlier).total_seconds() for earlier, later in itertools.pairwise(runs)]
    assert pauses == pytest.approx([min(0.5 * 2**n, 300) for n in range(len(pauses))], abs=0.1)


def test_the_count_of_failures_outlasts_workers_and_redis(site, redis_server):
    site.write("""
        @hibernate.agent(on_error="retry")
        async def main():
            log("ran")
            raise ValueError
    """)
    worker, case = site.worker(), site.client.start("main")
    eventually(lambda: sum(entry.event == "error" for entry in case.audit()) >= 2)
    stop(worker)
    redis_server.client.flushall()
    site.worker()
    reaches(case, "failed")
    assert sum(entry.event == "error" for entry in case.audit()) == 3


def test_progress_starts_the_count_again(hibernate_env):
    checks = [failing(1)[0] for _ in range(5)]

    @agent(on_error=["retry"])
    async def main():
        for number in range(5):
            await checkpoint()
            checks[number]()
        return "done"

    assert hibernate_env.client.start(main).result() == "done"


@pytest.mark.parametrize("can_undo", [True, False])
def test_on_error_rolls_back_only_across_what_it_can_undo(hibernate_env, can_undo):
    made, (check, _) = [], failing(1)

    @tool
    def book():
        made.append("book")

    if can_undo:
        book.compensate(lambda result: made.append("unbook"))

    @agent(on_error="rollback")
    async def main():
        await checkpoint(milestone="safe")
        await book()
        check()

    case = hibernate_env.client.start(main)
    hibernate_env.advance(60)
    if can_undo:
        assert (case.status().state, made) == ("completed", ["book", "unbook", "book"])
    else:
        assert (case.status().state, made) == ("needs_attention", ["book"])
        assert "cannot be compensated" in case.status().reason


def test_rollbacks_are_bounded_though_each_gets_further_than_the_milestone(hibernate_env):
    check, runs = failing(1000)

    @agent(on_error="rollback")
    async def main():
        await checkpoint(milestone="safe")
        await checkpoint()
        check()

    case = hibernate_env.client.start(main)
    hibernate_env.advance(3600)
    assert (case.status().state, len(runs)) == ("failed", 4)


@pytest.mark.parametrize("policy", ["again", ["retry", "nope"], 3, None])
def test_a_bad_policy_is_refused_at_decoration(policy):
    with pytest.raises(hibernate.BadArgument, match="on_error="):

        @agent(on_error=policy)
        async def main(): ...


@pytest.mark.parametrize("lost", ["head", "everything"])
def test_a_lost_agent_is_reported_and_never_starts_again(site, lost):
    site.write(APP % 0)
    site.worker()
    case = site.client.start("case", id="x")
    reaches(case, "failed")
    for path in (site.folder / "store/agents" / case.ref).rglob("head" if lost == "head" else "*"):
        if path.is_file():
            path.unlink(missing_ok=True)

    other = site.client.start("case", id="y")
    reaches(other, "failed")
    for action in (
        lambda: site.client.start("case", id="x"),
        lambda: site.client.get("x"),
        lambda: other.fork("x"),
        case.retry,
    ):
        with pytest.raises(hibernate.CorruptState, match="head"):
            action()
    assert site.ledger == ["paid 1"] * 2
    assert [one.ref for one in site.client.list(state="needs_attention")] == [case.ref]


@pytest.mark.parametrize("how", ["gathered", "task", "clean-up"])
def test_a_call_is_not_retried_once_its_error_has_led_to_another_effect(hibernate_env, placed, how):
    made = []

    @tool
    def pay(by):
        made.append(by)
        if made == ["card"]:
            raise ConnectionRefusedError

    async def transfer_if_cancelled():
        try:
            await receive("never")
        finally:
            await pay("transfer")

    @placed
    async def helper():
        if how == "clean-up":
            async with asyncio.TaskGroup() as group:
                group.create_task(transfer_if_cancelled())
                group.create_task(pay("card"))
        card = asyncio.create_task(pay("card"))
        await (asyncio.wait([card]) if how == "task" else asyncio.gather(card, return_exceptions=True))
        if card.exception():
            await pay("transfer")
        return card.result()

    @agent(on_error="retry")
    async def main():
        await helper()

    case = hibernate_env.client.start(main)
    hibernate_env.advance(120)
    assert made == ["card", "transfer"]
    assert case.status().state == "failed" or "It cannot be retried" in case.status().reason


def test_an_error_in_the_snapshot_is_not_retried_after_a_handlers_tasks_made_an_effect(hibernate_env):
    made = []

    @tool
    def pay(order):
        made.append(order["by"])
        if made == ["card"]:
            raise ConnectionRefusedError

    @agent(on_error="retry")
    async def main():
        try:
            await pay({"by": "card"})
        except ConnectionError:
            await asyncio.gather(pay({"by": "transfer"}))
            raise

    hibernate_env.client.start(main)
    hibernate_env.advance(120)
    assert made == ["card", "transfer"]


def test_one_retry_covers_every_call_of_a_gather_and_keeps_its_timers(hibernate_env):
    made = []

    @tool
    def pay(n):
        made.append(n)
        if made.count(n) == 1:
            raise ConnectionRefusedError

    async def later():
        await hibernate.sleep(900)
        await asyncio.gather(*map(pay, range(5)))

    @agent(on_error=["retry"])
    async def main():
        await asyncio.gather(hibernate.sleep(1000), later())

    case = hibernate_env.client.start(main)
    hibernate_env.advance(1010)
    assert (case.status().state, sorted(made)) == ("completed", sorted([*range(5)] * 2))


def test_a_replay_that_asks_for_another_read_is_not_retried_for_ever(hibernate_env):
    asked = []

    @tool(effect="read")
    def model(prompt):
        asked.append(prompt)
        return "not a number"

    @in_library
    async def helper():
        return int(await model(f"Try {len(asked)}."))

    @agent(on_error="retry")
    async def main():
        return await helper()

    case = hibernate_env.client.start(main)
    hibernate_env.advance(60)
    assert (case.status().reason.partition(":")[0], len(asked)) == ("drifted", 1)


@pytest.mark.parametrize("crossed", ["signal", "denial", "consent"])
def test_on_error_goes_behind_no_signal_or_decision(hibernate_env, crossed):
    undone = []

    @tool(approval=lambda: crossed == "denial")
    def book(): ...

    book.compensate(lambda result: undone.append(1))

    @agent(on_error="rollback")
    async def main():
        await checkpoint(milestone="start")
        await book()
        await (receive("go") if crossed == "signal" else hibernate.sleep(10))
        raise ValueError

    case = hibernate_env.client.start(main)
    case.signal("go")
    hibernate_env.run_until_idle()
    if crossed == "denial":
        case.deny(case.status().pending_calls[0].id)
    elif crossed == "consent":
        case.rollback("start", accept_effects=True)
    hibernate_env.advance(60)
    assert "It was not rolled back" in case.status().reason
    assert not undone


def test_a_retried_call_that_nobody_can_find_waits_for_a_person(hibernate_env):
    made = []

    @tool
    def pay():
        made.append(current_call().key)
        if len(made) == 1:
            raise ConnectionResetError

    pay.reconcile(lambda key: 1 / 0)

    @agent
    async def main():
        await checkpoint(milestone="start")
        await pay()

    case = hibernate_env.client.start(main)
    hibernate_env.advance(60)
    case.retry()
    hibernate_env.advance(60)
    with pytest.raises(hibernate.WrongState, match="outcome is unknown"):
        case.rollback("start")
    case.resolve(case.status().pending_calls[0].id, result=hibernate.NOT_DONE)
    case.result()
    assert len(made) == 2 and len(set(made)) == 1


def test_an_answer_counts_while_reconcile_is_asked_again(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_LEASE_SECONDS", "6")
    site.write("""
        @hibernate.tool
        def refund():
            log("refund")
            raise TimeoutError

        @refund.reconcile
        def find(key):
            assert os.path.exists("fixed")
            first_time("asked")
            return hibernate.NOT_DONE

        @hibernate.agent
        async def main():
            return await refund()
    """)
    site.worker()
    case = site.client.start("main")
    (call,) = reaches(case, "needs_attention").pending_calls
    (site.folder / "fixed").touch()
    case.retry()
    eventually((site.folder / "asked.happened").exists)
    case.resolve(call.id, result="re_1")
    assert (case.result(timeout=30), site.ledger) == ("re_1", ["refund"])


def test_a_cut_off_call_that_no_replay_reaches_can_be_resolved_and_rolled_back(hibernate_env):
    references = itertools.count()

    @tool
    def pay(reference): ...

    @in_library
    async def helper():
        await pay(next(references))

    @agent
    async def main():
        await checkpoint(milestone="start")
        await helper()

    hibernate_env.crash(pay)
    case = hibernate_env.client.start(main)
    hibernate_env.advance(60)
    assert case.status().reason.startswith("drifted")
    case.resolve(case.status().pending_calls[0].id, result=None)
    hibernate_env.advance(60)
    with pytest.raises(hibernate.EffectsCrossed, match="pay"):
        case.rollback("start")
    case.rollback("start", accept_effects=True)
    case.result()
