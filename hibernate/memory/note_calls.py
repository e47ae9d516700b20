"""The methods of `Notes`, as tools. In an agent each call is a boundary, and elsewhere it simply runs."""

import contextlib
import functools
import itertools
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from hibernate.api.boundaries import Boundary
from hibernate.api.tools import Tool, ToolRequest, current_call, tool
from hibernate.errors import EmbedderChanged, OutcomeUnknown, StoreUnavailable
from hibernate.memory.note_access import Access
from hibernate.memory.note_values import Match, Note, fields_of, to_entry
from hibernate.memory.recall import Embedder, best_first, embed_checked, embed_notes, samples_of, text_of
from hibernate.snapshot.dump import under_its_name
from hibernate.storage.notes.head import NotesHead
from hibernate.storage.notes.namespace import Current
from hibernate.storage.notes.pages import Contents, Entry
from hibernate.storage.notes.writes import (
    FLOAT_BYTES,
    NewVectors,
    Writer,
    add_vectors,
    check_dimension,
    replace_vectors,
    with_receipt,
)


class NotesOptions(Protocol):
    """The attributes of a `Notes` that these tools read."""

    namespace: str
    embedder: Embedder | None

    @property
    def expire(self) -> Mapping[str, float]: ...


@dataclass
class NotesRequest(ToolRequest):
    """A call of one of these tools. Its only positional argument is the `Notes`."""

    @property
    def can_touch_state(self) -> bool:
        return False

    def identity(self) -> object:
        """Identify the call without the embedder, whose state may differ in the next process."""
        return self.name, self.args[0].namespace, self.kwargs

    def named(self) -> dict[str, Any]:
        named = {"namespace": self.args[0].namespace}
        named |= {name: given for name, given in self.kwargs.items() if given is not None}
        if "value" in named:
            named["value"] = under_its_name(named["key"], named["value"])
        return named


def call(tool: Tool[..., Any], notes: NotesOptions, **arguments: Any) -> Coroutine[Any, Any, Any]:
    """Return the boundary for a call of one of these tools."""
    return Boundary(NotesRequest(tool, (notes,), arguments))


class _Filter(NamedTuple):
    """A test of whether a note is unexpired, recent enough and in the wanted category."""

    now_ms: int
    category: str | None = None
    max_age: float | None = None

    def fits(self, entry: Entry) -> bool:
        is_stale = self.max_age is not None and max(self.now_ms - entry.saved_ms, 0) > self.max_age * 1000
        return self.category in (None, entry.category) and not (is_stale or entry.has_expired(self.now_ms))


def _retry_if_unknown(function: Any) -> Any:
    """Repeat an agent's write whose outcome is unknown. Its receipt shows whether it was made."""

    @functools.wraps(function)
    async def until_known(notes: NotesOptions, **arguments: Any) -> Any:
        while True:
            try:
                return await function(notes, **arguments)
            except OutcomeUnknown:
                if not Access().caller(f"notes.{function.__name__}"):
                    raise

    return until_known


@tool(effect="idempotent", name="notes.put")
@_retry_if_unknown
async def put(
    notes: NotesOptions,
    *,
    key: str,
    value: Any,
    source: str | None,
    category: str | None,
    if_version: int | None,
) -> Note:
    access, namespace = await Access.to(notes.namespace), notes.namespace
    writer = Writer(access.namespace, access.caller("notes.put"), if_version, access.now_ms)

    def prepare() -> Entry:
        known = access.known_in([namespace, key, value, source, category])
        return to_entry(access.namespace, namespace, key, value, source, category, known)

    entry = await access.io(prepare)
    # Look for a receipt first, so that an embedder's failure cannot hide an earlier attempt's write.
    if current_call().attempt > 1 and (
        receipt := await access.read(lambda found: writer.receipt(found.head))
    ):
        stored = with_receipt(entry, receipt)
    else:
        stored = await _embed_and_put(notes, access, writer, entry)
    (note,) = await _to_notes(access, namespace, [stored])
    return note


