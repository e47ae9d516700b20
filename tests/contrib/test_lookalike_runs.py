"""A run that begins again on waking never gets the answers of a run about someone else."""

import asyncio
import contextvars
import dataclasses
import enum
import importlib
import ipaddress
import re
import threading
import uuid
from datetime import date, datetime, timedelta
from types import MappingProxyType, SimpleNamespace

import pytest

import hibernate
from hibernate.runtime.state.context import current_copy
from hibernate.snapshot import sentinels
from hibernate.timing import to_datetime
from support.library import in_library
from support.shop import LEDGER, empty_ledger, log, pending, refund  # noqa: F401

SCRIPT = [[("refund", {"cents": 20_000})]]
NAMES = ["ada", "bob"]
CURRENT = contextvars.ContextVar("customer")
Name = enum.Enum("Name", NAMES)
CLIENTS = {name: threading.Lock() for name in NAMES}
WAKES = []  # The customers, in the order of each wake in turn. The last stays.
fw = AGENT = start = None


@pytest.fixture(autouse=True, params=["pydantic_ai", "openai_agents"])
def framework(request):
    global fw
    pytest.importorskip(request.param.removeprefix("openai_"))
    fw = importlib.import_module(f"support.scripted_{request.param}")
    deploy()


def deploy(script=SCRIPT, **options):
    global AGENT
    AGENT = build(script, **options)
    sentinels._indexes.clear()  # It takes a module's globals to be made at import.


def build(script=SCRIPT, **options):
    return fw.build(script, [whose, refund], log, **options)


@hibernate.agent
async def refund_each():
    return await _refund_each()


@in_library
async def _refund_each():
    """A wake runs its loop again."""
    answers = {}
    for customer in WAKES.pop(0) if WAKES[1:] else WAKES[0]:
        answers[customer] = fw.output(await start(customer))
        log(f"answered {customer}")
    return answers


def approve_the_first(env, way, *wakes):
    global start
    start, WAKES[:] = way, wakes
    case = env.client.start(refund_each)
    env.run_until_idle()
    case.approve(pending(case).id, by="maria")
    env.run_until_idle()
    return case


@dataclasses.dataclass
class Deps:
    about: object


class Customer:
    def __init__(self, name):
        self.name = name


def with_context(make):
    return lambda who: fw.run(AGENT, "Refund.", context=Deps(make(who)))


def with_own_tool(who):
    async def settle() -> str:
        log(f"settled with {who}")
        return "settled"

    return fw.run(fw.build([[("settle", {})], *SCRIPT], [settle, refund], log), "Refund.")


def with_context_variable(who):
    CURRENT.set(who)
    return fw.run(AGENT, "Refund.")


TOLD_APART = {
    "history": lambda who: fw.run(AGENT, "Refund.", history=fw.said(f"I am {who}.")),
    "instructions of the run": lambda who: fw.run(AGENT, "Refund.", instructions=f"Serve {who}."),
    "instructions of a new agent": lambda who: fw.run(build(instructions=f"Serve {who}."), "Refund."),
    "closure": lambda who: fw.run(AGENT, "Refund.", instructions=lambda: f"Serve {who}."),
    "conversation": lambda who: fw.run(AGENT, "Refund.", **fw.in_conversation(who)),
    "list": with_context(lambda who: [who]),
    "set": with_context(lambda who: {who}),
    "dict": with_context(lambda who: {"name": who}),
    "dict's key": with_context(lambda who: {who: 1}),
    "underscore": with_context(lambda who: {"_id": who}),
    "deep": with_context(lambda who: {"a": [{"b": [{"c": [Deps([who])]}]}]}),
    "bytes": with_context(str.encode),
    "object": with_context(Customer),
    "namespace": with_context(lambda who: SimpleNamespace(name=who)),
    "private field": with_context(lambda who: SimpleNamespace(_name=who)),
    "library's value": with_context(lambda who: ipaddress.ip_address(ord(who[0]))),
    "enum": with_context(lambda who: Name[who]),
    "read-only dict": with_context(lambda who: MappingProxyType({"name": who})),
    "flag": with_context(lambda who: None if who == "ada" else False),
    "module's object": with_context(lambda who: CLIENTS[who]),
    "context variable": with_context_variable,
}


