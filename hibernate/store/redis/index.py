"""Every agent, ended or not, in the order of their starts. The scripts that change a state keep this up.

An entry is a member of one sorted set: `STARTED-REF STATE MARK @NAME #TAG #TAG`, with the last ones hashed.
Its *place*, the first word, never changes, so a search meets each agent once whatever moves meanwhile.
A logbook is listed as a completed agent whose name has a prefix, and is left out unless it is asked for.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from hibernate.store.redis.connection import reporting
from hibernate.store.redis.scripts import Scripts

PLAIN, HAS_REASON = "-", "r"
UNSURE = "?"  # It is under way, so only its head and inbox can tell its state and reason.
STORED = "stored"  # The state that is shown for a logbook.

_LOGBOOK = "L"  # No digest begins with it.
_MOST_TAGS, _MORE_TAGS = 16, " #more"  # Bounds a sleeper's memory.
_DIGITS = 16
_FIRST_WINDOW, _LARGEST_WINDOW = 256, 2048  # Redis does nothing else during one.


class IndexIsShort(Exception):
    """Redis is new, or is being rebuilt."""


class Card(NamedTuple):
    """What never changes."""

    started_at_ms: int
    name_digest: str
    sealed_name: bytes
    tag_digests: Sequence[str] = ()
    is_log: bool = False

    def arguments(self) -> tuple[str, str, bytes, str]:
        tags = "".join(map(_tag, self.tag_digests[:_MOST_TAGS]))
        more = _MORE_TAGS if len(self.tag_digests) > _MOST_TAGS else ""
        name = _name(_LOGBOOK * self.is_log + self.name_digest)
        return _started(self.started_at_ms), name, self.sealed_name, tags + more


class Entry(NamedTuple):
    place: str
    state: str = ""
    mark: str = UNSURE
    name: str = ""
    tags: str = ""

    @property
    def ref(self) -> str:
        return self.place.partition("-")[2]

    @property
    def started_at_ms(self) -> int:
        return int(self.place.partition("-")[0])

    @property
    def is_log(self) -> bool:
        return _is_logbook(self.name)

    def shows(self, tag_digests: Collection[str]) -> bool:
        return all(_tag(digest)[1:] in self.tags for digest in tag_digests)


class Query(NamedTuple):
    state: str | None = None
    name_digest: str | None = None
    tag_digests: Collection[str] = ()
    has_reason: bool = False
    only_unsure: bool = False
    with_logbooks: bool = False
    before: str | None = None  # This and the next are places, or what `place_of` gives with no ref.
    since: str | None = None

    def spans(self, entry: Entry) -> bool:
        return (self.since or "") <= entry.place < (self.before or "~")

    def has_kind(self, entry: Entry) -> bool:
        return self.with_logbooks or not entry.is_log

    def fits(self, entry: Entry) -> bool:
        """In all that never changes."""
        has_name = self.name_digest is None or entry.name in _names(self.name_digest)
        return has_name and self.has_kind(entry) and self.spans(entry) and entry.shows(self.tag_digests)

    def pairs(self) -> Iterator[tuple[str, str]]:
        """An entry may match if it has one text of each. Those that leave the fewest come first."""
        yield from ((_tag(digest), _MORE_TAGS) for digest in self.tag_digests)
        if self.only_unsure:
            yield f" {UNSURE} ", ""
        if self.has_reason:
            yield f" {HAS_REASON} ", f" {UNSURE} "
        if self.state == STORED:
            yield f" {_name(_LOGBOOK)}", ""
        elif self.state:
            yield f" {self.state} ", f" {UNSURE} "
        if self.name_digest:
            yield _names(self.name_digest)


class Count(NamedTuple):
    state: str
    mark: str
    name: str
    agents: int


def place_of(started_at_ms: int, ref: str = "") -> str:
    return f"{_started(started_at_ms)}-{ref}"


class Index:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts, self._redis, self._prefix = scripts, scripts.redis, scripts.prefix

    def search(self, query: Query, identity: str) -> Iterator[Entry]:
        """The entries that may match, newest first. Raises `IndexIsShort`, at any point."""
        texts = [text for pair in query.pairs() for text in pair]
        start, size = f"({query.before}" if query.before else "+", _FIRST_WINDOW
        while start != "(":
            reply = self._scripts.run("search", None, identity, start, f"[{query.since or 0}", size, *texts)
            if not reply:
                raise IndexIsShort
            entries = (Entry(*line.split(" ", 4)) for line in reply[0].decode().splitlines())
            yield from filter(query.has_kind, entries)
            start, size = "(" + reply[1].decode().partition(" ")[0], min(2 * size, _LARGEST_WINDOW)

    def entry(self, ref: str) -> Entry | None:
        with reporting():
            started = self._redis.hget(self._prefix + "places", ref)
            if started is None:
                return None
            place = place_of(int(started), ref)
            found = self._redis.zrangebylex(self._prefix + "listed", f"({place} ", f"({place}!")
        return Entry(*found[0].decode().split(" ", 4)) if found else None

    def is_whole(self, identity: str) -> bool:
        return bool(self._scripts.run("search", None, identity, "-", "-", 1))

    def counts(self, identity: str, *, of_logbooks: bool = False) -> list[Count]:
        """Raises `IndexIsShort`."""
        with reporting(), self._redis.pipeline() as pipeline:
            pipeline.zscore(self._prefix + "due", f"rebuilt {identity}").hgetall(self._prefix + "counts")
            is_rebuilt, groups = pipeline.execute()
        if not (is_rebuilt and b"!" in groups):
            raise IndexIsShort
        split = ((group.decode().split(), int(count)) for group, count in groups.items())
        counts = (Count(words[0], words[1], words[2], count) for words, count in split if len(words) == 3)
        return [count for count in counts if _is_logbook(count.name) == of_logbooks]

    def sealed_name(self, name: str) -> bytes | None:
        with reporting():
            sealed: bytes | None = self._redis.hget(self._prefix + "names", name)
        return sealed


def _started(milliseconds: int) -> str:
    return f"{max(milliseconds, 0):014}"


def _name(digest: str) -> str:
    return f"@{digest[:_DIGITS]}"


def _names(digest: str) -> tuple[str, str]:
    """Return the name that an agent would have, and the one that a logbook would."""
    return _name(digest), _name(_LOGBOOK + digest)


def _is_logbook(name: str) -> bool:
    return name.startswith(_name(_LOGBOOK))


def _tag(digest: str) -> str:
    return f" #{digest[:_DIGITS]}"
