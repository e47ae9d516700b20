"""A graph's and a session's state comes back exactly, or saving it fails."""

import asyncio
import collections
import dataclasses
import datetime as dt
import decimal
import enum
import operator
import threading
from typing import Annotated, Any, TypedDict
from zoneinfo import ZoneInfo

import numpy as np
import pydantic
import pytest

import hibernate
from hibernate.storage.logs.entries import Change, Entry
from hibernate.testing import Environment
from support.sameness import described

pytest.importorskip("langgraph")
pytest.importorskip("google.adk")

from google.adk.events import Event, EventActions
from google.genai import types
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.errors import NodeError
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from hibernate.contrib._adk import sessions as _sessions
from hibernate.contrib.adk import HibernateSessionService
from hibernate.contrib.langgraph import HibernateSaver

THREAD = {"configurable": {"thread_id": "t"}}
SESSION = {"app_name": "shop", "user_id": "u", "session_id": "s"}


@dataclasses.dataclass
class Tally:
    name: str
    count: int = dataclasses.field(init=False, default=0)


class Colour(enum.StrEnum):
    RED = "red"


class Price(pydantic.BaseModel):
    cents: int
    extra: Any = None
    _seen: int = 0

    @pydantic.field_validator("cents")
    @classmethod
    def with_tax(cls, cents):
        return cents * 2


