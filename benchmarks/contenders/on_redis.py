"""The whole state as one compressed blob, or the floor: a bare append of each new item."""

import pickle

import redis

from benchmarks.contenders.pacing import JOB, PACER
from hibernate.snapshot.compression import zstd


def step(server: redis.Redis, items: list[object]) -> None:
    items.append(PACER.item(len(items)))
    if JOB.option == "floor":
        server.rpush(JOB.id, pickle.dumps(items[-1]))
    elif PACER.is_timing(len(items)):  # The blobs before these would only be overwritten.
        server.set(JOB.id, zstd.compress(pickle.dumps(items, protocol=5), level=1))


def main() -> None:
    server, items = redis.Redis.from_url(JOB.redis_url), []
    server.ping()
    if JOB.resumes:
        PACER.start_stopwatch()
        items = pickle.loads(zstd.decompress(server.get(JOB.id)))
        step(server, items)
    while PACER.after(len(items)):
        step(server, items)
    PACER.report([0])


if __name__ == "__main__":
    main()
