"""Find agents by what they are and do."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import get_args

from hibernate.client.status import standing
from hibernate.errors import BadArgument
from hibernate.runtime.backend import Backend
from hibernate.runtime.storage.stored_agent import agent_refs
from hibernate.snapshot.manifest import State


@dataclass(frozen=True)
class Filter:
    state: str | None = None
    agent: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    older_than_ms: int | None = None  # This and the next count from its start.
    newer_than_ms: int | None = None
    reason: str | None = None  # Text in its redacted reason, such as the code that begins it.

    def __post_init__(self) -> None:
        if self.state not in (None, *get_args(State)):
            raise BadArgument(f"A state is one of {', '.join(get_args(State))}, not {self.state!r:.80}.")


def find_refs(backend: Backend, wanted: Filter) -> Iterator[str]:
    """Of the agents that match all of it."""
    now_ms, digests = backend.cache.now_ms(), set(backend.keys.tag_digests(wanted.tags))
    for ref in agent_refs(backend.store):
        if summary := backend.agent(ref).read_summary():
            found = standing(backend.agent(ref), summary, backend.cache.control(ref))
            age_ms = now_ms - summary.started_at_ms
            if (
                wanted.state in (None, found.state)
                and wanted.agent in (None, summary.agent)
                and digests.issubset(summary.tag_digests)
                and (wanted.older_than_ms is None or age_ms > wanted.older_than_ms)
                and (wanted.newer_than_ms is None or age_ms < wanted.newer_than_ms)
                and (wanted.reason or "") in (found.reason or "")
            ):
                yield ref
