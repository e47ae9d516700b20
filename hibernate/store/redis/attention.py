"""The queue of agents for which the attention hook is due: stopped, failed or with unread signals."""

from typing import NamedTuple

from hibernate.store.redis.scripts import Scripts


class Claim(NamedTuple):
    """One process's right to call the hook for an agent, until `ends_ms`."""

    ref: str
    tries: int  # How many claims came before this one.
    ends_ms: int
    lasts_ms: int


class AttentionQueue:
    """Hands out claims on the agents in the queue. A claim that is not settled runs out."""

    def __init__(self, scripts: Scripts) -> None:
        self._run = scripts.run

    def claim(self, *, most: int, timeout_ms: int) -> list[Claim]:
        """Claim up to `most` agents. A first claim lasts `patience_ms`, and later ones longer."""
        return [
            Claim(ref.decode(), *rest) for ref, *rest in self._run("claim_attention", None, most, timeout_ms)
        ]

    def settle(self, claim: Claim, *, again_in_ms: int | None = None) -> None:
        """End a claim. The agent leaves the queue, unless `again_in_ms` says when to try again."""
        self._run("settle_attention", claim.ref, claim.ends_ms, again_in_ms)
