"""The agent's state machine. docs/design.md has its table.

Only these functions set a manifest's `state`, `reason`, `pinned` or `failures`. Those that return a state
only decide it: the agent is in that state from `leave_worker` on, once its tasks are gone.
"""

from hibernate.model.manifest import Manifest, State
from hibernate.model.stop_codes import StopCode


def admit(manifest: Manifest) -> None:
    """Forget why the agent last stopped or paused between tries, as a wake is about to load it."""
    manifest.reason, manifest.held_until_ms, manifest.bad_signal = None, None, 0


def start_running(manifest: Manifest) -> None:
    """Mark the agent as running, once a wake has loaded its code."""
    manifest.state, manifest.pinned, manifest.timer_ms = "running", False, None


def hibernate_in_memory(manifest: Manifest, *, pinned: bool) -> None:
    """Mark an agent that only waits as hibernated. It is `pinned` if an asyncio timer keeps it in memory."""
    manifest.state, manifest.pinned = "hibernated", pinned


def go_on(manifest: Manifest) -> None:
    """Mark an agent that is in memory as running, since one of its boundaries has begun or ended."""
    manifest.state = "running"


def read_message(manifest: Manifest) -> None:
    """Mark a hibernated agent as running, since it would sleep through this message if it were saved now."""
    if manifest.state == "hibernated":
        manifest.state = "running"


def stop(manifest: Manifest, code: StopCode, why: str) -> State:
    """Decide that the agent stops for a person."""
    manifest.reason = f"{code}: {why}"
    return "needs_attention"


def add_to_reason(manifest: Manifest, remedy: str) -> None:
    """Add a remedy to the reason of a stop."""
    manifest.reason = f"{manifest.reason} {remedy}"


def withdraw_stop(manifest: Manifest) -> State:
    """Decide that the agent does not stop after all, since a person answered while it was stopping."""
    manifest.reason = None
    return "ready"


def hold_for_retry(manifest: Manifest, error: str, *, until_ms: int) -> State:
    """Decide that the agent sleeps after an uncaught exception, and then tries again."""
    manifest.reason, manifest.held_until_ms = f"{StopCode.RETRYING}: {error}", until_ms
    return "hibernated"


def fail(manifest: Manifest, error: str) -> State:
    """Decide that an uncaught exception ends the agent."""
    manifest.reason = error
    return "failed"


def leave_worker(manifest: Manifest, state: State, *, owes_parent: bool) -> None:
    """Put the agent in the state that its wake decided. It is pinned until its parent is told of its end."""
    manifest.state, manifest.pinned = state, owes_parent


def parent_told(manifest: Manifest) -> None:
    """Unpin an ended agent whose parent has been told."""
    manifest.pinned = False


def make_ready(manifest: Manifest) -> None:
    """End a stop, after an operator's order or so that a newer worker can take the agent."""
    manifest.state, manifest.reason = "ready", None


def revived(manifest: Manifest) -> Manifest:
    """Return a copy that is ready to run, for a retry after a failure, a rollback or a fork."""
    changes = {"state": "ready", "reason": None, "outcome": None, "pinned": False, "held_until_ms": None}
    return manifest.clone(**changes, failures=0, has_gone_back=False, ending=None, bad_signal=0)


def count_failure(manifest: Manifest) -> None:
    """Count one more uncaught exception in a row."""
    manifest.failures += 1


def uncount_failure(manifest: Manifest) -> None:
    """Take the last count back for a flush, after which a crash would bring the same exception again."""
    manifest.failures -= 1


def hold_after_rollback(manifest: Manifest, failures: int, *, until_ms: int) -> None:
    """Give an agent that `on_error` has rolled back its count of failures, and a pause before it goes on."""
    manifest.failures, manifest.has_gone_back, manifest.held_until_ms = failures, True, until_ms


def make_progress(manifest: Manifest) -> None:
    """Start the count of failures again at a boundary. After a rollback, only a milestone does that."""
    if not manifest.has_gone_back:
        manifest.failures = 0


def forget_failures(manifest: Manifest) -> None:
    """Start the count of failures again, at a milestone or an operator's retry."""
    manifest.failures, manifest.has_gone_back = 0, False