async def _embed_and_put(notes: NotesOptions, access: Access, writer: Writer, entry: Entry) -> Entry:
    """Embed a note and write it, beginning again if the notes get new vectors meanwhile."""
    seconds = notes.expire.get(entry.category or "")
    lasts_ms = None if seconds is None else round(seconds * 1000)

    def read_samples(current: Current) -> tuple[NotesHead, list[Entry]]:
        pages = (
            access.namespace.contents(current, [page])[0] for page in current.head.pages if page.is_embedded
        )
        return current.head, samples_of(pages, access.now_ms())

    while True:
        head = NotesHead()
        if notes.embedder is not None:
            head, samples = await access.read(read_samples)
            entry = entry._replace(vector=await embed_checked(notes.embedder, text_of(entry), head, samples))
        with contextlib.suppress(NewVectors):
            return await access.change(
                functools.partial(
                    writer.put, namespace=notes.namespace, entry=entry, lasts_ms=lasts_ms, checked=head
                )
            )


@tool(effect="idempotent", name="notes.delete")
@_retry_if_unknown
async def delete(notes: NotesOptions, *, key: str, if_version: int | None) -> bool:
    access = await Access.to(notes.namespace)
    writer = Writer(access.namespace, access.caller("notes.delete"), if_version, access.now_ms)

    def delete_old_versions() -> None:
        with contextlib.suppress(StoreUnavailable):  # A client may lack the permission.
            access.namespace.store.delete_history(f"{access.namespace.folder}/")

    if was_there := await access.change(lambda edit: writer.delete(edit, key)):
        await access.io(delete_old_versions)
    return was_there


@tool(effect="read", name="notes.get")
async def get(notes: NotesOptions, *, key: str, max_age: float | None) -> Note | None:
    access = await Access.to(notes.namespace)
    entry = await access.read(lambda current: access.namespace.entry(current, access.namespace.digest(key)))
    if entry is None or not _Filter(access.now_ms(), max_age=max_age).fits(entry):
        return None
    (note,) = await _to_notes(access, notes.namespace, [entry])
    return note


@tool(effect="read", name="notes.list")
async def list_all(notes: NotesOptions, *, category: str | None, max_age: float | None) -> list[Note]:
    access = await Access.to(notes.namespace)
    _, pages = await _read_all(access)
    entries = filter(_Filter(access.now_ms(), category, max_age).fits, _entries(pages))
    return await _to_notes(access, notes.namespace, sorted(entries, key=lambda entry: entry.key))


@tool(effect="read", name="notes.search")
async def search(
    notes: NotesOptions, *, query: str, k: int, category: str | None, max_age: float | None
) -> list[Match]:
    assert notes.embedder is not None
    access = await Access.to(notes.namespace)
    head, pages = await _read_all(access)
    wanted = await embed_checked(notes.embedder, query, head, samples_of(pages, access.now_ms()))
    lacking = (
        entry for entry in _entries([page for page in pages if page.matrix is None]) if not entry.vector
    )
    others = await embed_notes(notes.embedder, list(filter(_Filter(access.now_ms()).fits, lacking)))
    if others:  # These notes were written with no embedder.
        check_dimension(NotesHead(dimension=len(wanted) // FLOAT_BYTES), next(iter(others.values())))
        with contextlib.suppress(StoreUnavailable, EmbedderChanged, NewVectors, OutcomeUnknown):
            await access.change(lambda edit: add_vectors(edit, others, head))

    def rank() -> list[Match]:
        fits = _Filter(access.now_ms(), category, max_age).fits
        best = list(
            itertools.islice((pair for pair in best_first(pages, wanted, others) if fits(pair[0])), k)
        )
        access.tell_agent(entry for entry, _ in best)
        return [Match(**fields_of(notes.namespace, entry), score=score) for entry, score in best]

    return await access.io(rank)


# No note changes, and making it again does no harm, so a rollback need not mind it.
@tool(effect="read", name="notes.reembed")
async def reembed(notes: NotesOptions) -> int:
    assert notes.embedder is not None
    access = await Access.to(notes.namespace)
    _, pages = await _read_all(access)
    vectors = await embed_notes(notes.embedder, list(filter(_Filter(access.now_ms()).fits, _entries(pages))))
    await access.change(lambda edit: replace_vectors(edit, vectors))
    return len(vectors)


async def _read_all(access: Access) -> tuple[NotesHead, list[Contents]]:
    def read(current: Current) -> tuple[NotesHead, list[Contents]]:
        return current.head, access.namespace.contents(current, current.head.pages)

    return await access.read(read)


def _entries(pages: list[Contents]) -> list[Entry]:
    return [entry for page in pages for entry in page.entries]


async def _to_notes(access: Access, namespace: str, entries: list[Entry]) -> list[Note]:
    access.tell_agent(entries)
    return await access.io(lambda: [Note(**fields_of(namespace, entry)) for entry in entries])
