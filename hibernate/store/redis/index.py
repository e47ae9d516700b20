"""The index of all agents, ended or not, in the order of their starts. Each change of state updates it.

An entry is a member of one sorted set: `STARTED-REF STATE MARK @NAME #TAG #TAG ~SITE`, with the name, the
tags and a sleeper's awaits hashed. Its *place*, the first word, never changes, so a search meets each agent
once whatever changes meanwhile.

A second sorted set has `KIND@NAME PLACE` for each entry, so that a search for a few agents does not pass over
all the others. The first word is a *group*. An active agent's kind is its mark, and any other's is its state
unless it is hibernated. Each of its sites is a kind too.

A *log* (a framework's thread or session) is listed as a completed agent whose name has a prefix. Searches
leave logs out unless they are asked for.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from hibernate.store.redis.connection import reporting
from hibernate.store.redis.scripts import Scripts

# An entry's mark says whether the agent has a reason, or that the index cannot tell.
PLAIN, HAS_REASON = "-", "r"
UNSURE = "?"  # The agent is active, so only its head and inbox can tell its state and reason.
UNRESOLVED = "!"  # The site of an agent that has stopped or failed with a call that waits for `resolve`.
STORED = "stored"  # The state that is shown for a log.

_LOG_PREFIX = "L"  # No digest begins with it.
_MORE_TAGS = " #more"  # Format 1's code writes this in place of any tags after the 16th.
_DIGITS = 16
_FIRST_WINDOW, _LARGEST_WINDOW = 256, 2048  # Entries per script, during which Redis is blocked.


class IndexIsShort(Exception):
    """The index may lack agents, because Redis is new or is being rebuilt."""


class Card(NamedTuple):
    """The fields of an agent's index entry that never change."""

    started_at_ms: int
    name_digest: str
    sealed_name: bytes
    tag_digests: Sequence[str] = ()
    is_log: bool = False

    def arguments(self) -> tuple[str, str, bytes, str]:
        """Return the fields as the Lua scripts take them."""
        tags = "".join(map(_tag, self.tag_digests))
        name = _name(_LOG_PREFIX * self.is_log + self.name_digest)
        return _started(self.started_at_ms), name, self.sealed_name, tags


class Entry(NamedTuple):
    """One member of the index, split into its words."""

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
        return _is_log_name(self.name)

    def shows(self, tag_digests: Collection[str]) -> bool:
        """Tell whether the entry lists all these tags."""
        return all(_tag(digest)[1:] in self.tags for digest in tag_digests)


class Query(NamedTuple):
    """What to look for in the index."""

    state: str | None = None
    name_digest: str | None = None
    tag_digests: Collection[str] = ()
    has_reason: bool = False
    only_unsure: bool = False
    with_logs: bool = False
    before: str | None = None  # Each bound is a place, or what `place_of` returns for a time alone.
    since: str | None = None
    site: str | None = None

    def spans(self, entry: Entry) -> bool:
        """Tell whether the entry's place lies between the query's bounds."""
        return (self.since or "") <= entry.place < (self.before or "~")

    def has_kind(self, entry: Entry) -> bool:
        """Tell whether the entry is an agent, or a log that the query asks for."""
        return self.with_logs or not entry.is_log

    def fits(self, entry: Entry) -> bool:
        """Tell whether the entry matches in all the fields that never change."""
        has_name = self.name_digest is None or entry.name in _names(self.name_digest)
        return has_name and self.has_kind(entry) and self.spans(entry) and entry.shows(self.tag_digests)

    def kinds(self) -> str:
        """Return the kinds of the groups that hold every match, or an empty text if any group may."""
        if self.only_unsure:
            return UNSURE
        if self.site:
            return f"{UNSURE}{site_words([self.site])}"
        return "" if self.state in (None, STORED, "hibernated") else f"{UNSURE} {self.state}"

    def pairs(self) -> Iterator[tuple[str, str]]:
        """Yield pairs of texts for search.lua. An entry may match if it contains one text of each pair.

        The most selective pairs come first.
        """
        yield from ((_tag(digest), _MORE_TAGS) for digest in self.tag_digests)
        if self.only_unsure:
            yield f" {UNSURE} ", ""
        if self.site:
            yield site_words([self.site]), f" {UNSURE} "
        if self.has_reason:
            yield f" {HAS_REASON} ", f" {UNSURE} "
        if self.state == STORED:
            yield f" {_name(_LOG_PREFIX)}", ""
        elif self.state:
            yield f" {self.state} ", f" {UNSURE} "
        if self.name_digest:
            yield _names(self.name_digest)


