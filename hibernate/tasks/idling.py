"""The seam by which the runtime tells an event loop with a virtual clock why a task is suspended."""

import asyncio
import contextlib
from contextlib import AbstractContextManager
from types import FrameType
from typing import Literal

Cause = Literal["poll", "pause", "tasks"]
"""Why a task is suspended.

- "poll": its timer only makes it look at something again, so that timer may fire at any time.
- "pause": it is waiting out a back-off or a grace period.
- "tasks": only the agent's other tasks, or a message, can make it go on.
"""

_UNHEARD = contextlib.nullcontext()


def idling(cause: Cause) -> AbstractContextManager[None]:
    """Say why the current task will be suspended in this block.

    It does nothing unless the running loop has a method of the same name, as the test environment's has.
    """
    listener = getattr(asyncio.get_running_loop(), "idling", None)
    return listener(cause) if listener else _UNHEARD


def is_runtime_frame(frame: FrameType) -> bool:
    """Tell whether a frame runs hibernate's own code, whose locks and events never stand for a socket."""
    return str(frame.f_globals.get("__name__")).startswith("hibernate.")
