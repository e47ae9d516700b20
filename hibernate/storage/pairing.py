"""Keep one store and one Redis together, whatever settings a machine has or lacks.

Redis remembers its store. The store's `claim` object names its Redis, and changes only if that does or a
newcomer challenges it. Running processes read it in turn, and answer a challenge by renewing it.
"""

import contextlib
import hashlib
import math
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from hibernate import log
from hibernate.errors import BadSetting, HibernateError, Unavailable
from hibernate.settings import HOME, Settings
from hibernate.store.objects.interface import Store
from hibernate.store.redis.pairing import Known, PairingKeys

CLAIM = "claim"
_LEASES_TO_ANSWER = 2
_LEASES_TO_SECOND_REBUILD = 3

_SECOND_STORE = (
    "This Redis belongs to another store than {store}. Give HIBERNATE_STORE_URL the value that the other "
    "machines have. If this store is meant to be a new one, {remedy}"
)
_OWN_DATABASE = (
    "give it a Redis database of its own, as with /1 at the end of HIBERNATE_REDIS_URL. Or stop the other "
    "store's workers for good, and run `redis-cli DEL hibernate:all:stores` against this Redis."
)
_OWN_FOLDER = "run this in another folder, or stop the other store's workers."
_COPIED_STORE = (
    "The workers on this Redis use another copy of the store than {store}. Give HIBERNATE_STORE_URL the "
    "value that they have. To move to this copy, stop them first."
)
_SECOND_REDIS = (
    "The store {store} is in use with {other}, and this process has {own}. Give every machine the same "
    "HIBERNATE_REDIS_URL. To move to another Redis, first stop the processes that use the old one."
)


class Claim(BaseModel):
    """The store's statement of which Redis goes with it.

    It has no format number, since processes of every version have to read and renew it.
    """

    redis: str
    is_private: bool
    # How long its processes may take to answer. 0 for a private Redis that nothing is using.
    lease_seconds: float
    renewals: int = 0
    is_challenged: bool = False


class _Observation(NamedTuple):
    """What the store and Redis said about each other at one moment."""

    claim: Claim | None
    etag: str | None
    known: Known
    name: str  # The name of this process's Redis.


def store_location(settings: Settings) -> str:
    """Return a digest of where this machine finds the store. One store may have several."""
    url = settings.store_url
    if url.startswith("s3://"):
        return _digest(
            os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"), url.rstrip("/")
        )
    return _digest(socket.gethostname(), str(Path(url.removeprefix("file://")).expanduser().resolve()))


