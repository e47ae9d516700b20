"""Index the agents that have held a person's email, phone number or id. The index stores keyed hashes."""

import hashlib
import itertools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

from hibernate.keys.keyring import Keys
from hibernate.redact.encodings import plain_spelling
from hibernate.redact.subject import NUMBER_KINDS
from hibernate.redact.vault import Known
from hibernate.storage.stored_agent import StoredAgent, is_ref
from hibernate.store.objects.interface import Store

# The limit for one write. A longer list gets one pointer, and every search reads that agent's lists.
_MOST_POINTERS = 16
_MANY = "subjects/many"
_SHARD_DIGITS = 3
_SEARCHES_AT_ONCE = 16
_ONE_KIND_OF_EACH_FORM = ("EMAIL", "PHONE", "USER_ID")


def add_subjects(stored: StoredAgent, values: Known) -> bool:
    """Index values under an agent, and return whether that took any write.

    Call this before storing them, so that a search can find all that is stored.
    """
    store, digests = stored.store, sorted({one for known in values for one in _digests(stored.keys, *known)})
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
    return bool(digests)


def add_missing_subjects(stored: StoredAgent, values: Known) -> bool:
    """Index the values that the index lacks for this agent, and return whether there were any."""
    listed = listed_digests(stored) if values and stored.store.get(f"{_MANY}/{stored.ref}") else set()

    def is_missing(digest: str) -> bool:
        return digest not in listed and stored.store.get(_pointer(digest, stored.ref)) is None

    missing = [known for known in values if any(map(is_missing, _digests(stored.keys, *known)))]
    add_subjects(stored, missing)
    return bool(missing)


def listed_digests(stored: StoredAgent) -> set[str]:
    """Return the keyed hashes of all the subjects that are indexed under an agent."""
    listed = (data.decode("latin-1").split() for data in _lists(stored).values())
    return {digest for digests in listed for digest in digests if is_ref(digest)}


def find_holders(store: Store, keys: Keys, value: str) -> list[str]:
    """Return the refs of the agents that have held `value`, or were sent it."""
    digests, refs = set(map(keys.subject, comparable_forms(value))), set[str]()
    for digest in digests:
        refs.update(_pointed_at(store, digest))

    def holds(ref: str) -> bool:
        lists = _lists(StoredAgent(store, keys, ref)).values()
        return any(digest.encode() in listed for listed in lists for digest in digests)

    many = list(filter(is_ref, store.children(_MANY)))
    with ThreadPoolExecutor(_SEARCHES_AT_ONCE) as threads:
        refs.update(itertools.compress(many, threads.map(holds, many)))
    return sorted(filter(is_ref, refs))


def join_group(stored: StoredAgent, group: str) -> None:
    """Add an agent or a log to a group.

    A group is indexed like a subject that no command line can name, so an erasure leaves no trace of it.
    """
    add_subjects(stored, [(f"\0{group!r}", "USER_ID")])


def group_members(store: Store, keys: Keys, group: str) -> list[str]:
    return list(filter(is_ref, _pointed_at(store, _digest(keys, f"\0{group!r}", "USER_ID"))))


def _pointed_at(store: Store, digest: str) -> list[str]:
    names = store.children(f"subjects/{digest[:_SHARD_DIGITS]}", after=digest)
    return [name.partition("-")[2] for name in itertools.takewhile(lambda one: one.startswith(digest), names)]


class SubjectResolver:
    """Finds the values behind an agent's hashes, since another installation hashes them differently."""

    def __init__(self, stored: StoredAgent) -> None:
        self._stored, self._seen = stored, set[str]()
        self.missing: set[str] = set()
        self.found: list[tuple[str, str]] = []
        self.read_lists()

    def read_lists(self) -> None:
        """Add the hashes that have been indexed under the agent since the last call to `missing`."""
        new = listed_digests(self._stored) - self._seen
        self._seen |= new
        self.missing |= new

    def offer(self, values: Iterable[str]) -> None:
        """Try values against the missing hashes, and stop reading them once none is missing."""
        for value in values if self.missing else ():
            for kind in _ONE_KIND_OF_EACH_FORM:
                if digests := _digests(self._stored.keys, value, kind) & self.missing:
                    self.missing -= digests
                    self.found.append((value, kind))
            if not self.missing:
                return


def remove_subjects(stored: StoredAgent) -> None:
    """Delete an agent's pointers from the index, and then the lists through which they are found."""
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


def _digest(keys: Keys, value: str, kind: str) -> str:
    return keys.subject(comparable(value, kind))


def _digests(keys: Keys, value: str, kind: str) -> set[str]:
    return {_digest(keys, spelling, kind) for spelling in _spellings(value)}


def _spellings(value: str) -> set[str]:
    """Return a value as it is written, which is all that format 1 hashed, and as a person would type it."""
    return {value} if value.startswith("\0") else {value, plain_spelling(value)}  # A group's name is exact.


def comparable(value: str, kind: str) -> str:
    """Return the form in which a value is hashed.

    An email's case and a number's punctuation are ignored. An id is exact, since they may matter there.
    """
    if kind == "EMAIL":
        return f"email {unquote(value.strip()).casefold()}"
    if kind in NUMBER_KINDS:
        return f"number {''.join(filter(str.isalnum, value)).upper()}"
    return f"id {value.strip()}"


def comparable_forms(value: str) -> set[str]:
    """Return each form that a value of unknown kind may be hashed in."""
    return {comparable(one, kind) for one in _spellings(value) for kind in _ONE_KIND_OF_EACH_FORM}
