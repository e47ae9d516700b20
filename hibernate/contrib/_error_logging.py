"""Keep exceptions' messages, which may be personal, out of frameworks' own logging."""

import logging
import sys
from typing import Any

from hibernate.log import about
from hibernate.tracebacks import traceback_text


def withhold_errors(logger_name: str) -> None:
    """Make this logger and its children log only an exception's type and lines while an agent is awake."""
    make_record = logging.getLogRecordFactory()  # A logger's filter would not see its children's records.

    def without_message(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        is_in_wake = about.get()[0] is not None
        if is_in_wake and str(record.name).partition(".")[0] == logger_name and (error := _error_of(record)):
            # All of the text goes, since the message may have been formatted into it.
            record.msg, record.exc_info = "%s logged a %s:\n%s", None
            record.args = logger_name, type(error).__name__, traceback_text(error).rstrip()
        return record

    logging.setLogRecordFactory(without_message)


def _error_of(record: logging.LogRecord) -> Exception | None:
    named = [*(record.exc_info or ()), record.msg, *(record.args or ()), sys.exception()]
    return next((one for one in named if isinstance(one, Exception)), None)
