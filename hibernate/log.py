"""Every log record has the same fields, and nothing personal. See docs/reference/telemetry.md."""

import functools
import logging
from contextvars import ContextVar

from hibernate.errors import CodeChanged, OutcomeUnknown, Unavailable, UnreadableState, WrongKey
from hibernate.tracebacks import traceback_text

logger = logging.getLogger("hibernate")

# In a wake: the agent's ref and, once that is known, its name.
about: ContextVar[tuple[str | None, str | None]] = ContextVar("hibernate_log_about", default=(None, None))


def _log(
    level: int, event: str, message: str, *, error: BaseException | None = None, **values: object
) -> None:
    """`message` has %(name)s for any of `values`, and for `ref` and `agent`, which default to the wake's.

    An `error` gives `error` (its type), `problem` (its message, if that is safe) and `where`.
    """
    ref, agent = about.get()
    values = {"ref": ref, "agent": agent if values.get("ref", ref) == ref else None, **values}
    if error is not None:  # Never the exception itself, which a handler might print or send.
        values |= {"error": type(error).__name__, "problem": _safe_text(error)}
        if "%(where)s" in message:
            values["where"] = traceback_text(error).rstrip()
    fields = {f"hibernate_{name}": values.get(name) for name in ("ref", "agent", "error", "reason")}
    logger.log(level, message, values, extra={"hibernate_event": event, **fields}, stacklevel=2)


def _safe_text(error: BaseException) -> str:
    """These speak only of servers, keys and stored objects. `CodeChanged` may quote the user's exceptions."""
    is_ours = isinstance(error, Unavailable | WrongKey | UnreadableState | OutcomeUnknown)
    return str(error) if is_ours and not isinstance(error, CodeChanged) else f"{type(error).__name__}."


info = functools.partial(_log, logging.INFO)
warning = functools.partial(_log, logging.WARNING)
error = functools.partial(_log, logging.ERROR)
