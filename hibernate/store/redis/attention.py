"""The agents that have stopped, failed or left signals unread, until someone is told of each."""

from typing import NamedTuple

from hibernate.store.redis.scripts import Scripts


class Claim(NamedTuple):
    ref: str
    tries: int  # Before this one.
    ends_ms: int
    lasts_ms: int


class Untold:
    def __init__(self, scripts: Scripts) -> None:
        self._run = scripts.run

    def claim(self, *, most: int, patience_ms: int) -> list[Claim]:
        return [Claim(ref.decode(), *rest) for ref, *rest in self._run("tell", None, most, patience_ms)]

    def settle(self, claim: Claim, *, again_in_ms: int | None = None) -> None:
        self._run("settle", claim.ref, claim.ends_ms, again_in_ms)
