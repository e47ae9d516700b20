"""Settings for a stock RQ worker, which takes them with `rq worker -c hibernate.store.rq_config`."""

import pkgutil
from typing import Any

from redis.backoff import ConstantBackoff
from redis.retry import Retry

from hibernate.errors import BadSetting, HibernateError
from hibernate.settings import load_settings
from hibernate.store.redis.connection import connect, reporting
from hibernate.store.redis.handshake import CONNECT_SECONDS
from hibernate.store.redis.sentinels import AskingConnection, AskingTlsConnection
from hibernate.store.redis.url import parse_url

_FAILOVER_SECONDS = 60  # Twice what Sentinel takes by default to notice a dead primary.


def _read() -> tuple[str | None, dict[str, Any] | None]:
    """Check that HIBERNATE_REDIS_URL answers, and return RQ's `REDIS_URL` and `SENTINEL` settings for it."""
    if not (setting := load_settings().redis_url):
        raise BadSetting("HIBERNATE_REDIS_URL is not set, and an RQ worker needs it.")
    url = setting.get_secret_value()
    with reporting(), connect(url) as redis:
        redis.ping()
    parsed = parse_url(url)
    if not parsed.service:
        return url, None
    options = {
        # These connections need no watching threads, which would not survive the fork for each job.
        "connection_class": AskingTlsConnection if parsed.has_tls else AskingConnection,
        "socket_connect_timeout": CONNECT_SECONDS,
        "retry": Retry(ConstantBackoff(1), _FAILOVER_SECONDS),  # RQ quits if Redis fails around a job.
    }
    return None, {
        "INSTANCES": parsed.addresses,
        "MASTER_NAME": parsed.service,
        "CONNECTION_KWARGS": options | parsed.server_options(),
        "SENTINEL_KWARGS": {"socket_timeout": CONNECT_SECONDS, "retry": None, **parsed.sentinel_options()},
    }


try:
    REDIS_URL, SENTINEL = _read()
except HibernateError as error:
    raise SystemExit(f"{type(error).__name__}: {error}") from None  # RQ would print a traceback.

# RQ forks for each job. Using a public name imports the runtime now, so that no job has to.
pkgutil.resolve_name("hibernate:run")
