"""Write one agent to a sealed file, and make sure that only one of the two copies can run.

Nothing is unpickled.
"""

import contextlib
import pickletools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from hibernate.client.export_file import ExportHeader, Part, Progress, Writer, writing
from hibernate.client.handle import not_found
from hibernate.client.records import find_agent
from hibernate.client.repair import mark_exported
from hibernate.client.status import current_state
from hibernate.control.catch_up import catch_up
from hibernate.control.send import post, subjects_in
from hibernate.errors import CorruptState, UnreadableState, WrongState
from hibernate.keys.user_keys import transfer_keys
from hibernate.model.audit import AuditEvent
from hibernate.model.head import Head, Summary
from hibernate.model.manifest import ENDED, Manifest
from hibernate.model.messages import Message
from hibernate.redact.emails import emails_in_id
from hibernate.snapshot.parcels import Parcel
from hibernate.storage.agent_key import import_mark
from hibernate.storage.backend import Backend
from hibernate.storage.copy import CopiedEmails, open_chunks, reachable
from hibernate.storage.packs import Packs
from hibernate.storage.records.audit import add_action
from hibernate.storage.records.email_index import emails_in_message
from hibernate.storage.records.record import read_vault
from hibernate.storage.records.subject_index import SubjectResolver
from hibernate.storage.stored_agent import CurrentHead, StoredAgent, newer_manifest
from hibernate.storage.stored_inbox import InboxItem, SentMarker

_PAUSE_IT = "Pause it, and export it once it has stopped."
_WOKE = f"The agent woke during the export, so nothing was written. {_PAUSE_IT}"
_UUID_BITS = range(65, 129)


@dataclass(frozen=True)
class Exported:
    """The result of an export, as `hibernate export --json` prints it."""

    ref: str
    agent: str
    file: str
    bytes: int
    sealed_under: str
    paused: str | None  # "original" or "copy", or None if the agent has ended.
    parent: str | None  # The parent and children are refs of agents that are not in the file.
    children: list[str]
    unindexed: int  # How many of its subjects the importing installation's index will lack.


def export_agent(
    backend: Backend, id: str, path: Path, *, copy: bool, replace: bool, by: str | None, progress: Progress
) -> Exported:
    """Export an agent, and pause the original or, with `copy`, the agent in the file."""
    stored = find_agent(backend.store, backend.keys, id)
    key_name, key = transfer_keys(backend.settings)[0]
    head, summary = _read_idle_head(backend, stored, id)
    head = head.model_copy(update={"manifest": head.manifest.clone(exported=False)})
    summary = summary.model_copy(update={"exported": False})
    manifest, children = head.manifest, _children(backend, stored)
    parent = _manifest_of(backend, manifest.parent) if manifest.parent else None
    header = ExportHeader(
        key=stored.key.secret.hex(),
        head=head,
        summary=summary,
        parent=parent.id if parent else None,
        children=list(children.values()),
    )
    paused = None if manifest.state in ENDED else "copy" if copy else "original"
    with writing(path, key, replace=replace) as writer:
        export = _Export(backend, stored, head, writer, progress)
        writer.add(Part("passport", data=header.to_bytes()))
        export.run(paused, by)
        if not copy and manifest.state not in ("completed", "cancelled"):
            export.hold_original()
    size, unindexed = path.stat().st_size, len(export.subjects.missing)
    return Exported(
        stored.ref,
        manifest.agent,
        str(path),
        size,
        key_name,
        paused,
        manifest.parent,
        list(children),
        unindexed,
    )


def _read_idle_head(backend: Backend, stored: StoredAgent, id: str) -> tuple[Head, Summary]:
    """Return the agent's head and summary. Raise `WrongState` if it is running or a call is unsettled."""
    catch_up(backend.cache, stored.ref)
    # Redis is read first, so that the head is at least as new.
    control, (working,) = backend.cache.control(stored.ref), backend.cache.read(stored.ref, ["manifest"])
    (summary, etag), current = stored.read_summary_or_tombstone(), stored.read_head()
    if current is None or not isinstance(summary, Summary):
        raise not_found(id, stored)
    if stored.store.get(import_mark(stored.ref)):
        raise WrongState("The import of this agent has not finished. If it was cut off, run it again.")
    manifest, newer = current.manifest, newer_manifest(stored, working, current.manifest)
    state = current_state(stored, manifest, control, newer).state
    for call in manifest.calls.values():
        if call.is_unsettled and manifest.state != "cancelled":  # A cancelled one's never settles.
            remedy = "Resolve it" if call.needs_resolution else "Let a worker finish it"
            raise WrongState(
                f"Its call {call.id} of `{call.tool}` may be taking effect. {remedy}, then export."
            )
    if "running" in (state, manifest.state) or manifest.pinned or newer or etag != current.etag:
        raise WrongState(f"The agent is running, or was when its worker died. {_PAUSE_IT}")
    return current.head, summary


def _children(backend: Backend, stored: StoredAgent) -> dict[str, str]:
    """Return the ids of the agent's children, by their refs."""
    found = ((ref, _manifest_of(backend, ref)) for ref in stored.children())
    return {ref: child.id for ref, child in found if child and child.parent == stored.ref}


def _manifest_of(backend: Backend, ref: str) -> Manifest | None:
    with contextlib.suppress(UnreadableState):  # A damaged relative must not keep this agent from moving.
        if current := backend.agent(ref).read_head():
            return current.manifest
    return None


