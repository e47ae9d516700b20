"""Read an agent's redacted record. Nothing is unpickled, and none of the agent's code is imported."""

import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, TypeVar

from hibernate.client.diff import compare
from hibernate.client.handle import Handle, not_found
from hibernate.client.record_paths import artifacts_in, histories_in, plans_in
from hibernate.client.sizes import measure, sizes_in_redis
from hibernate.client.status import CurrentState, current_state
from hibernate.control.catch_up import catch_up
from hibernate.control.erasure.erase import exists, read_even_if_damaged
from hibernate.errors import CorruptState, MissingKey, RedisUnavailable
from hibernate.keys.keyring import Keys, check_keys, unlock
from hibernate.model.documents import Model
from hibernate.model.head import Mark, Summary, Tombstone, find_checkpoint
from hibernate.redact.revealing import reveal, unrevealed
from hibernate.redact.seals import OPENING
from hibernate.redact.tokens import escape
from hibernate.settings import Settings
from hibernate.snapshot.redaction_policy import new_again
from hibernate.snapshot.revisions import Revisions
from hibernate.storage.backend import open_to_read, say_store_only
from hibernate.storage.flush import summarise
from hibernate.storage.logs.names import incarnations_called
from hibernate.storage.packs import Packs
from hibernate.storage.records.audit import add_action, read_actions
from hibernate.storage.records.earlier import are_current, comparable_record, shown_summary
from hibernate.storage.records.history import LinkResolver
from hibernate.storage.records.record import read_vault
from hibernate.storage.stored_agent import StoredAgent, is_ref
from hibernate.store.objects.interface import Store
from hibernate.store.objects.url import open_store
from hibernate.store.redis.cache import Cache, Control
from hibernate.timing import to_datetime

T = TypeVar("T")
Fields = dict[str, Any]

# These fields are never redacted, so text in them that looks like a token must not be replaced.
_FROM_CODE = ("agent", "function", "tool")
_NOT_SHOWN = {
    "format",
    "version",
    "tag_digests",
    "checkpoints",
    "record",
    "packs",
    "trail",
    "calls",
    "sleeps_at",
    "exported",
    "ending",
    "redacted_by",
}
_FOR_SCHEDULING = {"pinned", "listens", "inbox_seen", "unread"}
_MESSAGES_NAMED = 20


class _Found(NamedTuple):
    summary: Summary
    packs: Packs
    is_erased: bool


def find_agent(store: Store, keys: Keys, id: str) -> StoredAgent:
    """Find an agent by its id, or else a thread or session by its name, or else either by its ref.

    If there is none, the result is a `StoredAgent` with no head.
    """
    stored = StoredAgent(store, keys, keys.ref(id))
    if exists(stored):
        return stored
    for log in incarnations_called(store, keys, id)[-1:]:
        found, _ = read_even_if_damaged(log)
        if not isinstance(found, Tombstone) or found.erased:
            return log
    return StoredAgent(store, keys, id) if is_ref(id) else stored


def read_record(settings: Settings, id: str, *, at: str | None = None, newest: int | None = None) -> Fields:
    """Return the agent's record as of its last flush, or of the checkpoint `at`.

    This needs only the store key. If `newest` is given, only that many entries of each history are read.
    """
    stored = open_agent(settings, id, read_only=True)
    return _with_audit(stored, _inspect(settings, stored, id, at, newest, reveals=False))


def reveal_record(
    settings: Settings, id: str, by: str | None, *, at: str | None = None, newest: int | None = None
) -> Fields:
    """Return the record with the real values in place of their tokens.

    This needs the vault key, and adds to the agent's audit before it returns.
    """
    stored = open_agent(settings, id, read_only=False)
    record = _inspect(settings, stored, id, at, newest, reveals=True)
    add_action(stored, "reveal", by)
    return _with_audit(stored, record)


def read_checkpoints(settings: Settings, id: str) -> list[Fields]:
    """Return the agent's checkpoints as JSON, oldest first. This needs only the store key."""
    stored = open_agent(settings, id, read_only=True)
    reading_cache(settings, stored, lambda cache: catch_up(cache, stored.ref))
    return checkpoints_of(stored, id)


def checkpoints_of(stored: StoredAgent, id: str) -> list[Fields]:
    return _reading(stored, id, lambda found: [_checkpoint(found, one) for one in found.summary.checkpoints])


def read_difference(settings: Settings, id: str, before: str, after: str) -> Fields:
    """Return what changed between two checkpoints. This needs only the store key."""
    return difference_in(open_agent(settings, id, read_only=True), id, before, after)


