"""An effect inside another tool has its own key, intent, outcome and reconcile."""

import asyncio
import contextvars
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import hibernate
from hibernate import agent, checkpoint, current_call, receive, tool
from support.site import reaches


@pytest.fixture
def paid():
    """Pairs of a key and what was paid. Unlike a provider, this drops no repeat."""
    return []


@pytest.fixture
def pay(paid):
    @tool
    def pay(what):
        paid.append((current_call().key, what))
        return f"paid {what}"

    return pay


def what(paid):
    return [what for _, what in paid]


def calling(outer, *args, **options):
    @agent(**options)
    async def main():
        await checkpoint(milestone="start")
        return await outer(*args)

    return main


def in_turn(pay):
    async def batch():
        return [await pay(one) for one in "AAB"]

    return batch


def at_once(pay):
    async def batch():
        return list(await asyncio.gather(*map(pay, "AAB")))

    return batch


def blocking(pay):
    return lambda: [pay.call_sync(one) for one in "AAB"]


def on_another_loop(pay):
    return lambda: asyncio.run(in_turn(pay)())


def through_a_read(pay):
    inner = tool(in_turn(pay), effect="read", name="inner")
    return lambda: inner.call_sync()


WAYS = pytest.mark.parametrize("way", [in_turn, at_once, blocking, on_another_loop, through_a_read])


@WAYS
@pytest.mark.parametrize("effect", ["read", "idempotent"])
def test_an_outer_call_that_runs_again_gets_the_saved_outcomes(hibernate_env, start, pay, paid, way, effect):
    outer = tool(way(pay), effect=effect)
    hibernate_env.crash(outer, "after")
    assert start(calling(outer)).result() == ["paid A", "paid A", "paid B"]
    assert sorted(what(paid)) == list("AAB") and len({key for key, _ in paid}) == 3


@WAYS
@pytest.mark.parametrize("when", ["before", "after"])
def test_an_inner_call_that_is_cut_off_asks_its_own_reconcile(site, way, when):
    site.write(f"""
        from concurrent.futures import ThreadPoolExecutor

        @hibernate.tool
        def pay(what):
            if what == "B" and {when == "before"}:
                die_once()
            log(f"{{what}} {{hibernate.current_call().key}}")
            if what == "B":
                die_once()
            return what

        pay.reconcile(lambda key, what: what if f"{{what}} {{key}}" in logged() else hibernate.NOT_DONE)

        async def in_turn():
            return [await pay(one) for one in "AABC"]

        async def at_once():
            return list(await asyncio.gather(*map(pay, "AABC")))

        blocking = lambda: [pay.call_sync(one) for one in "AABC"]
        on_another_loop = lambda: asyncio.run(in_turn())
        inner = hibernate.tool(in_turn, effect="read", name="inner")
        through_a_read = lambda: inner.call_sync()
        outer = hibernate.tool({way.__name__}, effect="read", name="outer")

        @hibernate.agent
        async def main():
            return await outer()
    """)
    case = site.client.start("main")
    site.crash()
    site.worker()
    assert case.result(timeout=60) == list("AABC")
    assert sorted(line[0] for line in site.ledger) == list("AABC") and len(set(site.ledger)) == 4


def test_an_inner_intent_outlives_redis_and_stops_for_a_person(site, redis_server):
    site.write("""
        @hibernate.tool
        def pay(what):
            log(what)
            if what == "B":
                die_once()

        @hibernate.tool(effect="read")
        def batch():
            return [pay.call_sync(one) for one in "ABC"]

        @hibernate.agent
        async def main():
            return await batch()
    """)
    case = site.client.start("main")
    site.crash()
    redis_server.client.flushall()
    site.worker()
    (call,) = (one for one in reaches(case, "needs_attention").pending_calls if one.unknown)
    assert call.tool == "pay" and 'pay(what="B")' in site.cli("status", case.id).stdout
    case.resolve(call.id, result="by hand")
    assert (case.result(timeout=60), site.ledger) == ([None, "by hand", None], list("ABC"))


