"""Connect to Redis, and turn its failures into one clear error."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
import redis.asyncio
from redis.backoff import ConstantBackoff
from redis.exceptions import OutOfMemoryError
from redis.retry import Retry

from hibernate.errors import BadSetting, RedisFull, RedisUnavailable

REPLY_SECONDS = 15
_CONNECT_SECONDS = 2


def connect(url: str) -> redis.Redis:
    try:
        # One retry covers a connection that the server closed. Every script is safe to run twice.
        # After a failover, the same address may lead a new connection to the new primary.
        retry = Retry(
            ConstantBackoff(0.05), 1, (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError)
        )
        return redis.Redis.from_url(
            url, socket_timeout=REPLY_SECONDS, socket_connect_timeout=_CONNECT_SECONDS, retry=retry
        )
    except ValueError:
        raise BadSetting(
            "HIBERNATE_REDIS_URL must look like redis://host:6379/0, rediss://... or unix://..."
        ) from None


def async_connection(url: str) -> Any:
    """With no timeout of its own, since it waits for replies for as long as it is open."""
    pool = redis.asyncio.ConnectionPool.from_url(url, socket_connect_timeout=_CONNECT_SECONDS)
    pool.connection_kwargs.update(socket_timeout=None, health_check_interval=0)
    return pool.connection_class(**pool.connection_kwargs)


def unavailable(error: Exception) -> RedisUnavailable:
    if isinstance(error, OutOfMemoryError) or "maxmemory" in str(error):
        return RedisFull("Redis is full, and refuses writes. Raise its maxmemory, or free some.")
    cause = str(error).rstrip(".") or type(error).__name__
    return RedisUnavailable(f"Cannot use Redis: {cause}. Check that it is running, and HIBERNATE_REDIS_URL.")


@contextmanager
def reporting() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise unavailable(error) from error
