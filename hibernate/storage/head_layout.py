"""Join and split the parts of a head's object: the sealed summary, the inline packs and the sealed head."""

from collections.abc import Sequence

from hibernate.model.head import Head, Pack, Summary, Tombstone
from hibernate.snapshot.compression import Bytes

_HAS_INLINE = b"\2"  # No sealed data begins with this.


def packs_in(document: Head | Summary | Tombstone) -> list[Pack]:
    """Return the packs whose bytes are in the same object as this document, in their order there."""
    if isinstance(document, Tombstone):
        return packs_in(document.summary) if document.summary else []
    copies = document.copies if isinstance(document, Head) else None
    return [pack for pack in (*document.packs, copies) if pack and pack.inline is True]


def join_head(summary: bytes, inline: Sequence[Pack], head: bytes) -> bytes:
    packs = [pack.data for pack in inline]
    middle = [_HAS_INLINE, sum(map(len, packs)).to_bytes(4), *packs] if packs else []
    return b"".join([len(summary).to_bytes(4), summary, *middle, head])


def split_head(data: bytes) -> tuple[Bytes, Bytes, Bytes]:
    """Return the sealed summary, the bytes of the inline packs, and the sealed head."""
    summary, rest = _take_counted(memoryview(data))
    inline, head = _take_counted(rest[1:]) if rest[:1] == _HAS_INLINE else (b"", rest)
    return summary, inline, head


def attach_inline(packs: Sequence[Pack], inline: Bytes) -> None:
    """Give each of these packs its bytes. Damage shows only when a chunk of it is opened."""
    start = 0
    for pack in packs:
        pack.put_inline(bytes(inline[start : (start := start + pack.size + pack.index_size)]))


def _take_counted(data: memoryview) -> tuple[memoryview, memoryview]:
    end = 4 + int.from_bytes(data[:4])
    return data[4:end], data[end:]
