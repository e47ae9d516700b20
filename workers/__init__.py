"""The RQ jobs, the concurrent worker, and `run`."""

from hibernate.workers.jobs import attend, wake
from hibernate.workers.local import run
from hibernate.workers.worker import serve

__all__ = ["attend", "run", "serve", "wake"]
