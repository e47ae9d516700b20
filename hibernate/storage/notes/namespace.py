"""Read one namespace. Every read begins at the head in the store, so none is stale."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from hibernate.errors import CorruptState
from hibernate.keys.keyring import Keys
from hibernate.storage.notes.head import NotesHead, Outline
from hibernate.storage.notes.pages import Contents, Entry, Page, join, open_page, split
from hibernate.storage.parallel import at_once
from hibernate.storage.stored_agent import is_ref
from hibernate.store.objects.interface import Store, Stored

T = TypeVar("T")

NOTES = "notes"
# A placeholder for the first head, which holds nothing and needs no key. See `Transaction._begin`.
UNWRITTEN = b"unwritten"

_MOST_CACHED_BYTES, _MOST_CACHED_NAMESPACES = 256 * 2**20, 1024


class Current(NamedTuple):
    """A head as it was read, with the ETag that is needed to replace it."""

    head: NotesHead
    etag: str | None  # None if there is no head.


class Moved(Exception):
    """A page is gone because the head was replaced, so the read must begin again."""


@dataclass
class _CacheEntry:
    """What this process last saw of a namespace. Pages never change, so they need no check."""

    head: tuple[Stored, NotesHead] | None = None
    pages: dict[str, Contents] = field(default_factory=dict)  # By secret.
    size: int = 0


# There is a cache for each `Keys`, so that whoever holds a head also has the key that sealed it, and seals
# with no older one.
_caches: weakref.WeakKeyDictionary[Keys, OrderedDict[str, _CacheEntry]] = weakref.WeakKeyDictionary()
_cache_lock = threading.Lock()


class Namespace:
    """One namespace's objects in the store. The methods block."""

    def __init__(self, store: Store, keys: Keys, ref: str) -> None:
        self.store, self.keys, self.ref = store, keys, ref
        self.folder = f"{NOTES}/{ref}"
        self.head_object, self.pages_folder = f"{self.folder}/head", f"{self.folder}/pages"
        with _cache_lock:
            cache = self._cache = _caches.setdefault(keys, OrderedDict())
            self._cached = cache[ref] = cache.pop(ref, _CacheEntry())
            if len(cache) > _MOST_CACHED_NAMESPACES:
                cache.popitem(last=False)

    @property
    def last_reminder(self) -> str:
        """The reminder in the head that this process saw last."""
        return cached[1].reminder if (cached := self._cached.head) else ""

    def digest(self, key: str) -> str:
        """Return the keyed hash by which a note's key is sorted into a page."""
        return self.keys.subject(f"note {self.ref} {key}")

    def read_head(self) -> Current:
        """Return the present head. A namespace that was never written has an empty one."""
        stored = self.stored_head()
        while stored and stored.data != UNWRITTEN:
            if (cached := self._cached.head) and cached[0] == stored:
                return Current(cached[1], stored.etag)
            try:
                head = NotesHead.from_bytes(self.keys.vault.open(split(stored.data)[1], self.head_object))
            except CorruptState:
                # A rotation may have resealed it, and retired the key that sealed this copy, since the read.
                earlier, stored = stored, self.stored_head()
                if stored == earlier:
                    raise
            else:
                self.remember(stored, head)
                return Current(head, stored.etag)
        return Current(NotesHead(), stored.etag if stored else None)

    def stored_head(self) -> Stored | None:
        """Return the head's object, or None if there is none.

        Raise `CorruptState` if only its pages are left.
        """
        stored = self.store.get(self.head_object)
        if stored is None and next(self.store.children(self.pages_folder), None):
            stored = self.store.get(self.head_object)  # A first write may have come in between.
            if stored is None:
                raise self.gone(self.head_object)
        return stored

    def seal_head(self, head: NotesHead) -> bytes:
        outline = Outline.model_construct(pages={page.name: page.record_secret for page in head.pages})
        return join(
            self.keys.store.seal(outline.to_bytes(), f"{self.folder}/outline"),
            self.keys.vault.seal(head.to_bytes(), self.head_object),
        )

    def open_outline(self, stored: Stored | None) -> Outline:
        if stored is None or stored.data == UNWRITTEN:
            return Outline(pages={})
        return Outline.from_bytes(self.keys.store.open(split(stored.data)[0], f"{self.folder}/outline"))

    def reading(self, read: Callable[[Current], T]) -> T:
        """Call `read` with the present head, and again whenever a writer moves a page meanwhile.

        The pages that were read stay in the cache, so each try has less to do.
        """
        while True:
            try:
                return read(self.read_head())
            except Moved:
                continue

    def entry(self, current: Current, digest: str) -> Entry | None:
        head = current.head
        pages = self.contents(current, head.pages[(at := head.page_for(digest)) : at + 1])
        return next((entry for page in pages for entry in page.entries if entry.digest == digest), None)

    def contents(self, current: Current, pages: Sequence[Page]) -> list[Contents]:
        """Return the contents of these pages. Raise `Moved` if one is gone because the head was replaced."""
        found = {page.secret: self._cached.pages.get(page.secret) for page in pages}
        if missing := [page for page in pages if not found[page.secret]]:
            read = dict(zip((page.secret for page in missing), at_once(self._read, missing), strict=True))
            self._cache_pages({secret: contents for secret, contents in read.items() if contents})
            found |= read
        for page in missing:
            if not found[page.secret]:
                if self.read_head().etag != current.etag:
                    raise Moved
                raise self.gone(f"{self.pages_folder}/{page.name}")
        return list(filter(None, found.values()))

    def remember(self, stored: Stored, head: NotesHead, written: dict[str, Contents] | None = None) -> None:
        """Cache a head and the pages `written` with it, and drop the pages that it does not list."""
        listed = {page.secret for page in head.pages}
        with _cache_lock:
            self._cached.head = stored, head
            self._cached.pages = {
                secret: one for secret, one in self._cached.pages.items() if secret in listed
            }
        self._cache_pages(written or {})

    def gone(self, name: str) -> CorruptState:
        """Return the error for a missing object of this namespace's."""
        return CorruptState(f"{name} is missing from the store. Restore {self.folder}/ from a backup.")

    def _read(self, page: Page) -> Contents | None:
        stored = self.store.get(f"{self.pages_folder}/{page.name}")
        return open_page(page, stored.data, self.pages_folder) if stored else None

    def _cache_pages(self, pages: dict[str, Contents]) -> None:
        """Cache pages, and evict other namespaces if the cache is full.

        This one stays, however large it is.
        """
        with _cache_lock:
            cached, cache = self._cached, self._cache
            cached.pages = cached.pages | pages
            cached.size = sum(contents.size for contents in cached.pages.values())
            total = sum(other.size for other in cache.values())
            while total > _MOST_CACHED_BYTES and len(cache) > 1:
                total -= cache.popitem(last=False)[1].size


def namespace_ref(keys: Keys, namespace: str) -> str:
    return keys.naming.digest(f"notes {namespace!a}")


def namespace_refs(store: Store) -> Iterator[str]:
    return filter(is_ref, store.children(NOTES))
