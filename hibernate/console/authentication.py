"""Find the caller behind a bearer token or a login's cookie, and slow down those who send bad tokens."""

import asyncio
import base64
import contextlib
import json
import secrets
import threading
import time
from typing import NamedTuple

from starlette.concurrency import run_in_threadpool

from hibernate.console.access import Caller
from hibernate.console.problems import Problem
from hibernate.control.tokens import has_expired, hash_of, read_tokens
from hibernate.errors import CorruptState, RedisUnavailable, StoreUnavailable, UnreadableState
from hibernate.keys.installation import INSTALLATION
from hibernate.keys.keyring import open_with_any
from hibernate.storage.backend import Backend
from hibernate.storage.records.audit import this_user

_FREE_FAILURES, _FORGIVEN_SECONDS, _MOST_ADDRESSES = 3, 60, 10_000
_FIRST_DELAY_SECONDS, _LONGEST_DELAY_SECONDS, _LONGEST_LINE_SECONDS = 0.1, 2, 10


class Login(NamedTuple):
    """What a cookie holds, sealed."""

    id: str
    token_hash: str  # Empty if it came from the terminal's link.
    expires_at: float

    @property
    def seconds_left(self) -> float:
        return self.expires_at - time.time()


class Authentication:
    """One console's view of the tokens and logins. It reads the tokens anew for every request."""

    def __init__(self, backend: Backend, login_seconds: float) -> None:
        self._backend, self._login_seconds = backend, login_seconds
        self._link_code: str | None = None
        self._link_login: str | None = None
        self._lock = threading.Lock()
        self._logged_out: set[str] = set()  # In case Redis is down, or loses them.
        self._failures: dict[str, tuple[int, float]] = {}  # By address: a count, and when the last ends.

    async def caller_with(self, token: str, address: str) -> Caller:
        """Return a token's caller. A good token is never slowed, so bad ones cannot lock anyone out."""
        if caller := await run_in_threadpool(self.current, hash_of(token)):
            return caller
        await self.slow_down(address)
        raise Problem(401, "This token is not known, has expired or was revoked.")

    def current(self, token_hash: str) -> Caller | None:
        """Return the caller with this token, unless it is no longer valid. This blocks."""
        try:
            token = read_tokens(self._backend).get(token_hash)
        except UnreadableState as error:
            raise StoreUnavailable(str(error)) from None
        if token is None:
            self._require_store()
        return None if token is None or has_expired(token) else Caller.of(token_hash, token)

    def _require_store(self) -> None:
        """Raise if the store has gone, as a folder does that is unmounted. It would pass for an empty one."""
        if self._backend.store.get_range(INSTALLATION, 0, 1) is None:
            raise StoreUnavailable("It no longer has this installation. Check that it is mounted.")

    def is_revoked_in_redis(self, caller: Caller) -> bool:
        """Tell, without asking the store, whether a token has just been revoked. This blocks."""
        with contextlib.suppress(RedisUnavailable):
            return self._backend.cache.revocations.has_token(caller.token_hash)
        return False

    async def slow_down(self, address: str) -> None:
        """Wait longer for each recent failure from this address. Failures at once wait in line."""
        now = time.monotonic()
        count, busy_until = self._failures.pop(address, (0, now))
        count = count + 1 if now < busy_until + _FORGIVEN_SECONDS else 1
        delay = _FIRST_DELAY_SECONDS * 2 ** min(count - _FREE_FAILURES, 10) if count > _FREE_FAILURES else 0
        is_line_full = busy_until > now + _LONGEST_LINE_SECONDS
        until = busy_until if is_line_full else max(busy_until, now) + min(delay, _LONGEST_DELAY_SECONDS)
        self._failures[address] = count, until
        if len(self._failures) > _MOST_ADDRESSES:
            del self._failures[next(iter(self._failures))]
        if is_line_full:
            retry = {"Retry-After": str(_LONGEST_LINE_SECONDS)}
            raise Problem(429, "Too many bad tokens have come from this address.", retry)
        await asyncio.sleep(until - now)

    def new_link_code(self) -> str:
        """Return a code that logs in once, as an admin of this process alone."""
        self._link_code = secrets.token_urlsafe(32)
        return self._link_code

    def log_in_with_link(self, code: str) -> Login | None:
        with self._lock:
            if not (self._link_code and secrets.compare_digest(hash_of(code), hash_of(self._link_code))):
                return None
            login = self.log_in("")
            self._link_code, self._link_login = None, login.id
            return login

    def log_in(self, token_hash: str) -> Login:
        return Login(secrets.token_hex(16), token_hash, time.time() + self._login_seconds)

    def log_out(self, login: Login) -> None:
        self._logged_out.add(login.id)
        with contextlib.suppress(RedisUnavailable):
            for_ms = round(login.seconds_left * 1000)
            self._backend.cache.revocations.end_login(login.id, for_ms=for_ms)

    def caller_of(self, login: Login) -> Caller | None:
        """Return a login's caller, unless it has ended or its token is no longer valid. This blocks."""
        if login.seconds_left <= 0 or login.id in self._logged_out:
            return None
        with contextlib.suppress(RedisUnavailable):
            if self._backend.cache.revocations.has_login_ended(login.id):
                return None
        if login.token_hash:
            return self.current(login.token_hash)
        self._require_store()
        return Caller(this_user(), "admin") if login.id == self._link_login else None

    def to_cookie(self, login: Login) -> str:
        return self.seal(json.dumps(login), "login")

    def from_cookie(self, cookie: str) -> Login | None:
        text = self.open(cookie, "login")
        return None if text is None else Login(*json.loads(text))

    def form_token(self, login: Login) -> str:
        """Return what each form of this login must carry, which another site cannot know."""
        return self._backend.keys.naming.digest(f"form {login.id}")

    def seal(self, text: str, purpose: str) -> str:
        """Encrypt a text for a cookie, a URL or a form, under the vault key."""
        sealed = self._backend.keys.vault.seal(text.encode(errors="surrogatepass"), f"console/{purpose}")
        return base64.urlsafe_b64encode(sealed).decode().rstrip("=")

    def open(self, text: str, purpose: str) -> str | None:
        """Return the text that was sealed for this purpose, or None if it is anything else."""
        with contextlib.suppress(ValueError, CorruptState):
            sealed, ring = base64.urlsafe_b64decode(text + "=="), self._backend.keys.vault.known
            return open_with_any(ring, sealed, f"console/{purpose}").decode(errors="surrogatepass")
        return None
