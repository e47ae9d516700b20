"""Save an agent's whole state again and again, writing only what changed.

A snapshot is a skeleton, then its symbols and the names of the chunks that it uses, all saved as a delta.
"""

from typing import Any

from hibernate.redact.swapping import Swap
from hibernate.snapshot.chunks import Keeper, Source
from hibernate.snapshot.late_objects import LateObjects
from hibernate.snapshot.module_links import ModuleLinks
from hibernate.snapshot.module_lookup import collecting
from hibernate.snapshot.module_resolver import Lookup, are_same
from hibernate.snapshot.pickling import Needs, Shared
from hibernate.snapshot.revisions import Revisions
from hibernate.snapshot.skeleton import Cut, Cuts, Draft, Loader
from hibernate.snapshot.staleness import SharedContents
from hibernate.snapshot.symbols import Symbols
from hibernate.snapshot.values import SavedValues, ValueTable
from hibernate.snapshot.workspace_names import Mentions, find_mentions


class Saved:
    """A snapshot that has been read, but not unpickled."""

    def __init__(self, body: bytes) -> None:
        start = len(body) - 4 - int.from_bytes(body[-4:])
        needs, self.symbols, values, refs = body[start:-4].decode().split("\n")
        self.body, self.needs = body, Needs.from_text(needs)
        self.value_chunks, self.refs = values.split(), refs.split()


class Snapshots:
    """The successive snapshots of one agent."""

    def __init__(self) -> None:
        self._revisions, self._table = Revisions("snapshot"), ValueTable()
        self._symbols = Symbols()
        self._cuts: Cuts = {}  # Only immutable values, which need not be cut again.
        self.uses: list[str] = []  # The chunks that the latest one needs, beside its own deltas.
        # What the last load gave that lacks a new field of its class, and each `Unmatched`.
        self.lacking: list[object] = []
        self.late = LateObjects()
        self.shared_contents = SharedContents([])  # What can change while the agent is at a boundary.
        # The workspaces in the last one that was saved, and whether a history or an artifact had chunks.
        self.mentions, self.has_refs = Mentions(), False

    @property
    def estimated_bytes(self) -> int:
        """Roughly the memory that the state takes, with the copies that later deltas and records build on."""
        return 24 * self._revisions.size + 6 * self._table.size

    def draft(
        self, state: object, shared: Shared, swap: Swap | None = None, modules: ModuleLinks | None = None
    ) -> Draft:
        """Pickle a state, or raise `CannotSave`. Without `modules`, modules' objects are copied."""
        self._table.retire_wasteful_chunks()
        return Draft(state, shared, self._table, self._symbols, self._cuts, swap, modules)

    def save(self, sink: Keeper, draft: Draft) -> str:
        """Save the latest draft, and return the name of its chunk."""
        refs = [sink.keep(ref) for ref in draft.links.refs]
        self.mentions = find_mentions(draft.texts()) if draft.has_workspaces else Mentions()
        self.has_refs = bool(refs)
        self._table.update(sink, draft.used, draft.new)
        self._remember(list(draft.cuts.values()))
        values = self._table.chunks
        self.uses = values + refs
        trailer = "\n".join(
            (draft.needs.to_text(), self._symbols.to_text(), " ".join(values), " ".join(refs))
        ).encode()
        name = self._revisions.add(sink, b"".join((draft.skeleton, trailer, len(trailer).to_bytes(4))))
        self.late.remember(name, draft.late)
        self.shared_contents = SharedContents(draft.shared_contents)
        return name

    def read(self, source: Source, name: str) -> Saved:
        """Read a snapshot, blocking. Later snapshots go on from this one."""
        saved = Saved(self._revisions.load(source, name))
        self._symbols, self.uses = Symbols(saved.symbols), saved.value_chunks + saved.refs
        return saved

    def read_values(self, source: Source, saved: Saved) -> SavedValues:
        """Read a snapshot's long strings and buffers, blocking."""
        self._table = ValueTable()
        return self._table.read(source, saved.value_chunks)

    def load(self, source: Source, saved: Saved, values: SavedValues, shared: Shared) -> Any:
        """Unpickle a snapshot, and return its state."""
        loader = self._loader(source, saved, values, shared)
        loader.lookup = lookup = Lookup(keeps_values=False, late=self.late.objects)
        with collecting(lookup.unmatched):
            state, lacking = loader.unpickle_for_upgrade()
        self.lacking = [*lacking, *lookup.unmatched]
        self.shared_contents = SharedContents(lookup.compared, are_as_saved=not self.late.objects)
        self._remember(list(loader.joined.values()))
        return state

    def are_late_objects_as_saved(
        self, source: Source, saved: Saved, values: SavedValues, shared: Shared
    ) -> bool:
        """Tell whether the late objects that this process kept still equal their saved copies."""
        (loader := self._loader(source, saved, values, shared)).unpickle_for_upgrade()
        copies = loader.lookup.late_copies
        return all(are_same(copy, self.late.objects[number]) for number, copy in copies.items())

    def _loader(self, source: Source, saved: Saved, values: SavedValues, shared: Shared) -> Loader:
        refs = list(map(source.ref, saved.refs))
        return Loader(saved.body, saved.needs, shared, refs, self._symbols, values)

    def _remember(self, cuts: list[tuple[object, Cut]]) -> None:
        self._cuts = {id(value): (value, cut) for value, cut in cuts if type(value) in (str, bytes)}
