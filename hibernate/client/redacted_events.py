"""Redact an agent's events for an operator, although one value may be spread over several of them.

The texts of the events with one name, at one place in their values, form a *stream*. A stream is redacted
joined. An event is held back until enough text has followed it, or its streams have paused. After a pause,
whatever may be the start of a value is withheld, unless the agent has ended.

Several answers may share a stream, so the pieces with one *label* are joined too. A label is the task that
emitted an event, or another field of it. An event also waits for a flush, which teaches the vault what the
agent knew to be personal.
"""

import bisect
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from hibernate.client.redacting import redactor_of, show_named, showing
from hibernate.control.events import Event, open_event, split_event
from hibernate.model.manifest import ENDED
from hibernate.redact.plain import to_plain, with_dicts
from hibernate.redact.redactor import Redactor
from hibernate.redact.tokens import without_numbers
from hibernate.redact.trees import WITHHELD, Marker, Plain
from hibernate.snapshot.redaction_policy import UNOPENED
from hibernate.storage.backend import Backend
from hibernate.storage.stored_agent import StoredAgent, newer_manifest

_PAUSE_MS = 2000
_FLUSH_SECONDS, _POLL_SECONDS, _PATIENCE_SECONDS = 1, 0.05, 3
_LONGEST_LABEL, _SHORTEST_ANSWER = 64, 24
_FOLLOWING_CHARACTERS, _CONTEXT_CHARACTERS, _CONTEXT_EVENTS = 256, 4096, 1000
# A word that has only letters, and punctuation around them, shows no more than a lone name would.
_LAST_PLAIN_WORD = re.compile(
    r"""(?s:.*)(?<!\S)["'(]*[^\W\d_]+(?:['\u2019][^\W\d_]+)?["').,:;!?]*(?!\S)\s*"""
    r"|(?s:.*)[\u3002\uff01\uff1f]\s*"  # The end of a sentence in a script that has no spaces.
)

StreamName = tuple[str, ...]  # The event's name, and the keys that lead to the text.
Span = tuple[int, int, str]
Label = tuple[object, ...]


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
    labelled: list[tuple[int, int, set[Label]]] = field(default_factory=list)  # The range of each piece.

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
        self._covered, self._asked_at = (0, 0), -float("inf")  # The vault knows enough for events up to here.

    def read(self, state: str, *, is_last: bool = False) -> list[Event]:
        """Return the next events that can be shown. `state` is the agent's, read before this call.

        With `is_last`, nothing is held back: what cannot be shown yet is withheld.
        """
        while page := self._cache.events.read(self._stored.ref, after=self._cursor):
            self._cursor = page[-1][0]
            for cursor, sealed in page:
                if event := open_event(self._stored, cursor, sealed):
                    self._take(event, split_event(self._stored, sealed)[1])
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
        going = self._held[:count]
        if going and not self._is_covered(going[-1], patience=_PATIENCE_SECONDS * is_last) and not is_last:
            going = [one for one in going if _position(one.event.cursor) <= self._covered]
        if not going:
            return []
        self._held = self._held[len(going) :]
        shown = self._redact(going, has_paused, has_ended=state in ENDED)
        self._forget_old_text(going)
        return shown

    def _is_covered(self, held: _Held, *, patience: float) -> bool:
        """Tell whether the store has the agent as it was at this event. If not, ask its worker to flush."""
        stored, position, give_up_at = self._stored, _position(held.event.cursor), time.monotonic() + patience
        while position > self._covered:
            # Redis is read first, so that the head is at least as new.
            (working,), head = self._cache.read(stored.ref, ["manifest"]), stored.read_head()
            if head is None or not newer_manifest(stored, working, head.manifest):
                self._covered = _position(self._held[-1].event.cursor)
                continue
            summary = stored.read_summary()
            self._covered = max(self._covered, (summary.saved_at_ms if summary else 0, -1))
            if position > self._covered:
                if time.monotonic() > self._asked_at + _FLUSH_SECONDS:
                    self._cache.ask_to_flush(stored.ref)
                    self._asked_at = time.monotonic()
                if time.monotonic() >= give_up_at:
                    return False
                time.sleep(_POLL_SECONDS)
        return True

    def _take(self, event: Event, source: str) -> None:
        pieces, position = list[_Piece](), _position(event.cursor)
        value = to_plain(event.value, UNOPENED)
        labels = {(source,), *_labels_in(value, (event.name,))}

        def note(name: StreamName, text: str) -> str:
            stream = self._streams.setdefault(name, _Stream())
            pieces.append(_Piece(name, stream.end, stream.end + len(text)))
            stream.unread.append(text)
            others = {label for label in labels if label[0] != name}
            stream.labelled.append((stream.end, stream.end + len(text), others))
            stream.end, stream.last_ms = stream.end + len(text), position[0]
            return text

        tree = _with_texts(value, (event.name,), note)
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
            if _position(one.event.cursor) > self._covered:
                return Event(show(one.event.name), str(WITHHELD), one.event.cursor)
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
            stream.labelled = [one for one in stream.labelled if one[0] >= stream.offset]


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


