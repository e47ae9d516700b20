"""Save a `Path` in a workspace so that it loads the workspace when it is first used, and no sooner."""

import pathlib
from typing import Any

from hibernate.snapshot.reducers import Reduction
from hibernate.snapshot.workspace_names import (
    find_mentions,
    from_held,
    is_only_looking,
    load_mentioned,
    only_looking,
    to_held,
)


class PosixPath(pathlib.PosixPath):
    """A restored path. Its first use loads its workspace, and turns it into a `pathlib.PosixPath`.

    Every attribute counts as a use, since `Path(path)` copies private ones. It has its base's name, so that
    its fingerprint is the same before and after.
    """

    __slots__ = ()

    def __new__(cls, *parts: Any) -> Any:
        return pathlib.PosixPath(*parts)

    def __getattribute__(self, name: str) -> Any:
        if name != "__class__" and not is_only_looking.get():
            load_mentioned(text_of(self))
            object.__setattr__(self, "__class__", pathlib.PosixPath)
        return object.__getattribute__(self, name)

    def __hash__(self) -> int:  # Restoring a set of paths is no use of them.
        with only_looking():
            return pathlib.PosixPath.__hash__(self)


PATH_TYPES = (pathlib.PosixPath, PosixPath)


def text_of(path: pathlib.PosixPath) -> str:
    with only_looking():
        return str(path)


def reduce_path(path: pathlib.PosixPath, folder: str) -> Reduction | None:
    """Reduce a path, if it is in one of the workspaces in `folder`."""
    if not (text := text_of(path)).startswith(f"{folder}/"):
        return None
    name, _, rest = text[len(folder) + 1 :].partition("/")
    is_workspace = find_mentions([name]).as_text == {name}
    return (restore_path, (folder, to_held(name), rest)) if is_workspace else None


def restore_path(folder: str, held: str, rest: str) -> pathlib.PosixPath:
    path = pathlib.PosixPath(folder, from_held(held), rest)
    path.__class__ = PosixPath
    return path
