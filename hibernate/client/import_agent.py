"""Add an exported agent to this installation. Nothing is unpickled."""

import contextlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from hibernate.client.export_file import ExportHeader, Part, Progress, Reader, reading
from hibernate.control.send import post_unless_ended
from hibernate.errors import BadExport, WrongState
from hibernate.keys.user_keys import transfer_keys
from hibernate.model.head import Summary, Tombstone
from hibernate.model.manifest import ENDED, Manifest
from hibernate.model.messages import Message
from hibernate.model.orders import obey
from hibernate.redact.emails import emails_in_bytes, emails_in_id
from hibernate.settings import Settings
from hibernate.snapshot.chunks import Chunk, kind_of
from hibernate.snapshot.sealing import Key
from hibernate.storage.agent_key import create_key, import_mark
from hibernate.storage.backend import Backend, open_backend
from hibernate.storage.copy import Opened, write_chunks
from hibernate.storage.packs import Packs
from hibernate.storage.purge import purge_remains
from hibernate.storage.records.audit import add_action
from hibernate.storage.records.earlier import shown_summary
from hibernate.storage.records.email_index import as_known
from hibernate.storage.records.subject_index import add_subjects

_KINDS = ("chunk", "inbox", "sent", "replies", "audit", "subjects")
_FROM_A_LATER_VERSION = "A later version of hibernate wrote this export. Upgrade hibernate here."
_TAKEN = "An agent with this id exists here already, as {}, so nothing was imported."


@dataclass(frozen=True)
class Imported:
    """The result of an import, as `hibernate import --json` prints it."""

    ref: str
    id: str  # Redacted.
    agent: str
    state: str
    queue: str
    missing_parent: str | None  # Missing relatives are given by the refs that they will have here.
    missing_children: list[str]


def import_agent(settings: Settings, path: Path, *, by: str | None, progress: Progress) -> Imported:
    """Import the agent in a file.

    The file is read twice, so that all of it is authenticated before anything is written.
    """
    with reading(path, transfer_keys(settings)) as reader:
        header, subjects, is_paused = _authenticate(reader, progress)
        with contextlib.closing(open_backend(settings)) as backend:
            steps = _Import(backend, header)
            if steps.claim(reader.salt):
                steps.write(subjects, reader.parts("Importing", progress), by)
            return steps.finish(is_paused)


def _authenticate(reader: Reader, progress: Progress) -> tuple[ExportHeader, list[tuple[str, str]], bool]:
    """Read the whole file. Return its header, the agent's subjects, and whether the agent is paused."""
    parts, subjects = reader.parts("Checking", progress), list[tuple[str, str]]()
    try:
        header = ExportHeader.from_bytes(next(parts).data)
        manifest = header.head.manifest.clone()
        for part in parts:
            if part.kind not in _KINDS:
                raise BadExport(_FROM_A_LATER_VERSION)
            if part.kind == "subjects":
                subjects += part.details
            elif part.kind == "inbox" and int(part.name) > manifest.inbox_seen:
                obey(manifest, Message.from_bytes(part.data.partition(b"\n")[0]))
    except ValidationError:
        raise BadExport(_FROM_A_LATER_VERSION) from None
    return header, subjects, manifest.paused and manifest.state not in ENDED


