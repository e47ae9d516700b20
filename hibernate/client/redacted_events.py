"""Redact an agent's events for an operator, although one value may be spread over several of them.

The texts of the events with one name, at one place in their values, form a *stream*. A stream is redacted
joined. An event is held back until enough text has followed it, or its streams have paused. After a pause,
whatever may be the start of a value is withheld, unless the agent has ended.
"""

import bisect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from hibernate.client.redacting import redactor_of, show_named, showing
from hibernate.control.events import Event, open_event
from hibernate.model.manifest import ENDED
from hibernate.redact.plain import WITHHELD, Marker, Plain, to_plain, with_dicts
from hibernate.redact.redactor import Redactor
from hibernate.redact.tokens import without_numbers
from hibernate.snapshot.redaction_policy import UNOPENED
from hibernate.storage.backend import Backend
from hibernate.storage.stored_agent import StoredAgent

_PAUSE_MS = 2000
_FOLLOWING_CHARACTERS, _CONTEXT_CHARACTERS, _CONTEXT_EVENTS = 256, 4096, 1000
# A word that has only letters, and punctuation around them, shows no more than a lone name would.
_LAST_PLAIN_WORD = re.compile(
    r"""(?s:.*)(?<!\S)["'(]*[^\W\d_]+(?:['\u2019][^\W\d_]+)?["').,:;!?]*(?!\S)\s*"""
)

StreamName = tuple[str, ...]  # The event's name, and the keys that lead to the text.
Span = tuple[int, int, str]


class _Piece(NamedTuple):
    stream: StreamName
    start: int
    end: int


class _Held(NamedTuple):
    event: Event
    tree: Plain
    pieces: list[_Piece]


@dataclass
class _Stream:
    text: str = ""  # Its end, from the position `offset`.
    offset: int = 0
    last_ms: int = 0
    unread: list[str] = field(default_factory=list)  # Pieces that are yet to be joined to `text`.
    end: int = 0

    def join(self) -> str:
        self.text, self.unread = "".join([self.text, *self.unread]), []
        return self.text


class RedactedEvents:
    """One reader's place in an agent's events. It must not be shared between threads at once."""

    def __init__(self, backend: Backend, stored: StoredAgent, after: str | None = None) -> None:
        """Begin after the cursor `after`. Some earlier events are read too, as a value may begin in them."""
        self._cache, self._stored = backend.cache, stored
        self._cursor = after and self._cache.events.id_before(stored.ref, after, _CONTEXT_EVENTS)
        self._after = _position(after or "0-0")
        self._streams: dict[StreamName, _Stream] = {}
        self._held: list[_Held] = []

    def read(self, state: str, *, is_last: bool = False) -> list[Event]:
        """Return the next events that can be shown. `state` is the agent's, read before this call.

        With `is_last`, nothing is held back: what cannot be shown yet is withheld.
        """
        while page := self._cache.events.read(self._stored.ref, after=self._cursor):
            self._cursor = page[-1][0]
            for event in filter(None, (open_event(self._stored, *entry) for entry in page)):
                self._take(event)
        if not self._held:
            return []
        is_over = state in ENDED or (is_last and state not in ("ready", "running"))
        paused_before_ms = self._cache.now_ms() - _PAUSE_MS

        def has_paused(stream: _Stream) -> bool:
            return is_over or stream.last_ms <= paused_before_ms

        def can_go(piece: _Piece) -> bool:
            stream = self._streams[piece.stream]
            return is_last or has_paused(stream) or stream.end - piece.end >= _FOLLOWING_CHARACTERS

        count = next((at for at, one in enumerate(self._held) if not all(map(can_go, one.pieces))), None)
        if not (going := self._held[:count]):
            return []
        self._held = self._held[len(going) :]
        shown = self._redact(going, has_paused, has_ended=state in ENDED)
        self._forget_old_text(going)
        return shown

    def _take(self, event: Event) -> None:
        pieces, position = list[_Piece](), _position(event.cursor)

        def note(name: StreamName, text: str) -> str:
            stream = self._streams.setdefault(name, _Stream())
            pieces.append(_Piece(name, stream.end, stream.end + len(text)))
            stream.unread.append(text)
            stream.end, stream.last_ms = stream.end + len(text), position[0]
            return text

        tree = _with_texts(to_plain(event.value, UNOPENED), (event.name,), note)
        if position > self._after:
            self._held.append(_Held(event, tree, pieces))

    def _redact(
        self, going: list[_Held], has_paused: Callable[[_Stream], bool], *, has_ended: bool
    ) -> list[Event]:
        redactor = redactor_of(self._stored)
        show = showing(redactor)
        for one in (*going, *self._held):  # What one event shows to be personal is hidden in all of them.
            show_named(show, one.event.name, with_dicts(one.tree))
        hidden: dict[StreamName, list[Span]] = {}
        for name in {piece.stream for one in going for piece in one.pieces}:
            stream = self._streams[name]
            open_from = None if has_ended else _open_from(stream.join(), has_paused(stream))
            hidden[name] = _spans(redactor, stream, open_from)

        def redacted(one: _Held) -> Event:
            pieces = iter(one.pieces)
            tree = _with_texts(one.tree, (), lambda _, text: _without(text, next(pieces), hidden))
            return Event(
                show(one.event.name), show_named(show, one.event.name, with_dicts(tree)), one.event.cursor
            )

        return list(map(redacted, going))

    def _forget_old_text(self, gone: list[_Held]) -> None:
        for name, end in {piece.stream: piece.end for one in gone for piece in one.pieces}.items():
            stream = self._streams[name]
            surplus = max(end - _CONTEXT_CHARACTERS - stream.offset, 0)
            stream.text, stream.offset = stream.text[surplus:], stream.offset + surplus


