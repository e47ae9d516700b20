"""Give ids of their own to the interrupts of tasks that a node has started, as with `gather`.

LangGraph hands out a node's answers in the order in which it comes to `interrupt()`, which may change.
"""

import dataclasses
import functools
import sys
from contextvars import ContextVar
from typing import Any

import langgraph.config
from langgraph.types import interrupt

from hibernate.contrib._extras import private
from hibernate.contrib._langgraph.run import run_of_task, task_part
from hibernate.contrib._langgraph.tools import in_own_namespace, name_of_call
from hibernate.tasks.paths import current_path

# The answers as they were when the turn began. A task that an earlier turn left running must not get a later
# answer.
answers_of_turn: ContextVar[dict[str, Any]] = ContextVar("hibernate_graph_answers")

_get_config = private(langgraph.config, "get_config")
_NODES_OWN = ("", "thread#1")  # Where an `async def` node runs, and where a `def` does.


@functools.wraps(_get_config)
def _config_for_caller() -> Any:
    """Return the current config, with its own namespace if a node's inner task calls `interrupt()`."""
    config = _get_config()
    if sys._getframe(1).f_code is not interrupt.__code__ or not (run := run_of_task()):
        return config
    path = current_path()
    place = path.within(task_part(run.key)) if path else ""
    if place in _NODES_OWN:
        return config
    name = name_of_call(run, "interrupt", place)
    with in_own_namespace(dataclasses.replace(run, answers=answers_of_turn.get()), config, name) as own:
        return own


def install() -> None:
    langgraph.config.get_config = _config_for_caller  # `interrupt()` imports it at each call.