@pytest.mark.parametrize("way", TOLD_APART)
def test_a_loop_in_another_order_stops_and_goes_on_in_the_first(hibernate_env, way):
    case = approve_the_first(hibernate_env, TOLD_APART[way], NAMES, NAMES[::-1], NAMES)
    assert case.status().reason.startswith("drifted")
    assert set(LEDGER) == {"model 0"}  # Ada's approval is not Bob's.
    LEDGER.clear()
    case.retry()
    hibernate_env.run_until_idle()
    assert LEDGER[:3] == ["refund 20000", "model 1", "answered ada"]
    case.approve(pending(case).id, by="maria")
    assert case.result() == dict.fromkeys(NAMES, "refunded 20000")


async def serve(customer):
    CURRENT.set(customer)
    return customer, fw.output(await start(customer))


async def whose() -> str:
    return CURRENT.get()


@hibernate.agent
async def refund_all():
    return dict(await asyncio.gather(*map(serve, WAKES.pop(0) if WAKES[1:] else WAKES[0])))


@pytest.mark.parametrize("way", ["history", "instructions of the run", "closure", "list", "dict"])
def test_runs_at_once_in_another_order_keep_their_own_answers(hibernate_env, way):
    global start
    deploy([[("whose", {})], *SCRIPT])
    start, WAKES[:] = TOLD_APART[way], [NAMES, NAMES[::-1]]
    case = hibernate_env.client.start(refund_all)
    hibernate_env.run_until_idle()
    while calls := case.status().pending_calls:
        case.approve(calls[0].id, by="maria")
        hibernate_env.run_until_idle()
    assert case.result() == {one: f"{one} | refunded 20000" for one in NAMES}
    assert LEDGER.count("model 0") == LEDGER.count("refund 20000") == 2


@pytest.mark.parametrize("way", ["history", "instructions of the run", "list"])
def test_a_run_whose_customer_has_left_the_list_is_not_given_to_the_next(hibernate_env, way):
    case = approve_the_first(hibernate_env, TOLD_APART[way], NAMES, NAMES[1:])
    assert case.status().reason.startswith("drifted") and LEDGER == ["model 0"]


@pytest.mark.parametrize(
    "customers",
    [[uuid.uuid4(), uuid.uuid4()], [date(2024, 3, 1), date(2024, 3, 2)], ["March 1, 2024", "2 Mar 2024"]],
    ids=["uuid", "date", "date in words"],
)
@pytest.mark.parametrize("way", ["history", "instructions of the run"])
def test_runs_that_differ_in_an_id_that_the_agent_holds_stop_before_an_answer(hibernate_env, way, customers):
    case = approve_the_first(hibernate_env, TOLD_APART[way], customers, customers[::-1])
    assert case.status().reason.startswith("drifted: On waking, a run of `support`")
    assert LEDGER == ["model 0"]


@pytest.mark.parametrize("customers", [NAMES, [1, 2], ["Ada Smith", "Bob Smith"]], ids=str)
def test_so_do_runs_whose_instructions_find_the_customer_elsewhere(hibernate_env, customers):
    deploy(instructions=lambda: f"1. Be brief. 2. Serve {CURRENT.get()}.")
    case = approve_the_first(hibernate_env, with_context_variable, customers, customers[::-1])
    assert case.status().reason.startswith("drifted: On waking, a run of `support`")
    assert LEDGER == ["model 0"]


