"""Handle the jobs that an application puts on a worker's queue.

A `wake` job is run, and recorded as RQ would record it. Any other job is refused.
"""

import contextlib
import functools
import re

from rq import Queue, SimpleWorker
from rq.exceptions import DeserializationError, NoSuchJobError
from rq.job import Job, JobStatus
from rq.serializers import JSONSerializer
from rq.timeouts import TimerDeathPenalty

from hibernate import log
from hibernate.errors import NewerFormat, RedisUnavailable, StoreUnavailable, Unavailable, WrongKey
from hibernate.storage.backend import Backend
from hibernate.store.redis.connection import connect, reporting
from hibernate.store.redis.scripts import JOB
from hibernate.workers.jobs import Delivery, deliver, delivered

_WAKE = ("hibernate.workers.wake", "hibernate.workers.jobs.wake")
_REFUSAL = (
    "Job %(job)s on queue %(queue)s is now in RQ's failed jobs: "
    "`hibernate worker` runs only hibernate.workers.wake, from a queue with serializer=JSONSerializer, "
    "and with no callbacks or webhooks."
)


class _Recorder(SimpleWorker):
    """An RQ worker that is used only to record a job's start and result in RQ's registries."""

    death_penalty_class = TimerDeathPenalty  # The usual one works only in the main thread.

    def procline(self, message: str) -> None:
        """Leave the process's title alone."""


class ApplicationJobs:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def run(self, queue: str, id: str) -> bool:
        """Handle one job, and return False if it is to be tried again.

        It blocks, so that other jobs wait on the queue and not in this process.
        """
        try:
            with reporting(), contextlib.suppress(NoSuchJobError):
                self._run(queue, id)
        except RedisUnavailable:
            raise
        except (StoreUnavailable, NewerFormat, WrongKey) as error:
            log.warning("outage", "%(problem)s Job %(job)s will be tried again.", job=_shown(id), error=error)
            return False
        except Exception as error:
            log.error(
                "job_failed",
                "Job %(job)s on queue %(queue)s could not be run: %(error)s",
                job=_shown(id),
                queue=queue,
                error=error,
            )
        return True

    def close(self) -> None:
        if "_recorder" in vars(self):
            with contextlib.suppress(RedisUnavailable), reporting():
                self._recorder.register_death()  # type: ignore[no-untyped-call]

    @functools.cached_property
    def _recorder(self) -> _Recorder:
        # It gets a connection of its own, since RQ changes the timeouts of the one that it is given.
        redis = connect(self._backend.redis_url) if self._backend.redis_url else self._backend.redis
        return _Recorder([], connection=redis, serializer=JSONSerializer, prepare_for_work=False)

    def _run(self, name: str, id: str) -> None:
        redis = self._backend.redis
        queue = Queue(name, connection=redis, serializer=JSONSerializer)
        job = Job.fetch(id, connection=redis, serializer=JSONSerializer)
        if _function(job) in _WAKE and not _has_callbacks(job):
            if not (job.is_finished or job.is_failed):  # A worker may have died just after running it.
                delivered.set(self._deliver(job))
                self._recorder.execute_job(job, queue)
        elif _function(job) == JOB:  # This is another installation's, whose scheduler enqueues it again.
            job.delete(remove_from_queue=False)
        else:
            log.error("job_refused", _REFUSAL, job=_shown(id), queue=name)
            with redis.pipeline() as pipeline:
                job.set_status(JobStatus.FAILED, pipeline=pipeline)
                queue.failed_job_registry.add(job, ttl=job.failure_ttl, pipeline=pipeline)
                pipeline.execute()

    def _deliver(self, job: Job) -> Delivery:
        """Do the job's work before RQ sees it, since RQ would fail the job for an outage."""
        # An application may use an id again, but a job that goes back to its queue keeps its time.
        run_key = f"job {job.id:.900} {job.enqueued_at or job.created_at}"
        try:
            deliver(self._backend, run_key, *job.args, **job.kwargs)
        except (Unavailable, NewerFormat, WrongKey):
            raise
        except Exception as error:
            return Delivery(error)
        return Delivery(None)


def _shown(id: str) -> str:
    """Return a job's id for a log if it is a UUID, as RQ's own are. Any other id may be personal."""
    return id if re.fullmatch("[0-9a-f-]{32,36}", id) else "(with an id of the application's)"


def _function(job: Job) -> object:
    """Return the name of the job's function, or None if it is a method or the job cannot be read."""
    try:
        return None if job.instance is not None else job.func_name
    except DeserializationError:
        return None


def _has_callbacks(job: Job) -> bool:
    """Tell whether the job has callbacks or webhooks.

    Such a job is refused, since whoever can write to Redis must not be able to choose what a worker runs.
    """
    fields = job.to_dict(include_meta=False, include_result=False)
    return any(value for name, value in fields.items() if name.endswith(("callback_name", "webhooks")))
