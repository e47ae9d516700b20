"""Give the upgrades that `hibernate check` runs a copy of the agent's workspaces, which is thrown away."""

import contextlib
import secrets
import time
from collections.abc import Iterator

from hibernate.errors import UnreadableState
from hibernate.model.files import Files, Tree
from hibernate.settings import DEFAULT_WORKSPACE_FOLDER
from hibernate.snapshot.workspace_names import current_owner, name_from
from hibernate.storage.chunk_set import ChunkSet
from hibernate.workspace.claim import Claim, InUse, new_path
from hibernate.workspace.folder import Folder

_POLL_SECONDS, _POLLS = 0.1, 400  # For longer than an agent lingers by default.


class DryFiles:
    """An `Owner` that saves nothing. It takes the agent's own path, but only once a workspace is used."""

    def __init__(self, chunks: ChunkSet, saved: Files | None) -> None:
        saved = saved or Files(new_path(DEFAULT_WORKSPACE_FOLDER))
        self.folder, self._chunks = saved.folder, chunks
        self._unloaded = dict(saved.at_snapshot.trees)
        self._claim: Claim | None = None
        self._names = set(self._unloaded)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        token = current_owner.set(self)
        try:
            yield
        finally:
            current_owner.reset(token)
            if self._claim:
                self._claim.vacate()
                self._claim.delete()

    def create(self) -> str:
        self._names.add(name := name_from(secrets.token_hex()))
        self._unloaded[name] = Tree()
        return name

    def has(self, name: str) -> bool:
        return name in self._names

    def load(self, name: str) -> None:
        if name in self._unloaded:
            self._claim = self._claim or self._wait_for_folder()
            Folder(self._claim, name, self._chunks, self._unloaded.pop(name))

    async def load_off_loop(self, name: str) -> None:
        self.load(name)

    def keep(self, name: str) -> None:
        pass

    def _wait_for_folder(self) -> Claim:
        for _ in range(_POLLS):
            with contextlib.suppress(InUse):
                return Claim.take(self.folder, "")
            time.sleep(_POLL_SECONDS)
        raise UnreadableState(
            "Its upgrade uses a workspace that a worker on this machine is using, so it could not be "
            "checked. Run the check again, or on another machine."
        )
