"""The scheduler: timers, lost leases, expiry, the attention hook, and rebuilding Redis from the store."""

from hibernate.scheduler.loop import schedule_until_stopped, scheduling

__all__ = ["schedule_until_stopped", "scheduling"]
