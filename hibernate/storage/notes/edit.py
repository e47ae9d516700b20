"""Change a namespace in memory, on top of one head."""

from collections.abc import Iterator

from hibernate.storage.notes.namespace import Current, Namespace
from hibernate.storage.notes.pages import Contents, Entry, Page, to_pages


class Edit:
    """The changes of one attempt at a transaction. Any method that reads a page may raise `Moved`."""

    def __init__(self, namespace: Namespace, current: Current) -> None:
        self._namespace, self._current = namespace, current
        # This copy is shallow, so replace its lists instead of changing them.
        self.head = current.head.model_copy()
        self.is_changed = False
        self._changed: dict[int, dict[str, Entry]] = {}  # By the page's index, then by digest.

    def get(self, digest: str) -> Entry | None:
        """Return a note as it was before this edit."""
        return self._namespace.entry(self._current, digest)

    def entries(self, pages: list[Page] | None = None) -> list[Entry]:
        """Return the notes as they were before this edit: all of them, or those in some pages."""
        found = self._namespace.contents(self._current, self._current.head.pages if pages is None else pages)
        return [entry for contents in found for entry in contents.entries]

    def set(self, entry: Entry) -> None:
        self._page(entry.digest)[entry.digest] = entry
        self.head.highest = max(self.head.highest, entry.version)

    def remove(self, entry: Entry) -> None:
        del self._page(entry.digest)[entry.digest]
        self.head.floor = max(self.head.floor, entry.version)

    def remove_all(self) -> None:
        """Remove every note. This reads no page, so damage cannot prevent it."""
        self._changed = {index: {} for index in range(len(self.head.pages))}
        self.head.floor, self.is_changed = self.head.highest, True

    def finish(self) -> list[tuple[Page, Contents, bytes]]:
        """Turn `head` into the next head, and return the new pages that must be written before it."""
        head, new = self.head, list[tuple[Page, Contents, bytes]]()
        head.generation += 1

        def pages() -> Iterator[Page]:
            for index in range(len(head.pages) or len(self._changed)):
                if index not in self._changed:
                    yield head.pages[index]
                    continue
                entries = sorted(self._changed[index].values(), key=lambda entry: entry.digest)
                new.extend(made := list(to_pages(entries, self._namespace.pages_folder, head.generation)))
                yield from (page for page, _, _ in made)

        head.pages = list(pages())
        if not any(page.is_embedded for page in head.pages):
            head.dimension = 0
        if not head.pages:
            head.namespace = ""
        return new

    def _page(self, digest: str) -> dict[str, Entry]:
        self.is_changed, index = True, self.head.page_for(digest)
        if index not in self._changed:
            entries = self.entries(self.head.pages[index : index + 1])
            self._changed[index] = {entry.digest: entry for entry in entries}
        return self._changed[index]
