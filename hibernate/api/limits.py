"""Say how often, and how many at once, tools may be called across all workers."""

import re
import weakref
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field

from hibernate import log
from hibernate.api.boundaries import check_name
from hibernate.errors import BadArgument
from hibernate.store.redis.limits import Allowance

_RATE = re.compile(r"([0-9]{1,7}) ?/ ?([0-9]{0,4}) ?(s|sec|seconds?|m|min|minutes?|h|hours?)")
_UNIT_MS = {"s": 1000, "m": 60_000, "h": 3_600_000}
_LONGEST_WINDOW_MS = 3_600_000  # A limit admits nothing for one window after Redis is lost.
_MOST_CALLS = 1_000_000  # Redis remembers each call in the window.

# By id, since two that differ only in `key` are equal.
_defined: "weakref.WeakValueDictionary[int, Limit]" = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Limit:
    """A limit that all tools and workers with this `name` share. Give it to a tool as `limit=`.

    `rate`, such as "5/s", "100/min" or "20/10s", bounds the calls that begin in any window of that length.
    `concurrent` bounds those that run at once. `key`, a function of a tool's arguments, gives each of its
    values a limit and a line of its own.
    """

    name: str
    _: KW_ONLY
    rate: str | None = None
    concurrent: int | None = None
    key: Callable[..., str | int] | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_name(self.name, "A limit's name")
        if self.rate is None and self.concurrent is None:
            raise BadArgument(f"The limit {self.name!r} needs rate=, concurrent= or both.")
        if self.concurrent is not None and not (
            type(self.concurrent) is int and 0 < self.concurrent <= _MOST_CALLS
        ):
            raise BadArgument(
                f"concurrent= must be a whole number from 1 to {_MOST_CALLS:,}, not {self.concurrent!r:.80}."
            )
        if not (self.key is None or callable(self.key)):
            raise BadArgument(
                f"key= must be a function of a tool's arguments, such as `lambda tenant: tenant`, not "
                f"{self.key!r:.80}."
            )
        if len(allowances := allowances_of(self)) > 1:
            report_disagreement(self.name, allowances)
        _defined[id(self)] = self

    def __reduce__(self) -> tuple[object, ...]:
        return _limit, (self.name, self.rate, self.concurrent, self.key)


def _limit(name: str, rate: str | None, concurrent: int | None, key: Callable[..., str] | None) -> Limit:
    return Limit(name, rate=rate, concurrent=concurrent, key=key)


def allowances_of(limit: Limit) -> set[Allowance]:
    """Return what each definition with this limit's name in this process allows. All of them hold."""
    namesakes = (one for one in (limit, *_defined.copy().values()) if one.name == limit.name)
    return {Allowance(*_parse(one.rate), one.concurrent or 0, int(one.key is not None)) for one in namesakes}


def defined_limits() -> dict[str, str]:
    """Return what each limit in this process allows, in words, by its name."""
    limits = _defined.copy().values()
    return {one.name: " and ".join(map(_describe, sorted(allowances_of(one)))) for one in limits}


def _describe(allowance: Allowance) -> str:
    calls, window_ms, concurrent, is_split = allowance
    parts = calls and f"{calls}/{window_ms // 1000}s", concurrent and f"{concurrent} at once"
    return " with ".join(part for part in parts if part) + " for each key" * is_split


def report_disagreement(name: str, allowances: set[Allowance]) -> None:
    log.warning(
        "limits_disagree",
        "The limit %(name)s is defined as %(why)s. The stricter holds, until one definition is gone.",
        name=name,
        why=" and as ".join(map(_describe, sorted(allowances))),
    )


def _parse(rate: str | None) -> tuple[int, int]:
    """Return a rate's number of calls, and its window in milliseconds."""
    if rate is None:
        return 0, 0
    if isinstance(rate, str) and (found := _RATE.fullmatch(rate.strip())):
        calls, window_ms = int(found[1]), int(found[2] or 1) * _UNIT_MS[found[3][0]]
        if 0 < calls <= _MOST_CALLS and 0 < window_ms <= _LONGEST_WINDOW_MS:
            return calls, window_ms
    raise BadArgument(
        f'rate= must be like "5/s", "100/min" or "20/10s", with 1 to {_MOST_CALLS:,} calls in a window of at '
        f"most an hour, not {rate!r:.80}."
    )
