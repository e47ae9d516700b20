"""Replace the head of an agent or a log, after writing everything that the new head depends on."""

from collections.abc import Callable, Iterable

from hibernate.model.head import Head, Pack, Summary
from hibernate.redact.vault import Known
from hibernate.storage.packs import Packs, Sealed
from hibernate.storage.records.subject_index import add_subjects
from hibernate.storage.stored_agent import CurrentHead, StoredAgent


def next_generation(previous: CurrentHead | None) -> int:
    return previous.head.generation + 1 if previous else 1


class HeadWrite:
    """Writes the index of subjects, then the packs, and last the head.

    That order keeps invariants 4 and 14 of docs/storage.md: a head lists no pack that is missing, and no
    pack holds a person whom a search cannot find.
    """

    def __init__(
        self,
        stored: StoredAgent,
        packs: Packs,
        previous: CurrentHead | None,
        *,
        subjects: Known,
        chunks: Iterable[Sealed],
        listed: list[Pack],
    ) -> None:
        """Prepare to replace `previous`. Nothing is written until `run` is called.

        `chunks` must be in order. Each of their packs is appended to `listed` once it is in the store.
        """
        self._stored, self._packs, self._replacing = stored, packs, previous.etag if previous else None
        self._subjects, self._listed = subjects, listed
        self._unwritten = packs.build(chunks, next_generation(previous))
        self._writing: tuple[Pack, bytes] | None = None  # Kept for a retry, since the iterator has moved on.
        self._sealed: tuple[Head, bytes] | None = None

    def run(self, make_head: Callable[[], tuple[Summary, Head]]) -> CurrentHead | None:
        """Return the new head, or None if another writer replaced the old one first.

        This blocks. If it raises `Unavailable`, the next call goes on from the step that failed.
        `make_head` is called once the packs are written, and may collect garbage. It is not kept, since a
        cycle with its owner would keep the agent's old locals, and so their chunks, in use.
        """
        add_subjects(self._stored, self._subjects)
        self._subjects = []
        while writing := self._writing or next(self._unwritten, None):
            pack, data = self._writing = writing
            self._packs.write(pack, data)
            self._listed.append(pack)
            self._writing = None
        if self._sealed is None:
            summary, head = make_head()
            # It is sealed only once, so that a retry sends the same bytes and can recognise them.
            self._sealed = head, self._stored.seal_head(summary, head)
        head, sealed = self._sealed
        etag = self._stored.write_head(sealed, replacing=self._replacing)
        return CurrentHead(head, etag) if etag else None
