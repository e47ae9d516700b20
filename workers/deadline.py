"""End a stopping process that does not end by itself, as when a server has stopped answering."""

import os
import threading
import time
from collections.abc import Callable

from hibernate import log

_SECONDS = 28
_AFTER_EFFECT_SECONDS = 10  # For its result to be saved.


def exit_at_deadline(has_effects: Callable[[], bool]) -> None:
    """Make this process exit within 30 s, or soon after its last effect has ended if that is later.

    A thread does it, since a request that hangs cannot be interrupted, and an agent may be blocking the loop.
    """

    def wait() -> None:
        deadline = time.monotonic() + _SECONDS
        while (now := time.monotonic()) < deadline:
            if has_effects():
                deadline = max(deadline, now + _AFTER_EFFECT_SECONDS)
            time.sleep(0.1)
        try:
            log.warning(
                "worker_gave_up",
                "Exiting without waiting any longer. Leases that are left run out.",
                ref=None,
            )
        finally:
            os._exit(1)

    threading.Thread(target=wait, name="hibernate-deadline", daemon=True).start()
