"""A long thread and a session with exact values. Their stored state refers to this code: only add to it."""

import operator
from datetime import date
from typing import Annotated, TypedDict

from google.adk.events import Event, EventActions
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

import hibernate
from hibernate.contrib.adk import HibernateSessionService
from hibernate.contrib.langgraph import HibernateSaver, run_graph

EXACT = (date(2027, 1, 2), {1, 2})
PAGES = 20  # Each fills a segment of the log, so it has a branch.
SESSION = {"app_name": "shop", "user_id": "ada", "session_id": "visit"}


class State(TypedDict):
    exact: tuple
    pages: Annotated[list, operator.add]
    answers: Annotated[list, operator.add]


def page(number):
    return bytes([number]) * 33_000


def write(state):
    return {"pages": [page(len(state["pages"]))]}


def after_writing(state):
    return "write" if len(state["pages"]) < PAGES else ["legal", "finance"]


@tool
def file_copy(team: str) -> str:
    """A plain tool."""
    with open("ledger", "a") as file:
        print(f"filed {team}", file=file)
    return team


async def legal(state):
    return {"answers": [(await file_copy.ainvoke({"team": "legal"}), interrupt("legal"))]}


async def finance(state):
    return {"answers": [("finance", interrupt("finance"))]}


builder = StateGraph(State).add_node(write).add_node(legal).add_node(finance).add_edge(START, "write")
graph = builder.add_conditional_edges("write", after_writing).compile(checkpointer=HibernateSaver())


@hibernate.agent
async def contract():
    state = await run_graph(graph, {"exact": EXACT}, {"recursion_limit": 100})
    return state["exact"], state["pages"] == list(map(page, range(PAGES))), sorted(state["answers"])


@tool
async def countersign(team: str) -> str:
    """A plain tool that waits, after a hibernate tool."""
    return await draft(team) + await hibernate.receive("go")


@hibernate.tool
def draft(team):
    with open("ledger", "a") as file:
        print(f"drafted {team}", file=file)
    return f"{team}: "


async def sign(state):
    return {"answers": [await countersign.ainvoke({"team": "legal"})]}


signing = StateGraph(State).add_node(sign).add_edge(START, "sign").compile(checkpointer=HibernateSaver())


@hibernate.agent
async def signature():
    return (await run_graph(signing, {"exact": EXACT}))["answers"]


@hibernate.tool
async def add_event(delta):
    service = HibernateSessionService()
    session = await service.get_session(**SESSION) or await service.create_session(**SESSION)
    await service.append_event(session, Event(author="clerk", actions=EventActions(state_delta=delta)))
    session = await service.get_session(**SESSION)
    return len(session.events), dict(session.state)


@hibernate.agent
async def visit():
    await add_event({"own": EXACT, "user:seen": EXACT, "app:opened": EXACT})
    return await add_event({"last": await hibernate.receive("go")})
