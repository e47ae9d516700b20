"""Put an agent's return value or exception in its manifest."""

from hibernate import log
from hibernate.errors import UnsaveableState
from hibernate.runtime.boundaries import Outcome
from hibernate.runtime.cancels import is_cancellation
from hibernate.runtime.dumping import dump_outcome
from hibernate.runtime.privacy import without_dropped
from hibernate.runtime.storage.working_copy import WorkingCopy
from hibernate.runtime.tool_errors import saveable_error
from hibernate.snapshot.manifest import State


def end(copy: WorkingCopy, outcome: Outcome) -> State:
    manifest, error = copy.manifest, outcome.error
    if is_cancellation(error):
        return "cancelled"
    try:
        parcel = dump_outcome(Outcome(error=saveable_error(error, {})) if error else outcome, manifest.agent)
    except UnsaveableState as problem:
        outcome.value, outcome.error = None, problem
        return end(copy, outcome)
    manifest.outcome = copy.add("outcome", parcel)
    if error is None:
        manifest.location, manifest.calls = None, {}
        return "completed"
    manifest.reason = describe_error(error)
    log.warning("agent_failed", "Agent %(agent)s (%(ref)s) failed with %(error)s:\n%(where)s", error=error)
    return "failed"


def describe_error(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    described: str = without_dropped(
        f"{type(error).__name__}: {text[:2000]}" if text else type(error).__name__
    )
    return described
