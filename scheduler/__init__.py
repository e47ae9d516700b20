"""Timers, lost leases, and rebuilding Redis from the store."""

from hibernate.scheduler.loop import scheduling

__all__ = ["scheduling"]
