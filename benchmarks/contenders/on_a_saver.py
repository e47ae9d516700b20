"""One node in a loop, with a plain message channel. Each step is saved before the next begins."""

import contextlib
import time
from typing import Any

from langgraph.graph import START, MessagesState, StateGraph

from benchmarks.contenders.pacing import JOB, PACER


def fetch(state: MessagesState) -> dict[str, Any]:
    steps = len(state["messages"])
    if not PACER.after(steps):
        PACER.report([0])
        time.sleep(3600)
    return {"messages": [PACER.item(steps)]}


def main() -> None:
    with contextlib.ExitStack() as lifetime:
        if JOB.postgres_url:
            from langgraph.checkpoint.postgres import PostgresSaver

            saver = lifetime.enter_context(PostgresSaver.from_conn_string(JOB.postgres_url))
            saver.setup()
        else:
            from hibernate.contrib.langgraph import HibernateSaver

            saver = HibernateSaver()
        builder = (
            StateGraph(MessagesState).add_node(fetch).add_edge(START, "fetch").add_edge("fetch", "fetch")
        )
        graph = builder.compile(checkpointer=saver)
        PACER.start_stopwatch()
        config = {"configurable": {"thread_id": JOB.id}, "recursion_limit": 10**9}
        graph.invoke({"messages": []}, config, durability="sync")


if __name__ == "__main__":
    main()
