"""The RQ jobs, the concurrent worker, and `run`."""

from hibernate.workers.jobs import attend as attend  # RQ finds our own job here. Not for users.
from hibernate.workers.jobs import wake

__all__ = ["wake"]
