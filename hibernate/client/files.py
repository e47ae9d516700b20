"""List and copy an agent's workspaces, without a worker."""

import os
import stat
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from hibernate.client.published import read_latest
from hibernate.errors import BadArgument, WrongState
from hibernate.model.files import Tree
from hibernate.model.manifest import Manifest
from hibernate.storage.chunk_set import ChunkSet
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.redis.cache import Cache
from hibernate.workspace.disk import OPEN_FOLDER, remove
from hibernate.workspace.listing import Entries, Entry, read_listing
from hibernate.workspace.writing import write_entries

_SET_ID = stat.S_ISUID | stat.S_ISGID  # These would lend the rights of whoever copies the files.


@dataclass(frozen=True)
class WorkspaceFile:
    """A file or a symbolic link in one of an agent's workspaces."""

    workspace: str
    path: str  # Within the workspace.
    size: int
    mode: int  # As in `os.stat`.
    modified_at: datetime | None  # A link has none,
    target: str | None  # and only a link has this.


def list_files(cache: Cache, stored: StoredAgent) -> list[WorkspaceFile]:
    def read(chunks: ChunkSet, manifest: Manifest) -> list[WorkspaceFile]:
        return [
            WorkspaceFile(
                name,
                path,
                entry.size,
                entry.mode,
                None if entry.target else datetime.fromtimestamp(entry.mtime_ns / 1e9, UTC),
                entry.target or None,
            )
            for name, tree in _trees(manifest).items()
            for path, entry in sorted(read_listing(chunks, tree.chunk).items())
            if stat.S_ISREG(entry.mode) or entry.target
        ]

    return read_latest(cache, stored, read)


def copy_files(cache: Cache, stored: StoredAgent, to: Path, workspace: str | None) -> Path:
    """Write a workspace to a folder that is new or empty. A failure leaves that empty."""
    to = to.expanduser().resolve()
    if to.exists() and not (to.is_dir() and next(to.iterdir(), None) is None):
        raise BadArgument(f"{str(to)!r} is in the way. Name a folder that is new or empty.")

    def copy(chunks: ChunkSet, manifest: Manifest) -> None:
        entries = _without_set_id(dict(read_listing(chunks, _choose(manifest, workspace).chunk).items()))
        if not stat.S_ISDIR(entries[""].mode):
            raise WrongState("The agent has replaced its workspace's folder with a file or a link.")
        to.mkdir(0o700, parents=True, exist_ok=True)
        entries[""] = Entry(to.stat().st_mode)
        folder = os.open(to, OPEN_FOLDER)
        try:
            write_entries(chunks, folder, ".", entries, entries)
        except BaseException:
            for name in {path.partition("/")[0] for path in entries if path}:
                remove(folder, name)
            raise
        finally:
            os.close(folder)

    read_latest(cache, stored, copy)
    return to


def _trees(manifest: Manifest) -> dict[str, Tree]:
    trees = manifest.files.settled.trees if manifest.files else {}
    return {name: tree for name, tree in trees.items() if not tree.is_removed}


def _choose(manifest: Manifest, workspace: str | None) -> Tree:
    if not (trees := _trees(manifest)):
        raise WrongState("The agent has no workspace.")
    if workspace is None and len(trees) == 1:
        (workspace,) = trees
    if workspace not in trees:
        raise BadArgument(f"Name one of the agent's workspaces: {', '.join(trees)}.")
    return trees[workspace]


def _without_set_id(entries: Entries) -> Entries:
    return {path: entry._replace(mode=entry.mode & ~_SET_ID) for path, entry in entries.items()}