def values():
    tally, price, shared = Tally("a"), Price(cents=1, extra=Tally("b")), []
    tally.count = price._seen = 3
    call = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": "{}"}}
    declined = AIMessage("", additional_kwargs={"tool_calls": [call]}, note=(1,), id="m")
    declined.tool_calls = []
    return {
        "zone": dt.datetime(2027, 11, 7, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")),
        "tuples": ({(1, 2)}, frozenset([(3,)]), {(4, 5): 6, 7: 8}),
        "init=False": tally,
        "defaultdict": collections.defaultdict(list, a=[1]),
        "counter": collections.Counter("aab"),
        "deque": collections.deque([1], maxlen=2),
        "record array": np.array([(1, 2.0)], dtype=[("a", "i4"), ("b", "f8")]),
        "half an emoji": {"a\ud83db": "a\ud83db"},
        "numbers": [2**80, float("nan"), -0.0, decimal.Decimal("1.10"), True, b"\xff"],
        "enum": Colour.RED,
        "model": price,
        "aliases": (shared, shared),
        "error": KeyError("k"),
        "declined call": declined,
        "artifact": ToolMessage("ok", tool_call_id="1", id="n", artifact=Tally("c")),
    }


def assert_exact(found):
    assert list(found) == list(values())
    for name, value in values().items():
        assert described(found[name]) == described(value), name


@pytest.fixture(autouse=True)
def env():
    with Environment() as env:
        yield env


def extended(items, writes):
    return [*items, *(item for write in writes for item in write)]


class State(TypedDict):
    mapping: dict
    whole: tuple
    items: Annotated[list, operator.add]
    delta: Annotated[list, DeltaChannel(extended, snapshot_frequency=1000)]
    snapshot: Annotated[list, DeltaChannel(extended, snapshot_frequency=1)]


class Reversing:
    def encrypt(self, plaintext):
        return "reversed", plaintext[::-1]

    def decrypt(self, name, ciphertext):
        return ciphertext[::-1]


@pytest.mark.parametrize(
    "serde", [None, JsonPlusSerializer(allowed_msgpack_modules=None), EncryptedSerializer(Reversing())]
)
def test_channels_sends_questions_and_answers_come_back_exactly(serde):
    seen = []

    def fill(state):
        lists = {name: list(values().values()) for name in ("items", "delta", "snapshot")}
        return Command(
            update={"mapping": values(), "whole": (values(),), **lists}, goto=Send("ask", values())
        )

    def ask(sent):
        seen.extend([interrupt(values()), interrupt("again"), sent])

    def graph():
        builder = StateGraph(State).add_node(fill).add_node(ask).add_edge(START, "fill")
        return builder.compile(checkpointer=HibernateSaver(serde=serde))

    graph().invoke({}, THREAD)
    assert_exact(graph().get_state(THREAD).interrupts[0].value)
    graph().invoke(Command(resume=[values()]), THREAD)
    state = graph().invoke(Command(resume="yes"), THREAD)
    for found in (state["mapping"], state["whole"][0], seen[0][0], seen[2]):
        assert_exact(found)
    for name in ("items", "delta", "snapshot"):
        assert_exact(dict(zip(values(), state[name], strict=True)))


def test_an_entrypoints_input_and_its_tasks_results_come_back_exactly():
    make = task(values)

    @entrypoint(checkpointer=HibernateSaver())
    def flow(given):
        made = make().result()
        interrupt("go on?")
        return given, made

    flow.invoke(values(), THREAD)
    for found in flow.invoke(Command(resume=True), THREAD):
        assert_exact(found)


class Declined(Exception):
    pass


def test_an_error_handler_that_runs_again_gets_the_same_error():
    seen = []

    def pay(state):
        raise Declined(402)

    def handle(state, error: NodeError):
        seen.append((type(error.error), error.error.args))
        interrupt("go on?")

    builder = StateGraph(State).add_node(pay, error_handler=handle).add_edge(START, "pay")
    for given in ({}, Command(resume=True)):
        builder.compile(checkpointer=HibernateSaver()).invoke(given, THREAD)
    assert seen == [(Declined, (402,))] * 2


def one_node(node):
    builder = StateGraph(State).add_node("node", node).add_edge(START, "node")
    return builder.compile(checkpointer=HibernateSaver())


def test_an_error_that_cannot_be_saved_or_loaded_hides_neither_itself_nor_the_state(monkeypatch):
    def fail(state):
        raise Declined(threading.Lock() if state["items"] == [1] else 402)

    for _ in range(2):
        with pytest.raises(Declined):
            one_node(fail).invoke({"items": [1]}, THREAD)
        assert "Declined" in repr(one_node(fail).get_state(THREAD).tasks[0].error)
    monkeypatch.delitem(globals(), "Declined")
    assert one_node(fail).get_state(THREAD).values["items"] == [1, 1]


def test_a_graphs_value_that_cannot_be_saved_is_named_and_one_whose_class_is_gone_is_refused(monkeypatch):
    with pytest.raises(hibernate.UnsaveableState, match=r"`items` \(list.*lock"):
        one_node(lambda state: {"items": [threading.Lock()]}).invoke({"whole": Tally("a")}, THREAD)
    assert one_node(lambda state: None).get_state(THREAD).values["whole"] == Tally("a")
    monkeypatch.delitem(globals(), "Tally")
    with pytest.raises(hibernate.CodeChanged, match="Tally"):
        one_node(lambda state: None).get_state(THREAD)


def test_items_that_another_process_pickled_in_another_order_are_not_stored_again(env):
    class Shuffled(HibernateSaver):
        def _dump(self, value):
            return (
                super()
                ._dump(value)
                .replace(b"\x03one", b"\x03TWO")
                .replace(b"\x03two", b"\x03one")
                .replace(b"TWO", b"two")
            )

    graph = one_node(lambda state: None)
    graph.builder.compile(checkpointer=Shuffled()).invoke({"items": [{"one", "two"}]}, THREAD)
    assert graph.invoke({"items": [1]}, THREAD)["items"] == [{"one", "two"}, 1]
    versions = graph.checkpointer._log("t").read(lambda thread: thread.versions)
    assert sum(len(one.added) for key, one in versions.items() if key[1] == "items") == 2


def in_every_scope():
    return {f"{scope}{name}": value for scope in ("", "user:", "app:") for name, value in values().items()}


@pytest.mark.parametrize("at_creation", [True, False])
def test_a_sessions_state_and_events_come_back_exactly(at_creation):
    async def main():
        service, state = HibernateSessionService(), in_every_scope()
        session = await service.create_session(**SESSION, state=state if at_creation else None)
        content = types.Content(parts=[types.Part.from_function_response(name="look", response=values())])
        actions = EventActions(state_delta={} if at_creation else state)
        await service.append_event(session, Event(author="clerk", content=content, actions=actions))
        return await HibernateSessionService().get_session(**SESSION)

    session = asyncio.run(main())
    for scope in ("", "user:", "app:"):
        assert_exact({name: session.state[scope + name] for name in values()})
    assert_exact(session.events[0].get_function_responses()[0].response)


def test_a_sessions_value_that_cannot_be_saved_is_named_and_nothing_is_written():
    async def main():
        service = HibernateSessionService()
        session = await service.create_session(**SESSION)
        actions = EventActions(state_delta={"a": 1, "user:guard": threading.Lock()})
        with pytest.raises(hibernate.UnsaveableState, match="user state's `guard`"):
            await service.append_event(session, Event(author="clerk", actions=actions))
        return session, await service.get_session(**SESSION)

    assert [(one.state, one.events) for one in asyncio.run(main())] == [({}, [])] * 2


def test_shared_state_of_format_1_opens_and_is_merged_with_new_values(monkeypatch):
    monkeypatch.setattr(_sessions, "_MOST_ENTRIES", 1)
    service, old = HibernateSessionService(), Entry(["revision"], [b'{"a": [1], "b": 2}'])
    service._shared.get_log(_sessions.label("app", "shop")).write(lambda view: Change([old], [{}]))
    session = asyncio.run(service.create_session(**SESSION, state={"app:b": (3,)}))
    assert session.state == {"app:a": [1], "app:b": (3,)}