def test_retries_of_the_outer_call_do_not_repeat_the_effect(start, pay, paid):
    @tool(effect="read", retries=3)
    async def ask_model():
        receipt = await pay("A")
        if current_call().attempt < 3:
            raise RuntimeError("The model is busy.")
        return receipt

    assert (start(calling(ask_model)).result(), what(paid)) == ("paid A", ["A"])


def test_a_retry_of_the_agent_does_not_repeat_it_either(start, settle, pay, paid):
    @tool(effect="read")
    async def ask_model():
        return await pay("A"), 1 / (current_call().attempt - 1)

    case = start(calling(ask_model))
    assert settle(case).state == "failed"
    case.retry()
    assert (case.result(), what(paid)) == (("paid A", 1), ["A"])


@pytest.mark.parametrize(
    ("second", "shown"), [("B", r'came to `pay` with (what="B")'), ("", "ended without it")]
)
def test_another_effect_than_before_stops_the_agent(start, settle, pay, paid, second, shown):
    @tool(effect="read", retries=1)
    async def ask_model():
        if current_call().attempt == 1:
            await pay("A")
            raise RuntimeError("The model is busy.")
        return second and await pay(second)

    status = settle(case := start(calling(ask_model)))
    assert status.reason.startswith("drifted") and '`pay` with (what="A")' in status.reason
    assert shown in status.reason and what(paid) == ["A"]
    case.resolve(status.pending_calls[0].id, result="by hand")
    assert case.result() == "by hand"


@pytest.mark.parametrize("falls_back", [False, True])
def test_an_inner_call_that_was_not_done_is_made_again_unless_the_tool_acted_on_that(
    start, pay, paid, falls_back
):
    tries = []

    @tool
    def by_card():
        tries.append(current_call().key)
        if len(tries) == 1:
            raise ConnectionRefusedError
        return "by card"

    @tool(effect="idempotent", retries=1)
    async def refund():
        try:
            return await by_card()
        except OSError:
            if not falls_back:
                raise
            return await pay("by transfer"), 1 / (current_call().attempt - 1)

    expected = (("paid by transfer", 1), 1) if falls_back else ("by card", 2)
    assert (start(calling(refund)).result(), len(tries)) == expected
    assert len(set(tries)) == 1 and len(paid) == falls_back


def test_an_inner_call_that_may_have_acted_waits_for_resolve(start, settle):
    tries = []

    @tool
    def pay():
        tries.append(1)
        raise KeyError("id")

    @tool(effect="idempotent", retries=2)
    async def refund():
        return await pay()

    status = settle(case := start(calling(refund)))
    assert (status.state, [call.tool for call in status.pending_calls], tries) == ("failed", ["pay"], [1])
    with pytest.raises(hibernate.WrongState, match="`pay`"):
        case.retry()
    case.resolve(status.pending_calls[0].id, result="by hand")
    case.retry()
    assert (case.result(), tries) == ("by hand", [1])


def test_saved_progress_lets_the_outer_call_skip_its_earlier_effects(start, pay, paid):
    @tool(effect="idempotent", retries=1)
    def export():
        call = current_call()
        pay.call_sync("fee")
        for page in range(call.progress or 0, 4):
            pay.call_sync(page)
            if (call.attempt, page) == (1, 2):
                raise RuntimeError
            call.save_progress(page + 1)

    start(calling(export)).result()
    assert what(paid) == ["fee", 0, 1, 2, 3]


def test_equal_calls_on_both_sides_of_saved_progress_stop_the_agent(start, settle, pay, paid):
    @tool(effect="idempotent", retries=1)
    def remind():
        call = current_call()
        for number in range(call.progress or 0, 3):
            pay.call_sync("reminder")
            call.save_progress(number + 1)
            assert call.attempt > 1

    assert "that call or a new one" in settle(start(calling(remind))).reason
    assert what(paid) == ["reminder"]


def test_what_an_inner_call_changed_is_changed_again(hibernate_env, start, paid):
    @tool
    def pay_next(queue):
        paid.append(queue.pop(0))

    @tool(effect="idempotent")
    async def payroll():
        queue = ["A", "B"]
        while queue:
            await pay_next(queue)

    hibernate_env.crash(payroll, "after")
    start(calling(payroll)).result()
    assert paid == ["A", "B"]


