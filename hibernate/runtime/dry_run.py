"""Load an agent as a wake would, without running it, opening a resource, or writing anything."""

import contextlib
import contextvars
import json
import threading
from collections.abc import Iterable, Iterator
from typing import Any, Self

from hibernate.api.agents import Agent
from hibernate.api.registry import find_definition
from hibernate.api.resources import Pool, Resource, current_pool
from hibernate.capture.arguments import Start
from hibernate.capture.live_values import searching
from hibernate.capture.mutations import resources_in
from hibernate.capture.versions import is_outdated, refuse_newer_versions
from hibernate.errors import CodeChanged
from hibernate.frames.upgrades import Departing
from hibernate.model.manifest import Manifest
from hibernate.runtime.compensate import compensation_of
from hibernate.runtime.files.dry_files import DryFiles
from hibernate.runtime.handlers.restart import plan_restart
from hibernate.runtime.restore import fit_to_code, still_needed
from hibernate.runtime.state.journal_entries import entries_in
from hibernate.snapshot.chunks import read_all
from hibernate.snapshot.entry_tree import read_entries
from hibernate.snapshot.lazy import Entries, Lazy
from hibernate.snapshot.parcels import Parcel, open_single
from hibernate.snapshot.pickling import Shared, find_within
from hibernate.snapshot.snapshots import Snapshots
from hibernate.storage.chunk_set import ChunkSet

_SIGNALS_READ = 16
_users_code = threading.Lock()  # A worker runs upgrades one at a time too.


class BadStart(CodeChanged):
    """The agent was started by its name, with arguments that it does not take. A worker would fail it."""

    code = "error"


class _StandIn:
    """An object that takes the place of a resource, and of whatever is reached through one."""

    def __getattr__(self, name: str) -> Self:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, /, *args: object, **kwargs: object) -> Self:
        return self

    def __getitem__(self, key: object) -> Self:
        return self

    def __iter__(self) -> Iterator[object]:
        return iter(())


class _UnopenedPool(Pool):
    def get(self, resource: Resource[Any]) -> Any:
        return self.made.setdefault(resource, _StandIn())


class DryRun:
    """Load one agent for `hibernate check`."""

    def __init__(self, chunks: ChunkSet, manifest: Manifest, *, deep: bool) -> None:
        """With `deep`, load every artifact, history entry and unread signal, and not only the nearest."""
        self._chunks, self._manifest, self._deep = chunks, manifest, deep
        self._pool = _UnopenedPool()

    def run(self, agent: Agent[..., Any], inbox: int) -> None:
        """Raise whatever would stop a wake.

        This blocks. `inbox` is the number of the agent's last message.
        """
        context = contextvars.Context()
        context.run(current_pool.set, self._pool)
        context.run(self._run, agent, inbox)

    def _run(self, agent: Agent[..., Any], inbox: int) -> None:
        chunks, manifest, snapshots = self._chunks, self._manifest, Snapshots()
        refuse_newer_versions(manifest, agent)
        saved = snapshots.read(chunks, manifest.snapshot)
        values = snapshots.read_values(chunks, saved)
        files = DryFiles(chunks, manifest.files)
        with _users_code, files.in_use():
            for name in manifest.files.named if manifest.files and is_outdated(manifest, agent) else ():
                files.load(name)
            shared = self._provide(saved.needs.shared)
            loaded = snapshots.load(chunks, saved, values, shared)
            try:
                state = fit_to_code(loaded, snapshots.lacking, manifest, agent, shared)
            except Departing as departing:
                plan_restart(departing, manifest, chunks)
                self._read_signals(inbox)
                return
        if isinstance(state, Start):
            _refuse_if_wrong(state, agent)
        segments = [*manifest.journal, *(name for call in manifest.all_calls() for name in call.inner)]
        for content in read_all(list(map(chunks.ref, segments)), at_once=16):
            for entry in entries_in(content):
                if entry.outcome:
                    self._unwrap(entry.outcome)
                if entry.changes:
                    links = dict.fromkeys(entry.paths or (), _StandIn())
                    entry.changes.unwrap({**self._provide(resources_in(entry.changes)), **links})
        for call in manifest.calls.values():
            for name in filter(None, (call.progress, call.resolution)):
                self._unwrap(open_single(chunks.ref(name)))
        for undo in manifest.undo:
            compensation_of(*self._unwrap(open_single(chunks.ref(undo.chunk)))[:2])
        self._read_signals(inbox)
        with searching(None if isinstance(state, Start) else state.loaded):
            self._load_lazy_values(still_needed(state))

    def _provide(self, names: Iterable[str]) -> Shared:
        self._pool.shared |= {name: self._pool.get(find_definition(*json.loads(name))) for name in names}
        return self._pool.shared

    def _unwrap(self, parcel: Parcel) -> Any:
        return parcel.unwrap(self._provide(parcel.shared))

    def _read_signals(self, inbox: int) -> None:
        manifest = self._manifest
        unread = sorted(manifest.unread_numbers())
        for number in [*unread, *range(manifest.inbox_seen + 1, inbox + 1)][
            : None if self._deep else _SIGNALS_READ
        ]:
            item = self._chunks.stored.inbox.read(number)
            if item.value:
                with _naming(f"The value of a {item.message.name!r} {item.message.kind}"):
                    self._unwrap(Parcel.from_bytes(item.value))

    def _load_lazy_values(self, holder: object) -> None:
        for lazy in find_within(holder, self._pool.shared, lambda value: issubclass(type(value), Lazy)):
            content = lazy._content
            if isinstance(content, Entries):
                parcels = read_entries(content, 0 if self._deep else content.first_newest, content.length)
            else:
                parcels = iter([open_single(content.ref)] if self._deep else [])
            for parcel in parcels:
                if parcel.needs and (self._deep or not parcel.blocks):  # Built-in data loads anywhere.
                    with _naming(f"A value in its {type(lazy).__name__}"):
                        value = parcel.unwrap()
                    if self._deep:
                        self._load_lazy_values(value)


def _refuse_if_wrong(start: Start, agent: Agent[..., Any]) -> None:
    try:
        start.named(agent)
    except TypeError as error:
        raise BadStart(f"It would fail with TypeError: {agent.entry.name}(): {error}.") from None


@contextlib.contextmanager
def _naming(what: str) -> Iterator[None]:
    try:
        yield
    except CodeChanged as error:
        raise CodeChanged(f"{what} cannot be read. {error}") from error
