"""The RQ jobs, the concurrent worker, and `run`."""

from hibernate.workers.jobs import attend, wake  # noqa: F401  Queued jobs name `attend` by this path.

__all__ = ["wake"]
