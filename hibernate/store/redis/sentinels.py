"""Follow the primary that Redis Sentinel names.

redis-py asks a sentinel only when it connects. But after a planned failover the old primary takes writes for
ten seconds more, and one whose machine has gone closes nothing. So a thread keeps asking each sentinel, and
cuts the connections that lead anywhere else.
"""

import asyncio
import contextlib
import functools
import os
import re
import socket
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import redis
import redis.asyncio
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import Sentinel, SentinelManagedConnection

from hibernate.store.redis.handshake import (
    CONNECT_SECONDS,
    Diagnosed,
    TcpConnection,
    TlsConnection,
    explain,
    run_handshake,
)
from hibernate.store.redis.url import Address, RedisUrl, parse_url

_ASK_SECONDS = 0.2
# Processes hear of a failover at different times. If the first rebuilt the new primary at once, it would
# miss a signal that the last then sent to the old one. So each waits this long before it uses the new one.
_SETTLE_SECONDS = 1
_IDLE_SECONDS = 3  # Longer than a worker's pause between tries, so that the threads last through an outage.
_WAIT_SECONDS = 0.005


class _Answer(NamedTuple):
    """The primary that one sentinel names."""

    epoch: int  # It grows with each failover, so a sentinel that has missed one has a lower epoch.
    address: Address


class _Link(NamedTuple):
    """An open connection to a primary, which another thread can cut."""

    address: Address
    is_open: Callable[[], bool]
    cut: Callable[[], object]


class Sentinels(Sentinel):
    """Tracks the primary, with a thread for each sentinel for as long as any connection needs it."""

    def __init__(self, url: RedisUrl) -> None:
        super().__init__([])  # type: ignore[no-untyped-call]
        self._url = url
        self._reset()
        # A child has none of the threads, and must not cut its parent's connections.
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._asking: set[Address] = set()
        self._answers: dict[Address, _Answer | str] = {}  # A text says what went wrong.
        self._links: list[_Link] = []
        self._primary: Address | None = None
        self._wanted_at = self._usable_at = 0.0

    def discover_master(self, service_name: str) -> Address:
        while not (address := self.primary()):
            time.sleep(_WAIT_SECONDS)
        return address

    def primary(self) -> Address | None:
        """Return the primary's address without blocking, or None if the caller should ask again.

        While no sentinel answers, the last answer stands.
        """
        with self._lock:
            self._start_polling()
            if self._primary is None and len(self._answers) == len(self._asking):
                raise Diagnosed(self._explain())
            return self._primary if self._wanted_at >= self._usable_at else None

    def follow(self, address: Address, *, is_open: Callable[[], bool], cut: Callable[[], object]) -> None:
        """Watch a connection, and call `cut` from another thread once `address` is not the primary's."""
        with self._lock:
            self._links.append(_Link(address, is_open, cut))
            self._start_polling()

    def _start_polling(self) -> None:
        """Start a polling thread for each sentinel that has none."""
        self._wanted_at = time.monotonic()
        for sentinel in set(self._url.addresses) - self._asking:
            threading.Thread(
                target=self._poll, args=[sentinel], name="hibernate-sentinel", daemon=True
            ).start()
            self._asking.add(sentinel)

    def _poll(self, sentinel: Address) -> None:
        with self._client(sentinel) as client:
            while self._record_answer(sentinel, self._ask(client)):
                time.sleep(_ASK_SECONDS)

    def _client(self, sentinel: Address) -> redis.Redis:
        options = self._url.sentinel_options()
        seconds = self._url.options.get("socket_connect_timeout", CONNECT_SECONDS)
        pool = redis.ConnectionPool(
            connection_class=TlsConnection if options.pop("ssl") else redis.Connection,
            host=sentinel[0],
            port=sentinel[1],
            socket_timeout=seconds,
            socket_connect_timeout=seconds,
            retry=Retry(NoBackoff(), 0),
            redis_connect_func=run_handshake,
            **options,
        )
        return redis.Redis.from_pool(pool)

    def _ask(self, client: Any) -> _Answer | str:
        """Ask one sentinel for the primary. Return its answer, or a text that says what went wrong."""
        service = self._url.service
        try:
            epoch = client.sentinel_master(service)["config-epoch"]
            # The reply above names the old primary until every replica has moved. This one does not wait.
            host, port = client.execute_command("SENTINEL GET-MASTER-ADDR-BY-NAME", service)
            return _Answer(int(epoch), (host.decode() if isinstance(host, bytes) else host, int(port)))
        except redis.AuthenticationError:
            return "sentinel_username or sentinel_password in HIBERNATE_REDIS_URL is wrong or missing"
        except Exception as error:  # Callers wait for an answer, so the thread has to give one.
            if "No such master" in str(error):
                return "it has no service of that name. Check the name in HIBERNATE_REDIS_URL"
            if re.search("unknown command ['`]sentinel", str(error).lower()):
                return "it is not a sentinel. Check the port in HIBERNATE_REDIS_URL"
            return explain(error)

    def _record_answer(self, sentinel: Address, answer: _Answer | str) -> bool:
        """Record an answer, and cut the connections to any other server than the primary.

        Return False if nothing needs answers any more, so that the thread ends.
        """
        with self._lock:
            self._answers[sentinel] = answer
            self._choose_primary()
            self._links = [link for link in self._links if link.is_open()]
            for link in self._links:
                if link.address != self._primary:
                    with contextlib.suppress(OSError, RuntimeError):  # Its socket or its loop has closed.
                        link.cut()
            if self._links or time.monotonic() < self._wanted_at + _IDLE_SECONDS:
                return True
            self._asking.remove(sentinel)
            del self._answers[sentinel]
            self._primary = None  # With no thread to watch it, the address would go stale.
            return False

    def _choose_primary(self) -> None:
        if answers := [answer for answer in self._answers.values() if isinstance(answer, _Answer)]:
            newest = max(answers, key=lambda answer: (answer.epoch, answer.address == self._primary))
            if self._primary not in (None, newest.address):
                self._usable_at = time.monotonic() + _SETTLE_SECONDS
            self._primary = newest.address

    def _explain(self) -> str:
        places: dict[str, list[str]] = {}
        for host, port in self._url.addresses:
            problem = re.sub(r"Error -?\d+ connecting to \S+ ", "", str(self._answers[host, port]))
            places.setdefault(problem, []).append(f"{host}:{port}")
        problems = " ".join(f"At {', '.join(where)}: {problem}." for problem, where in places.items())
        return f"no sentinel names the primary of {self._url.service!r}. {problems}"


