import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

import hibernate
from hibernate import NOT_DONE, agent, current_call, now, tool
from hibernate.testing import CrashNeverHappened, Environment


@tool(effect="read")
def fetch(amount):
    return "real"


@tool(effect="idempotent")
async def upsert(amount):
    return "real"


@tool
def charge(amount):
    return "real"


class Shop:
    @tool(effect="read")
    def price(self, amount):
        return "real"


@agent
async def caller(function):
    return await function(5)


def recording(calls, is_async=False):
    def record(amount):
        calls.append((current_call().key, current_call().attempt))
        return "mocked"

    async def record_async(amount):
        return record(amount)

    return record_async if is_async else record


@pytest.mark.parametrize("target", [charge, upsert])
@pytest.mark.parametrize("kind", [Mock, AsyncMock])
def test_either_kind_of_function_mocks_either_kind_of_tool_until_the_end(target, kind):
    with Environment() as env:
        env.mock(target, mock := kind(return_value="mocked"))
        assert env.client.start(caller, target).result() == "mocked"
        mock.assert_called_once_with(5)
        assert asyncio.run(target(5)) == "mocked"
    assert asyncio.run(target(5)) == "real"


@pytest.mark.parametrize("name", ["price", "Shop.price", f"{__name__}.Shop.price", Shop().price])
def test_a_tool_is_found_by_name_or_as_a_method(hibernate_env, name):
    hibernate_env.mock(name, lambda self, amount: amount)
    assert hibernate_env.client.start(caller, Shop().price).result() == 5


def test_the_latest_mock_holds_and_a_crash_outlasts_it():
    with Environment() as env:
        env.crash(fetch)
        env.mock(fetch, lambda amount: "first")
        env.mock(fetch, recording(calls := []), reconcile=print)
        assert (env.client.start(caller, fetch).result(), len(calls)) == ("mocked", 2)
    assert (fetch.function(5), fetch.reconciler) == ("real", None)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("when", "attempts"), [("before", [2]), ("after", [1, 2])])
@pytest.mark.parametrize("target", [fetch, upsert])
def test_a_call_that_is_safe_to_repeat_runs_again(hibernate_env, target, when, attempts, is_async):
    hibernate_env.mock(target, recording(calls := [], is_async))
    hibernate_env.crash(target, when)
    handle = hibernate_env.client.start(caller, target)
    hibernate_env.run_until_idle()
    assert handle.result(0) == "mocked"
    assert calls == [(calls[0][0], attempt) for attempt in attempts]


@pytest.mark.parametrize(
    ("when", "result", "seconds"), [("before", "mocked", 15), ("after", "reconciled", 10)]
)
def test_once_asks_its_reconcile(hibernate_env, when, result, seconds):
    calls, start = [], hibernate_env.now
    hibernate_env.mock(
        charge,
        recording(calls),
        reconcile=lambda key, amount: "reconciled" if key in dict(calls) else NOT_DONE,
    )
    hibernate_env.crash(charge, when=when)
    handle = hibernate_env.client.start(caller, charge)
    hibernate_env.run_until_idle()
    assert (handle.result(0), len(calls), (now() - start).total_seconds()) == (result, 1, seconds)


@pytest.mark.parametrize(("when", "made"), [("before", 0), ("after", 1)])
def test_once_with_no_reconcile_stops_until_it_is_resolved(hibernate_env, when, made):
    hibernate_env.mock(charge, recording(calls := []))
    hibernate_env.crash("charge", when=when)
    handle = hibernate_env.client.start(caller, charge)
    hibernate_env.run_until_idle()
    assert (handle.status().state, len(calls)) == ("needs_attention", made)
    with pytest.raises(hibernate.ResultTimeout, match="unknown_outcome"):
        handle.result()
    handle.resolve(handle.status().pending_calls[0].id, result="by hand")
    assert (handle.result(), len(calls)) == ("by hand", made)


def test_a_crash_runs_no_clean_up_and_repeats_no_plain_code(hibernate_env):
    seen = []

    @agent
    async def careful():
        seen.append("began")
        try:
            return await upsert(1)
        except BaseException:
            seen.append("caught")
        finally:
            seen.append("cleaned")

    hibernate_env.crash(upsert)
    assert hibernate_env.client.start(careful).result() == "real"
    assert seen == ["began", "cleaned"]


def test_a_crash_loses_an_error_too_but_not_saved_progress(hibernate_env):
    def step(amount):
        if current_call().progress:
            return current_call().progress
        current_call().save_progress("half")
        raise ValueError

    hibernate_env.mock(upsert, step)
    hibernate_env.crash(upsert)
    assert hibernate_env.client.start(caller, upsert).result() == "half"


def test_each_crash_happens_once_and_a_run_of_them_is_survived(hibernate_env):
    hibernate_env.mock(upsert, recording(calls := []))
    for when in ("after", "before", "after", "after", "before"):
        hibernate_env.crash(upsert, when)
    handle = hibernate_env.client.start(caller, upsert)
    hibernate_env.run_until_idle()
    assert (handle.result(0), [attempt for _, attempt in calls]) == ("mocked", [1, 3, 4, 6])


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("sleep", [0, 0.01, 8])
def test_a_crash_among_parallel_effects_repeats_none(hibernate_env, when, sleep):
    ledger = []

    async def pay(amount):
        await asyncio.sleep(sleep * amount)
        ledger.append(amount)
        return amount

    @agent
    async def payroll():
        return await asyncio.gather(*(charge(n) for n in range(5)))

    hibernate_env.mock(charge, pay, reconcile=lambda key, amount: amount if amount in ledger else NOT_DONE)
    hibernate_env.crash(charge, when)
    handle = hibernate_env.client.start(payroll)
    hibernate_env.run_until_idle()
    assert handle.result(0) == sorted(ledger) == [0, 1, 2, 3, 4]


def test_a_crash_in_a_tool_that_another_calls(hibernate_env):
    @tool(effect="read")
    async def outer(amount):
        return await fetch(amount), current_call().attempt

    hibernate_env.crash(fetch)
    assert asyncio.run(fetch(1)) == "real"  # No worker is there to die.
    assert hibernate_env.client.start(caller, outer).result() == ("real", 2)


def test_a_crash_that_never_happened_is_reported():
    with (
        pytest.raises(CrashNeverHappened, match="crash before `charge` never happened"),
        Environment() as env,
    ):
        env.crash(charge, "before")
        env.client.start(caller, fetch).result()
    assert charge.function(5) == "real"


def test_a_mocked_tools_real_compensation_never_runs(hibernate_env):
    undone = []

    @hibernate.tool
    def book(): ...

    unbook = book.compensate(lambda result: undone.append("really"))

    @hibernate.agent
    async def main():
        await hibernate.checkpoint(milestone="start")
        await book()
        await hibernate.receive("go")

    hibernate_env.mock(book, lambda: None)
    case = hibernate_env.client.start(main)
    hibernate_env.run_until_idle()
    case.rollback("start", compensate=True)
    hibernate_env.run_until_idle()
    assert "mock its compensation too" in case.status().reason

    hibernate_env.mock(unbook, lambda result: undone.append("mocked"))
    case.retry()
    hibernate_env.run_until_idle()
    assert undone == ["mocked"]