class Count(NamedTuple):
    """How many agents have one state, mark and hashed name."""

    state: str
    mark: str
    name: str
    agents: int


class SiteCount(NamedTuple):
    """How many agents that no worker holds sleep at one await."""

    site: str
    agents: int
    newest: Entry


def site_words(digests: Iterable[str]) -> str:
    """Return the end of a sleeper's entry."""
    return "".join(f" ~{digest}" for digest in digests)


def place_of(started_at_ms: int, ref: str = "") -> str:
    """Return an agent's sort key in the index, which `hibernate ls` also uses as a cursor."""
    return f"{_started(started_at_ms)}-{ref}"


class Index:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts, self._redis, self._prefix = scripts, scripts.redis, scripts.prefix

    def search(self, query: Query, identity: str) -> Iterator[Entry]:
        """Yield the entries that may match, newest first. It may raise `IndexIsShort` at any point."""
        texts = [text for pair in query.pairs() for text in pair]
        names = " ".join(_names(query.name_digest)) if query.name_digest else ""
        start, size = f"({query.before}" if query.before else "+", _FIRST_WINDOW
        while start != "(":
            window = start, f"[{query.since or 0}", size, query.kinds(), names
            reply = self._scripts.run("search", None, identity, *window, *texts)
            if not reply:
                raise IndexIsShort
            entries = (Entry(*line.split(" ", 4)) for line in reply[0].decode().splitlines())
            yield from filter(query.has_kind, entries)
            start, size = "(" + reply[1].decode().partition(" ")[0], min(2 * size, _LARGEST_WINDOW)

    def entry(self, ref: str) -> Entry | None:
        """Return the agent's entry, or None if it is not listed."""
        with reporting():
            started = self._redis.hget(self._prefix + "places", ref)
            if started is None:
                return None
            place = place_of(int(started), ref)
            found = self._redis.zrangebylex(self._prefix + "listed", f"({place} ", f"({place}!")
        return Entry(*found[0].decode().split(" ", 4)) if found else None

    def is_whole(self, identity: str) -> bool:
        """Tell whether the index has been rebuilt since Redis got this identity."""
        return bool(self._scripts.run("search", None, identity, "-", "-", 1, "", ""))

    def counts(self, identity: str, *, of_logs: bool = False) -> list[Count]:
        """Return the counts of agents, or else of logs. Raise `IndexIsShort` if they may be incomplete."""
        with reporting(), self._redis.pipeline() as pipeline:
            pipeline.zscore(self._prefix + "due", f"rebuilt {identity}").hgetall(self._prefix + "counts")
            is_rebuilt, groups = pipeline.execute()
        if not (is_rebuilt and b"!" in groups):
            raise IndexIsShort
        split = ((group.decode().split(), int(count)) for group, count in groups.items())
        counts = (Count(words[0], words[1], words[2], count) for words, count in split if len(words) == 3)
        return [count for count in counts if _is_log_name(count.name) == of_logs]

    def sites(self) -> list[SiteCount]:
        """Return the count for each await. They are complete only while the index is whole."""
        found = self._scripts.run("count_sites", None)
        rows = zip(found[::3], found[1::3], found[2::3], strict=True)
        return [SiteCount(site.decode(), count, Entry(place.decode())) for site, count, place in rows]

    def sealed_name(self, name: str) -> bytes | None:
        """Return the sealed agent name for its hashed form in an entry."""
        with reporting():
            sealed: bytes | None = self._redis.hget(self._prefix + "names", name)
        return sealed


def _started(milliseconds: int) -> str:
    return f"{max(milliseconds, 0):014}"


def _name(digest: str) -> str:
    return f"@{digest[:_DIGITS]}"


def _names(digest: str) -> tuple[str, str]:
    """Return the hashed name as an agent's entry would have it, and as a log's would."""
    return _name(digest), _name(_LOG_PREFIX + digest)


def _is_log_name(name: str) -> bool:
    return name.startswith(_name(_LOG_PREFIX))


def _tag(digest: str) -> str:
    return f" #{digest[:_DIGITS]}"
