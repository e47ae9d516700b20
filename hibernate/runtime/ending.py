"""Put an agent's return value or exception in its manifest."""

import logging

from hibernate.errors import UnsaveableState
from hibernate.runtime.boundaries import Outcome
from hibernate.runtime.cancels import is_cancellation
from hibernate.runtime.dumping import dump_outcome
from hibernate.runtime.privacy import without_dropped
from hibernate.runtime.storage.working_copy import WorkingCopy
from hibernate.runtime.tool_errors import saveable_error
from hibernate.snapshot.exceptions import traceback_text
from hibernate.snapshot.manifest import State

log = logging.getLogger("hibernate")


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
    kind, where = type(error).__name__, traceback_text(error).rstrip()
    log.warning("Agent %s (%s) failed with %s:\n%s", manifest.agent, copy.stored.ref, kind, where)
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
