"""Approvals and escalations: each answer reaches its own call, once, whatever is killed or lost."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import hibernate
from hibernate import agent, tool
from hibernate.testing.harness.polling import eventually
from support.site import reaches, stop

APP = """
@hibernate.tool(approval=True)
def pay(who):
    log(f"paid {who}")
    return who

@hibernate.tool(effect="idempotent", approval=True)
def fragile():
    log(f"attempt {hibernate.current_call().attempt}")
    die_once()

@hibernate.agent
async def three():
    outcomes = await asyncio.gather(pay("a"), pay("b"), pay("c"), return_exceptions=True)
    return [(one.by, one.reason) if isinstance(one, hibernate.Denied) else one for one in outcomes]

@hibernate.agent
async def one():
    return await pay("a")

@hibernate.agent
async def crashing():
    await fragile()

@hibernate.agent
async def unsure():
    return await hibernate.escalate("Which account?")
"""


def asking(handle, count=1):
    def calls():
        return [call for call in handle.status().pending_calls if call.needs_approval]

    eventually(lambda: len(calls()) == count and handle.status().state == "hibernated")
    return calls()


def events(handle, *names):
    return [(entry.event, entry.by) for entry in handle.audit() if entry.event in names]


def test_three_parallel_approvals_answered_in_reverse_across_restarts(any_site, redis_server):
    site = any_site
    site.write(APP)
    worker, case = site.worker(), site.client.start("three")
    ids = {call.arguments["who"]: call.id for call in asking(case, 3)}

    for left, who in zip((2, 1, 0), "cba", strict=True):
        stop(worker)
        redis_server.client.flushall()
        if who == "b":
            case.deny(ids[who], by="lead", reason="too much")
        else:
            case.approve(ids[who], by=f"for {who}")
        worker = site.worker()
        if left:
            eventually(lambda: site.ledger == ["paid c"])
            assert {call.id for call in asking(case, left)} == {ids[name] for name in "ab"[:left]}

    assert case.result(timeout=30) == ["a", ("lead", "too much"), "c"]
    assert site.ledger == ["paid c", "paid a"]
    assert events(case, "approved", "denied") == [
        ("approved", "for c"),
        ("denied", "lead"),
        ("approved", "for a"),
    ]
    assert len(events(case, "approval_asked")) == 3


def test_the_first_answer_stands(site):
    site.write(APP)
    worker, case = site.worker(), site.client.start("one")
    (call,) = asking(case)
    stop(worker)

    case.approve(call.id, by="first")
    case.approve(call.id, by="second")
    assert not case.status().pending_calls[0].needs_approval
    with pytest.raises(hibernate.Conflict, match="already approved by first"):
        case.deny(call.id, by="third")

    site.worker()
    assert case.result(timeout=30) == "a"
    with pytest.raises(hibernate.Conflict):
        case.deny(call.id)
    assert site.ledger == ["paid a"]
    assert events(case, "approved", "denied") == [("approved", "first")]


def test_racing_answers_have_one_winner(any_site):
    any_site.write(APP)
    any_site.worker()
    cases = [any_site.client.start("one") for _ in range(6)]

    def wins(answer, id):
        try:
            answer(id)
        except hibernate.Conflict:
            return False
        return True

    for case in cases:
        (call,) = asking(case)
        with ThreadPoolExecutor() as threads:
            approved, denied = threads.map(wins, (case.approve, case.deny), [call.id] * 2)
        assert approved != denied
        reaches(case, "completed" if approved else "failed")


def test_an_answer_is_not_asked_for_again_after_a_crash(site, redis_server):
    site.write(APP)
    worker, case = site.worker(), site.client.start("crashing")
    case.approve(asking(case)[0].id)
    worker.wait(timeout=30)
    redis_server.client.flushall()
    site.worker()
    case.result(timeout=30)
    assert site.ledger == ["attempt 1", "attempt 2"]
    assert len(events(case, "approval_asked")) == 1


def test_an_escalation_outlasts_its_worker_and_redis(site, redis_server):
    site.write(APP)
    worker, case = site.worker(), site.client.start("unsure")
    status = reaches(case, "needs_attention")
    assert status.reason.startswith("escalated: Which account?")
    stop(worker)
    redis_server.client.flushall()

    (call,) = status.pending_calls
    with pytest.raises(hibernate.WrongState, match="waits for resolve"):
        case.approve(call.id)
    with pytest.raises(hibernate.BadArgument, match="no call to make again"):
        case.resolve(call.id, result=hibernate.NOT_DONE)
    case.resolve(call.id, result={"account": 7}, by="desk")
    with pytest.raises(hibernate.Conflict):
        case.resolve(call.id, result={"account": 8})
    site.worker()
    assert case.result(timeout=30) == {"account": 7}
    assert events(case, "resolved") == [("resolved", "desk")]


@pytest.mark.parametrize(
    "test",
    [
        lambda cents: cents > 100,
        lambda invoice, cents, note: cents > 100,
        lambda a, b, c: b > 100,
        lambda *args, **kwargs: 500 in (*args, *kwargs.values()),
        lambda cents: None if cents > 100 else False,
    ],
)
def test_a_test_of_the_arguments_chooses(hibernate_env, test):
    @tool(approval=test)
    def refund(invoice, cents, note="none"):
        return cents

    @agent
    async def main():
        return await refund("i", 5), await refund("i", cents=500)

    case = hibernate_env.client.start(main)
    hibernate_env.run_until_idle()
    (call,) = case.status().pending_calls
    assert call.arguments["cents"] == 500
    assert case.status().waiting_for == [f"approval {call.id}"]
    case.approve(call.id)
    assert case.result() == (5, 500)


def test_a_test_that_raises_makes_no_call(hibernate_env):
    made = []

    @tool(approval=lambda cents: 1 / 0)
    def refund(cents):
        made.append(cents)

    @agent
    async def main():
        await refund(5)

    case = hibernate_env.client.start(main)
    hibernate_env.run_until_idle()
    assert case.status().state != "completed"
    assert not made


def test_equal_calls_are_approved_apart(hibernate_env):
    made = []

    @tool(approval=True)
    def refund(cents):
        made.append(cents)

    @agent
    async def main():
        await asyncio.gather(refund(5), refund(5))
        await refund(5)

    case, seen = hibernate_env.client.start(main), set()
    for count in range(3):
        hibernate_env.run_until_idle()
        assert len(made) == count
        call = [call for call in case.status().pending_calls if call.needs_approval][-1]
        seen.add(call.id)
        case.approve(call.id)
    case.result()
    assert len(made) == len(seen) == 3


def test_a_cancel_or_a_timeout_ends_the_wait_with_no_call(hibernate_env):
    made = []

    @tool(approval=True)
    def refund():
        made.append(1)

    @agent
    async def main():
        await refund()

    @agent
    async def impatient():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(refund(), 0.01)
        await hibernate.receive("end")

    case = hibernate_env.client.start(main)
    hibernate_env.run_until_idle()
    (call,) = case.status().pending_calls
    case.cancel()
    hibernate_env.run_until_idle()
    assert case.status().state == "cancelled"
    with pytest.raises(hibernate.HibernateError):
        case.approve(call.id)

    other = hibernate_env.client.start(impatient)
    hibernate_env.advance(1)
    assert other.status().waiting_for == ["end"]
    assert other.status().pending_calls == []
    assert not made


def test_a_tool_cannot_get_round_an_approval(hibernate_env):
    made = []

    @tool(approval=True)
    async def refund():
        made.append(1)

    @tool
    async def outer():
        await refund()

    @agent
    async def main():
        await outer()

    with pytest.raises(hibernate.AgentFailed, match="NotInAgent"):
        hibernate_env.client.start(main).result()
    assert not made


def test_an_answer_to_no_such_call_names_those_that_wait(site):
    site.write(APP)
    site.worker()
    case = site.client.start("one")
    (call,) = asking(case)
    with pytest.raises(hibernate.WrongState, match=call.id):
        case.approve("typo")
    with pytest.raises(hibernate.WrongState, match="waits for approve"):
        case.resolve(call.id, result=1)
    assert asking(case) == [call]


@pytest.mark.parametrize(
    "test",
    [
        lambda invoice, **options: options.get("cents", 0) > 100,
        lambda invoice, cents=0: cents > 100,
        lambda cents=0: cents > 100,
        lambda options: options.get("cents", 0) > 100,
    ],
)
def test_a_test_sees_keywords_that_the_tool_does_not_name(hibernate_env, test):
    made = []

    @tool(approval=test)
    def refund(invoice, **options):
        made.append(options)

    @agent
    async def main():
        await refund("i")
        await refund("i", cents=900)

    case = hibernate_env.client.start(main)
    hibernate_env.run_until_idle()
    assert made == [{}]
    assert case.status().pending_calls[0].needs_approval


def test_an_approval_is_only_for_the_arguments_that_were_shown(hibernate_env):
    made = []

    @tool(approval=True)
    def refund(order):
        made.append(order)

    @agent
    async def main():
        order = {"cents": 100}

        async def amend():
            order["cents"] = await hibernate.receive("amend")

        await asyncio.gather(refund(order), amend())

    case = hibernate_env.client.start(main)
    hibernate_env.run_until_idle()
    case.signal("amend", 900)
    hibernate_env.run_until_idle()
    case.approve(case.status().pending_calls[0].id)
    with pytest.raises(hibernate.AgentFailed, match="changed while it waited"):
        case.result()
    assert not made


@pytest.mark.parametrize("policy", ["retry", "fail"])
def test_an_approval_keeps_its_id_over_the_retry_of_a_sibling(hibernate_env, policy):
    made = []

    @tool(approval=True)
    def pay(n):
        made.append(n)
        if made == [1]:
            raise ConnectionRefusedError

    @agent(on_error=policy)
    async def main():
        async with asyncio.TaskGroup() as group:
            group.create_task(pay(1))
            group.create_task(pay(2))

    case = hibernate_env.client.start(main)
    hibernate_env.run_until_idle()
    one, two = case.status().pending_calls
    case.approve(one.id)
    hibernate_env.advance(60)
    if policy == "fail":
        case.retry()
        hibernate_env.advance(60)
    case.approve(two.id)
    case.result()
    assert made == [1, 1, 2]


def test_an_answer_that_the_agent_has_taken_still_stands(hibernate_env):
    @agent
    async def main():
        return await hibernate.escalate("Which?")

    case = hibernate_env.client.start(main)
    hibernate_env.run_until_idle()
    (call,) = case.status().pending_calls
    case.resolve(call.id, result=1)
    assert case.result() == 1
    case.resolve(call.id, result=1)
    with pytest.raises(hibernate.Conflict):
        case.resolve(call.id, result=2)
