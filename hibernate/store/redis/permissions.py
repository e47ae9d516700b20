"""Find out which of the commands, keys and channels that hibernate needs a Redis refuses."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from redis import ResponseError
from redis.exceptions import NoPermissionError
from rq import Queue
from rq.command import PUBSUB_CHANNEL_TEMPLATE
from rq.job import Job
from rq.worker_registration import REDIS_WORKER_KEYS

from hibernate.store.redis.connection import reporting
from hibernate.store.redis.scripts import POPPED_JOBS, Scripts

Command = Sequence[str]


def _by_name(by_count: Mapping[int, str]) -> dict[str, int]:
    return {name: count for count, names in by_count.items() for name in names.split()}


# The commands that take a key, by their fewest arguments. A test compares them with those that are used.
OUR_COMMANDS = _by_name(
    {
        1: "DEL EXISTS GET HGETALL HKEYS LLEN LPOP MGET PERSIST PTTL SCARD SMEMBERS UNLINK ZCARD",
        2: "EXPIRE HDEL HGET HMGET HSTRLEN LINDEX LPUSH PEXPIRE RPUSH SADD SET SISMEMBER SREM XDEL ZREM "
        "ZRANK ZSCORE",
        3: "HINCRBY HSET HSETNX LRANGE LREM LTRIM XRANGE XREVRANGE ZADD ZCOUNT ZLEXCOUNT ZRANGE "
        "ZRANGEBYLEX ZRANGEBYSCORE ZREMRANGEBYSCORE ZREVRANGEBYLEX",
        4: "XADD",
        5: "BLMOVE",
    }
)
# What RQ itself uses beside those, in a stock worker or for an application's job.
RQ_COMMANDS = _by_name(
    {
        0: "UNSUBSCRIBE UNWATCH",
        1: "TTL WATCH XLEN ZPOPMIN",
        2: "BLPOP HEXISTS LPOS RENAME",
        3: "HINCRBYFLOAT ZREMRANGEBYRANK",
        4: "LMOVE",
    }
)

_SCRIPT = "return 1"


def refused_to_us(scripts: Scripts, queue: str) -> list[str]:
    """Return what Redis refuses of all that workers and clients need. Nothing is written."""
    name = secrets.token_hex(8)
    key, channel = f"{scripts.prefix}probe:{name}", f"{scripts.prefix}nudges:{name}"
    other_keys = [
        "hibernate:all:stores",
        POPPED_JOBS + queue,
        Queue.redis_queue_namespace_prefix + queue,
        Queue.redis_queues_keys,
        f"{Job.redis_job_namespace_prefix}{scripts.job_prefix}{name}",
    ]
    sha = scripts.redis.register_script(_SCRIPT).sha
    commands = [["TIME"], ["SCRIPT", "LOAD", _SCRIPT], ["EVALSHA", sha, "0"], ["PUBLISH", channel, ""]]
    return _refused(scripts.redis, commands + _on(key, OUR_COMMANDS), [key, *other_keys], channel)


def refused_to_rq(scripts: Scripts) -> list[str]:
    """Return what Redis refuses of what only RQ's own code needs. Nothing is written."""
    name = secrets.token_hex(8)
    key = Job.redis_job_namespace_prefix + name
    commands = [["EVAL", _SCRIPT, "0"], *_on(key, RQ_COMMANDS)]
    return _refused(scripts.redis, commands, [key, REDIS_WORKER_KEYS], PUBSUB_CHANNEL_TEMPLATE % name)


def _on(key: str, commands: Mapping[str, int]) -> list[list[str]]:
    return [[name, *[key] * count] for name, count in commands.items()]


def _refused(redis: Any, commands: Sequence[Command], keys: Sequence[str], channel: str) -> list[str]:
    """Name each of these commands, keys and channels that Redis refuses."""
    # PERSIST needs the right to read and to write its key.
    with reporting():
        errors = _queue_and_discard(redis, [*commands, *(["PERSIST", key] for key in keys)])
        if errors is None:
            return ["MULTI"]
        refused = [command[0] for command, error in zip(commands, errors, strict=False) if _is_barred(error)]
        for key, error in zip(keys, errors[len(commands) :], strict=True):
            if isinstance(error, NoPermissionError) and not _is_barred(error):
                refused.append(f"the key {key}")
        try:
            redis.pipeline().ping().execute()
        except ResponseError as error:
            if _is_barred(error):  # A full Redis refuses it too.
                refused.append("EXEC")
        try:
            with redis.pubsub() as subscription:
                subscription.subscribe(channel)
                subscription.parse_response()
        except ResponseError as error:
            if _is_barred(error):
                refused.append("SUBSCRIBE")
            elif isinstance(error, NoPermissionError):
                refused.append(f"the channel {channel}")
    return refused


def _queue_and_discard(redis: Any, commands: Sequence[Command]) -> list[ResponseError | None] | None:
    """Return each command's error as it joins a transaction, or None if Redis allows no transaction.

    That is when Redis checks its ACL. The transaction never runs, since its connection is closed.
    """
    connection = redis.connection_pool.get_connection()
    try:
        connection.send_command("MULTI")
        if _read_error(connection):
            return None
        connection.send_packed_command(connection.pack_commands(commands), check_health=False)
        return [_read_error(connection) for _ in commands]
    finally:
        connection.disconnect()
        redis.connection_pool.release(connection)


def _read_error(connection: Any) -> ResponseError | None:
    try:
        connection.read_response()
    except ResponseError as error:
        return error
    return None


def _is_barred(error: ResponseError | None) -> bool:
    """Tell whether the command itself is forbidden or renamed, whatever its key or channel."""
    return "permissions to run" in str(error) or "unknown command" in str(error)
