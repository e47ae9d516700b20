"""The contents of `History` and `Artifact`: values that a snapshot refers to, and does not hold."""

from typing import NamedTuple

from hibernate.snapshot.chunks import Ref

SEGMENT, BRANCH = "segment", "branch"  # The kinds of the leaves and the inner chunks of a history's tree.
LISTING, PIECE = "listing", "file"  # Those of a workspace's.
SEGMENT_BYTES = 32768


class Lazy:
    """The base class of `History` and `Artifact`."""

    _content: "Frozen | Entries"


class Frozen(NamedTuple):
    """An artifact's one value."""

    ref: Ref
    type_name: str
    size: int
    digest: bytes


# A part of a sequence: its chunk, how many entries are under it, and how many branches deep they are.
Part = tuple[Ref, int, int]
_ParcelFields = tuple[bytes, str, int, tuple[Ref, ...], tuple[Ref, ...]]


class Entries(NamedTuple):
    """A history's immutable sequence: the right edge of a tree of chunks, then the newest entries.

    `entry_tree.py` appends to it and reads it.
    """

    parts: tuple[Part, ...] = ()
    newest: tuple[_ParcelFields, ...] = ()
    length: int = 0
    digest: bytes = b""

    @property
    def first_newest(self) -> int:
        """The index of the first entry that is not in the tree."""
        return self.length - len(self.newest)
