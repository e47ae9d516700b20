"""An agent's workspaces during one wake: which version they are at, and which of them are on disk.

Each saved outcome of a call has the version that the call left, and a replay brings the files to it.
"""

import asyncio
import contextlib
import functools
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Generator, Iterator
from typing import NamedTuple

from hibernate.api.tools import running_call
from hibernate.errors import UnsaveableState
from hibernate.model.files import Files, FilesVersion, Tree
from hibernate.runtime.files.folder_claim import TURN_SECONDS, claim_folder, is_wanted, require_in_place
from hibernate.runtime.process.leases import LeaseLost
from hibernate.runtime.state.context import wait_out_outages
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.snapshot.chunks import Ref
from hibernate.snapshot.redaction_policy import current_dropper
from hibernate.snapshot.workspace_names import name_from, owners
from hibernate.tasks.paths import TaskPath, current_path, find_part
from hibernate.tasks.tracker import Dropped
from hibernate.workspace.claim import Claim, new_path
from hibernate.workspace.disk import remove
from hibernate.workspace.folder import Folder
from hibernate.workspace.scanning import Limits

MOST_WORKSPACES = 100
_SLICE_SECONDS = 0.01
_FLUSH_BYTES = 32 * 2**20  # A scan lets no more than this wait in memory.


class Held(NamedTuple):
    """A version, with references that keep its chunks until something that is saved names them."""

    version: FilesVersion
    refs: list[Ref]