class _Export:
    """Copies one agent's objects into an export file."""

    def __init__(
        self, backend: Backend, stored: StoredAgent, head: Head, writer: Writer, progress: Progress
    ) -> None:
        self._backend, self._stored, self._head = backend, stored, head
        self._writer, self._progress = writer, progress
        self._messages = 0
        self.subjects = SubjectResolver(stored)

    def run(self, paused: str | None, by: str | None) -> None:
        """Write every part after the header, and pause the copy that `paused` names."""
        try:
            self._add_chunks()
        except CorruptState:
            self._refuse_if_moved_on(_WOKE)
            raise
        self._add_messages(before=None)
        self._writer.sync()  # A full disk shows now, while nothing has changed.
        self._refuse_if_moved_on(_WOKE)
        add_action(self._stored, "export", by)
        pause = Message(kind="pause")
        if paused == "original":
            post(self._backend, self._stored, pause)
            self._add_messages(before=pause)
            # An effect writes its intent to the head, and then reads orders. So if the head is unchanged
            # now that the pause is posted, no effect has begun, and none will.
            self._refuse_if_moved_on(
                "The agent woke just as it was being paused, so nothing was written. "
                "Export it again once it has stopped, or resume it."
            )
        self._add_dedupe_keys()
        for id, reply in self._stored.replies.all():
            self._writer.add(Part("replies", id, reply))
        if paused == "copy":
            self._writer.add(Part("inbox", str(self._messages + 1), pause.to_bytes() + b"\n"))
        for name, data in self._opened("audit", "{}.audit"):
            self._writer.add(Part("audit", name, data))
        self._writer.add(Part("subjects", details=self.subjects.found))

    def hold_original(self) -> None:
        """Mark the original as exported.

        A pause alone would end with the next `pause --until`, and would not stop a retry.
        """

        def check(current: CurrentHead) -> None:
            if _position(current.manifest) != _position(self._head.manifest):
                raise WrongState(_WOKE)

        mark_exported(
            self._backend, self._stored, True, AuditEvent(self._backend.cache.now_ms(), "held", {}), check
        )

    def _refuse_if_moved_on(self, why: str) -> None:
        current = self._stored.read_head()
        if current is None or _position(current.manifest) != _position(self._head.manifest):
            raise WrongState(why)

    def _add_chunks(self) -> None:
        head, packs = self._head, Packs(self._stored, self._head.packs)
        self.subjects.offer([*read_vault(packs, head.vault).values(), *emails_in_id(head.manifest.id)])
        roots = [*(one.root for one in head.retained), *head.manifest.chunks(), *filter(None, [head.vault])]
        slots = reachable(self._stored, packs, roots)
        done, total = 0, sum(slot.size for slot in slots.values())
        emails = CopiedEmails(self._stored)
        for chunk in open_chunks(self._stored, packs, slots):
            self.subjects.offer(emails.find(chunk))
            self._writer.add(Part("chunk", chunk.name, chunk.data, (chunk.children, chunk.plain_size)))
            done += slots[chunk.name].size
            self._progress("Exporting", done, total)

    def _add_messages(self, *, before: Message | None) -> None:
        """Add the inbox's messages that are not in the file yet, up to the message `before`.

        Those that the agent has read go too, since numbers have no gaps and a repeated signal must find the
        first.
        """
        last = self._stored.inbox.count(max(self._messages, self._head.manifest.inbox_seen))
        self.subjects.read_lists()
        for number in range(self._messages + 1, last + 1):
            item = self._stored.inbox.read(number)
            if before and item.message.id == before.id:
                break
            self._writer.add(Part("inbox", str(number), item.message.to_bytes() + b"\n" + item.value))
            self.subjects.offer(email for email, _ in emails_in_message(item.message, item.value))
            self.subjects.offer(_possible_subjects(item))
            self._messages = number
            self._progress("Exporting its inbox", number, last)

    def _add_dedupe_keys(self) -> None:
        for name, data in self._opened("sent", "sent/{}"):
            marker = SentMarker.from_bytes(data)
            # One whose signal came too late for the file must not leave a gap in the new inbox.
            marker = marker._replace(number=min(marker.number, self._messages + 1))
            self._writer.add(Part("sent", name, marker.to_bytes()))

    def _opened(self, folder: str, sealed_as: str) -> Iterator[tuple[str, bytes]]:
        """Yield the name and the decrypted bytes of each object in one of the agent's folders."""
        stored = self._stored
        for name in stored.store.children(f"{stored.folder}/{folder}"):
            if found := stored.store.get(f"{stored.folder}/{folder}/{name}"):
                yield name, stored.open(sealed_as.format(name), found.data)


def _position(manifest: Manifest) -> object:
    """Return the fields of a manifest that change when the agent makes progress."""
    return manifest.snapshot, manifest.journal, manifest.calls, manifest.outcome, manifest.state in ENDED


def _possible_subjects(item: InboxItem) -> Iterator[str]:
    """Yield the values that a message's sender may have added to the index of subjects.

    They are read from the pickle's opcodes, which runs none of them.
    """
    texts = [item.message.name, *(value for value, _ in item.message.known)]
    with contextlib.suppress(ValueError):  # It is a stub, or an order with no pickle.
        for _, argument, _ in pickletools.genops(Parcel.from_bytes(item.value).data):
            bits = argument.bit_length() if isinstance(argument, int) else 0
            if isinstance(argument, str | int | float) and bits <= _UUID_BITS[-1]:
                texts.append(str(argument))
            if isinstance(argument, int) and argument > 0 and bits in _UUID_BITS:
                texts.append(str(UUID(int=argument)))
    texts = list(dict.fromkeys(texts))
    yield from texts
    yield from (value for value, _ in subjects_in(texts))
