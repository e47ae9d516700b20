"""Stop a sleeper that needs a module's object which is gone here, or has other contents."""

from collections.abc import Iterator, Sequence
from typing import Any

from hibernate.api.boundaries import Boundary
from hibernate.api.context_variables import SavedContext, defined_variables
from hibernate.frames import Frame, Mismatch, SavedFrame, explaining, upgrade_advice, variables
from hibernate.snapshot.module_lookup import Missing, Unmatched
from hibernate.snapshot.pickling import Shared, find_within

_ALIAS = "Put it back: after a rename, leave `OLD = NEW`."


def refuse_unmatched(
    unmatched: Sequence[Unmatched], saved: list[SavedFrame], frames: list[Frame[Any]], shared: Shared
) -> None:
    """Raise `CodeChanged` if the restored frames need one of the unmatched objects.

    An upgrade takes responsibility for the copies in its own frame and in those that it calls.
    """
    by_id = {id(one.value): one for one in unmatched}

    def within(holder: object) -> list[Unmatched]:
        return [by_id[id(value)] for value in find_within(holder, shared, lambda value: id(value) in by_id)]

    iterators = [found.value for frame in frames for found in variables(frame) if found.role == "iterator"]
    in_loops = {id(one) for one in within(iterators)}
    is_upgraded = False
    for before, frame in zip(saved, frames, strict=True):
        is_upgraded |= before.version != frame.function.version
        with explaining(before):
            if frame.context and not is_upgraded:
                _refuse_if_renamed(frame.context, before)
            for name, role, holder in _holders(frame, is_last=frame is frames[-1]):
                for one in within(holder):
                    # A loop goes on with the items that it had, and a call with its arguments or its result.
                    is_kept = role == "iterator" or (one.is_edit and (role == "call" or id(one) in in_loops))
                    if type(one.value) is Missing or not (is_kept or is_upgraded):
                        raise _explain(one, name, holder, upgrade_advice(before), is_local=role == "local")


def _holders(frame: Frame[Any], *, is_last: bool) -> Iterator[tuple[str, str, object]]:
    """Yield each value that the frame still needs, after its description and its role."""
    for found in variables(frame):
        if found.needed:
            yield f"`{found.text}`", found.role, found.value
    if context := frame.context:
        for variable, (name, value) in zip(context.variables, context.named.items(), strict=True):
            if type(variable) is not Missing:
                yield f"the context variable `{name}`", "context", value
    if is_last and type(boundary := frame.awaited) is Boundary:
        yield "that call", "call", boundary.outcome or boundary.request


def _explain(one: Unmatched, name: str, holder: object, upgrade: str | None, *, is_local: bool) -> Mismatch:
    holds = f"{name} {'is' if holder is one.value else 'holds'} `{one.text}`"
    change = "is gone or is another object here" if one.is_gone else "has other contents here than were saved"
    remedies = [_ALIAS if one.is_gone else "Put its contents back."]
    if upgrade and type(one.value) is Missing:
        remedies += [f"Or {upgrade} replace it."] * is_local
    elif upgrade:
        choice = ", or put the module's object in its place" * is_local
        remedies.append(f"Or {upgrade} return the locals as they are, to go on with the saved copy{choice}.")
    return Mismatch(f"{holds}, which {change}", " ".join(remedies))


def _refuse_if_renamed(context: SavedContext, saved: SavedFrame) -> None:
    """Raise `Mismatch` if a context variable that was set is gone and another is new.

    One that is simply gone is forgotten, since no code can read it.
    """
    gone = [variable.text for variable in context.variables if type(variable) is Missing]
    if gone and (new := sorted(set(defined_variables()).difference(context.defined))):
        upgrade = upgrade_advice(saved)
        raise Mismatch(
            f"it has set the context variable `{gone[0]}`, which is gone, and `{new[0]}` is new",
            "After a rename, leave `OLD = NEW`."
            + (f" Otherwise {upgrade} return the locals as they are." if upgrade else ""),
        )
