"""`hibernate erase`: find the agents and notes, show them, ask, and erase them."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter
from typing import Annotated, NamedTuple

import typer

from hibernate.cli.output import Json, counted, one_line, print_json, say, tracking
from hibernate.client.handle import not_found
from hibernate.client.records import find_agent
from hibernate.errors import BadArgument, CorruptState
from hibernate.runtime.backend import Backend, open_backend
from hibernate.runtime.boundaries import check_name
from hibernate.runtime.erasure import (
    bury,
    descendants,
    exists,
    finish_removal,
    logbooks_called,
    read_even_if_damaged,
)
from hibernate.runtime.keys import check_keys
from hibernate.runtime.notebook.erasing import Held, Subject, erase_notes, find_notes
from hibernate.runtime.storage.subjects import find_holders
from hibernate.settings import load_settings
from hibernate.snapshot.manifest import Summary, Tombstone
from hibernate.store.interface import open_store

_KEYS_SHOWN = 20


class Target(NamedTuple):
    ref: str
    id: str | None  # Redacted.
    agent: str | None
    state: str


def erase(
    id: Annotated[str | None, typer.Argument(help="The agent's id, or its ref.")] = None,
    subject: Annotated[
        str | None, typer.Option(metavar="VALUE", help="Every agent and note with this email, phone or id.")
    ] = None,
    children: Annotated[
        bool, typer.Option("--children", help="Also all their descendants, whatever those hold.")
    ] = False,
    everything: Annotated[
        bool, typer.Option("--everything", help="Also the redacted record, which may have missed something.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List them, and change nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    by: Annotated[str | None, typer.Option(metavar="WHO", help="For the audit, if not this user.")] = None,
    as_json: Json = False,
) -> None:
    """Destroy agents' keys, snapshots and signals, and notes, for good. Run it again if it is cut off."""
    if (id is None) == (subject is None):
        raise typer.BadParameter("Give either an agent's id or --subject VALUE.")
    settings, by = load_settings(), None if by is None else check_name(by, "--by")
    if check_keys(settings, open_store(settings.store_url)) is None:
        raise BadArgument(f"The store {settings.store_url} holds no agents. Check HIBERNATE_STORE_URL.")
    with contextlib.closing(open_backend(settings)) as backend:

        def find() -> tuple[list[Target], list[Target]]:
            """Those to erase, and their descendants that stay."""
            refs = _by_id(backend, id) if id is not None else _by_subject(backend, subject or "", everything)
            others = [ref for ref in descendants(backend, refs) if not _is_done(backend, ref, everything)]
            targets, left = ([_describe(backend, ref) for ref in some] for some in (refs, others))
            return (targets + left, []) if children else (targets, left)

        targets, left = find()
        person = None if subject is None else Subject(subject)
        notes = find_notes(backend.store, backend.keys, person) if person else []
        if not as_json or not (dry_run or yes):
            _show(targets, left, notes, on_stderr=as_json)
        if not dry_run:
            if not yes and (targets or _erasable(notes)):
                _confirm(targets, notes, everything)
            targets = _erase(backend, targets, lambda: find()[0], everything, by)
            if person:
                if targets or _erasable(notes):  # The agents could write notes until they stopped.
                    notes = find_notes(backend.store, backend.keys, person)
                erase_notes(backend.store, backend.keys, person, notes, backend.cache.now_ms())
    if as_json:
        listed: dict[str, Sequence[Target | Held]] = {"agents": targets, "left": left, "notes": notes}
        print_json(
            {"dry_run": dry_run} | {name: [one._asdict() for one in some] for name, some in listed.items()}
        )
    elif targets or _erasable(notes):
        say("Nothing was erased: this was a dry run." if dry_run else f"Erased {_in_words(targets, notes)}.")
    if unread := [f"notes/{held.ref}/" for held in notes if held.damaged and not held.whole]:
        raise CorruptState(
            f"These notes are damaged, so they were not searched: {', '.join(unread)}. "
            "Restore them from a backup, or delete them, and run this again."
        )


def _erasable(notes: list[Held]) -> list[Held]:
    return [held for held in notes if held.whole or not held.damaged]