@pytest.mark.parametrize("customers", [NAMES, [1, 2]], ids=str)
def test_a_tool_made_for_another_customer_does_not_get_the_outcome(hibernate_env, customers):
    case = approve_the_first(hibernate_env, with_own_tool, customers, customers[::-1])
    assert case.status().reason.startswith("drifted")
    assert [line for line in LEDGER if "model" not in line] == [f"settled with {customers[0]}"]


@pytest.mark.parametrize("written", [str, lambda text: lambda: text], ids=["text", "function"])
def test_a_deploy_may_change_the_instructions_of_a_modules_agent(hibernate_env, written):
    global start
    deploy(instructions=written("Be brief."))
    start, WAKES[:] = TOLD_APART["list"], [NAMES]
    case = hibernate_env.client.start(refund_each)
    for text in ("Be kind.", "Be kind, also to ada and bob."):
        hibernate_env.run_until_idle()
        deploy(instructions=written(text))
        case.approve(pending(case).id, by="maria")
    assert case.result() == dict.fromkeys(NAMES, "refunded 20000")
    assert LEDGER.count("model 0") == 2


def clock():
    """Unlike `hibernate.now()`, it differs on a replay."""
    return to_datetime(current_copy.get().host.clock.now_ms()).isoformat()


@hibernate.agent
async def on_time():
    text = f"It is {clock()}, request {uuid.uuid4()}."
    result = await fw.run(AGENT, text, history=fw.said(text), context=Deps([text, datetime.now()]))
    return fw.output(result)


def test_arguments_are_not_computed_again_where_the_stack_can_be_saved(hibernate_env):
    case = hibernate_env.client.start(on_time)
    hibernate_env.advance(timedelta(days=40, hours=12))
    case.approve(pending(case).id, by="maria")
    assert case.result() == "refunded 20000"
    assert LEDGER == ["model 0", "refund 20000", "model 1"]


async def with_key(who):
    with fw.run_key(who):
        return await fw.run(AGENT, f"Refund at {clock()}, {uuid.uuid4()}.")


def test_a_run_key_stands_for_the_inputs(hibernate_env):
    case = approve_the_first(hibernate_env, with_key, NAMES, NAMES[::-1], NAMES)
    assert "`run key` was 'ada', and is 'bob'" in case.status().reason
    case.retry()
    hibernate_env.run_until_idle()
    case.approve(pending(case).id, by="maria")
    assert case.result() == dict.fromkeys(NAMES, "refunded 20000") and LEDGER.count("model 0") == 2


def test_a_person_confirms_a_run_only_for_the_words_that_differed(hibernate_env):
    deploy([*SCRIPT, *SCRIPT])
    case = approve_the_first(
        hibernate_env, lambda who: fw.run(AGENT, f"Refund {who} as {uuid.uuid4()} now."), ["ada"]
    )
    for _ in range(2):  # A plain retry confirms nothing.
        assert re.search(r"` was 'Refund ada as \S+ now.', and is 'Refund ada as", case.status().reason)
        case.retry()
        hibernate_env.run_until_idle()
    assert LEDGER == ["model 0"]
    case.retry(same_run=True, by="maria")
    hibernate_env.advance(timedelta(days=1))
    assert LEDGER == ["model 0", "refund 20000", "model 1"] and case.status().state == "hibernated"
    with pytest.raises(hibernate.WrongState):
        case.retry(same_run=True)

    WAKES[:] = [["bob"], ["ada"]]
    case.approve(pending(case).id, by="maria")
    hibernate_env.run_until_idle()
    assert "and is 'Refund bob" in case.status().reason and len(LEDGER) == 3
    case.retry()
    assert case.result() == {"ada": "refunded 20000 | refunded 20000"}


def test_the_reason_names_a_field_of_the_context_but_not_its_value(hibernate_env):
    case = approve_the_first(hibernate_env, with_context(str), NAMES, NAMES[::-1])
    assert ".about` differs" in (reason := case.status().reason) and "ada" not in reason
