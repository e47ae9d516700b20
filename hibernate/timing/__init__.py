"""Cron lines, daily windows and moments, right across clock changes. No I/O."""

from hibernate.timing.cron import Cron
from hibernate.timing.moments import to_datetime, to_milliseconds
from hibernate.timing.window import Span, Window

__all__ = ["Cron", "Span", "Window", "to_datetime", "to_milliseconds"]
