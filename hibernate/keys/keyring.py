"""Hold one process's copy of the store's inner keys, and keep it up to date through rotations."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from hibernate import log
from hibernate.errors import BadSetting, CorruptState, HibernateError, StoreUnavailable, WrongKey
from hibernate.keys.generation import VAULT_KEY
from hibernate.keys.installation import Section, create_installation, is_new, read_installation
from hibernate.keys.user_keys import UserKeys, missing
from hibernate.settings import Settings
from hibernate.snapshot.compression import Bytes
from hibernate.snapshot.sealing import Key
from hibernate.store.objects.interface import Store, Stored

_REREAD_SECONDS = 60


class Keys:
    """The store's inner keys. `store` and `vault` seal and open data, and the other keys make digests."""

    def __init__(self, store: Store, user_keys: UserKeys) -> None:
        self._store, self._user_keys = store, user_keys
        self.installation, _ = read_installation(store, user_keys)
        self.naming = self.installation.store.permanent  # Hashes agents' ids.
        self.store = Ring(self, lambda: self.installation.store)
        self.refusal: WrongKey | None = None  # Set once this process is known to lack a new key.
        self._lock = threading.Lock()
        self._tried_at = time.monotonic()
        self._reads_begun = self._last_good_read = 0

    def ref(self, id: str) -> str:
        """Return the name by which keys, objects, jobs and logs refer to the agent with this id."""
        return self.naming.digest(id)

    def tag_digests(self, tags: Mapping[str, str]) -> list[str]:
        return sorted(self.naming.digest(f"tag {pair!a}") for pair in tags.items())

    def limit_digest(self, name: str) -> str:
        return self.naming.digest(f"limit {name!a}")[:16]

    def subject(self, value: str) -> str:
        """Return an email's or id's digest in the index of subjects.

        The store key alone cannot test a guess.
        """
        return self._vault_section().permanent.digest(value)

    @property
    def vault(self) -> "Ring":
        """The vault's ring. A rotation retires its older keys, so it must rewrap whatever this ring seals."""
        self._vault_section()
        return Ring(self, self._vault_section)

    def raise_if_refused(self) -> None:
        if self.refusal:
            raise WrongKey(*self.refusal.args)

    @property
    def is_old(self) -> bool:
        """True if it is time to look for a rotation again."""
        return time.monotonic() > self._tried_at + _REREAD_SECONDS

    def refresh(self) -> None:
        """Read the keys again. Afterwards they are at least as new as the store's were when this was called.

        This blocks.
        """
        begun = self._reads_begun
        with self._lock:  # Without the lock, a slow read could put older keys back.
            if self._last_good_read > begun:
                return
            self._reads_begun, self._tried_at = self._reads_begun + 1, time.monotonic()
            try:
                installation, _ = read_installation(self._store, self._user_keys)
                if installation.store.permanent.secret != self.naming.secret:
                    raise WrongKey(
                        "The store was replaced by another, with other keys. Restart this process."
                    )
            except WrongKey as error:
                self.refusal = error
                raise
            except (BadSetting, CorruptState) as error:
                # As an outage, it makes workers wait until it is mended, and no agent fails.
                raise StoreUnavailable(str(error)) from error
            self.installation, self.refusal, self._last_good_read = installation, None, self._reads_begun

    def refresh_if_old(self) -> None:
        """Refresh the keys if that is due.

        This blocks. It only logs a failure, since a record that is sealed under an older key still opens.
        """
        if self.is_old:
            self._tried_at = time.monotonic()  # So that other threads do not queue behind this one.
            try:
                self.refresh()
            except HibernateError as error:
                log.warning("keys_not_refreshed", "Could not look for new keys. %(problem)s", error=error)

    def _vault_section(self) -> Section:
        if section := self.installation.vault:
            return section
        raise missing(VAULT_KEY)


class Ring:
    """A list of inner keys, which seals with the newest and opens with any."""

    def __init__(self, keys: Keys, section: Callable[[], Section]) -> None:
        self._keys, self._section = keys, section

    @property
    def known(self) -> Sequence[Key]:
        """The keys that this process knows of, newest first."""
        return self._section().ring

    def seal(self, data: Bytes, place: str, *, is_text: bool = False) -> bytes:
        # On the loop, the host refreshes the keys in the background.
        if self._keys.is_old and not _is_on_event_loop():
            self._keys.refresh_if_old()
        return self.known[0].seal(data, place, is_text=is_text)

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
    """Read and open an object that `keys.vault` sealed. Return None if there is no such object."""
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
    """Check the keys as `unlock` does, but set nothing up. Return None if the store is new."""
    user_keys = UserKeys(settings)
    if not is_new(store):
        return Keys(store, user_keys)
    if not user_keys.in_file:
        user_keys.read()
    return None


def unlock(settings: Settings, store: Store, *, read_only: bool) -> Keys | None:
    """Return the store's keys, setting the store up on first use.

    If it is new and `read_only` is set, return None instead.
    """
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
