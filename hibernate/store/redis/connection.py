"""Connect to Redis, and turn its failures into one clear error."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
import redis.asyncio
from redis.backoff import ConstantBackoff
from redis.exceptions import OutOfMemoryError
from redis.retry import Retry

from hibernate.errors import RedisFull, RedisUnavailable
from hibernate.store.redis import sentinels
from hibernate.store.redis.handshake import (
    CONNECT_SECONDS,
    TcpConnection,
    TlsConnection,
    UnixConnection,
    explain,
    run_server_handshake,
)
from hibernate.store.redis.pools import WaitingPool, WaitingSentinelPool
from hibernate.store.redis.url import check_tls_files, parse_url

REPLY_SECONDS = 15

# For each scheme, the class of the pool's connections and that of the connection for commits.
_CLASSES: dict[str, tuple[Any, Any]] = {
    "redis": (TcpConnection, redis.asyncio.Connection),
    "rediss": (TlsConnection, redis.asyncio.SSLConnection),
    "unix": (UnixConnection, redis.asyncio.UnixDomainSocketConnection),
    "redis+sentinel": (sentinels.PrimaryConnection, sentinels.AsyncPrimaryConnection),
    "rediss+sentinel": (sentinels.PrimaryTlsConnection, sentinels.AsyncPrimaryTlsConnection),
}


def connect(url: str) -> redis.Redis:
    """Return a blocking client for a Redis URL, with hibernate's timeouts and retries."""
    parsed = parse_url(url)
    check_tls_files(parsed)
    # One retry covers a connection that the server closed. Every script is safe to run twice.
    # After a failover, the same address may lead a new connection to the new primary.
    retry = Retry(ConstantBackoff(0.05), 1, (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError))
    options = {
        "connection_class": _CLASSES[parsed.scheme][0],
        "socket_timeout": REPLY_SECONDS,
        "socket_connect_timeout": CONNECT_SECONDS,
        "retry": retry,
        "redis_connect_func": run_server_handshake,
        **parsed.server_options(),
    }
    if parsed.service:
        manager: Any = sentinels.sentinels_for(url)
        primary: redis.Redis = manager.master_for(
            parsed.service, connection_pool_class=WaitingSentinelPool, **options
        )
        return primary
    return redis.Redis.from_pool(WaitingPool(**options))


def shorten_timeouts(client: redis.Redis, seconds: float) -> None:
    """Make a client give up sooner on a Redis that does not answer."""
    pool = client.connection_pool
    options = pool.connection_kwargs
    options["socket_timeout"] = min(seconds, options["socket_timeout"])
    pool.disconnect(inuse_connections=False)
    pool.reset()  # Its old connections would keep their timeout.


def async_connection(url: str) -> Any:
    """Return an asyncio connection, with no timeout since it waits for replies while it is open."""
    parsed = parse_url(url)
    options = {"socket_connect_timeout": CONNECT_SECONDS, **parsed.server_options()}
    options.update(socket_timeout=None, health_check_interval=0)
    options.pop("max_connections", None)
    if parsed.service:
        options["sentinels"] = sentinels.sentinels_for(url)
    return _CLASSES[parsed.scheme][1](**options)


def unavailable(error: Exception) -> RedisUnavailable:
    """Return the hibernate error for a failure of Redis, with its cause and remedy."""
    if isinstance(error, OutOfMemoryError) or "maxmemory" in str(error):
        return RedisFull("Redis is full, and refuses writes. Raise its maxmemory, or free some.")
    return RedisUnavailable(f"Cannot use Redis: {explain(error)}.")


@contextmanager
def reporting() -> Iterator[None]:
    """Turn redis-py's errors in the block into `RedisUnavailable`."""
    try:
        yield
    except redis.RedisError as error:
        raise unavailable(error) from error
