"""The RQ job, the concurrent worker, and `run`."""

from hibernate.workers.job import wake
from hibernate.workers.local import run
from hibernate.workers.worker import serve

__all__ = ["run", "serve", "wake"]
