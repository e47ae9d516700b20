"""One node in a loop, with a DeltaChannel. The job's option is its snapshot frequency."""

import time
from collections.abc import Sequence
from typing import Annotated, Any, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, StateGraph

from benchmarks.contenders.pacing import JOB, PACER


def extended(items: list[Any], writes: Sequence[list[Any]]) -> list[Any]:
    return [*items, *(item for write in writes for item in write)]


class State(TypedDict):
    items: Annotated[list[Any], DeltaChannel(extended, snapshot_frequency=int(JOB.option))]


is_first = True


def fetch(state: State) -> State:
    global is_first
    steps, skips, is_first = len(state["items"]), is_first and JOB.resumes, False
    if not skips and not PACER.after(steps):
        PACER.report([0])
        time.sleep(3600)
    return {"items": [PACER.item(steps)]}


def main() -> None:
    with PostgresSaver.from_conn_string(JOB.postgres_url) as saver:
        saver.setup()
        builder = StateGraph(State).add_node(fetch).add_edge(START, "fetch").add_edge("fetch", "fetch")
        graph = builder.compile(checkpointer=saver)
        PACER.start_stopwatch()
        config = {"configurable": {"thread_id": JOB.id}, "recursion_limit": 10**9}
        graph.invoke(None if JOB.resumes else {"items": []}, config, durability="sync")


if __name__ == "__main__":
    main()
