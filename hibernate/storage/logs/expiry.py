"""Decide when a thread or a session expires."""

from hibernate.model.head import Summary, Tombstone
from hibernate.model.manifest import ENDED, Manifest
from hibernate.storage.backend import Backend
from hibernate.storage.logs.names import is_conversation, namesake_id
from hibernate.storage.logs.writers import Writers


def has_expired(backend: Backend, ref: str, summary: Summary, now_ms: int) -> bool:
    """Tell whether a thread or session has been idle for long enough, and no agent still needs it.

    Act on the answer only if the head is still the one that has `summary`.
    """
    settings, idle_seconds = backend.settings, (now_ms - summary.saved_at_ms) / 1000
    as_owned, as_unowned = (
        seconds is not None and seconds <= idle_seconds
        for seconds in (settings.expire_seconds, settings.thread_expire_seconds)
    )
    current = backend.agent(ref).read_head(or_log=True) if as_owned or as_unowned else None
    if current is None or not is_conversation(current.manifest.tags["name"]):
        return False
    writers = Writers.from_tags(current.manifest.tags)
    if writers.owner and not _is_gone(backend, writers.owner):
        return False
    if writers.owner and as_owned and all(_is_gone(backend, one) for one in reversed(writers.agents)):
        return True
    return as_unowned and not _is_in_use(backend, current.manifest, writers)


def _is_gone(backend: Backend, agent: str) -> bool:
    return isinstance(backend.agent(agent).read_summary_or_tombstone()[0], Tombstone)


def _is_in_use(backend: Backend, manifest: Manifest, writers: Writers) -> bool:
    """Tell whether an agent that uses the log is alive. It may sleep at an interrupt for a long time.

    Format 1 links an agent to a log only by the agent's id.
    """
    agents = (*reversed(writers.agents), backend.keys.ref(namesake_id(manifest.tags["name"])))
    summaries = (backend.agent(agent).read_summary() for agent in agents)
    return any(summary and summary.state not in ENDED for summary in summaries)
