"""`Workspace`, the value by which an agent holds a folder."""

from pathlib import Path
from typing import Any, final

from hibernate.errors import BadArgument, NotInAgent
from hibernate.snapshot.pickling import find_within
from hibernate.snapshot.workspace_names import Owner, current_owner, from_held, owner_of, to_held
from hibernate.snapshot.workspace_paths import PATH_TYPES, text_of


@final
class Workspace:
    """A new, empty folder that is saved with the agent, and has the same path on every worker."""

    __slots__ = ("_name",)

    def __init__(self) -> None:
        if (owner := current_owner.get()) is None:
            raise NotInAgent("Workspace() works only in a running agent or one of its tools.")
        self._name = owner.create()

    @property
    def name(self) -> str:
        """The last part of its path, by which a client picks it among the agent's workspaces."""
        return self._name

    @property
    def path(self) -> Path:
        """The folder. The first use in a wake blocks while its files are loaded."""
        (owner := self._owner()).load(self._name)
        return Path(owner.folder, self._name)

    async def load(self) -> Path:
        """Return `path`, without holding up the event loop. This is not a boundary."""
        await self._owner().load_off_loop(self._name)
        return self.path

    def _owner(self) -> Owner:
        if (owner := owner_of(self._name)) is None:
            raise NotInAgent(
                "A workspace can be used only by the agent that holds it, while that agent runs. Elsewhere, "
                "use handle.copy_files(), or pass on the contents of its files."
            )
        return owner

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Workspace) and other._name == self._name

    def __hash__(self) -> int:
        return hash(self._name)

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_workspace, (to_held(self._name),)

    def __repr__(self) -> str:
        return f"<Workspace {self._name}>"


def refuse_workspaces(value: object, what: str) -> None:
    """Raise `BadArgument` if a value for another agent has a workspace of this one's, or a path in it."""
    if (owner := current_owner.get()) is None or not owner.folder:
        return

    def is_ours(part: Any) -> bool:
        text = text_of(part) if type(part) in PATH_TYPES else part
        return type(part) is Workspace or (type(text) is str and text.startswith(owner.folder))

    if find_within(value, {}, is_ours):
        raise BadArgument(
            f"{what} has a workspace or a path in it, which another agent cannot reach. Pass the "
            "contents of the files instead."
        )


def restore_workspace(held: str) -> Workspace:
    workspace = object.__new__(Workspace)
    workspace._name = from_held(held)
    return workspace
