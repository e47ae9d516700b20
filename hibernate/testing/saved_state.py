"""Fail a test whose agent saves what cannot be saved, or will not load again."""

import os
import re

from hibernate.errors import UnreadableState, UnsaveableState
from hibernate.model.manifest import ENDED
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.snapshot.dump import type_name
from hibernate.snapshot.parcels import wrap
from hibernate.snapshot.pickling import CannotSave
from hibernate.snapshot.snapshots import Snapshots
from hibernate.testing.errors import FailedToSave

_UNSAVEABLE = re.compile(r"UnsaveableState: (.*)|(`.*` took effect, but: .*)", re.DOTALL)


def check_saved(copy: WorkingCopy) -> None:
    """Raise `UnsaveableState` if this wake could not save the agent, or saved what does not load.

    It is checked at once, since only now are the variables at hand that show which value is at fault.
    """
    manifest = copy.manifest
    agent = f"`{manifest.agent}` ({manifest.id!r})"
    if found := _UNSAVEABLE.search(manifest.reason or ""):
        kind = FailedToSave if manifest.state == "failed" else UnsaveableState
        raise kind(f"In {agent}: {found[1] or found[2]}")
    if manifest.state in (*ENDED, "needs_attention"):
        return
    try:
        saved = (snapshots := Snapshots()).read(copy.chunks, manifest.snapshot)
        values = snapshots.read_values(copy.chunks, saved)
        snapshots.load(copy.chunks, saved, values, copy.host.resources.shared)
    except UnreadableState as error:
        raise UnsaveableState(
            f"In {agent}: {_culprit(copy)} is saved, but does not load again: {error.__cause__ or error!r}. "
            "Mend its class's __reduce__ or __setstate__, or make it with a @hibernate.resource function."
        ) from error


def _culprit(copy: WorkingCopy) -> str:
    """Name the variable or argument that is saved but does not load."""
    shared, source = copy.host.resources.shared, copy.record_source()
    assert source is not None
    places = [f"at {os.path.basename(place.file)}:{place.line}" for place in source.places]
    passed = [("in a tool's arguments", arguments) for arguments in source.call_arguments.values()]
    for where, variables in (*zip(places, source.locals, strict=True), *passed):
        for name, value in variables.items():
            try:
                wrap(value, shared).unwrap(shared)
            except CannotSave as problem:
                if "does not load" not in str(problem):
                    continue  # It is no longer needed, and was left out.
            except UnreadableState:
                pass
            else:
                continue
            return f"`{name}` ({type_name(type(value))}) {where}"
    return f"a value in use at {copy.manifest.location}"