class WorkingFiles:
    """The workspaces of the lease holder's agent. Only the methods of `Owner` work in any thread."""

    def __init__(self, copy: WorkingCopy, on_problem: Callable[[], None]) -> None:
        self._copy, self._manifest, self._host = copy, copy.manifest, copy.host
        self._loop, self._on_problem = asyncio.get_running_loop(), on_problem
        self._is_read_only = bool(copy.manifest.undo)  # Compensations' changes are not saved.
        self._to_undo = copy.manifest.undo_files
        saved = self._saved
        self.folder, self._version, self._kept = saved.folder, saved.at_snapshot, dict(saved.kept)
        # With the changes that no version has yet.
        self._trees = dict.fromkeys(saved.latest.trees, Tree()) | self._version.trees
        self._loaded: dict[str, Folder] = {}
        self._claim: Claim | None = None
        self._claimed_at, self._is_closed = self._loop.time(), False
        self._counts: Counter[tuple[str, ...]] = Counter()
        self._disk = threading.RLock()  # Held while a workspace is written.
        self._saving = asyncio.Lock()
        self._saves_asked = self._saves_done = 0
        self.problem: Exception | None = None  # It ends the wake, and nothing more is saved.

    @property
    def is_used(self) -> bool:
        return bool(self.folder)

    @property
    def may_have_changed(self) -> bool:
        """False if plain code has left the files as they were last saved, so that no save is needed."""
        return bool(self.problem) or any(folder.may_have_changed() for folder in list(self._loaded.values()))

    @property
    def number(self) -> int:
        return self._version.number

    @property
    def is_behind(self) -> bool:
        """True if a later version is saved than the one that this wake has come to."""
        return self._version.number < self._saved.latest.number

    @property
    def has_any_unloaded(self) -> bool:
        return len(self._loaded) < len(self._trees)

    @property
    def is_wanted_by_another(self) -> bool:
        """True if the agent has had its turn with the folder, and a fork waits for that."""
        return bool(
            self._claim and self._loop.time() > self._claimed_at + TURN_SECONDS and is_wanted(self._claim)
        )

    async def open(self, while_waiting: Callable[[str], Awaitable[bool]]) -> None:
        """Claim the folder, and load the workspaces that the snapshot has paths in as text."""
        if (saved := self._saved).folder:
            self._claim = await claim_folder(self._copy, saved.folder, while_waiting)
            self._claimed_at = self._loop.time()
            owners.update(dict.fromkeys(self._trees, self))
            for name in saved.named:
                await self._host.io(self._load, name)

    async def close(self) -> None:
        """Remove the agent's files from this machine."""
        claim, self._claim, self._is_closed = self._claim, None, True
        for name in [name for name, owner in list(owners.items()) if owner is self] if self.folder else ():
            del owners[name]
        if claim:
            claim.vacate()
            await asyncio.shield(self._host.try_io(self._delete, claim))

    def _delete(self, claim: Claim) -> None:
        with self._disk:  # A load may still be writing.
            claim.delete()

    def create(self) -> str:
        """Make a workspace. Code that runs again gets the same name, which saved outcomes know it by."""
        with self._disk:
            if self._is_closed:
                raise Dropped
            if not self.folder:  # It is saved with the next commit, since the names depend on it.
                files = Files(new_path(self._host.settings.workspace_folder))
                self._manifest.files = self._manifest.files if self._is_read_only else files
                self.folder = files.folder
            call, part, path = running_call.get(None), find_part.get()(), current_path() or TaskPath()
            place = f"{part.place or part.name} {path.within(part)}" if part else path.within(None)
            origin = (call.key, call._began_from, str(call.attempt)) if call else (self._manifest.snapshot,)
            self._counts[*origin, place] += 1
            name = name_from(self.folder, *origin[:2], place, self._counts[*origin, place])
            if name not in self._trees and len(self._trees) >= MOST_WORKSPACES:
                raise UnsaveableState(
                    f"An agent can have at most {MOST_WORKSPACES} workspaces. Make folders in one instead, "
                    "or call shutil.rmtree() on the path of each that it no longer needs."
                )
            if call:  # What an earlier attempt left in it goes.
                self._unload(name)
                self._trees[name], self._kept[name] = Tree(), call.key
            self._trees.setdefault(name, Tree())
            owners[name] = self
        return name

    def has(self, name: str) -> bool:
        return name in self._trees and not self._is_closed

    def keep(self, name: str) -> None:
        self._kept[name] = ""

    def load(self, name: str) -> None:
        if name not in self._loaded:
            self._or_end_wake(functools.partial(self._load, name))
        elif not (self._claim and self._claim.is_in_place):  # This worker has a successor.
            self._note_problem(LeaseLost())
            raise Dropped

    async def load_off_loop(self, name: str) -> None:
        if name not in self._loaded:
            await self._or_end_wake_off_loop(functools.partial(self._load, name))

    def _load(self, name: str) -> None:
        with self._disk:
            if self._is_closed:
                raise Dropped
            if name not in self._loaded and name in self._trees:
                self._claim = self._claim or Claim.take(self.folder, self._copy.stored.ref)
                self._loaded[name] = Folder(self._claim, name, self._copy.chunks, self._trees[name])

    def _unload(self, name: str) -> None:
        if self._loaded.pop(name, None) and self._claim:
            remove(self._claim.descriptor, name)

    async def save(self) -> None:
        """Add what has changed on disk to the chunks. A `note_` method then puts it in the manifest."""
        number = self._saves_asked = self._saves_asked + 1
        async with self._saving:
            if self._saves_done >= number and not self.problem:  # One began after this call, and has ended.
                return
            await self.catch_up()
            asked = self._saves_asked
            with contextlib.closing(self._scan()) as steps:
                since = time.monotonic()
                for _ in steps:
                    if self._copy.chunks.pending_bytes > _FLUSH_BYTES:
                        await self._copy.flush()
                    if time.monotonic() > since + _SLICE_SECONDS:
                        await asyncio.sleep(0)
                        since = time.monotonic()
            self._saves_done = asked

    def save_at_once(self) -> None:
        """Save without letting any other task run."""
        self._or_end_wake(functools.partial(self._reach, self._saved.latest))
        for _ in self._scan():
            pass

    def _scan(self) -> Generator[None, None, None]:
        if self.problem:
            raise self.problem
        settings, dropper = self._host.settings, current_dropper()
        limits = Limits(
            settings.workspace_files,
            round(settings.workspace_megabytes * 1e6),
            dropper.text if dropper else None,
        )
        try:
            for name, folder in () if self._is_read_only else list(self._loaded.items()):
                assert self._claim is not None
                yield from folder.scan(limits)
                require_in_place(self._claim)
                if self._loaded.get(name) is folder:
                    self._trees[name] = folder.tree
        except Exception as error:
            self._note_problem(error)
            raise

    async def catch_up(self, *, before_inner_effects: bool = False) -> None:
        """Go to the latest saved version, or to the one from which a tool comes back to its inner effects."""
        await self.go_to(self._saved.progress if before_inner_effects else self._saved.latest)

    async def go_to(self, target: FilesVersion) -> None:
        """Go to a saved version, unless the files are past it."""
        if target.number > self._version.number:
            await self._or_end_wake_off_loop(functools.partial(self._reach, target))

    async def version_before_call(self) -> Held:
        """Return the files as they are, with what plain code on the journal has changed."""
        if self.is_behind:
            return Held(self._version, [])
        if self.may_have_changed:
            await self.save()
        version = self.version()
        return Held(version, list(map(self._copy.chunks.ref, version.chunks())))

    async def repeat(self, before: FilesVersion | None, after: FilesVersion, *, is_alone: bool) -> None:
        """Make the changes of a call whose saved outcome is being given again.

        With other tasks about, this does not yield, since their outcomes have to come in order.
        """
        if is_alone and self._loaded:
            await self._or_end_wake_off_loop(functools.partial(self._repeat, before, after, is_alone))
        else:
            self.repeat_at_once(before, after, is_alone=is_alone)

    def repeat_at_once(self, before: FilesVersion | None, after: FilesVersion, *, is_alone: bool) -> None:
        self._or_end_wake(functools.partial(self._repeat, before, after, is_alone))

    def _repeat(self, before: FilesVersion | None, after: FilesVersion, is_alone: bool) -> None:
        self._reach(after)
        if before is None:
            return
        # Code that ran again may have written what the call then changed, or removed.
        for name, tree in after.trees.items():
            if (old := before.trees.get(name, Tree())) != tree:
                with self._disk:
                    if is_alone and self._trees.get(name) != tree:
                        self._load(name)
                    if folder := self._loaded.get(name):
                        folder.repeat(old, tree, as_then=is_alone)

    def _reach(self, target: FilesVersion) -> None:
        if target.number > self._version.number:
            with self._disk:
                for name, tree in target.trees.items():
                    if (folder := self._loaded.get(name)) and folder.tree != tree:
                        folder.check_out(tree)
                    self._trees[name] = tree
                self._version = target

    def differs_from(self, before: Held | None) -> bool:
        """Tell whether the files may differ from this version, or from the latest in the manifest."""
        versions = [self._saved.latest, *([before.version] if before else [])]
        return self.may_have_changed or any(version.trees != self._trees for version in versions)

    def version(self) -> FilesVersion:
        """Return the version that the last save found."""
        if self.is_behind:
            self._or_end_wake(functools.partial(self._reach, self._saved.latest))
        if self.problem:
            raise self.problem
        if (trees := dict(self._trees)) != self._version.trees:
            self._version = FilesVersion(self._version.number + 1, trees)
        return self._version

    def note_inner_outcome(self) -> FilesVersion:
        return self._note("latest")

    def note_progress(self) -> FilesVersion:
        return self._note("latest", "progress")

    def note_outcome(self) -> FilesVersion:
        return self._note("latest", "progress", "settled")

    def note_snapshot(self, *, is_restart: bool = False) -> None:
        """Save the version with the agent's new snapshot, and forget the workspaces that nothing holds."""
        mentions, calls = self._copy.snapshots.mentions, {call.key for call in self._manifest.all_calls()}
        self.version()
        if is_restart and not self._copy.snapshots.has_refs:
            self._kept.clear()
        for name, key in list(self._kept.items()):
            tree = self._trees.get(name)
            if tree is None or (key not in calls if key else tree.is_removed):
                del self._kept[name]
        for name in self._trees.keys() - self._kept.keys() - mentions.in_any_way:
            self._unload(name)
            del self._trees[name], owners[name]
        self._counts = Counter(
            {origin: count for origin, count in self._counts.items() if origin[0] in calls}
        )
        self._note("latest", "progress", "settled", "at_snapshot")
        named = tuple(sorted(mentions.as_text.intersection(self._trees)))
        self._manifest.files = self._saved._replace(named=named)

    def _note(self, *fields: str) -> FilesVersion:
        if not self._is_read_only:
            versions = dict.fromkeys(fields, self.version())
            self._manifest.files = self._saved._replace(**versions, kept=tuple(self._kept.items()))  # type: ignore[arg-type]
        return self._version

    @property
    def _saved(self) -> Files:
        return (self._to_undo if self._is_read_only else self._manifest.files) or Files("")

    def _or_end_wake(self, work: Callable[[], None]) -> None:
        with self._ending_wake_on_error():
            wait_out_outages(self._copy, self._loop, lambda: self._is_closed, work)

    async def _or_end_wake_off_loop(self, work: Callable[[], None]) -> None:
        with self._ending_wake_on_error():
            await self._host.io(work)

    @contextlib.contextmanager
    def _ending_wake_on_error(self) -> Iterator[None]:
        """Keep an error of the store's or the disk's from the agent's code, which might act on it."""
        try:
            yield
        except Exception as error:
            self._note_problem(error)
            raise Dropped from None

    def _note_problem(self, error: Exception) -> None:
        self.problem = self.problem or error
        self._loop.call_soon_threadsafe(self._on_problem)
