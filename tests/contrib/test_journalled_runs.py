"""What the adapters for Pydantic AI and the OpenAI Agents SDK both promise."""

import asyncio
import dataclasses
import importlib
import logging
import threading
import uuid
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

import hibernate
from hibernate.runtime.state.journal import Journal
from hibernate.snapshot import sentinels
from hibernate.tasks.warnings import warn_once
from hibernate.testing import Environment
from support.library import in_library
from support.shop import KEYS, LEDGER, crash_at, empty_ledger, invoice, log, pending, refund, send  # noqa: F401

REFUND = [[("invoice", {"customer": "c1"})], [("refund", {"cents": 100})]]
LARGE = [[("refund", {"cents": 20_000})]]
fw = AGENT = None


@pytest.fixture(params=[("pydantic_ai", "pydantic_ai"), ("agents", "openai_agents")], ids=lambda one: one[1])
def build(request, caplog):
    """Makes the module's AGENT. No test may see a warning, or an exception that asyncio logs."""
    global fw
    pytest.importorskip(request.param[0])
    fw = importlib.import_module(f"support.scripted_{request.param[1]}")
    warn_once.cache_clear()
    sentinels._indexes.clear()  # It takes a module's globals to be made at import.

    def build(script, *tools, **options):
        global AGENT
        AGENT = fw.build(script, tools or [invoice, refund, send], log, **options)

    yield build
    noted = [one.getMessage() for one in caplog.get_records("call") if one.levelno >= logging.WARNING]
    assert [text for text in noted if not text.startswith("Agent ") and "`_several`" not in text] == []


@hibernate.agent
async def once(prompt="go"):
    return fw.output(await fw.run(AGENT, f"{prompt} at {datetime.now()}, {uuid.uuid4()}"))


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_a_crash_at_a_model_call_repeats_only_that_call(build, hibernate_env, number, when):
    build(REFUND)
    crashed = crash_at(hibernate_env, number, when)
    assert hibernate_env.client.start(once).result() == "INV-1 | refunded 100"
    expected = ["model 0", "invoice", "model 1", "refund 100", "model 2"]
    if when == "after" and number > 1:  # The first step draws the run's id.
        expected.insert(expected.index(repeated := f"model {number - 2}"), repeated)
    assert crashed and expected == LEDGER


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("tool", [invoice, refund], ids=["read", "once"])
def test_a_crash_at_our_tool_follows_its_effect(build, hibernate_env, tool, when):
    build(REFUND)
    hibernate_env.crash(tool, when)
    assert hibernate_env.client.start(once).result() == "INV-1 | refunded 100"
    reads = ["invoice"] * (2 if (tool, when) == (invoice, "after") else 1)
    assert ["model 0", *reads, "model 1", "refund 100", "model 2"] == LEDGER


def test_a_plain_tool_that_a_crash_cut_off_waits_for_a_person(build, hibernate_env):
    build([[("send", {"text": "hi"})]])
    crash_at(hibernate_env, 3, "after")
    case = hibernate_env.client.start(once)
    hibernate_env.run_until_idle()
    assert case.status().reason.startswith("unknown_outcome") and pending(case).tool == "send"
    case.resolve(pending(case).id, result="it went")
    assert case.result() == "it went"
    assert LEDGER == ["model 0", "send hi", "model 1"]


def test_a_plain_tool_can_be_given_another_effect(build, hibernate_env):
    build([[("look", {"text": "hi"})]], _named("look", send), effects={"look": "read"})
    crash_at(hibernate_env, 3, "after")
    assert hibernate_env.client.start(once).result() == "sent"
    assert LEDGER == ["model 0", "send hi", "send hi", "model 1"]
    with pytest.raises(hibernate.BadArgument, match="twice"):
        build([], effects={"look": "twice"})


def _named(name, function):
    async def tool(text: str) -> str:
        return await function(text)

    tool.__name__ = name
    return tool


@pytest.mark.parametrize("whose", ["its own", "the framework's"])
def test_the_model_is_never_told_to_repeat_an_effect_that_timed_out(build, hibernate_env, whose):
    async def slow(text):
        log("slow")
        if whose == "its own":
            raise TimeoutError
        await asyncio.sleep(60)

    build([[("slow", {"text": "hi"})]], fw.tool(_named("slow", slow), timeout=5))
    case = hibernate_env.client.start(once)
    hibernate_env.run_until_idle()
    assert case.status().reason.startswith("unknown_outcome")
    assert LEDGER == ["model 0", "slow"]


def test_the_frameworks_timeout_on_our_tool_is_refused(build, hibernate_env):
    build(LARGE, fw.tool(refund, timeout=5))
    with pytest.raises(Exception, match=r"Use @hibernate.tool\(timeout=\)"):
        hibernate_env.client.start(once).result()
    assert LEDGER == ["model 0"]