def difference_in(stored: StoredAgent, id: str, before: str, after: str) -> Fields:
    def read(found: _Found) -> Fields:
        marks = [find_checkpoint(found.summary.checkpoints, name) for name in (before, after)]
        ends = {"before": _checkpoint(found, marks[0]), "after": _checkpoint(found, marks[1])}
        # Their seals stay until they have been compared, since two withheld texts look the same.
        loaded = [_load(found, mark.record, None, json.loads) for mark in marks]
        if all(is_current for _, is_current in loaded):
            changes: Fields = unrevealed(compare(*(record for record, _ in loaded)))
        else:
            again = new_again()
            changes = again.shown(compare(*(comparable_record(record, again) for record, _ in loaded)))
        return ends | changes

    return _reading(stored, id, read)


def checkpoint_named(handle: Handle[Any], given: str) -> int | str:
    """Return what to pass to the handle for a checkpoint that the user has named.

    The user may give a milestone in the redacted form that `hibernate checkpoints` prints. The error for an
    unknown one lists them in that form too.
    """
    summary = handle._stored.read_summary()
    if summary is None or any(given in one.milestones for one in handle.checkpoints()):
        return given
    return find_checkpoint(shown_summary(summary).checkpoints, given).number


def open_agent(settings: Settings, id: str, *, read_only: bool, with_vault: bool = False) -> StoredAgent:
    """Open the store and find an agent in it.

    With `read_only`, the store key is enough, and `with_vault` adds the vault key if that is set.
    """
    store = open_store(settings.store_url)
    keys = unlock(settings, store, read_only=True) if read_only else check_keys(settings, store)
    if keys is None:
        raise not_found(id)
    if read_only and with_vault:
        with suppress(MissingKey):
            keys = check_keys(settings, store) or keys
    return find_agent(store, keys, id)


def _reading(stored: StoredAgent, id: str, read: Callable[[_Found], T]) -> T:
    """Call `read` on the agent's head, and again on a newer head if a flush got in the way."""
    found, etag = stored.read_summary_or_tombstone()
    while summary := found.summary if isinstance(found, Tombstone) else found:
        try:
            return read(
                _Found(shown_summary(summary), Packs(stored, summary.packs), isinstance(found, Tombstone))
            )
        except CorruptState:
            # A flush may have replaced the head, and dropped this record, between the reads.
            stale, (found, etag) = etag, stored.read_summary_or_tombstone()
            if etag == stale:
                raise
    raise not_found(id, stored)


def _inspect(
    settings: Settings, stored: StoredAgent, id: str, at: str | None, newest: int | None, *, reveals: bool
) -> Fields:
    def ask_redis(cache: Cache) -> tuple[Control | None, dict[str, int]]:
        catch_up(cache, stored.ref)
        return cache.control(stored.ref), sizes_in_redis(cache, stored.ref)

    control, in_redis = reading_cache(settings, stored, ask_redis) or (None, None)
    return record_of(
        stored, id, control, at, newest, reveals=reveals, sizes=lambda packs: measure(packs, in_redis)
    )


def record_of(
    stored: StoredAgent,
    id: str,
    control: Control | None,
    at: str | None,
    newest: int | None,
    *,
    reveals: bool = False,
    sizes: Callable[[Packs], Fields | None] | None = None,
) -> Fields:
    """Return an agent's record. Whoever `reveals` it must add that to the audit."""

    def read(found: _Found) -> Fields:
        summary = found.summary
        found, values = _with_vault(stored, id, found) if reveals else (found, None)
        marks = found.summary.checkpoints
        if at is not None and at not in found.summary.milestones:  # It may be given as it is shown redacted.
            marks = summary.checkpoints
        mark = marks[-1] if at is None else find_checkpoint(marks, at)
        mark = next((one for one in found.summary.checkpoints if one.number == mark.number), mark)
        record = (
            _shown(found, mark.record, newest)
            if values is None
            else _whole(found, mark.record, newest, values)
        )
        about = _about(stored, found, control) | {"checkpoint": _checkpoint(found, mark)}
        return {
            **(about if values is None else _revealed(about, values)),
            **record,
            "histories": histories_in(record),
            "artifacts": artifacts_in(record),
            "plans": plans_in(record),
            "inbox": _inbox(stored, summary, reveals),
            **({"sizes": sizes(found.packs)} if sizes else {}),
        }

    return _reading(stored, id, read)


