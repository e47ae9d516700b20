"""Act as the person on call, who settles from the ledger what a fault left unknown, as the runbook says."""

import contextlib
import time

from hibernate.api.tools import NOT_DONE
from hibernate.errors import AgentFinished, AgentNotFound, WrongState
from hibernate.testing.soak.options import LEASE_SECONDS
from hibernate.testing.soak.site import Site
from hibernate.testing.soak.witness import Provider

_MOST_RETRIES = 3


class OnCall:
    """The operator who answers the agents that need attention."""

    def __init__(self, site: Site) -> None:
        self._site, self._provider = site, Provider(site.folder)
        self._unknown_since: dict[tuple[str, int], float] = {}
        self._retries: dict[str, int] = {}

    def attend(self, *, may_still_land: bool) -> bool:
        """Resolve unknown calls and retry crashing agents. Tell whether there was anything to do or wait for.

        `may_still_land` is true while a frozen worker could yet make a call.
        """
        site, is_busy = self._site, False
        if not site.redis.client.zcard(f"{site.backend.cache.scripts.prefix}attention"):
            return False
        for handle in site.client.list(state="needs_attention"):
            with contextlib.suppress(AgentFinished, AgentNotFound, WrongState):
                status = handle.status()
                for call in status.pending_calls:
                    if call.unknown and call.tool != "escalate":
                        is_busy, result = True, self._provider.find(call.key)
                        if result is not NOT_DONE or self._has_waited(call.key, call.attempt, may_still_land):
                            handle.resolve(call.id, result=result, by="soak")
                            site.note_fault("resolved")
                # The soak's own kills can look like an agent that kills its workers.
                is_crashing = (status.reason or "").startswith("crashing")
                if is_crashing and self._retries.get(handle.id, 0) < _MOST_RETRIES:
                    is_busy, self._retries[handle.id] = True, self._retries.get(handle.id, 0) + 1
                    handle.retry(by="soak")
        return is_busy

    def _has_waited(self, key: str, attempt: int, may_still_land: bool) -> bool:
        """Tell whether a call has been unknown for so long that no worker can still be making it."""
        if may_still_land:
            self._unknown_since.pop((key, attempt), None)
        since = self._unknown_since.setdefault((key, attempt), time.monotonic())
        return time.monotonic() > since + 2 * LEASE_SECONDS
