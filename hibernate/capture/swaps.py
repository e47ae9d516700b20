"""Work out what replaces dropped values in frames, calls and context variables that are to be saved."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from hibernate.api.boundaries import Request, WaitRequest
from hibernate.api.context_variables import SavedContext
from hibernate.api.tools import ToolRequest
from hibernate.frames import (
    Frame,
    SavedFrame,
    local_values,
)
from hibernate.model.outcome import Outcome
from hibernate.redact.annotations import marked
from hibernate.redact.swapping import Swap
from hibernate.snapshot.pickling import Shared
from hibernate.snapshot.redaction_policy import current_dropper, swap_for


def swap_for_request(
    request: Request, shared: Shared, outcome: Outcome | None = None, context: SavedContext | None = None
) -> Swap | None:
    """Return what replaces dropped values in a boundary that is saved without its stack."""
    return swap_for_stacks([], [], shared, [request], [outcome], [context])


def swap_for_stacks(
    frames: Sequence[Frame[Any]],
    saved: Sequence[SavedFrame],
    shared: Shared,
    requests: Sequence[Request | None],
    outcomes: Sequence[Outcome | None],
    contexts: Sequence[SavedContext | None],
) -> Swap | None:
    """Return what replaces dropped values in these frames and boundaries, or None if none is dropped."""
    if not current_dropper():
        return None
    calls = [(request, request.named()) for request in requests if isinstance(request, ToolRequest)]
    each_locals = [marked(frame.function, local_values(frame)) for frame in frames]
    cells = [cell for context in filter(None, contexts) for cell in context.cells_by_name()]
    each_locals += [{name: cell.cell_contents} for name, cell in cells]
    hidden = [list(one.hidden.values()) for one in saved]
    swap = swap_for([each_locals, *(arguments for _, arguments in calls), *outcomes, hidden], shared)
    assert swap is not None
    swap.name_cells(cells)
    for context in filter(None, contexts):
        swap.keep([*context.names, *context.defined])
    for frame in frames:
        swap.name_cells((name, frame.cells[name]) for name in frame.function.program.local_names)
        swap.name_cells(frame.function.closure.items() if frame.function.is_adopted else ())
        swap.keep([frame.site.awaited, *frame.site.hidden] if frame.number else ())
    for one in saved:
        swap.keep([*one.references, *one.unbound])
    for request, arguments in calls:
        swap.name_items(positional_names(arguments, request.args), request.args)
    for wait in (request for request in requests if isinstance(request, WaitRequest)):
        swap.keep([*wait.signals, wait.child])
    return swap


def positional_names(arguments: Mapping[str, Any], args: tuple[Any, ...]) -> list[str]:
    """Return the names of `args`, up to any that `*rest` takes."""
    pairs = zip(arguments.items(), args, strict=False)
    return [name for (name, _), _ in itertools.takewhile(lambda pair: pair[0][1] is pair[1], pairs)]
