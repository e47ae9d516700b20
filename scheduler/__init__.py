"""Timers, lost leases, expiry, and rebuilding Redis from the store."""

from hibernate.scheduler.loop import scheduling

__all__ = ["scheduling"]
