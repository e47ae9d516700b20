"""One process's copy of the store's inner keys, which follows rotations."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from hibernate import log
from hibernate.errors import BadSetting, CorruptState, HibernateError, StoreUnavailable, WrongKey
from hibernate.keys.installation import Side, create_installation, is_new, read_installation
from hibernate.keys.user_keys import VAULT_KEY, UserKeys, missing
from hibernate.keys.user_keys import generate_keys as generate_keys
from hibernate.settings import Settings
from hibernate.snapshot.compression import Bytes
from hibernate.snapshot.sealing import Key
from hibernate.store.objects.interface import Store, Stored

_REREAD_SECONDS = 60


class Keys:
    def __init__(self, store: Store, user_keys: UserKeys) -> None:
        self._store, self._user_keys = store, user_keys
        self.installation, _ = read_installation(store, user_keys)
        self.naming = self.installation.store.lasting  # Hashes agents' ids.
        self.store = Ring(self, lambda: self.installation.store)
        self.refusal: WrongKey | None = None  # Set once this process is known to lack a new key.
        self._lock = threading.Lock()
        self._tried_at = time.monotonic()
        self._reads_begun = self._last_good_read = 0

    def ref(self, id: str) -> str:
        """What keys, objects, jobs and logs call the agent with this id."""
        return self.naming.digest(id)

    def tag_digests(self, tags: Mapping[str, str]) -> list[str]:
        return sorted(self.naming.digest(f"tag {pair!a}") for pair in tags.items())

    def subject(self, value: str) -> str:
        """What the index of subjects calls this email or id. The store key alone cannot test a guess."""
        return self._vault_side().lasting.digest(value)

    @property
    def vault(self) -> "Ring":
        """A rotation retires its older keys, so it must rewrap whatever is sealed with this."""
        self._vault_side()
        return Ring(self, self._vault_side)

    def raise_if_refused(self) -> None:
        if self.refusal:
            raise WrongKey(*self.refusal.args)

    @property
    def is_old(self) -> bool:
        return time.monotonic() > self._tried_at + _REREAD_SECONDS

    def refresh(self) -> None:
        """Blocks. Afterwards the keys are at least as new as the store's were when it was called."""
        begun = self._reads_begun
        with self._lock:  # Or a slow read could put older keys back.
            if self._last_good_read > begun:
                return
            self._reads_begun, self._tried_at = self._reads_begun + 1, time.monotonic()
            try:
                installation, _ = read_installation(self._store, self._user_keys)
                if installation.store.lasting.secret != self.naming.secret:
                    raise WrongKey(
                        "The store was replaced by another, with other keys. Restart this process."
                    )
            except WrongKey as error:
                self.refusal = error
                raise
            except (
                BadSetting,
                CorruptState,
            ) as error:  # Workers wait until it is mended, and no agent fails.
                raise StoreUnavailable(str(error)) from error
            self.installation, self.refusal, self._last_good_read = installation, None, self._reads_begun

    def refresh_if_old(self) -> None:
        """Blocks, but never fails: a record that is sealed under an older key still opens."""
        if self.is_old:
            self._tried_at = time.monotonic()  # So that other threads do not queue behind this one.
            try:
                self.refresh()
            except HibernateError as error:
                log.warning("keys_not_refreshed", "Could not look for new keys. %(problem)s", error=error)

    def _vault_side(self) -> Side:
        if side := self.installation.vault:
            return side
        raise missing(VAULT_KEY)


class Ring:
    """Seals with the newest of its keys, and opens with any."""

    def __init__(self, keys: Keys, side: Callable[[], Side]) -> None:
        self._keys, self._side = keys, side

    @property
    def known(self) -> Sequence[Key]:
        """Newest first."""
        return self._side().ring

    def seal(self, data: Bytes, place: str) -> bytes:
        if self._keys.is_old and not _is_on_event_loop():  # There, the host keeps up in the background.
            self._keys.refresh_if_old()
        return self.known[0].seal(data, place)

    def open(self, sealed: Bytes, place: str) -> bytes:
        with contextlib.suppress(CorruptState):
            return open_with_any(self.known, sealed, place)
        # It may be under a key that is newer than these. Only the store can tell that from damage.
        self._keys.refresh()
        return open_with_any(self.known, sealed, place)


def open_with_any(ring: Sequence[Key], sealed: Bytes, place: str) -> bytes:
    for key in ring[:-1]:
        with contextlib.suppress(CorruptState):
            return key.open(sealed, place)
    return ring[-1].open(sealed, place)


def read_from_vault(store: Store, keys: Keys, name: str, place: str) -> Stored | None:
    """An object that `keys.vault` sealed, opened."""
    stored = store.get(name)
    while stored:
        try:
            return Stored(keys.vault.open(stored.data, place), stored.etag)
        except CorruptState:
            # A rotation may have rewrapped it, and retired the key that sealed this copy, since the read.
            earlier, stored = stored, store.get(name)
            if stored == earlier:
                raise
    return None


def check_keys(settings: Settings, store: Store) -> Keys | None:
    """Raises what `unlock` would, but sets nothing up. None if the store is new."""
    user_keys = UserKeys(settings)
    if not is_new(store):
        return Keys(store, user_keys)
    if not user_keys.in_file:
        user_keys.read()
    return None


def unlock(settings: Settings, store: Store, *, read_only: bool) -> Keys | None:
    """Check the keys against the store, setting it up on first use. None if read-only and it is new."""
    user_keys = UserKeys(settings, read_only=read_only)
    if is_new(store):
        if read_only:
            return None
        user_keys.create_file()
        create_installation(store, user_keys.read())
    return Keys(store, user_keys)


def _is_on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
