"""A graph stopped at `interrupt`. LangGraph has no worker: the client runs the graph in its own process.

So a signal is timed from `invoke(Command(resume=...))` to the line after `interrupt`, with no hop between
processes.
"""

import os
import threading
from typing import Any, TypedDict

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from psycopg.rows import dict_row

from benchmarks.fleet.marking import mark


class State(TypedDict):
    number: int


def wait_and_step(state: State) -> State:
    """Wait and take the durable step in one node, since a node for each would cost another checkpoint."""
    interrupt("go")
    mark("woke", state["number"])
    mark("stepped", state["number"])
    return state


def _connect() -> PostgresSaver:
    url = os.environ["BENCH_SERVER"]
    return PostgresSaver(psycopg.connect(url, autocommit=True, prepare_threshold=0, row_factory=dict_row))


class Client:
    senders = 2  # It is bound by Python: more threads, or the async saver, are no faster.

    def __init__(self) -> None:
        _connect().setup()
        self._local = threading.local()
        self._is_waiting: dict[int, bool] = {}

    def start(self, number: int) -> None:
        self._invoke(number, {"number": number})

    def send(self, number: int) -> None:
        self._invoke(number, Command(resume="go"))

    def is_at_rest(self, number: int) -> bool:
        return self._is_waiting[number]

    def _invoke(self, number: int, given: Any) -> None:
        if not hasattr(self._local, "graph"):  # A saver each, since a saver's lock lets one query through.
            builder = StateGraph(State).add_node("sleeper", wait_and_step)
            builder.add_edge(START, "sleeper").add_edge("sleeper", "sleeper")
            self._local.graph = builder.compile(checkpointer=_connect())
        config = {"configurable": {"thread_id": f"agent-{number}"}}
        result = self._local.graph.invoke(given, config, durability="sync")
        self._is_waiting[number] = "__interrupt__" in result
