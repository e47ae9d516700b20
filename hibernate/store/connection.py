"""Connect to Redis, and turn its failures into one clear error."""

from collections.abc import Iterator
from contextlib import contextmanager

import redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from hibernate.errors import BadSetting, RedisUnavailable


def connect(url: str) -> redis.Redis:
    try:
        # One retry covers a connection that the server closed. Every script is safe to run twice.
        retry = Retry(ConstantBackoff(0.05), 1)
        return redis.Redis.from_url(url, socket_timeout=15, socket_connect_timeout=2, retry=retry)
    except ValueError:
        raise BadSetting(
            "HIBERNATE_REDIS_URL must look like redis://host:6379/0, rediss://... or unix://..."
        ) from None


@contextmanager
def reporting() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise RedisUnavailable(
            f"Cannot use Redis: {str(error).rstrip('.')}. Check that it is running, and HIBERNATE_REDIS_URL."
        ) from error
