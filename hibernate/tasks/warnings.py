"""Tell users, once for each place, when their own code keeps the stack from being saved."""

import functools
import inspect
import os
import sys

from hibernate import log
from hibernate.frames import FRAME
from hibernate.snapshot.modules import is_users_file
from hibernate.tasks.tracker import framework_modules


@functools.cache
def warn_once(where: str, cause: str, remedy: str) -> None:
    """Log, once for each place and cause, that boundaries there go to the journal."""
    log.warning(
        "journal_used",
        "hibernate: at %(place)s, %(cause)s. Boundaries there go to the journal, so a wake runs the plain "
        "code since the last snapshot again. %(remedy)s",
        place=where,
        cause=cause,
        remedy=remedy,
    )


def warn_about_helpers() -> None:
    """Warn about each plain async function of the user's that is on the caller's own stack."""
    helpers, frame = [], sys._getframe()
    while frame := frame.f_back:  # type: ignore[assignment]
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        if module.startswith(tuple(framework_modules)):
            return  # Under an adapter, the journal is used whatever the user's helpers are.
        is_ours = module.startswith("hibernate.") or FRAME in code.co_freevars
        if code.co_flags & inspect.CO_COROUTINE and not is_ours and is_users_file(code.co_filename):
            helpers.append(code)
    for code in helpers:
        warn_once(
            f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}",
            f"`{code.co_qualname}` is a plain async function",
            "Put @hibernate.resumable directly above it.",
        )
