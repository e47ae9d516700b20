"""What a manifest says of an agent's workspaces. See docs/storage.md."""

from collections.abc import Iterator
from typing import Any, NamedTuple


class Tree(NamedTuple):
    """The contents of one workspace."""

    chunk: str = ""  # The root of its listing. A new workspace has none.
    entries: int = 1  # Its files, links and folders, its own included.
    size: int = 0

    @property
    def is_removed(self) -> bool:
        return not self.entries


class FilesVersion(NamedTuple):
    """All of an agent's workspaces at one moment, by name. A later version has a higher number."""

    number: int
    trees: dict[str, Tree]  # Never changed.

    def chunks(self) -> Iterator[str]:
        return (tree.chunk for tree in self.trees.values() if tree.chunk)

    def to_row(self) -> list[Any]:
        """Return it as built-in data, for a pickle."""
        return [self.number, {name: [*tree] for name, tree in self.trees.items()}]


def version_from_row(row: list[Any]) -> FilesVersion:
    return FilesVersion(row[0], {name: Tree._make(tree) for name, tree in row[1].items()})


NO_FILES = FilesVersion(0, {})


class Files(NamedTuple):
    """Where an agent's workspaces are on every worker, and the versions that a wake may need."""

    folder: str
    at_snapshot: FilesVersion = NO_FILES  # A wake begins with this, and replayed outcomes bring later ones.
    settled: FilesVersion = NO_FILES  # As of the last outcome that the agent's own code was given.
    progress: FilesVersion = NO_FILES  # The same, or as of a call's saved progress or failed attempt since.
    latest: FilesVersion = NO_FILES  # The same, or as of an effect inside a call since.
    named: tuple[str, ...] = ()  # The snapshot has paths in these as text, so every wake loads them.
    # Kept though the snapshot may not hold them: until the call with this key ends or, with no key, for good.
    kept: tuple[tuple[str, str], ...] = ()

    def chunks(self) -> Iterator[str]:
        for version in (self.at_snapshot, self.settled, self.progress, self.latest):
            yield from version.chunks()

    def at_latest(self) -> "Files":
        """Return these files for a wake that replays nothing."""
        return Files(self.folder, self.latest, self.latest, self.latest, self.latest)

    def without_calls(self) -> "Files":
        """Return these files without what unfinished calls have saved, for when those are to start anew."""
        return self._replace(progress=self.settled, latest=self.settled)