class _Import:
    """The steps of one import, each of which is safe to repeat. The agent exists once its head does."""

    def __init__(self, backend: Backend, header: ExportHeader) -> None:
        self._backend, self._passport, self._manifest = backend, header, header.head.manifest
        self._stored = backend.agent(backend.keys.ref(self._manifest.id))
        self._mark = import_mark(self._stored.ref)
        self._parent = None if header.parent is None else backend.keys.ref(header.parent)
        self._children = list(map(backend.keys.ref, header.children))

    def claim(self, salt: bytes) -> bool:
        """Reserve the agent's id for this file, or raise `WrongState` if it is taken.

        Return False if an earlier import of this file has written the head already.
        """
        stored, store = self._stored, self._backend.store
        found, mark = stored.read_summary_or_tombstone()[0], store.get(self._mark)
        if isinstance(found, Tombstone):
            raise _id_stays_taken(found)
        own = Key(bytes.fromhex(self._passport.key))
        if found and mark and mark.data == salt:
            if stored.key.secret == own.secret:
                return False
            store.delete(self._mark)  # A start came between that import's first two writes.
        if found:
            raise WrongState(_TAKEN.format(stored.ref))
        if not store.put(self._mark, salt, replacing=None):
            raise WrongState(
                "Another export of this id is being imported. If that was cut off, run it again."
            )
        key = create_key(store, stored.keys, stored.ref, own)
        # Another import may have finished, and deleted its mark, since the check above.
        if key is None or key.secret != own.secret or stored.read_summary_or_tombstone()[0]:
            store.delete(self._mark)
            purge_remains(stored)
            raise WrongState(_TAKEN.format(stored.ref))
        stored.key = own
        return True

    def write(self, subjects: list[tuple[str, str]], parts: Iterable[Part], by: str | None) -> None:
        """Write the agent's chunks, messages and audit, and last of all its head."""
        stored, head = self._stored, self._passport.head
        add_subjects(stored, [*subjects, *as_known(emails_in_id(head.manifest.id))])
        packs = []
        for kind, run in itertools.groupby(parts, lambda part: part.kind):
            if kind == "chunk":
                packs += write_chunks(stored, map(self._chunk, run), head.generation)
            else:
                for part in run:
                    self._write_object(part)
        for child in self._children:
            stored.add_child(child)
        add_action(stored, "import", by)
        digests = stored.keys.tag_digests(self._manifest.tags)
        summary = self._passport.summary.model_copy(
            update={"packs": packs, "parent": self._parent, "tag_digests": digests}
        )
        head = head.model_copy(
            update={
                "packs": packs,
                "copies": None,
                "readings": "",
                "manifest": self._manifest.clone(parent=self._parent),
            }
        )
        stored.write_head(stored.seal_head(summary, head), replacing=None)

    def _chunk(self, part: Part) -> Opened:
        """Return a chunk to store. A checkpoint's manifest gets the ref that the parent has here."""
        data = part.data
        if kind_of(part.name) == "root" and self._manifest.parent:  # A rollback would use this manifest.
            chunk = Chunk.from_bytes(data)
            manifest = Manifest.from_bytes(bytes(chunk.data)).clone(parent=self._parent)
            data = chunk._replace(data=manifest.to_bytes()).to_bytes()
        return Opened(part.name, data, *part.details)

    def _write_object(self, part: Part) -> None:
        match part.kind:
            case "inbox":
                name, sealed_as = f"{int(part.name):012}", f"inbox/{part.name}"
                add_subjects(self._stored, as_known(emails_in_bytes(part.data)))
            case "sent":
                name, sealed_as = part.name, f"sent/{part.name}"
            case "replies":
                name, sealed_as = part.name, f"replies/{part.name}"
                add_subjects(self._stored, as_known(emails_in_bytes(part.data)))
            case "audit":
                name, sealed_as = part.name, f"{part.name}.audit"
            case _:
                return
        stored = self._stored
        stored.store.put(
            f"{stored.folder}/{part.kind}/{name}", stored.seal(sealed_as, part.data), replacing=None
        )

    def finish(self, is_paused: bool) -> Imported:
        """Schedule the agent, tell relatives of any end that they have missed, and release the claim."""
        backend, stored, manifest = self._backend, self._stored, self._manifest
        current = stored.read_head()
        if current is None:
            purge_remains(stored)
            raise WrongState("The agent was erased while it was being imported.")
        Packs(stored, []).sweep(
            current.head.generation, current.head.packs
        )  # An earlier try may have left packs.
        backend.track(stored.ref)
        # Either of a parent and its child may come first, and the other may have ended meanwhile.
        if self._parent and manifest.state in ENDED:
            post_unless_ended(backend, self._parent, Message(kind="child", name=manifest.id))
        for child in filter(None, (wait.child for wait in manifest.waits.values())):
            found = self._look_for(backend.keys.ref(child))
            if isinstance(found, Tombstone) or (found and found.state in ENDED):
                post_unless_ended(backend, stored.ref, Message(kind="child", name=child))
        backend.store.delete(self._mark)
        return Imported(
            ref=stored.ref,
            id=shown_summary(self._passport.summary).id,
            agent=manifest.agent,
            state="paused" if is_paused and manifest.state != "needs_attention" else manifest.state,
            queue=manifest.queue,
            missing_parent=self._parent if self._parent and not self._look_for(self._parent) else None,
            missing_children=[ref for ref in self._children if not self._look_for(ref)],
        )

    def _look_for(self, ref: str) -> Summary | Tombstone | None:
        return self._backend.agent(ref).read_summary_or_tombstone()[0]


def _id_stays_taken(tombstone: Tombstone) -> WrongState:
    fate = "was erased" if tombstone.erased else "ended and has expired"
    return WrongState(f"An agent with this id {fate} here. Its id stays taken, so nothing was imported.")
