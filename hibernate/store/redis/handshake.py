"""Open one connection to Redis or a sentinel, and explain any failure."""

import re
import socket
from typing import Any

import redis
from redis.connection import AbstractConnection
from redis.exceptions import NoPermissionError

from hibernate.store.redis.url import ENCODING

CONNECT_SECONDS = 2


class Diagnosed(redis.ConnectionError):
    """A connection error whose text already gives the cause and the remedy."""


def is_from_replica(error: Exception) -> bool:
    """Tell whether a server refused a command because it is a replica, as an old primary becomes."""
    # Redis 6.2 wraps a script's error in one of its own, so that redis-py does not know it.
    return isinstance(error, redis.ReadOnlyError) or any(
        words in str(error) for words in ("-READONLY ", "Link with MASTER is down")
    )


class _ServerConnection(AbstractConnection):
    """A connection that raises `ReadOnlyError` for each way in which a replica refuses a command."""

    def read_response(self, *args: Any, **options: Any) -> Any:
        try:
            return super().read_response(*args, **options)
        except redis.ResponseError as error:
            if is_from_replica(error):
                raise redis.ReadOnlyError(str(error)) from None
            raise


class TcpConnection(_ServerConnection, redis.Connection):
    pass


class UnixConnection(_ServerConnection, redis.UnixDomainSocketConnection):
    pass


class TlsConnection(TcpConnection, redis.SSLConnection):
    """A TLS connection that fails quickly, and says why, if the port has no TLS."""

    def _wrap_socket_with_ssl(self, sock: socket.socket) -> Any:
        # A port without TLS may never answer, and redis-py would wait as long as for a reply.
        sock.settimeout(self.socket_connect_timeout)
        try:
            wrapped = super()._wrap_socket_with_ssl(sock)  # type: ignore[no-untyped-call]
        except OSError as error:
            if not isinstance(error, TimeoutError) and "WRONG_VERSION_NUMBER" not in str(error):
                raise
            raise Diagnosed(
                f"{self.host}:{self.port} did not answer the TLS handshake. "
                "If that port has no TLS, HIBERNATE_REDIS_URL needs redis, not rediss"
            ) from None
        wrapped.settimeout(self.socket_timeout)
        return wrapped


def run_handshake(connection: Any) -> None:
    """Send redis-py's own first commands, and diagnose a failure.

    Only at this point does a closed connection suggest a wrong set-up.
    """
    try:
        connection.on_connect()
    except redis.ResponseError as error:
        raise Diagnosed(explain(error)) from None  # The reply may quote the password.
    except redis.ConnectionError as error:
        if type(error) is not redis.ConnectionError or not hasattr(connection, "port"):
            raise
        if "max number of clients" in str(error):
            raise
        remedy = (
            "If it wants a client certificate, give ssl_certfile and ssl_keyfile that it trusts"
            if isinstance(connection, redis.SSLConnection)
            else "If that port has TLS, use rediss instead of redis"
        )
        raise Diagnosed(
            f"{connection.host}:{connection.port} closed the connection at once. "
            f"{remedy} in HIBERNATE_REDIS_URL"
        ) from error


def run_server_handshake(connection: Any) -> None:
    """Open a connection to a server, and refuse a sentinel.

    A sentinel answers PING and INFO, so it would pass for a server until the first script.
    """
    run_handshake(connection)
    hello = getattr(connection, "handshake_metadata", None)
    if isinstance(hello, dict) and hello.get(b"mode") == b"sentinel":
        raise Diagnosed("that is a sentinel, so HIBERNATE_REDIS_URL needs redis+sentinel://host:port/service")


def explain(error: Exception) -> str:
    """Return the cause of a Redis error and its remedy, on one line."""
    # An unknown command comes back with its arguments, and those of HELLO include the password.
    cause = " ".join(str(error).partition(", with args beginning")[0].split()).rstrip(".")
    if isinstance(error, Diagnosed):
        return cause
    if isinstance(error, redis.AuthenticationError):
        return f"the user or password in HIBERNATE_REDIS_URL is wrong or missing. {ENCODING}"
    if is_from_replica(error):
        return "it is a replica. Unless a failover is under way, point HIBERNATE_REDIS_URL at its primary"
    if isinstance(error, NoPermissionError) or "ACL failure" in cause:
        return f"{cause}. Allow it in the ACL of the user in HIBERNATE_REDIS_URL"
    if found := re.search(r"certificate verify failed: (.*?)\.? \(_ssl", cause):
        remedy = (
            "Use a host that it names, or set ssl_check_hostname=false"
            if "mismatch" in found[1]
            else "Renew it if it has expired, or give its CA's file as ssl_ca_certs"
        )
        return f"its TLS certificate is not trusted ({found[1]}). {remedy} in HIBERNATE_REDIS_URL"
    return f"{cause or type(error).__name__}. Check that it is running, and HIBERNATE_REDIS_URL"
