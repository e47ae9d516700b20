"""Read one revision after another, without loading a whole chain of deltas for each."""

from hibernate.snapshot.chunks import Chunk, Source
from hibernate.snapshot.compression import patch
from hibernate.snapshot.revisions import Revisions


class RevisionReader:
    """Reads revisions, and keeps the last one as the likely base of the next."""

    def __init__(self, source: Source) -> None:
        self._source, self._last = source, ("", b"")

    def read(self, name: str, chunk: Chunk) -> bytes:
        """Return a revision's bytes. This blocks if its base is not the revision that was read last."""
        data = bytes(chunk.data[2:])
        if chunk.children:
            base = chunk.children[-1]
            data = patch(
                self._last[1] if base == self._last[0] else Revisions("").load(self._source, base), data
            )
        self._last = name, data
        return data
