"""A LangGraph graph in an agent: its interrupt becomes a hibernated wait, and its refund happens once.

The model is scripted, so this needs no service. Here:

    hibernate worker langgraph_refunds
    hibernate start dispute '"Please refund order 1042."' --id ticket-1
    hibernate status ticket-1
    hibernate signal ticket-1 approval true
    hibernate inspect thread/ticket-1
"""

from datetime import timedelta
from typing import Any

from langchain_core.language_models import FakeListChatModel
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import interrupt

import hibernate
from hibernate.contrib.langgraph import HibernateSaver, run_graph

model = FakeListChatModel(responses=["1042"])


@hibernate.tool
def refund(order: str) -> str:
    print(f"Refunding order {order}.", flush=True)
    return f"Order {order} is refunded."


async def find_order(state: MessagesState) -> dict[str, Any]:
    return {"messages": [await model.ainvoke(state["messages"])]}


async def settle(state: MessagesState) -> dict[str, Any]:
    order = state["messages"][-1].text
    answer = await refund(order) if interrupt(f"Refund order {order}?") else "The refund was declined."
    return {"messages": [("assistant", answer)]}


builder = StateGraph(MessagesState).add_sequence([find_order, settle])
graph = builder.add_edge(START, "find_order").add_edge("settle", END).compile(checkpointer=HibernateSaver())


async def ask_a_person(question: str) -> bool:
    hibernate.emit("question", question)
    try:
        return bool(await hibernate.receive("approval", timeout=timedelta(days=14)))
    except TimeoutError:
        return False


@hibernate.agent
async def dispute(complaint: str) -> str:
    state = await run_graph(graph, {"messages": [complaint]}, on_interrupt=ask_a_person)
    return str(state["messages"][-1].text)