def test_parallel_calls_hibernate_until_each_is_approved_or_denied(build, hibernate_env):
    build([[("refund", {"cents": 20_000}), ("refund", {"cents": 30_000}), ("send", {"text": "hi"})]])
    case = hibernate_env.client.start(once)
    hibernate_env.advance(timedelta(weeks=1))
    calls = {call.arguments["cents"]: call.id for call in case.status().pending_calls}
    assert case.status().state == "hibernated" and not hibernate_env._timeline.worker.wakes
    case.deny(calls[30_000], by="maria", reason="too much")
    hibernate_env.advance(timedelta(weeks=1))
    case.approve(calls[20_000], by="maria")
    assert case.result() == "refunded 20000 | `refund` was denied by maria: too much | sent"
    assert LEDGER == ["model 0", "send hi", "refund 20000", "model 1"]


@hibernate.agent
async def weekly(weeks):
    result, agent = None, AGENT
    for week in range(weeks):
        result = await fw.run(agent, f"week {week}", history=result and fw.history(result))
        await hibernate.sleep(timedelta(weeks=1))
    return fw.output(result), len(fw.history(result)), agent is AGENT


def test_runs_in_a_loop_keep_their_result_across_sleeps(build, hibernate_env):
    build(REFUND)
    case = hibernate_env.client.start(weekly, 3)
    for _ in range(3):
        hibernate_env.crash(refund)
        hibernate_env.advance(timedelta(days=6))
    assert case.result() == ("INV-1 | refunded 100", 18, True)
    assert LEDGER == ["model 0", "invoice", "model 1", "refund 100", "model 2"] * 3


ORDERS = []


@hibernate.agent
async def several(at_once):
    return await _several(at_once)


@in_library
async def _several(at_once):
    prompts = ORDERS.pop(0)
    if at_once:
        results = await asyncio.gather(*(fw.run(AGENT, prompt) for prompt in prompts))
    else:
        results = [await fw.run(AGENT, prompt) for prompt in prompts]
    await asyncio.gather(invoice("c1"))  # Under the journal, as the runs were.
    return dict(zip(prompts, map(fw.output, results), strict=True))


@pytest.mark.parametrize("at_once", [True, False])
def test_runs_that_begin_in_another_order_keep_their_own_answers(build, hibernate_env, at_once):
    build([])
    ORDERS[:] = [["a", "b", "c"], ["c", "b", "a"]]
    hibernate_env.crash(invoice)
    assert hibernate_env.client.start(several, at_once).result() == {"a": "a", "b": "b", "c": "c"}
    assert LEDGER == ["model 0"] * 3 + ["invoice"] * 2


IDS = [str(uuid.UUID(int=number)) for number in (1, 2)]


@dataclasses.dataclass
class Order:
    id: object


@dataclasses.dataclass
class Ticket:
    order: object


@hibernate.agent
async def by_context():
    await _pay_each()


@in_library
async def _pay_each():
    for order in ORDERS.pop(0):
        await fw.run(AGENT, "Pay it.", context=Ticket(order))


@pytest.mark.parametrize(
    "orders",
    [IDS, [Order(1), Order(2)], [Decimal("1.5"), Decimal("2.5")], [{"id": 1}, {"id": 2}], [[1], [2]]],
    ids=["uuid", "record", "decimal", "dict", "list"],
)
def test_runs_that_differ_in_their_context_and_swap_places_pay_once(build, hibernate_env, orders):
    async def settle(given: fw.Context) -> str:
        log(f"pay {fw.context_of(given).order}")
        return "paid"

    build([[("settle", {})]], settle)
    ORDERS[:] = [orders, orders[::-1]]
    crash_at(hibernate_env, 4, "before")
    case = hibernate_env.client.start(by_context)
    hibernate_env.run_until_idle()
    assert [line for line in LEDGER if "pay" in line] == [f"pay {orders[0]}"]
    assert case.status().reason.startswith("drifted")


@dataclasses.dataclass
class Booking:
    seats: list
    latest: str = ""
    lock: object = dataclasses.field(default_factory=threading.Lock)


@hibernate.agent
async def booking():
    context = Booking(seats := [])
    await fw.run(AGENT, "go", context=context)
    return seats, context.latest


@pytest.mark.parametrize("decorate", [hibernate.tool, lambda function: function], ids=["ours", "plain"])
def test_what_a_tool_changed_in_the_context_is_there_after_a_wake(build, hibernate_env, decorate):
    async def book(given: fw.Context, seat: str) -> str:
        log(f"book {seat}")
        fw.context_of(given).seats.append(seat)
        fw.context_of(given).latest = seat
        return seat

    build([[("book", {"seat": "1A"})], [("book", {"seat": "2B"})], *LARGE], decorate(book), refund)
    case = hibernate_env.client.start(booking)
    hibernate_env.run_until_idle()
    case.approve(pending(case).id, by="maria")
    assert case.result() == (["1A", "2B"], "2B")
    assert [line for line in LEDGER if "book" in line] == ["book 1A", "book 2B"]


