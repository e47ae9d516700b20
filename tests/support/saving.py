"""Snapshots with no servers: the chunks stay in a dict."""

import pickle

from hibernate.snapshot.chunks import Chunk
from hibernate.snapshot.compression import compress
from hibernate.snapshot.snapshots import Snapshots
from hibernate.storage.chunk_set import ChunkSet


class MemoryChunks(ChunkSet):
    def __init__(self, saved=()):
        super().__init__(None, [], "lease")
        self._takes_over = True
        self.saved = dict(saved)
        self.count = len(self.saved)
        self.bytes_written = 0
        self.names_read = []

    def hold(self, chunk):
        data = self.saved[chunk.name] = Chunk(chunk.body(), chunk.children).to_bytes()
        self.bytes_written += len(compress(data) or data)

    def read(self, names):
        self.names_read += names
        return [Chunk.from_bytes(self.saved[name]) for name in names]


class Saver:
    """One agent's successive states."""

    def __init__(self, saved=(), name=None):
        self.chunks, self.snapshots, self.name = MemoryChunks(saved), Snapshots(), name

    def save(self, state):
        """Gives the bytes written."""
        before = self.chunks.bytes_written
        self.keep(self.snapshots.draft(state, {}))
        return self.chunks.bytes_written - before

    def keep(self, draft):
        self.name = self.snapshots.save(self.chunks, draft)

    def to_bytes(self):
        return pickle.dumps((self.needed(), self.name))

    def needed(self):
        found, names = {}, [self.name, *self.snapshots.uses]
        while names:
            if (name := names.pop()) not in found:
                found[name] = self.chunks.saved[name]
                names += Chunk.from_bytes(found[name]).children
        return found

    def load(self):
        saved = self.snapshots.read(self.chunks, self.name)
        return self.snapshots.load(self.chunks, saved, self.snapshots.read_values(self.chunks, saved), {})

    def woken(self):
        """A new saver that has only what the latest snapshot says it needs, and that snapshot's state."""
        other = Saver(self.needed(), self.name)
        other.chunks.count = self.chunks.count
        return other, other.load()


def dumps(value):
    saver = Saver()
    saver.save(value)
    return saver.to_bytes()


def loads(data):
    return Saver(*pickle.loads(data)).load()
