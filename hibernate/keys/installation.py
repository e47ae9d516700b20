"""Read and write the `installation` object, in which the user's keys wrap the inner keys.

The inner keys seal everything else in the store.
"""

from typing import NamedTuple

from hibernate.errors import BadSetting, CorruptState, WrongKey
from hibernate.keys.generation import STORE_KEY, VAULT_KEY
from hibernate.keys.user_keys import GivenKeys, UserKeys
from hibernate.model.documents import Document, Model
from hibernate.snapshot.sealing import KEY_BYTES, Key
from hibernate.store.objects.interface import Store, Stored

INSTALLATION = "installation"


class _Wrapped(Model):
    fingerprints: list[str]
    keys: str  # The permanent key and then the ring, sealed, in hexadecimal.


class _Document(Document):
    rotating: bool
    store: _Wrapped
    vault: _Wrapped
    indexes_every_email: bool = False


class Section(NamedTuple):
    """One section of the installation: one of the user's keys, and the inner keys that it wraps."""

    wrapper: Key
    fingerprints: list[str]  # The wrapper's, then those of the keys that it replaced.
    permanent: Key  # The key for digests, which must never change.
    ring: list[Key]  # Newest first. The newest seals, and all of them open.

    @classmethod
    def generate(cls, wrapper: Key) -> "Section":
        return cls(wrapper, [key_fingerprint(wrapper)], Key.generate(), [Key.generate()])

    def rotated(self, name: str, given: list[Key], used: list[str]) -> "Section":
        """Return this section wrapped by the first `given` key, with a new inner key.

        If that key is its wrapper already, return it unchanged. `used` has the fingerprints of both sections.
        """
        wrapper = given[0]
        if wrapper.secret == self.wrapper.secret:
            if key_fingerprint(given[-1]) not in self.fingerprints:
                raise BadSetting(
                    f"The first key in {name} is the store's present one, and the second is new. "
                    "Write it as NEW,OLD. Nothing was changed."
                )
            return self
        if key_fingerprint(wrapper) in used:
            raise BadSetting(
                f"The first key in {name} is one that this store has had before. Write it as NEW,OLD, "
                "with a new key from `hibernate keygen`. Nothing was changed."
            )
        fingerprints = [key_fingerprint(wrapper), *self.fingerprints]
        return Section(wrapper, fingerprints, self.permanent, [Key.generate(), *self.ring])


class Installation(NamedTuple):
    """The opened `installation` object."""

    store: Section
    vault: Section | None  # None for a reader of records.
    rotating: bool = False  # A rotation has begun, and has not finished.
    etag: str | None = None
    indexes_every_email: bool = False  # No version that indexed less has ever been able to open the store.

    def keys_to_replace(self, given: GivenKeys) -> list[str]:
        """Return the names of the variables whose first key is not the store's yet."""
        sections = {STORE_KEY: (self.store, given.store), VAULT_KEY: (self.vault, given.vault)}
        return [
            name
            for name, (section, keys) in sections.items()
            if section and section.wrapper.secret != keys[0].secret
        ]

    def rotated(self, given: GivenKeys) -> "Installation":
        assert self.vault is not None
        used = self.store.fingerprints + self.vault.fingerprints
        sections = (
            self.store.rotated(STORE_KEY, given.store, used),
            self.vault.rotated(VAULT_KEY, given.vault, used),
        )
        return self._replace(store=sections[0], vault=sections[1], rotating=True)

    def write(self, store: Store) -> bool:
        """Write the object, and return False if another writer replaced it first."""
        assert self.vault is not None
        document = _Document(
            rotating=self.rotating,
            indexes_every_email=self.indexes_every_email,
            store=_wrap(self.store, _context(self.rotating)),
            vault=_wrap(self.vault, _context(self.rotating, self.store)),
        )
        return bool(store.put(INSTALLATION, document.to_bytes(), replacing=self.etag))


def create_installation(store: Store, given: GivenKeys) -> None:
    """Write the `installation` object of a new store, unless a racing process has written it."""
    sections = Section.generate(given.store[0]), Section.generate(given.vault[0])
    Installation(*sections, indexes_every_email=True).write(store)


def is_new(store: Store) -> bool:
    """Tell whether the store has yet to be set up. Raise `CorruptState` if it has lost its `installation`."""
    if store.get(INSTALLATION):
        return False
    if any(next(store.children(folder), None) for folder in ("agents", "notes")):
        _get(store)  # A racing process may have set the store up, and started an agent, since.
        return False
    return True


def read_installation(store: Store, user_keys: UserKeys) -> tuple[Installation, GivenKeys]:
    """Return the opened installation, and the user's keys as they were when they opened it."""
    stored = _get(store)
    while True:
        given = user_keys.read()
        try:
            return _open(stored, given), given
        except WrongKey:
            # A rotation may have replaced it, and dropped the old keys from their file, between the reads.
            earlier, stored = stored, _get(store)
            if stored.etag == earlier.etag:
                raise


def _get(store: Store) -> Stored:
    if stored := store.get(INSTALLATION):
        return stored
    raise CorruptState("The store's `installation` object is gone. Restore it from a backup.")


def _open(stored: Stored, given: GivenKeys) -> Installation:
    try:
        document = _Document.from_bytes(stored.data)
    except (ValueError, LookupError, TypeError):
        raise _damaged() from None
    rotating = document.rotating
    store = _unwrap(STORE_KEY, document.store, given.store, _context(rotating))
    vault = (
        _unwrap(VAULT_KEY, document.vault, given.vault, _context(rotating, store)) if given.vault else None
    )
    return Installation(store, vault, rotating, stored.etag, document.indexes_every_email)


def _context(rotating: bool, store: Section | None = None) -> str:
    """Return the text to which a section's seal is bound.

    The vault's section is bound to the naming key, so whoever has only the store key cannot swap either
    section for another store's.
    """
    return f"{INSTALLATION}/{rotating:d}/{key_fingerprint(store.permanent) if store else ''}"


def _wrap(section: Section, context: str) -> _Wrapped:
    secrets = b"".join(key.secret for key in (section.permanent, *section.ring))
    sealed = section.wrapper.seal(secrets, "/".join([context, *section.fingerprints]))
    return _Wrapped(fingerprints=section.fingerprints, keys=sealed.hex())


def _unwrap(name: str, wrapped: _Wrapped, given: list[Key], context: str) -> Section:
    wrapper = next((key for key in given if [key_fingerprint(key)] == wrapped.fingerprints[:1]), None)
    if wrapper is None:
        if any(key_fingerprint(key) in wrapped.fingerprints for key in given):
            raise WrongKey(
                f"This store's keys were rotated, and {name} has only an old one. "
                "Restart this process with the new key; nothing was lost."
            )
        raise WrongKey(f"{name} is not this store's key. Set the right one; nothing was changed.")
    try:
        secrets = wrapper.open(bytes.fromhex(wrapped.keys), "/".join([context, *wrapped.fingerprints]))
    except (CorruptState, ValueError):
        raise _damaged() from None
    permanent, *ring = (Key(secrets[at : at + KEY_BYTES]) for at in range(0, len(secrets), KEY_BYTES))
    return Section(wrapper, wrapped.fingerprints, permanent, ring)


def key_fingerprint(key: Key) -> str:
    """Return a digest of a key, by which a wrong or replaced key is told from a damaged object."""
    return key.digest(INSTALLATION)


def _damaged() -> CorruptState:
    return CorruptState("The store's `installation` object is damaged. Restore it from a backup.")
