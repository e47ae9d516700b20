"""One workspace while it is on a worker's disk."""

import stat
from collections.abc import Generator, Iterable

from hibernate.model.files import Tree
from hibernate.storage.chunk_set import ChunkSet
from hibernate.workspace.claim import Claim
from hibernate.workspace.disk import READ, Cursor, look_at
from hibernate.workspace.listing import Entries, Entry, Node, differing, read_listing, with_changes
from hibernate.workspace.scanning import Limits, Reader, Stamp, stamp_of, walk
from hibernate.workspace.watching import Watch
from hibernate.workspace.writing import write_entries


class Folder:
    """A loaded workspace, with the listing that its files were last known to match."""

    def __init__(self, claim: Claim, name: str, chunks: ChunkSet, tree: Tree) -> None:
        """Write the workspace to disk. This blocks."""
        self._claim, self._name, self._chunks = claim, name, chunks
        self._entries: Entries = {}
        self._stamps: dict[str, Stamp] = {}  # Of the entries that need not be read while they keep these.
        self._watch, self._is_watched, self._revision = Watch(), False, 0
        self.check_out(tree)
        # No other code knows of the files yet, so they are as they were written.
        now_ns = claim.now_ns()
        with Cursor(claim.descriptor, name, READ) as cursor:
            # Files with hard links are read again, since their inodes are new.
            for path in sorted(path for path, entry in self._entries.items() if not entry.inode):
                if (found := look_at(*cursor.locate(path))) and found.st_ctime_ns < now_ns:
                    self._stamps[path] = stamp_of(found)

    def check_out(self, tree: Tree) -> None:
        """Change on disk what differs between the present listing and this one. This blocks."""
        root = read_listing(self._chunks, tree.chunk)
        entries = dict(root.items())
        self._write(entries, differing(self._entries, entries))
        self._entries, self._revision = entries, self._revision + 1
        self._set(tree, root)

    def repeat(self, before: Tree, after: Tree, *, as_then: bool) -> None:
        """Write again the paths that differ between two listings: `as_then`, or else as they last were."""
        old, new = (
            self._entries if tree == self.tree else dict(read_listing(self._chunks, tree.chunk).items())
            for tree in (before, after)
        )
        self._write(new if as_then else self._entries, differing(old, new))

    def _write(self, entries: Entries, paths: Iterable[str]) -> None:
        for path in (paths := list(paths)):
            self._stamps.pop(path, None)
        write_entries(self._chunks, self._claim.descriptor, self._name, entries, paths)

    def may_have_changed(self) -> bool:
        """Tell whether a scan could find anything. This misses a write through an open memory map."""
        return not self._is_watched or self._watch.has_changed()

    def scan(self, limits: Limits) -> Generator[None, None, None]:
        """Bring `tree` up to date with the disk, yielding often. It changes only in the last step."""
        while not (yield from self._scan_once(limits)):
            pass

    def _scan_once(self, limits: Limits) -> Generator[None, None, bool]:
        """Return False if another scan or a check-out has ended meanwhile, so that this one is stale."""
        root, entries, revision, now_ns = self._root, self._entries, self._revision, self._claim.now_ns()
        self._is_watched = False
        self._watch.reset()
        found: dict[str, Entry | None] = {}
        with Cursor(self._claim.descriptor, self._name, READ) as cursor:
            walked = yield from walk(cursor, self._stamps, limits, self._watch)
            reader = Reader(self._chunks, cursor, entries, limits)
            for path, status in walked.changed:
                found[path] = yield from reader.read(path, status)
        if self._revision != revision:
            return False
        self._revision += 1
        if len(walked.paths) != len(entries) + sum(path not in entries for path in found):
            found |= dict.fromkeys(entries.keys() - walked.paths)
        for path in found:
            self._stamps.pop(path, None)
        # One that changed in the clock's present tick could change again and keep its stamp.
        self._stamps |= {
            path: stamp_of(status)
            for path, status in walked.changed
            if found[path] and status.st_ctime_ns < now_ns
        }
        if changes := {path: entry for path, entry in found.items() if entries.get(path) != entry}:
            size = self.tree.size
            for path, entry in changes.items():
                size -= entries.pop(path).size if path in entries else 0
                if entry:
                    entries[path], size = entry, size + entry.size
            root = with_changes(self._chunks, root, changes)
            self._set(Tree(root.chunk, len(entries), size), root)
        self._is_watched = "" in entries and stat.S_ISDIR(entries[""].mode)
        return True

    def _set(self, tree: Tree, root: Node) -> None:
        self.tree, self._root = tree, root
        self._pin = [self._chunks.ref(chunk) for chunk in (tree.chunk,) if chunk]  # It keeps the chunks.
