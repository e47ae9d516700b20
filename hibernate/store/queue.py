"""Wakes as RQ jobs. A job says only "look at this agent", so a lost or doubled one is harmless."""

import logging
import time
from collections.abc import Iterable

from redis import Redis
from rq import Queue
from rq.exceptions import DequeueTimeout, DeserializationError
from rq.job import Job, JobStatus
from rq.serializers import JSONSerializer

from hibernate.store.connection import reporting

JOB = "hibernate.workers.wake"

log = logging.getLogger("hibernate")


class WakeQueues:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._queues: dict[str, Queue] = {}

    def enqueue(self, queue: str, refs: Iterable[str]) -> None:
        jobs = [Queue.prepare_data(JOB, (ref,), timeout=-1, result_ttl=0, failure_ttl=3600) for ref in refs]
        with reporting():
            self._queue(queue).enqueue_many(jobs)

    def take(self, queue: str) -> str | None:
        """The agent that the next job names. Waits up to a second for one."""
        source = self._queue(queue)
        with reporting():
            try:
                taken = Queue.dequeue_any([source], 1, self._redis, serializer=JSONSerializer)
            except DequeueTimeout:
                time.sleep(0.02)  # fakeredis answers at once instead of blocking.
                return None
            if taken is None:
                return None
            job = taken[0]
            ref = _ref(job)
            with self._redis.pipeline() as pipeline:
                pipeline.lrem(source.intermediate_queue_key, 1, job.id)
                if ref:
                    pipeline.delete(job.key)
                else:
                    log.error(
                        "Job %s on queue %s is not a wake; it is now in RQ's failed jobs.", job.id, queue
                    )
                    job.set_status(JobStatus.FAILED, pipeline=pipeline)
                    source.failed_job_registry.add(job, pipeline=pipeline)
                pipeline.execute()
            return ref

    def _queue(self, name: str) -> Queue:
        if name not in self._queues:
            self._queues[name] = Queue(name, connection=self._redis, serializer=JSONSerializer)
        return self._queues[name]


def _ref(job: Job) -> str | None:
    try:
        match job.func_name, job.args:
            case str(function), [str(ref)] if function == JOB:
                return ref
    except DeserializationError:
        pass
    return None