def _in_words(targets: list[Target], notes: list[Held]) -> str:
    counts = {
        "agent": len(targets),
        "note": sum(len(held.keys) for held in notes),
        "damaged namespace": sum(held.damaged for held in _erasable(notes)),
    }
    return " and ".join(counted(count, name) for name, count in counts.items() if count)


def _erase(
    backend: Backend,
    targets: list[Target],
    find: Callable[[], list[Target]],
    everything: bool,
    by: str | None,
) -> list[Target]:
    """Gives all that it erased. They all stop first, or a parent might start its erased child again."""
    buried: dict[str, Target] = {}
    while new := [target for target in targets if target.ref not in buried]:
        for target in tracking(new, "Stopping"):
            bury(backend, target.ref, everything=everything, by=by)
            buried[target.ref] = target
        targets = find()  # Until they stopped, they could start others.
    # Children first: a second try finds them through their parent.
    for ref in tracking(list(reversed(buried)), "Erasing"):
        finish_removal(backend, ref)
    return list(buried.values())


def _by_id(backend: Backend, id: str) -> list[str]:
    stored = find_agent(backend.store, backend.keys, check_name(id, "An agent's id"))
    if not exists(stored):
        raise not_found(id)
    return list(dict.fromkeys([stored.ref, *logbooks_called(backend, id)]))


def _by_subject(backend: Backend, value: str, everything: bool) -> list[str]:
    """Parents first."""
    if not value.strip():
        raise BadArgument("--subject takes an email, a phone number or an id, and this is empty.")
    refs = find_holders(backend.store, backend.keys, value)
    for named in (backend.keys.ref(value.strip()), *logbooks_called(backend, value.strip())):
        if named not in refs and exists(backend.agent(named)) and not _is_done(backend, named, everything):
            refs.append(named)
    heads = {ref: read_even_if_damaged(backend.agent(ref))[0] for ref in refs}
    parents = {ref: [head.parent] if head and head.parent else [] for ref, head in heads.items()}
    return [ref for ref in TopologicalSorter(parents).static_order() if ref in heads]


def _is_done(backend: Backend, ref: str, everything: bool) -> bool:
    found, _ = read_even_if_damaged(backend.agent(ref))
    return isinstance(found, Tombstone) and found.emptied and not (everything and found.keeps_audit)


def _describe(backend: Backend, ref: str) -> Target:
    found, etag = read_even_if_damaged(backend.agent(ref))
    if isinstance(found, Summary):
        return Target(ref, found.id, found.agent, "stored" if found.is_logbook else found.state)
    if found is None:
        return Target(ref, None, None, "damaged" if etag else "never started")
    id, agent = (found.summary.id, found.summary.agent) if found.summary else (None, None)
    return Target(ref, id, agent, found.fate)


def _show(targets: list[Target], left: list[Target], notes: list[Held], *, on_stderr: bool) -> None:
    def rows(some: list[Target]) -> list[str]:
        return [f"  {one.ref}  {one.state}  {one.agent or ''}  {one.id or ''}".rstrip() for one in some]

    lines = ["To erase:", *rows(targets)] if targets else []
    if erasable := _erasable(notes):
        lines += ["Notes to erase:", *map(_row_of_notes, erasable)]
    if not lines:
        lines = [
            "No agent or note is known to hold that. The index has the emails, phones and ids in records."
        ]
    if left:
        lines += ["Their descendants, which stay unless you add --children:", *rows(left)]
    say("\n".join(map(one_line, lines)), on_stderr=on_stderr)


def _row_of_notes(held: Held) -> str:
    if held.damaged:
        return f"  {held.ref}  damaged  the whole namespace"
    more = f" and {len(held.keys) - _KEYS_SHOWN:,} more" if len(held.keys) > _KEYS_SHOWN else ""
    count = f"{counted(len(held.keys), 'note')}{', the whole namespace' * held.whole}"
    return f"  {held.ref}  {held.namespace}  {count}: {', '.join(held.keys[:_KEYS_SHOWN])}{more}"


def _confirm(targets: list[Target], notes: list[Held], everything: bool) -> None:
    record = ", with the redacted record" if everything else ", but for the redacted record"
    print(
        f"Erase {_in_words(targets, notes)}{record if targets else ''}? This cannot be undone. [y/N] ",
        end="",
        file=sys.stderr,
        flush=True,
    )
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise BadArgument("Nothing was erased. Answer y, or pass --yes.")
