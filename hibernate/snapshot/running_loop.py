"""Save a variable that holds the running event loop, so that it wakes with the loop that runs then.

Only a variable is saved like that. An object that holds a loop is usually bound to it, as a client is.
"""

import asyncio
from contextvars import ContextVar
from typing import Any

# A large snapshot is loaded in a thread, where no loop runs.
loop_to_wake_on: ContextVar[Any] = ContextVar("hibernate_loop_to_wake_on", default=None)


def is_running_loop(value: object) -> bool:
    return value is not None and value is asyncio._get_running_loop()


def fill_with_loop(cell: Any, state: object) -> None:
    cell.cell_contents = loop_to_wake_on.get() or asyncio._get_running_loop()
