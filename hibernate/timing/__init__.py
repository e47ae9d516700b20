"""Cron lines, daily windows, back-off and datetimes, correct across clock changes. Nothing here does I/O."""

from hibernate.timing.cron import Cron
from hibernate.timing.moments import to_datetime, to_milliseconds
from hibernate.timing.window import Span, Window

__all__ = ["Cron", "Span", "Window", "to_datetime", "to_milliseconds"]