@functools.cache
def sentinels_for(url: str) -> Sentinels:
    """Return this process's tracker for a URL, so that all its connections change primary together."""
    return Sentinels(parse_url(url))


class AskingConnection(SentinelManagedConnection, TcpConnection):
    """A connection that asks for the primary's address each time that it connects."""

    def _connect(self) -> socket.socket:
        # redis-py asks in connect(), but the retry of a command skips that, and would go to the old address.
        self.host, self.port = self.connection_pool.get_master_address()
        sock: socket.socket = super()._connect()  # type: ignore[no-untyped-call]
        return sock

    def read_response(self, *args: Any, disconnect_on_error: bool | None = True, **options: Any) -> Any:
        """Read a reply, and disconnect on an error as a plain connection does.

        Otherwise an interrupted read would leave its reply for the next command.
        """
        return super().read_response(*args, disconnect_on_error=disconnect_on_error, **options)


class AskingTlsConnection(AskingConnection, TlsConnection):
    pass


class PrimaryConnection(AskingConnection):
    """A connection that is cut as soon as its server stops being the primary."""

    def _connect(self) -> socket.socket:
        opened = super()._connect()
        held = weakref.ref(opened)  # A client that is dropped unclosed must not keep the threads alive.

        def is_open() -> bool:
            return (sock := held()) is not None and sock.fileno() >= 0

        def cut() -> None:
            # Wakes a blocked reader. SSLSocket's own shutdown would take the TLS state from under it.
            if sock := held():
                socket.socket.shutdown(sock, socket.SHUT_RDWR)

        self.connection_pool.sentinel_manager.follow((self.host, self.port), is_open=is_open, cut=cut)
        return opened


class PrimaryTlsConnection(PrimaryConnection, TlsConnection):
    pass


class AsyncPrimaryConnection(redis.asyncio.Connection):
    """An asyncio connection that is cut as soon as its server stops being the primary."""

    def __init__(self, *, sentinels: Sentinels, **options: Any) -> None:
        self._sentinels = sentinels
        super().__init__(**options)

    async def _connect(self) -> None:
        while not (address := self._sentinels.primary()):
            await asyncio.sleep(_WAIT_SECONDS)
        self.host, self.port = address
        await super()._connect()  # type: ignore[no-untyped-call]
        assert self._writer is not None
        loop, transport = asyncio.get_running_loop(), self._writer.transport
        self._sentinels.follow(
            address,
            is_open=lambda: self.is_connected and not loop.is_closed(),
            cut=lambda: loop.call_soon_threadsafe(transport.abort),
        )


class AsyncPrimaryTlsConnection(AsyncPrimaryConnection, redis.asyncio.SSLConnection):
    pass
