"""Remember how long an agent last did not run, and why it runs again."""

from hibernate.model.manifest import TAKEN_BACK, Absence, Wait
from hibernate.runtime.state.working_copy import WorkingCopy

_HAND_OVER_MS = 60_000  # Going from one worker to the next is not worth telling.


def note_end_of(copy: WorkingCopy, wait: Wait, cause: str, name: str = "") -> None:
    """Remember how long this wait lasted and what ended it, unless it ended at once."""
    if wait.has_rested:
        copy.manifest.slept = Absence(wait.since_ms, copy.host.clock.now_ms(), cause, name)
        gap = copy.manifest.interrupted
        if not (gap and gap.cause == TAKEN_BACK and wait.since_ms < gap.until_ms):  # To this very wait.
            copy.manifest.interrupted = None


def note_wake(copy: WorkingCopy) -> None:
    """Remember a crash, a pause or a stop that kept the agent from going on.

    Call it before the state is "running". An agent that wakes in a wait is told of the whole wait instead.
    """
    manifest, now_ms = copy.manifest, copy.host.clock.now_ms()
    if any(wait.has_rested for wait in manifest.waits.values()) or not manifest.boundary_ms:
        return
    if (gap := manifest.interrupted) and (gap.cause, gap.since_ms) == (TAKEN_BACK, manifest.boundary_ms):
        return
    cause = "running" if copy.may_have_rival else copy.head.manifest.state
    if cause in ("running", "paused", "needs_attention") or now_ms - manifest.boundary_ms >= _HAND_OVER_MS:
        manifest.interrupted = Absence(manifest.boundary_ms, now_ms, cause)
