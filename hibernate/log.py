"""Write log records that all have the same fields, and nothing personal. See docs/reference/telemetry.md."""

import functools
import logging
from contextvars import ContextVar

from hibernate.errors import CodeChanged, OutcomeUnknown, Unavailable, UnreadableState, WrongKey
from hibernate.tracebacks import traceback_text

logger = logging.getLogger("hibernate")

# During a wake, this holds the agent's ref and, once it is known, the agent's name.
about: ContextVar[tuple[str | None, str | None]] = ContextVar("hibernate_log_about", default=(None, None))


def _log(
    level: int, event: str, message: str, *, error: BaseException | None = None, **values: object
) -> None:
    """Log one event.

    `message` may have %(name)s for any of `values`, and for `ref` and `agent`, which default to those of the
    current wake. Passing `error` adds `error` (its type), `problem` (its message, if that is safe to log) and
    `where` (its traceback).
    """
    ref, agent = about.get()
    values = {"ref": ref, "agent": agent if values.get("ref", ref) == ref else None, **values}
    if error is not None:  # The exception itself stays out, since a handler might print or send it.
        values |= {"error": type(error).__name__, "problem": _safe_text(error)}
        if "%(where)s" in message:
            values["where"] = traceback_text(error).rstrip()
    fields = {f"hibernate_{name}": values.get(name) for name in ("ref", "agent", "error", "reason")}
    logger.log(level, message, values, extra={"hibernate_event": event, **fields}, stacklevel=2)


def _safe_text(error: BaseException) -> str:
    """Return the error's message if it cannot be personal, and otherwise only its type.

    The errors listed here speak only of servers, keys and stored objects, but `CodeChanged` may quote the
    user's exceptions.
    """
    is_ours = isinstance(error, Unavailable | WrongKey | UnreadableState | OutcomeUnknown)
    return str(error) if is_ours and not isinstance(error, CodeChanged) else f"{type(error).__name__}."


info = functools.partial(_log, logging.INFO)
warning = functools.partial(_log, logging.WARNING)
error = functools.partial(_log, logging.ERROR)
