"""Changes to a namespace, in memory, on top of one head."""

from collections.abc import Iterator

from hibernate.storage.notes.namespace import Current, Namespace
from hibernate.storage.notes.pages import Contents, Entry, Page, to_pages


class Edit:
    """Whatever reads a page may raise `Moved`."""

    def __init__(self, book: Namespace, current: Current) -> None:
        self._book, self._current = book, current
        self.head = current.head.model_copy()  # Its lists are shared: replace them.
        self.is_changed = False
        self._changed: dict[int, dict[str, Entry]] = {}  # By the page's index, then by digest.

    def get(self, digest: str) -> Entry | None:
        """As it was before this edit."""
        return self._book.entry(self._current, digest)

    def entries(self, pages: list[Page] | None = None) -> list[Entry]:
        """As they were before this edit: all, or those of some pages."""
        found = self._book.contents(self._current, self._current.head.pages if pages is None else pages)
        return [entry for contents in found for entry in contents.entries]

    def set(self, entry: Entry) -> None:
        self._page(entry.digest)[entry.digest] = entry
        self.head.highest = max(self.head.highest, entry.version)

    def remove(self, entry: Entry) -> None:
        del self._page(entry.digest)[entry.digest]
        self.head.floor = max(self.head.floor, entry.version)

    def remove_all(self) -> None:
        """Reads no page, so damage does not stand in its way."""
        self._changed = {index: {} for index in range(len(self.head.pages))}
        self.head.floor, self.is_changed = self.head.highest, True

    def finish(self) -> list[tuple[Page, Contents, bytes]]:
        """Makes `head` the next one. Gives the pages that it needs and the store lacks."""
        head, new = self.head, list[tuple[Page, Contents, bytes]]()
        head.generation += 1

        def pages() -> Iterator[Page]:
            for index in range(len(head.pages) or len(self._changed)):
                if index not in self._changed:
                    yield head.pages[index]
                    continue
                entries = sorted(self._changed[index].values(), key=lambda entry: entry.digest)
                new.extend(made := list(to_pages(entries, self._book.pages_folder, head.generation)))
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
