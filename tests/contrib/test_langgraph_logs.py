"""LangGraph logs the error of a node that it retries."""

import pytest

pytest.importorskip("langgraph")

APP = """
import logging
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy
from hibernate.contrib.langgraph import HibernateSaver, run_graph

logging.getLogger("langgraph").setLevel(logging.INFO)
logging.getLogger("langgraph").addHandler(logging.StreamHandler())

async def flaky(state):
    if first_time("failure"):
        raise ConnectionError("No answer for " + state["messages"][0].text)

builder = StateGraph(MessagesState).add_node(flaky, retry_policy=RetryPolicy(0.01, jitter=False))
graph = builder.add_edge(START, "flaky").compile(checkpointer=HibernateSaver())

@hibernate.agent
async def main(email):
    await run_graph(graph, {"messages": [email]})
"""


def test_a_retried_nodes_error_is_logged_without_its_message(site):
    site.write(APP)
    site.worker()
    site.client.start("main", "ada@example.com").result(timeout=120)
    assert "langgraph logged a ConnectionError" in site.output
    assert "ada@example.com" not in site.output