def _about(stored: StoredAgent, found: _Found, control: Control | None) -> Fields:
    """Return the fields that describe the agent now, whichever checkpoint is shown."""
    summary = found.summary
    now = (
        CurrentState(summary.state, summary.reason, None)
        if found.is_erased
        else current_state(stored, summary, control)
    )
    return {
        "id": summary.id,
        "ref": stored.ref,
        **_fields(summary, _NOT_SHOWN | _FOR_SCHEDULING),
        "state": "erased" if found.is_erased else "stored" if summary.is_log else now.state,
        "reason": now.reason,
        "wake_at": now.wake_at and now.wake_at.isoformat(),
        "milestones": summary.milestones,
    }


def _checkpoint(found: _Found, mark: Mark) -> Fields:
    return _fields(mark, _NOT_SHOWN) | {"latest": mark is found.summary.checkpoints[-1]}


def _fields(document: Model, left_out: set[str]) -> Fields:
    """Return a document's fields as JSON, with each time in milliseconds converted to ISO text."""
    fields = document.model_dump(exclude=left_out)
    for name in [name for name in fields if name.endswith("at_ms")]:
        at_ms = fields.pop(name)
        fields[name.removesuffix("_ms")] = None if at_ms is None else to_datetime(at_ms).isoformat()
    return fields


def _shown(found: _Found, name: str, newest: int | None) -> Fields:
    """Load a record to show it unrevealed."""

    def parse(data: bytes) -> Any:
        return unrevealed(json.loads(data)) if OPENING.encode() in data else json.loads(data)

    record, is_current = _load(found, name, newest, parse)
    if not is_current:
        again = new_again()
        record = again.shown(comparable_record(record, again))
    return record


def _whole(found: _Found, name: str, newest: int | None, values: Mapping[str, str]) -> Fields:
    """Load a record with `values` in place of their tokens, and with the texts that were withheld."""

    def parse(data: bytes) -> Any:
        parsed = json.loads(data)
        return _revealed(parsed, values) if isinstance(parsed, dict) else reveal(parsed, values)

    return _load(found, name, newest, parse)[0]


def _load(found: _Found, name: str, newest: int | None, parse: Callable[[bytes], Any]) -> tuple[Fields, bool]:
    """Load a record with its histories, and tell whether today's detector made all that was read."""
    record = parse(Revisions("record").load(found.packs, name))
    filler = LinkResolver(found.packs, record.pop("links"), newest=newest, parse=parse)
    filled: Fields = filler.fill(record)
    filled.setdefault("tasks", [])  # Format 1 has none.
    filled.setdefault("tasks_left_out", 0)
    filled.setdefault("published", {})
    return filled, are_current(found.summary.redacted_by, [name, *filler.names_read])


def _revealed(fields: Fields, values: Mapping[str, str]) -> Fields:
    shown = {name: item if name in _FROM_CODE else reveal(item, values) for name, item in fields.items()}
    nested = {"stack", "tasks", "pending_calls"}.intersection(fields)
    return shown | {name: [_revealed(one, values) for one in fields[name]] for name in nested}


def _with_vault(stored: StoredAgent, id: str, found: _Found) -> tuple[_Found, dict[str, str]]:
    """Return the agent as its head now has it, with a summary that hides nothing, and its vault."""
    if (current := stored.read_head(or_log=True)) is None:
        raise not_found(id, stored)
    summary = summarise(stored, current.head, escape, found.summary.saved_at_ms)
    packs = Packs(stored, current.head.packs)
    return _Found(summary, packs, False), read_vault(packs, current.head.vault)


def _inbox(stored: StoredAgent, summary: Summary, reveals: bool) -> Fields:
    """Count the agent's messages and, if `reveals`, name those that no worker has seen.

    Such a message is in no record, and only the agent's key opens it.
    """
    unseen = range(summary.inbox_seen + 1, stored.inbox.count(summary.inbox_seen) + 1)
    items = map(stored.inbox.read, unseen[:_MESSAGES_NAMED] if reveals else ())
    named = [{"kind": one.message.kind, "name": one.message.name, "bytes": len(one.value)} for one in items]
    return {"unread": summary.unread, "unseen": len(unseen), "messages": named if reveals else None}


def _with_audit(stored: StoredAgent, record: Fields) -> Fields:
    return record | {"audit": [_fields(entry, _NOT_SHOWN) for entry in read_actions(stored)]}


def reading_cache(settings: Settings, stored: StoredAgent, read: Callable[[Cache], T]) -> T | None:
    """Return `read(cache)`, or None if there is no Redis or it cannot be reached."""
    try:
        with ExitStack() as lifetime:
            backend = open_to_read(settings, stored.store, stored.keys, lifetime)
            return read(backend.cache) if backend else None
    except RedisUnavailable as error:
        say_store_only(error)
        return None
