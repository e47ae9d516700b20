"""The floor: an empty job on RQ's SimpleWorker, which does not fork. Nothing sleeps, and nothing is saved."""

import os

from redis import Redis
from rq import Queue, SimpleWorker
from rq.serializers import JSONSerializer

from benchmarks.fleet.marking import mark

QUEUE = Queue("empty", connection=Redis.from_url(os.environ["BENCH_SERVER"]), serializer=JSONSerializer)


def empty(number: int) -> None:
    mark("woke", number)
    mark("stepped", number)


class Client:
    senders = 1  # The worker is the slower side.

    def start(self, number: int) -> None:
        pass

    def send(self, number: int) -> None:
        # With no result to keep and no alarm to set, the worker has the least to do.
        QUEUE.enqueue(empty, number, job_id=f"job-{number}", result_ttl=0, job_timeout=-1)

    def is_at_rest(self, number: int) -> bool:
        return QUEUE.fetch_job(f"job-{number}") is None


if __name__ == "__main__":
    worker = SimpleWorker([QUEUE], connection=QUEUE.connection, serializer=JSONSerializer)
    mark("ready")
    worker.work(logging_level="ERROR")