@hibernate.resumable
async def ask_customer(question: str) -> str:
    """Wait for an answer."""
    await send_question(question)
    return await hibernate.receive("answer")


send_question = hibernate.tool(send)


def test_a_resumable_tool_can_wait_for_a_signal(build, hibernate_env):
    build([[("ask_customer", {"question": "why?"})]], ask_customer)
    case = hibernate_env.client.start(once)
    hibernate_env.advance(timedelta(days=3))
    assert case.status().waiting_for == ["answer"] and not hibernate_env._timeline.worker.wakes
    case.signal("answer", "it broke")
    assert case.result() == "it broke"
    assert LEDGER == ["model 0", "send why?", "model 1"]


@hibernate.agent
async def tidy():
    try:
        await fw.run(AGENT, "go")
    except hibernate.Cancelled:
        await send_question("cancelled")
        raise


@pytest.mark.parametrize("calls", [1, 2])
@pytest.mark.parametrize("during", ["approval", "model call"])
def test_a_cancel_ends_the_run_and_the_agent_cleans_up(build, hibernate_env, during, calls):
    def cancel_early(line):
        log(line)
        case.cancel()

    global AGENT
    AGENT = fw.build([LARGE[0] * calls], [refund], log if during == "approval" else cancel_early)
    case = hibernate_env.client.start(tidy)
    hibernate_env.run_until_idle()
    if during == "approval":
        case.cancel()
        hibernate_env.run_until_idle()
    assert case.status().state == "cancelled"
    assert LEDGER == ["model 0", "send cancelled"]


def test_a_failed_model_call_is_made_again_on_a_retry_and_no_other(build, hibernate_env):
    def fail_once(line):
        log(line)
        if line == "model 2" and LEDGER.count(line) == 1:
            raise ConnectionError("no route")

    global AGENT
    AGENT = fw.build(REFUND, [invoice, refund], fail_once)
    case = hibernate_env.client.start(once)
    with pytest.raises(hibernate.AgentFailed, match="no route"):
        case.result()
    case.retry()
    assert case.result() == "INV-1 | refunded 100"
    assert LEDGER == ["model 0", "invoice", "model 1", "refund 100", "model 2", "model 2"]


def test_outside_an_agent_a_run_is_an_ordinary_one(build):
    build([*REFUND, [("send", {"text": "hi"})]])
    assert fw.output(asyncio.run(fw.run(AGENT, "go"))) == "INV-1 | refunded 100 | sent"


@hibernate.tool(effect="read")
async def whole_run():
    return fw.output(await fw.run(AGENT, "go"))


@hibernate.agent
async def in_a_tool():
    return await whole_run()


def test_a_run_in_a_tool_is_part_of_that_call(build, hibernate_env):
    build(REFUND[:1])
    hibernate_env.crash(whole_run)
    assert hibernate_env.client.start(in_a_tool).result() == "INV-1"
    assert LEDGER == ["model 0", "invoice", "model 1"] * 2


def test_a_dropped_value_in_the_prompt_does_not_upset_a_replay(build, monkeypatch):
    monkeypatch.setenv("HIBERNATE_REDACT_DROP", "CARD")
    build(REFUND)
    with Environment() as env:
        env.crash(refund)
        case = env.client.start(live_card)
        assert case.result() == "INV-1 | refunded 100"
    assert LEDGER == ["model 0", "invoice", "model 1", "refund 100", "model 2"]


@hibernate.agent
async def live_card():
    prompt = "My card is " + "4111111111111111"
    await hibernate.checkpoint()
    return fw.output(await fw.run(AGENT, prompt))


def test_a_step_journals_no_more_late_in_a_conversation_than_early(build, hibernate_env, monkeypatch):
    sizes, add = [], Journal.add
    monkeypatch.setattr(
        Journal, "add", lambda self, entry: (sizes.append(entry.outcome.size), add(self, entry))
    )
    build([[("send", {"text": "x" * 2000})]] * 9)
    hibernate_env.client.start(once).result()
    assert len(sizes) == 20 and sum(sizes[-3:-1]) < sum(sizes[1:3]) + 100


@pytest.mark.parametrize("is_made_inside", [False, True])
def test_a_factorys_variables_are_neither_inputs_nor_the_agents_state(build, hibernate_env, is_made_inside):
    sent = []

    async def post(text: str) -> str:
        sent.append(text)
        return "sent"

    def make():
        return fw.build([[("post", {"text": "hi"})], *LARGE], [post, refund], log)

    ORDERS[:] = [None if is_made_inside else make()]

    async def work():
        return fw.output(await fw.run(ORDERS[0] or make(), "go"))

    @hibernate.agent
    async def from_a_factory():
        return await asyncio.gather(work())

    case = hibernate_env.client.start(from_a_factory)
    hibernate_env.run_until_idle()
    case.approve(pending(case).id, by="maria")
    assert (case.result(), sent) == (["sent | refunded 20000"], ["hi"])
