import asyncio
import inspect
import threading
import time
import urllib.error

import httpx
import pydantic
import pytest

import hibernate
from hibernate import NOT_DONE, agent, current_call, run, tool

# These run in this process, on a real Redis. Each `sleep` drops the agent and rebuilds it from bytes.
pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("site")]


def calling(function, *args):
    @agent
    async def caller():
        try:
            return await function(*args)
        except Exception as error:
            return error

    return caller


def test_retries_back_off_under_one_key():
    attempts = []

    @tool(effect="idempotent", retries=2)
    def flaky():
        attempts.append((current_call().attempt, current_call().key, time.monotonic()))
        raise ConnectionError(len(attempts))

    assert repr(run(calling(flaky))) == "ConnectionError(3)"
    numbers, keys, times = zip(*attempts, strict=True)
    assert numbers == (1, 2, 3) and len(set(keys)) == 1
    assert times[1] - times[0] >= 0.14 and times[2] - times[1] >= 0.29
    run(calling(flaky))
    assert attempts[-1][1] not in keys


def test_a_failed_once_call_is_not_retried_if_it_took_effect():
    made = []

    @tool(retries=3)
    def pay():
        made.append(current_call().key)
        raise ConnectionResetError

    pay.reconcile(lambda key: "paid" if key in made else NOT_DONE)
    assert (run(calling(pay)), len(made)) == ("paid", 1)


@pytest.mark.parametrize("effect", ["read", "idempotent"])
def test_a_timeout_is_retried_and_then_raised(effect):
    attempts = []

    @tool(effect=effect, timeout=0.05, retries=1)
    async def slow():
        attempts.append(1)
        await asyncio.sleep(60)

    assert isinstance(run(calling(slow)), TimeoutError)
    assert len(attempts) == 2


@pytest.mark.parametrize("failure", [None, TimeoutError(), httpx.ReadTimeout("slow"), SystemExit()], ids=repr)
def test_a_once_call_that_times_out_is_never_shown_as_a_failure(site, failure):
    attempts = []

    @tool(timeout=0.3, retries=2)
    async def pay():
        attempts.append(1)
        if failure:
            raise failure
        await asyncio.sleep(60)

    caller = calling(pay)
    with pytest.raises(hibernate.NeedsAttention, match=r"`pay` (timed out|was interrupted)"):
        run(caller, id="x")
    case = site.client.get("x")
    with pytest.raises(TimeoutError, match="needs_attention"):
        case.result(timeout=0)
    case.resolve(case.status().pending_calls[0].id, error=KeyError("declined"))
    assert (repr(run(caller, id="x")), attempts) == ("KeyError('declined')", [1])


def test_not_done_does_not_count_while_the_thread_still_runs():
    made = []

    @tool(timeout=0.05)
    def pay():
        time.sleep(1.5)
        made.append(current_call().key)

    pay.reconcile(lambda key: "found" if key in made else NOT_DONE)
    assert (run(calling(pay)), len(made)) == ("found", 1)


def test_a_once_call_that_is_found_not_done_after_each_timeout_raises():
    attempts = []

    @tool(timeout=0.01, retries=1)
    async def pay():
        attempts.append(1)
        await asyncio.sleep(60)

    pay.reconcile(lambda key: NOT_DONE)
    assert (type(run(calling(pay))), len(attempts)) == (hibernate.ToolTimeout, 2)


def test_a_broken_reconcile_is_not_taken_for_not_done():
    @tool
    def pay():
        raise TimeoutError

    pay.reconcile(lambda key: 1 / 0)
    with pytest.raises(hibernate.NeedsAttention, match="reconcile raised ZeroDivisionError"):
        run(calling(pay))


def test_asyncio_timeout_does_not_turn_an_effect_into_a_retry():
    made = []

    @tool
    async def pay(name):
        await asyncio.sleep(0.3)
        made.append(name)
        return name

    @agent
    async def impatient():
        first = await asyncio.wait_for(pay("first"), 0.01)
        try:
            async with asyncio.timeout(0.01):
                second = await pay("second")
                await pay("never")
        except TimeoutError:
            return first, second, await pay("third")

    assert run(impatient) == ("first", "second", "third")
    assert made == ["first", "second", "third"]


def test_an_unsaveable_result_stops_an_effect_but_only_fails_a_read():
    error = run(calling(tool(threading.Lock, effect="read", name="lock")))
    assert isinstance(error, hibernate.UnsaveableState) and "result of `lock`" in str(error)
    with pytest.raises(hibernate.NeedsAttention, match="took effect"):
        run(calling(tool(threading.Lock, name="lock")))


class Refused(Exception):
    pass


def test_an_exception_with_a_live_part_can_still_be_handled_across_a_wait():
    @tool(effect="read")
    def fetch():
        error = Refused("busy")
        error.status, error.connection = 503, threading.Lock()
        raise error

    @agent
    async def patient():
        try:
            await fetch()
        except Refused as error:
            await hibernate.sleep(0.05)
            return error.status, repr(error.connection)

    assert run(patient) == (503, "<_thread.lock, not saved>")


