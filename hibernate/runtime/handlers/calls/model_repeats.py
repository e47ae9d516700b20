"""Stop a model from repeating a call that failed, perhaps after acting, until a person has settled it."""

from hibernate.api.tools import ToolRequest
from hibernate.model.manifest import Call
from hibernate.model.stop_codes import StopCode
from hibernate.runtime.boundary.pending import Stop
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.snapshot.redaction_policy import swap_for

# As a note, it is saved with the error, so a replay finds it too.
_NOTE = "The call may have taken effect before this error."


def may_have_acted(error: BaseException) -> bool:
    """Tell whether a model's call raised this error, perhaps after acting."""
    return _NOTE in getattr(error, "__notes__", ())


def forbid_repeat(copy: WorkingCopy, request: ToolRequest, error: BaseException) -> None:
    """Remember that this call of a model's failed, perhaps after acting."""
    if mark := _mark_of(copy, request):
        copy.manifest.not_to_repeat = sorted({*copy.manifest.not_to_repeat, mark})
        if not may_have_acted(error):
            vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), _NOTE]  # Its class may be frozen.


def allow_repeat(copy: WorkingCopy, request: ToolRequest) -> None:
    """Forget that this call failed, once a person has settled it."""
    if marks := copy.manifest.not_to_repeat:
        copy.manifest.not_to_repeat = sorted(set(marks) - {_mark_of(copy, request)})


def refuse_repeat(copy: WorkingCopy, request: ToolRequest, call: Call) -> None:
    """Raise `Stop` if the model asks again for a call that may have acted."""
    marks = copy.manifest.not_to_repeat
    if marks and call.effect == "once" and _mark_of(copy, request) in marks:
        call.unknown = True
        raise Stop(
            StopCode.UNKNOWN_OUTCOME,
            f"The model has asked again for a call of `{call.tool}` that failed, perhaps after acting. Find "
            f"out whether that one took effect. If it did, call handle.resolve({call.id!r}, result=...) with "
            "what the model should hear. If not, give result=hibernate.NOT_DONE, and this call is made.",
        )


def _mark_of(copy: WorkingCopy, request: ToolRequest) -> str | None:
    if (asked := request.as_model_asked()) is None:
        return None
    shared = copy.host.resources.shared
    return fingerprint(asked, shared, swap_for(asked, shared))
