import asyncio
import operator
import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hibernate
from hibernate.contrib._log import batching
from hibernate.contrib._log import writer as scribe
from hibernate.errors import StoreUnavailable
from hibernate.storage.stored_agent import StoredAgent

pytest.importorskip("langgraph")

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

from hibernate.contrib.langgraph import HibernateSaver, run_graph


def on(thread, **more):
    return {"configurable": {"thread_id": thread, **more}}


def line(schema, *nodes, saver=None):
    builder = StateGraph(schema).add_sequence(nodes).add_edge(START, nodes[0].__name__)
    return builder.compile(checkpointer=saver)


def test_it_passes_all_81_conformance_tests(any_site):
    @checkpointer_test(name="hibernate")
    async def saver():
        yield HibernateSaver()

    results = asyncio.run(validate(saver)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81


ITEMS = st.sampled_from([None, 0, "a", "b" * 300, b"\n", ["nested"], {"key": 1}])
VALUES = ITEMS | st.lists(ITEMS, max_size=6) | st.dictionaries(st.sampled_from("xyz"), ITEMS)
PLACES = st.tuples(
    st.integers(0, 1), st.sampled_from(["t", "u"]), st.sampled_from(["", "sub:1"]), st.integers(0, 9)
)
CHANNELS = st.sampled_from(["one", "two"])
WRITES = st.lists(st.tuples(CHANNELS | st.just("__error__"), VALUES), min_size=1, max_size=3)
STEPS = st.one_of(
    st.tuples(st.just("put"), PLACES, st.dictionaries(CHANNELS, VALUES | st.just(...))),
    st.tuples(
        st.just("put"), PLACES, st.dictionaries(st.just("one"), st.lists(ITEMS, max_size=6), min_size=1)
    ),
    st.tuples(st.just("writes"), PLACES, st.tuples(st.sampled_from("ab"), WRITES)),
    st.tuples(st.sampled_from(["delete", "copy"]), PLACES, st.none()),
)


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(steps=st.lists(STEPS, min_size=8, max_size=25))
def test_two_savers_that_take_turns_agree_with_the_one_in_memory(site, monkeypatch, steps):
    monkeypatch.setattr(scribe, "SEGMENT_BYTES", 700)
    monkeypatch.setattr(scribe, "_FAN_OUT", 2)
    model, savers, prefix = InMemorySaver(), [HibernateSaver(), HibernateSaver()], uuid.uuid4().hex
    for number, (kind, (who, thread, namespace, back), detail) in enumerate(steps):
        config, saver = on(prefix + thread, checkpoint_ns=namespace), savers[who]
        history = list(model.list(config))
        parent = history[back % len(history)] if history else None
        if kind == "put":
            before = parent.checkpoint if parent else empty_checkpoint()
            new = {
                name: saver.get_next_version(before["channel_versions"].get(name), None) for name in detail
            }
            values = {
                name: one for name, one in (before["channel_values"] | detail).items() if one is not ...
            }
            checkpoint = empty_checkpoint() | {"channel_values": values}
            checkpoint["channel_versions"] = before["channel_versions"] | new
            call = parent.config if parent else config, checkpoint, {"step": number % 3}, new
            assert saver.put(*call) == model.put(*call)
        elif kind == "writes" and parent:
            for one in (saver, model):
                one.put_writes(parent.config, detail[1], detail[0], f"path {back % 2}")
        elif kind == "delete" and back < 3:
            for one in (saver, model):
                one.delete_thread(prefix + thread)
        elif kind == "copy":
            saver.copy_thread(prefix + thread, copy := f"{prefix} copy {number}")
            copied = savers[1 - who].list(on(copy, checkpoint_ns=namespace))
            assert [(one[1:3], one[4]) for one in copied] == [(one[1:3], one[4]) for one in history]
        for reader in (savers[1 - who], *([HibernateSaver()] if back == 9 else [])):
            assert reader.get_tuple(config) == model.get_tuple(config)
            for options in ({}, {"filter": {"step": 1}, "limit": 2}, {"before": parent and parent.config}):
                assert list(reader.list(config, **options)) == list(model.list(config, **options))
            wanted = {"config": config, "channels": ["one", "two"]}
            assert reader.get_delta_channel_history(**wanted) == model.get_delta_channel_history(**wanted)


def extended(items, writes):
    return [*items, *(item for write in writes for item in write)]


def delta_graph(frequency):
    class State(TypedDict):
        items: Annotated[list, DeltaChannel(extended, snapshot_frequency=frequency)]

    def count(state):
        return {"items": [len(state["items"])]}

    return line(State, count, saver=HibernateSaver())


@pytest.mark.parametrize("frequency", [5, 1000])
def test_pruning_and_copying_keep_what_a_delta_channel_is_rebuilt_from(site, frequency):
    graph = delta_graph(frequency)
    for turn in "abcdef":
        items = graph.invoke({"items": [turn]}, on("t"))["items"]
    saver, whole = graph.checkpointer, len(list(graph.checkpointer.list(on("t"))))
    assert "items" not in saver.get(on("t"))["channel_values"]
    saver.copy_thread("t", "before")
    saver.prune(["t"])
    saver.copy_thread("t", "after")
    left = len(list(saver.list(on("t"))))
    assert 1 < left < whole / 2 if frequency == 5 else left >= whole - 1
    for thread in ("t", "before", "after"):
        assert delta_graph(frequency).invoke({"items": ["g"]}, on(thread))["items"] == [*items, "g", 13]


def test_deleting_a_run_spares_only_what_a_later_run_rebuilds_a_delta_channel_from(site):
    graph = delta_graph(5)
    for run in "abcdefg":
        items = graph.invoke({"items": [run]}, on("t") | {"metadata": {"run_id": run}})["items"]
    graph.checkpointer.delete_for_runs(list("abcdef"))
    assert {one.metadata["run_id"] for one in HibernateSaver().list(on("t"))} == {"f", "g"}
    assert delta_graph(5).get_state(on("t")).values["items"] == items
    graph.checkpointer.delete_for_runs(["f", "g"])
    assert list(HibernateSaver().list(on("t"))) == []


class Done(TypedDict):
    done: Annotated[list, operator.add]


def test_subgraphs_interrupts_and_time_travel_go_as_in_memory_across_processes_and_an_empty_redis(
    site, redis_server
):
    def first(state):
        return {"done": ["first"]}

    def ask(state):
        return {"done": [interrupt("what?")]}

    def story(saver):
        def graph():
            redis_server.client.flushall()
            builder = StateGraph(Done).add_node("inner", line(Done, first, ask)).add_edge(START, "inner")
            return builder.compile(checkpointer=saver())

        yield graph().invoke({"done": []}, on("t"))["__interrupt__"][0].value
        yield graph().get_state(on("t"), subgraphs=True).tasks[0].state.values
        yield graph().invoke(Command(resume="this"), on("t"))
        earlier = list(graph().get_state_history(on("t")))[1].config
        fork = graph().update_state(earlier, {"done": ["edited"]})
        yield graph().invoke(None, fork)["done"]
        yield graph().invoke(Command(resume="that"), on("t"))
        yield [
            (state.values, state.next, state.metadata["step"]) for state in graph().get_state_history(on("t"))
        ]

    memory = InMemorySaver()
    assert (ours := list(story(HibernateSaver))) == list(story(lambda: memory))
    assert ours[2] == {"done": ["first", "this"]} and ours[4]["done"][-1] == "that"


def test_a_node_that_finished_beside_one_that_failed_does_not_run_again(site):
    calls = []

    async def steady(state):
        calls.append("steady")
        return {"done": ["steady"]}

    async def shaky(state):
        await asyncio.sleep(0.1)
        calls.append("shaky")
        return {"done": [1 / (calls.count("shaky") - 1)]}

    builder = (
        StateGraph(Done).add_node(steady).add_node(shaky).add_edge(START, "steady").add_edge(START, "shaky")
    )
    with pytest.raises(ZeroDivisionError):
        asyncio.run(builder.compile(checkpointer=HibernateSaver()).ainvoke({"done": []}, on("t")))
    assert asyncio.run(builder.compile(checkpointer=HibernateSaver()).ainvoke(None, on("t"))) == {
        "done": [1, "steady"]
    }
    assert calls == ["steady", "shaky", "shaky"]


def test_a_message_is_stored_a_few_times_and_not_at_every_step_and_pruning_frees_the_rest(site):
    noise = random.Random(0)

    def talk(state):
        text = " ".join("".join(noise.choices("abcdefghijklmnop", k=7)) for _ in range(250))
        return Command(update={"messages": [text]}, goto=["talk"] if len(state["messages"]) < 199 else [])

    def stored():
        return sum(map(len, site.stored_bytes().values()))

    line(MessagesState, talk, saver=(saver := HibernateSaver())).invoke({"messages": []}, on("t"))
    messages, size = HibernateSaver().get(on("t"))["channel_values"]["messages"], stored()
    assert len(messages) == 200 and size < 3 * 200 * 2000
    saver.prune(["t"])
    assert HibernateSaver().get(on("t"))["channel_values"]["messages"] == messages
    assert stored() < 0.8 * size


def test_a_steps_writes_share_one_request_with_its_checkpoint_and_fail_with_it(site, monkeypatch):
    def fan_out(state):
        return Command(goto=[Send("branch", number) for number in range(4)])

    def branch(number):
        return {"done": [number]}

    def fail(*_, **__):
        raise StoreUnavailable("down")

    monkeypatch.setattr(batching, "_LONGEST_LINGER_SECONDS", 30)
    builder = StateGraph(Done).add_node(fan_out).add_node(branch).add_edge(START, "fan_out")
    heads, write_head = [], StoredAgent.write_head
    monkeypatch.setattr(StoredAgent, "write_head", lambda *a, **k: heads.append(1) or write_head(*a, **k))
    builder.compile(checkpointer=(saver := HibernateSaver())).invoke({"done": []}, on("t"), durability="sync")
    history = list(HibernateSaver().list(on("t")))
    assert [value for _, _, value in history[1].pending_writes] == [[0], [1], [2], [3]]
    assert len(heads) < len(history) + 4
    monkeypatch.setattr(StoredAgent, "write_head", fail)
    with ThreadPoolExecutor() as threads:
        lingering = threads.submit(saver.put_writes, history[0].config, [("done", [4])], "task")
        while not lingering.done():
            with pytest.raises(StoreUnavailable):
                saver.put(history[0].config, empty_checkpoint(), {}, {})
    assert isinstance(lingering.exception(), StoreUnavailable)
    assert list(saver.list(on("t"))) == history


def test_listing_with_no_thread_gives_every_thread_newest_first(site):
    saver = HibernateSaver()
    for thread in ("a", 7, "deleted", "a/b"):
        saver.put(on(thread), empty_checkpoint(), {}, {})
    saver.delete_thread("deleted")
    assert [one.config["configurable"]["thread_id"] for one in HibernateSaver().list(None)] == [
        "a/b",
        "7",
        "a",
    ]


def test_bad_input_is_refused_and_loses_nothing(site):
    saver = HibernateSaver()
    saver.put(on("t"), empty_checkpoint(), {}, {})
    for call in (
        lambda: saver.prune("t", strategy="delete"),
        lambda: saver.prune(["t"], strategy="newest"),
        lambda: saver.get_tuple({"configurable": {}}),
        lambda: saver.get_tuple(on("t" * 2000)),
    ):
        with pytest.raises(hibernate.BadArgument):
            call()
    with pytest.raises(hibernate.NotInAgent):
        asyncio.run(run_graph(delta_graph(5), {}))
    assert len(list(saver.list(on("t")))) == 1
