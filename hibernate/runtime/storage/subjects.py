"""The index from a person's email, phone or id to the agents that have held it. It stores keyed hashes."""

import hashlib
import itertools
import re
from collections.abc import Iterable

from hibernate.runtime.keys import Keys
from hibernate.runtime.storage.stored_agent import StoredAgent, is_ref
from hibernate.store.interface import Store

_MOST_POINTERS = 8  # For one write. More values cost one pointer, and a search reads that agent's lists.
_MANY = "subjects/many"
_SHARD_DIGITS = 3
_FORMATTED_NUMBER = re.compile(r"[A-Za-z]{0,2}(?:[ ().+-]*+\d){9}[\dA-Za-z ().+-]{0,40}")


def add_subjects(stored: StoredAgent, values: Iterable[str]) -> None:
    """Before the write that stores them, so that nothing is stored which a search cannot find."""
    store, digests = stored.store, sorted({_digest(stored.keys, value) for value in values})
    is_many = len(digests) > _MOST_POINTERS
    if not is_many:
        digests = [digest for digest in digests if store.get(_pointer(digest, stored.ref)) is None]
    if digests:
        # The agent's own list comes first, since erasing finds the pointers through it.
        listed = " ".join(["many" if is_many else "few", *digests]).encode()
        name = hashlib.sha256(listed).hexdigest()[:32]
        store.put(f"{stored.folder}/subjects/{name}", listed, replacing=None)
        for pointer in _pointers(listed, stored.ref):
            store.put(pointer, b"", replacing=None)


def find_holders(store: Store, keys: Keys, value: str) -> list[str]:
    """The refs of the agents that have held `value`, or were sent it."""
    digest = _digest(keys, value)
    names = store.children(f"subjects/{digest[:_SHARD_DIGITS]}", after=digest)
    own = itertools.takewhile(lambda name: name.startswith(digest), names)
    refs = set(filter(is_ref, (name.partition("-")[2] for name in own)))
    for ref in filter(is_ref, store.children(_MANY)):
        if any(
            digest.encode() in listed.split() for listed in _lists(StoredAgent(store, keys, ref)).values()
        ):
            refs.add(ref)
    return sorted(refs)


def remove_subjects(stored: StoredAgent) -> None:
    lists = _lists(stored)
    for pointer in {pointer for listed in lists.values() for pointer in _pointers(listed, stored.ref)}:
        stored.store.delete(pointer)
        stored.store.delete_history(pointer)
    for key in lists:
        stored.store.delete(key)


def _lists(stored: StoredAgent) -> dict[str, bytes]:
    keys = (f"{stored.folder}/subjects/{name}" for name in stored.store.children(f"{stored.folder}/subjects"))
    return {key: found.data for key in keys if (found := stored.store.get(key))}


def _pointers(listed: bytes, ref: str) -> list[str]:
    if listed.startswith(b"many"):
        return [f"{_MANY}/{ref}"]
    # The list is not sealed, so nothing in it but a digest may become part of a key.
    return [_pointer(digest, ref) for digest in listed.decode("latin-1").split() if is_ref(digest)]


def _pointer(digest: str, ref: str) -> str:
    return f"subjects/{digest[:_SHARD_DIGITS]}/{digest}-{ref}"


def _digest(keys: Keys, value: str) -> str:
    """An email's case and a long number's punctuation do not count. An id's case may."""
    value = value.strip()
    if "@" in value or "%40" in value:
        value = value.replace("%40", "@").casefold()
    elif _FORMATTED_NUMBER.fullmatch(value):
        value = "".join(filter(str.isalnum, value)).upper()
    return keys.subject(value)
