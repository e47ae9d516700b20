"""Check that Redis and the store behave as hibernate's promises need them to."""

import contextlib
import secrets
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NamedTuple

from redis import Redis, ResponseError

from hibernate.errors import StoreUnavailable, UnsafeSetup
from hibernate.storage.backend import Backend
from hibernate.store.objects.interface import Store
from hibernate.store.redis.connection import reporting
from hibernate.store.redis.permissions import refused_to_rq, refused_to_us
from hibernate.store.redis.scripts import Scripts

_OLDEST_REDIS = (6, 2)  # For BLMOVE, with which RQ takes a job.
_TRIES_IN_A_RACE = 4
_PROBES = "probes"


class Check(NamedTuple):
    """The result of one check, as `hibernate doctor` shows it."""

    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str


def refuse_if_unsafe(backend: Backend) -> None:
    """Raise `UnsafeSetup` if Redis or the store fails a check."""
    checks = list(check_redis(backend.redis))
    if not backend.in_process:
        checks.append(check_redis_permissions(backend.cache.scripts, backend.settings.queue))
    _refuse_if_failed([*checks, check_store(backend.store, racers=3, rounds=2)])


def refuse_unsafe_store(backend: Backend) -> None:
    """Raise `UnsafeSetup` if the store fails its check."""
    _refuse_if_failed([check_store(backend.store, racers=3, rounds=2)])


def _refuse_if_failed(checks: list[Check]) -> None:
    if failed := [check.detail for check in checks if check.status == "failed"]:
        raise UnsafeSetup(f"{' '.join(failed)} See `hibernate doctor`.")


def check_redis(redis: Redis) -> Iterator[Check]:
    """Check Redis's version, mode, eviction policy and persistence."""
    info: dict[str, Any] = {}
    with reporting():
        try:
            info.update(redis.info())
        except ResponseError:  # fakeredis has none, and some providers forbid it.
            yield Check("Redis", "warning", "It does not answer INFO, so its set-up cannot be checked.")
            return
    version = str(info.get("redis_version", ""))
    if version and tuple(int(part) for part in version.split(".")[:2]) < _OLDEST_REDIS:
        yield Check("Redis version", "failed", f"This is Redis {version}. Upgrade it to 6.2 or later.")
    else:
        yield Check("Redis version", "ok" if version else "warning", version or "It does not say.")
    if info.get("cluster_enabled"):
        yield Check("Redis mode", "failed", "Redis is in Cluster mode, which RQ cannot use. Use one primary.")
    elif info.get("role") == "slave":
        yield Check(
            "Redis mode", "failed", "This Redis is a replica. Point HIBERNATE_REDIS_URL at its primary."
        )
    else:
        yield Check("Redis mode", "ok", "One primary.")
    yield _check_eviction(info.get("maxmemory_policy"))
    if info.get("aof_enabled"):
        yield Check("Redis persistence", "ok", "appendonly is on.")
    else:
        advice = "appendonly is off, so a restart repeats reads and plain code since each agent's last flush."
        yield Check("Redis persistence", "warning", advice)


def check_redis_permissions(scripts: Scripts, queue: str) -> Check:
    """Check that Redis allows every command, key and channel that is needed later."""
    name = "Redis permissions"
    remedy = "Give the user in HIBERNATE_REDIS_URL the ACL in docs/reference/servers.md."
    if refused := refused_to_us(scripts, queue):
        return Check(name, "failed", f"Redis refuses {', '.join(refused)}. {remedy}")
    if refused := refused_to_rq(scripts):
        users = "Stock RQ workers and applications' jobs need that."
        return Check(name, "warning", f"Redis refuses {', '.join(refused)}. {users} {remedy}")
    return Check(name, "ok", "It allows every command, key and channel that is needed.")


def _check_eviction(policy: str | None) -> Check:
    name, remedy = "Redis eviction", "Set maxmemory-policy to noeviction."
    if policy == "noeviction":
        return Check(name, "ok", policy)
    if policy is None:
        return Check(name, "warning", f"It does not tell its policy. {remedy}")
    if policy.startswith("volatile"):
        return Check(
            name, "warning", f"{policy} drops only what the store has, but makes wakes cold. {remedy}"
        )
    return Check(name, "failed", f"Redis's policy is {policy}, which can evict leases and timers. {remedy}")


def check_store(store: Store, *, racers: int, rounds: int) -> Check:
    """Check that the store can be listed, and that exactly one of several racing writes succeeds.

    The writes have to race, since a faulty server passes any check that makes one write at a time.
    """
    name, key = "Store", f"{_PROBES}/{secrets.token_hex(8)}"
    remedy = (
        "Two workers could then both act for one agent. Use a store that docs/reference/servers.md lists."
    )
    start = threading.Barrier(racers)

    def write(replacing: str | None) -> str | None:
        data = secrets.token_bytes(16)
        start.wait()
        for _ in range(_TRIES_IN_A_RACE - 1):
            with contextlib.suppress(StoreUnavailable):  # S3 may tell all racers to try again.
                return store.put(key, data, replacing=replacing)
        return store.put(key, data, replacing=replacing)

    next(store.children(_PROBES), None)  # Listing is a permission of its own, and a rebuild needs it.
    try:
        with ThreadPoolExecutor(racers) as threads:
            for number in range(rounds):
                current = store.get(key)
                winners = list(filter(None, threads.map(write, [current.etag if current else None] * racers)))
                if len(winners) != 1:
                    found = f"{len(winners)} of {racers} racing conditional writes to the store succeeded."
                    return Check(name, "failed", f"{found} {remedy}")
                if number % 2:  # Creating is raced as often as replacing.
                    store.delete(key)
    finally:
        store.delete(key)
    return Check(name, "ok", f"{racers} racing conditional writes had one winner, {rounds} times.")


def check_store_history(store: Store) -> Check:
    """Check that old versions can be listed and, if the store keeps any, deleted."""
    name, key = "Store permissions", f"{_PROBES}/{secrets.token_hex(8)}"
    store.put(key, secrets.token_bytes(16), replacing=None)
    store.delete(key)
    try:
        store.delete_history(f"{_PROBES}/")
    except StoreUnavailable as error:
        needs = (
            "Erasing, expiry and key rotation will fail, since old versions cannot be listed or deleted. "
            "On S3 they need s3:ListBucketVersions and s3:DeleteObjectVersion, and no object lock."
        )
        return Check(name, "warning", f"{needs} {error}")
    return Check(name, "ok", "Old versions can be removed, as erasing needs.")