def _position(cursor: str) -> tuple[int, int]:
    at_ms, _, number = cursor.partition("-")
    return int(at_ms), int(number)


def _with_texts(tree: Plain, path: StreamName, change: Callable[[StreamName, str], str]) -> Plain:
    """Return a tree with each text, other than a key, passed through `change` with its path."""
    if isinstance(tree, tuple):
        return tuple((key, _with_texts(item, (*path, key), change)) for key, item in tree)
    if isinstance(tree, list):
        return [_with_texts(item, path, change) for item in tree]
    return change(path, tree) if isinstance(tree, str) and not isinstance(tree, Marker) else tree


def _open_from(text: str, has_paused: bool) -> int:
    """Return the position from which a stream that may go on could hold the start of a value."""
    earliest = max(len(text) - _FOLLOWING_CHARACTERS, 0)
    found = _LAST_PLAIN_WORD.match(text, earliest) if has_paused else None
    return found.end() if found else earliest


def _spans(redactor: Redactor, stream: _Stream, open_from: int | None) -> list[Span]:
    """Return the ranges of a stream that are to be hidden, in order, each with what takes its place."""
    text = stream.join()
    spans = [(start, end, without_numbers(token)) for start, end, token in redactor.replacements(text)]
    kept, position = list[Span](), len(text) if open_from is None else open_from
    for start, end, token in [*spans, (len(text), len(text), "")]:
        if text[position:start].strip():
            kept.append((position, start, str(WITHHELD)))
        kept.append((start, end, token))
        position = max(position, end)
    return [(start + stream.offset, end + stream.offset, token) for start, end, token in kept]


def _without(text: str, piece: _Piece, hidden: dict[StreamName, list[Span]]) -> str:
    """Return a piece without what is hidden. A replacement goes in the piece in which its range begins."""
    spans, parts, position = hidden[piece.stream], list[str](), piece.start
    for at in range(bisect.bisect_right(spans, piece.start, key=lambda span: span[1]), len(spans)):
        start, end, token = spans[at]
        if start >= piece.end:
            break
        parts += [text[position - piece.start : max(start - piece.start, 0)], token * (start >= piece.start)]
        position = end
    return "".join([*parts, text[position - piece.start :]])