class Pairing:
    """Checks, claims and defends the pairing of this process's store and Redis."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        redis: PairingKeys,
        key_names: Sequence[str],
        *,
        in_process: bool,
    ) -> None:
        """Prepare the checks.

        `key_names` has the fingerprints of the store key and of those that it replaced.
        """
        self._settings, self._store, self._redis = settings, store, redis
        self._is_private, self._location = not settings.redis_url, store_location(settings)
        # Two installations may share a Redis only if each has its own keys and its own queue.
        self._bound_by = [f"queue {settings.queue}", *(f"key {name}" for name in key_names)]
        self._private_name = _digest(socket.gethostname(), str(HOME.resolve()), in_process)
        self._last_name = ""  # This Redis's last name, which Redis itself forgets if it loses its data.
        self._bound_ms: int | None = None
        self._checked_at = -math.inf
        self._is_serving = False
        self._stopping, self._lock = threading.Event(), threading.Lock()
        self.refusal: BadSetting | None = None  # Set once a running process has lost the pairing.

    def check(self) -> None:
        """Raise `BadSetting` unless the store and Redis go together.

        This blocks, for two leases if the pairing is in dispute.
        """
        if not self._is_serving:
            with self._lock:
                if time.monotonic() > self._checked_at + self._settings.lease_seconds / 2:
                    self._negotiate(may_claim=True)

    def diagnose(self) -> bool:
        """Raise what `check` would, but claim nothing. Return whether the two are paired already."""
        return self._negotiate(may_claim=False)

    def refuse_second_store(self, *, may_bind: bool = False) -> None:
        """Raise `BadSetting` if this Redis belongs to another store. With `may_bind`, bind it to this one."""
        since_ms = self._bound_ms if self._is_serving else None
        bound_ms = self._redis.bind(
            self._bound_by, since_ms=since_ms, is_private=self._is_private, write=may_bind
        )
        if bound_ms is None:
            remedy = _OWN_FOLDER if self._is_private else _OWN_DATABASE
            raise BadSetting(_SECOND_STORE.format(store=self._settings.store_url, remedy=remedy))
        self._bound_ms = bound_ms

    def mismatch(self) -> BadSetting | None:
        """Return why what this Redis says may not be true of this store, without writing or waiting."""
        try:
            self.refuse_second_store()
        except BadSetting as error:
            return error
        seen = self._observe()
        return self._second_redis(seen.claim) if seen.claim and not self._is_ours(seen) else None

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """Defend the pairing from a thread, and set `refusal` if it is lost."""
        process, self._is_serving = secrets.token_hex(8), True
        self._stopping.clear()
        thread = threading.Thread(target=self._serve, args=(process,), name="hibernate-pairing", daemon=True)
        try:
            with contextlib.suppress(Unavailable):
                self._renew(process, must_check=self._is_private)
            thread.start()
            yield
        finally:
            self._stopping.set()
            if thread.is_alive():
                thread.join(timeout=2)
            self._is_serving = False
            with contextlib.suppress(HibernateError):
                self._leave(process)

    def _serve(self, process: str) -> None:
        must_check = False
        while not self._stopping.wait(self._settings.lease_seconds / 5):
            try:
                self._renew(process, must_check=must_check)
                must_check = False
            except BadSetting as error:
                self.refusal = error
                return
            except Unavailable:  # Other threads report an outage.
                must_check = True

    def _renew(self, process: str, *, must_check: bool) -> None:
        """Tell Redis that this process lives, and check the claim if it is this process's turn or need be."""
        lease_ms = round(self._settings.lease_seconds * 1000)
        known = self._redis.read(self._location)
        is_lost = not known.has_location or not known.name == self._last_name == self._name(known)
        if is_lost:
            self._negotiate(may_claim=True)
        if self._redis.serve(process, self._location, for_ms=lease_ms) or must_check:
            self._negotiate(may_claim=True)

    def _leave(self, process: str) -> None:
        """Sign this process out of Redis.

        A private Redis ends with its last process, so that one frees the claim and the next need not wait.
        """
        self._redis.serve(process, self._location, for_ms=None)
        if self._is_private and not self.refusal:
            seen = self._observe()
            if seen.claim and self._is_ours(seen) and not seen.known.is_served:
                self._put(seen.claim.model_copy(update={"lease_seconds": 0}), seen)

    def _negotiate(self, *, may_claim: bool) -> bool:
        """Find out whether the store and Redis may be paired, and pair them if `may_claim`.

        A doubtful claim is challenged, and its holders get two leases to answer. Return whether the two are
        paired, and raise `BadSetting` if they must not be.
        """
        began_at, challenged, give_up_at = time.monotonic(), None, math.inf
        while True:
            self.refuse_second_store(may_bind=may_claim and challenged is None)
            seen = self._observe()
            claim, is_ours = seen.claim, self._is_ours(seen)
            is_answered = bool(claim and challenged and _answer_state(claim) != _answer_state(challenged))
            # At a new location, it is the same store only if an answer from this Redis shows up in it.
            is_same_store = seen.known.has_location or not seen.known.is_served or (is_ours and is_answered)
            is_free = claim is None or is_ours or not claim.lease_seconds
            if time.monotonic() > give_up_at:
                if claim and is_answered and not is_free:
                    raise self._second_redis(claim)
                if not is_same_store:
                    raise BadSetting(_COPIED_STORE.format(store=self._settings.store_url))
                is_free = True
            if is_free and is_same_store:
                if not may_claim:
                    return is_ours
                if self._claim(seen):
                    self._checked_at = began_at if challenged is None else time.monotonic()
                    return True
            elif challenged is None:
                if challenged := self._challenge(seen):
                    lease_seconds = max(challenged.lease_seconds, self._settings.lease_seconds)
                    give_up_at = time.monotonic() + _LEASES_TO_ANSWER * lease_seconds
            elif self._is_serving and self._stopping.is_set():
                return False
            else:
                time.sleep(min(self._settings.lease_seconds / 20, 0.25))

    def _observe(self) -> _Observation:
        known = self._redis.read(self._location)
        name, stored, claim = self._name(known), self._store.get(CLAIM), None
        with contextlib.suppress(ValidationError):  # A damaged one is replaced.
            claim = Claim.model_validate_json(stored.data) if stored else None
        return _Observation(claim, stored.etag if stored else None, known, name)

    def _name(self, known: Known) -> str:
        """Return the name by which a claim refers to this Redis."""
        if self._is_private:
            return self._private_name
        if server := self._redis.server():
            return _digest(server)
        return known.name or self._last_name or secrets.token_hex(16)

    def _is_ours(self, seen: _Observation) -> bool:
        names = seen.name, seen.known.name, seen.known.former_name, self._last_name
        return seen.claim is not None and seen.claim.redis in names

    def _claim(self, seen: _Observation) -> bool:
        """Take the claim, or bring it up to date. Return False if it changed meanwhile."""
        claim, known, is_ours = seen.claim, seen.known, self._is_ours(seen)
        own_seconds = 0 if self._is_private and not self._is_serving else self._settings.lease_seconds
        is_takeover = claim is not None and not is_ours
        if is_takeover or known.name != seen.name or not known.has_location:
            self._redis.write(
                seen.name,
                self._location,
                is_only_location=not (known.has_location or known.is_served),
                rebuild_in_ms=self._second_rebuild_ms() if is_takeover else None,
            )
        wanted = Claim(
            redis=seen.name,
            is_private=self._is_private,
            lease_seconds=max(claim.lease_seconds, own_seconds) if claim and is_ours else own_seconds,
            renewals=claim.renewals + claim.is_challenged if claim else 0,
        )
        if wanted != claim and not self._put(wanted, seen):
            return False
        if known.former_name or known.name not in ("", seen.name):
            self._redis.forget_former_name()
        self._last_name = seen.name
        return True

    def _second_rebuild_ms(self) -> int:
        return round(_LEASES_TO_SECOND_REBUILD * self._settings.lease_seconds * 1000)

    def _challenge(self, seen: _Observation) -> Claim | None:
        """Return the claim as it was challenged, or None if it changed meanwhile."""
        unclaimed = Claim(redis=seen.name, is_private=self._is_private, lease_seconds=0)
        challenged = (seen.claim or unclaimed).model_copy(update={"is_challenged": True})
        if challenged != seen.claim and not self._put(challenged, seen):
            return None
        self._redis.request_claim_check()
        log.info("claim_challenged", "Waiting to see whether other processes have this store and this Redis.")
        return challenged

    def _put(self, claim: Claim, seen: _Observation) -> bool:
        return bool(self._store.put(CLAIM, claim.model_dump_json().encode(), replacing=seen.etag))

    def _second_redis(self, claim: Claim) -> BadSetting:
        other = "a private Redis elsewhere" if claim.is_private else "another Redis"
        own = "a private one, since it has no HIBERNATE_REDIS_URL" if self._is_private else "a different one"
        return BadSetting(_SECOND_REDIS.format(store=self._settings.store_url, other=other, own=own))


def _answer_state(claim: Claim) -> object:
    """Return the part of a claim that changes when a challenge is answered."""
    return claim.redis, claim.renewals


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