def _labels_in(tree: Plain, path: StreamName) -> Iterator[Label]:
    if isinstance(tree, tuple):
        for key, item in tree:
            yield from _labels_in(item, (*path, key))
    elif isinstance(tree, list):
        for item in tree:
            yield from _labels_in(item, path)
    elif len(str(tree)) <= _LONGEST_LABEL:
        yield path, tree


def _found_in(redactor: Redactor, stream: _Stream) -> list[Span]:
    """Return what redaction changes in a stream's text, joined as a whole and for each label, in order."""
    text, groups = stream.join(), defaultdict[Label, list[tuple[int, int]]](list)
    for start, end, labels in stream.labelled:
        for label in labels:
            groups[label].append((start - stream.offset, end - stream.offset))
    # Answers that take turns make nonsense when they are joined. Each is judged for its language by itself.
    found = redactor.replacements(text, only_tokens=_has_several_answers(groups, len(stream.labelled)))
    for ranges in {tuple(ranges) for ranges in groups.values() if 1 < len(ranges) < len(stream.labelled)}:
        places = [place for start, end in ranges for place in range(start, end)]
        for start, end, token in redactor.replacements("".join(text[start:end] for start, end in ranges)):
            found += [(place, place + 1, token * (at == 0)) for at, place in enumerate(places[start:end])]
    merged = list[Span]()
    for start, end, token in sorted(found, key=lambda span: (span[0], -span[1])):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1]), merged[-1][2] or token
        else:
            merged.append((start, end, token))
    return merged


def _has_several_answers(groups: dict[Label, list[tuple[int, int]]], pieces: int) -> bool:
    """Tell whether the values of one label divide all of a stream into long texts that take turns."""
    by_label = defaultdict[object, list[list[tuple[int, int]]]](list)
    for label, ranges in groups.items():
        by_label[label[:-1]].append(ranges)
    return any(
        sum(map(len, answers)) == pieces
        and all(sum(end - start for start, end in ranges) >= _SHORTEST_ANSWER for ranges in answers)
        and any(end < start for ranges in answers for (_, end), (start, _) in pairwise(ranges))
        for answers in by_label.values()
    )


def _open_from(text: str, has_paused: bool) -> int:
    """Return the position from which a stream that may go on could hold the start of a value."""
    earliest = max(len(text) - _FOLLOWING_CHARACTERS, 0)
    found = _LAST_PLAIN_WORD.match(text, earliest) if has_paused else None
    return found.end() if found else earliest


def _spans(redactor: Redactor, stream: _Stream, open_from: int | None) -> list[Span]:
    """Return the ranges of a stream that are to be hidden, in order, each with what takes its place."""
    text = stream.join()
    spans = [(start, end, without_numbers(token)) for start, end, token in _found_in(redactor, stream)]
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