@pytest.mark.parametrize("where", ["tool", "agent"])
def test_a_timeout_does_not_cut_off_an_inner_effect(start, paid, where):
    @tool
    async def pay():
        await asyncio.sleep(5)
        paid.append("A")
        return "paid"

    @tool(effect="read")
    async def outer():
        async with asyncio.timeout(1 if where == "tool" else None):
            return await pay()

    @agent
    async def main():
        async with asyncio.timeout(1 if where == "agent" else None):
            return await outer()

    assert (start(main).result(), paid) == ("paid", ["A"])


@pytest.mark.parametrize("outer_can_undo", [False, True])
def test_a_rollback_undoes_an_inner_effect_once(start, settle, pay, outer_can_undo):
    undone = []
    pay.compensate(lambda result, what: undone.append(what))

    @tool(effect="idempotent" if outer_can_undo else "read")
    async def batch():
        await pay("A")

    if outer_can_undo:
        batch.compensate(name="unbatch")(lambda result: undone.append("batch"))

    @agent
    async def main():
        await checkpoint(milestone="start")
        await batch()
        await receive("go")

    settle(case := start(main))
    with pytest.raises(hibernate.EffectsCrossed):
        case.rollback("start")
    case.rollback("start", compensate=True)
    settle(case)
    assert undone == ["batch" if outer_can_undo else "A"]


def test_a_fork_from_inside_the_outer_call_counts_the_effects_before_that_checkpoint(start, settle, pay):
    @tool(effect="read")
    async def batch():
        await pay("A"), await pay("B")
        raise RuntimeError

    settle(case := start(calling(batch)))
    with pytest.raises(hibernate.EffectsCrossed) as refusal:
        case.fork()
    assert [effect.arguments for effect in refusal.value.effects] == ['what="A"', 'what="B"']


class Desk:
    def __init__(self, fee):
        self.fee = fee

    @tool
    def add_fee(self, cents, extra=0):
        return cents + extra + self.fee

    @tool
    def settle(self):
        return self.add_fee.call_sync(100, 10)


def test_call_sync_on_a_method(start):
    @agent
    async def main():
        settle = Desk(1).settle
        await checkpoint()
        return await settle()

    desk = Desk(2)
    assert (start(main).result(), desk.settle.call_sync(), desk.settle == desk.settle) == (111, 112, True)


def test_call_sync_is_refused_where_it_would_block_or_go_unrecorded(start, pay, paid):
    async def in_async_tool():
        pay.call_sync("A")

    def in_bare_thread():
        with ThreadPoolExecutor() as pool:
            pool.submit(pay.call_sync, "A").result()

    def mapping_it():
        with ThreadPoolExecutor() as pool:
            list(pool.map(pay, "AB"))

    @agent
    async def main():
        for work in (in_async_tool, tool(in_async_tool), tool(in_bare_thread), tool(mapping_it)):
            with pytest.raises(hibernate.NotInAgent, match=r"await pay|copy_context"):
                await work()

    start(main).result()
    assert paid == []


def test_threads_that_carry_the_context_make_effects_of_their_own(hibernate_env, start, pay, paid):
    delays = itertools.cycle([0.03, 0, 0, 0, 0, 0.03])

    def one(what):
        time.sleep(next(delays))
        return pay.call_sync(what)

    @tool(effect="idempotent")
    def batch():
        with ThreadPoolExecutor() as pool:
            futures = [pool.submit(contextvars.copy_context().run, one, what) for what in "ABC"]
        return [future.result() for future in futures]

    hibernate_env.crash(batch, "after")
    assert start(calling(batch)).result() == ["paid A", "paid B", "paid C"]
    assert sorted(what(paid)) == list("ABC")


def test_a_reconcile_may_not_make_an_effect(start, settle, pay, paid):
    @tool
    def refund():
        raise TimeoutError

    refund.reconcile(lambda key: pay.call_sync("A"))
    assert "may only look" in settle(start(calling(refund))).reason and paid == []


def test_an_effect_that_finds_its_work_done_need_not_ask_again(hibernate_env, start, pay, paid):
    @tool(effect="idempotent")
    async def ensure():
        return paid or await pay("A")

    hibernate_env.crash(ensure, "after")
    assert what(start(calling(ensure)).result()) == what(paid) == ["A"]
