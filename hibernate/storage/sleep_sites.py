"""Say at which awaits an agent sleeps, and give the keyed hashes by which Redis's index groups them."""

from collections.abc import Iterable, Sequence
from typing import Any

from hibernate.keys.keyring import Keys
from hibernate.model.head import Head, SleepSite, Summary
from hibernate.redact.seals import without_seals
from hibernate.redact.tokens import without_numbers
from hibernate.store.redis.index import UNRESOLVED

_MOST_SITES, _DIGITS = 8, 10
SITE_DIGEST = f"^[0-9a-f]{{{_DIGITS}}}$"


def sites_in(stacks: Iterable[Sequence[dict[str, Any]]]) -> list[SleepSite]:
    """Return the distinct awaits in the innermost frames of a record's stacks."""
    frames = (stack[-1] for stack in stacks if stack and stack[-1]["line"])
    sites = (
        SleepSite(one["function"], _alike(one["file"]), one["line"], _alike(one["source"])) for one in frames
    )
    return list(dict.fromkeys(sites))[:_MOST_SITES]


def _alike(text: str) -> str:
    """Return a redacted text without its tokens' numbers and its seals, which differ from agent to agent."""
    return without_numbers(without_seals(text))


def sites_by_digest(keys: Keys, head: Head | Summary) -> dict[str, SleepSite]:
    """Return the awaits at which a hibernated agent sleeps.

    If no record since an upgrade or a rollback has said, its last location stands in for them.
    """
    agent, marks = (
        (head.manifest.agent, head.retained) if isinstance(head, Head) else (head.agent, head.checkpoints)
    )
    file, _, line = ((marks[-1].location if marks else None) or "").rpartition(":")
    sites = head.sleeps_at or [SleepSite("", file, int(line) if line.isdigit() else 0, "")]
    return {keys.naming.digest(f"site {(agent, *site)!a}")[:_DIGITS]: site for site in sites}


def index_sites(keys: Keys, head: Head | Summary) -> list[str]:
    """Return the sites under which Redis's index has an agent that rests."""
    if isinstance(head, Head):
        state, unknowns = (
            head.manifest.state,
            (call.needs_resolution for call in head.manifest.pending_calls()),
        )
    else:
        state, unknowns = head.state, (call.unknown for call in head.calls)
    if state in ("needs_attention", "failed"):
        return [UNRESOLVED] * any(unknowns)
    return list(sites_by_digest(keys, head))