def test_what_a_tool_does_to_its_arguments_survives():
    @tool(effect="read")
    def extend(items):
        items.append(1)
        return items

    @agent
    async def holder():
        items = []
        same = await extend(items)
        await asyncio.gather(hibernate.sleep(0.05))  # So that it wakes from the snapshot after `extend`.
        return items, same is items

    assert run(holder) == ([1], True)


class Account:
    def __init__(self, cents):
        self.cents = cents

    @tool(effect="read")
    def balance(self, plus: int = 0) -> int:
        """What is left."""
        return self.cents + plus


def test_tools_work_as_methods_from_dicts_nested_and_made_in_an_agent():
    @tool
    async def outer():
        return await Account(1).balance(), current_call().attempt

    @agent
    async def picker(scale):
        @tool
        def local():
            return scale

        tools = {"method": Account(5).balance, "outer": outer, "local": local}
        await hibernate.sleep(0.05)
        return [await tools[name]() for name in tools]

    assert run(picker, 7) == [5, (1, 1), 7]


def test_a_tool_is_still_a_function():
    assert str(inspect.signature(Account(0).balance)) == "(plus: int = 0) -> int"
    assert inspect.get_annotations(Account.balance) == {"plus": int, "return": int}
    assert Account.balance.__doc__ == "What is left." and inspect.iscoroutinefunction(Account.balance)
    assert asyncio.run(Account(2).balance(1)) == 3
    with pytest.raises(TypeError, match=r"balance.*unexpected keyword"):
        Account(2).balance(minus=1)


@pytest.mark.parametrize(
    "options", [{"effect": "write"}, {"retries": -1}, {"timeout": 0}, {"timeout": "5"}, {"name": ""}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(hibernate.BadArgument, match=next(iter(options))):
        tool(**options)(print)


def test_waits_and_calls_need_an_agent():
    with pytest.raises(hibernate.NotInAgent):
        current_call()

    @tool
    async def napper():
        await hibernate.sleep(1)

    assert isinstance(run(calling(napper)), hibernate.NotInAgent)


def slow_provider(made):
    time.sleep(1.5)
    made.append(current_call().key)
    return "found"


@pytest.mark.parametrize(
    "through", [asyncio.to_thread, lambda work, made: tool(lambda: work(made))()], ids=["thread", "tool"]
)
def test_not_done_does_not_count_while_an_async_tools_thread_still_runs(through):
    made = []

    @tool(timeout=0.05)
    async def pay():
        return await through(slow_provider, made)

    pay.reconcile(lambda key: "found" if key in made else NOT_DONE)
    assert (run(calling(pay)), len(made)) == ("found", 1)


def test_a_timeout_that_an_sdk_wraps_is_unknown_too():
    @tool
    def pay():
        raise ConnectionError from TimeoutError()

    pay.reconcile(lambda key: "found")
    assert run(calling(pay)) == "found"


def test_a_retry_gives_the_failed_request_time_to_land():
    made = []

    @tool(retries=1)
    def pay():
        threading.Timer(0.1, made.append, [current_call().key]).start()
        raise ConnectionResetError

    pay.reconcile(lambda key: "found" if key in made else NOT_DONE)
    assert (run(calling(pay)), len(made)) == ("found", 1)


def test_an_answer_sent_twice_allows_one_attempt(site):
    attempts = []

    @tool
    def pay():
        attempts.append(1)
        raise TimeoutError

    caller = calling(pay)
    with pytest.raises(hibernate.NeedsAttention):
        run(caller, id="x")
    case = site.client.get("x")
    (call,) = case.status().pending_calls
    case.resolve(call.id, result=NOT_DONE)
    case.resolve(call.id, result=NOT_DONE)
    for _ in range(2):
        with pytest.raises(hibernate.NeedsAttention):
            run(caller, id="x")
    assert len(attempts) == 2


def test_an_http_error_with_an_open_body_reaches_the_agent():
    @tool(effect="read")
    def fetch():
        with open(__file__, "rb") as body:
            raise urllib.error.HTTPError("http://127.0.0.1/", 503, "Busy", {}, body)

    error = run(calling(fetch))
    assert (type(error), error.code, str(error)) == (urllib.error.HTTPError, 503, "HTTP Error 503: Busy")


def test_tools_and_helpers_pass_for_functions_and_coroutines():
    class Cart(pydantic.BaseModel):
        cents: int

        @tool(effect="read")
        def total(self):
            return self.cents

        @hibernate.resumable
        async def doubled(self):
            call = self.total()
            return 2 * await call if inspect.iscoroutine(call) else None

    assert asyncio.run(Cart(cents=2).doubled()) == 4
