"""Turn suspended frames into plain data, and that data into frames on today's code."""

import contextlib
import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from types import CellType
from typing import Any, Literal, NamedTuple

from hibernate.errors import CodeChanged
from hibernate.frames.draft import Label, Role
from hibernate.frames.frame import Frame
from hibernate.frames.function import Resumable
from hibernate.frames.program import Program
from hibernate.frames.references import Reference


class LeftOut:
    """Stands for a local that could not be saved and is never read again, so that `del` still works."""


class Variable(NamedTuple):
    name: str  # Its key in the frame's cells.
    text: str  # What to call it in a message.
    role: Role | Literal["local"]
    value: Any
    needed: bool


@dataclass
class SavedFrame:
    function: Resumable[..., Any]
    version: int
    outline: str
    number: int
    label: Label
    twins: tuple[int, int]  # How many of the function's awaits had the same `awaited`, and the same `callee`.
    locals: dict[str, CellType]  # Cells, because closures share them.
    hidden: dict[str, Any]
    references: dict[str, Reference]
    unbound: list[str]  # Locals that the old code might have read too, had they been bound.
    left_out: list[str]


def local_values(frame: Frame[Any]) -> dict[str, Any]:
    cells = ((name, frame.cells[name]) for name in frame.function.program.local_names)
    return {
        name: cell.cell_contents
        for name, cell in cells
        if _is_bound(cell) and cell.cell_contents is not LeftOut
    }


def variables(frame: Frame[Any]) -> Iterator[Variable]:
    """Everything that saving `frame` would save."""
    return _variables(frame, _references(frame))


def _variables(frame: Frame[Any], references: dict[str, Reference]) -> Iterator[Variable]:
    program, site = frame.function.program, frame.site
    needed = site.needed | {reference.root for reference in references.values()}
    for name, value in local_values(frame).items():
        yield Variable(name, name, "local", value, name in needed)
    for key, name in site.hidden.items():
        if key not in references and _is_bound(cell := frame.cells[name]):
            yield Variable(
                name, program.hidden[name].text, program.hidden[name].role, cell.cell_contents, True
            )


def save(frame: Frame[Any], leave_out: set[str]) -> SavedFrame:
    """The result shares its values with the live frame: pickle it before the frame goes on."""
    program, site = frame.function.program, frame.site
    references = _references(frame)
    kept = {found.name: found.value for found in _variables(frame, references) if found.name not in leave_out}
    bound = [name for name in program.local_names if _is_bound(frame.cells[name])]
    return SavedFrame(
        function=frame.function,
        version=frame.function.version,
        outline=program.outline,
        number=frame.number,
        label=site.label,
        twins=(len(_like(program, site.label, "awaited")), len(_like(program, site.label, "callee"))),
        locals={name: frame.cells[name] for name in bound if name in kept},
        hidden={key: kept[name] for key, name in site.hidden.items() if name in kept},
        references=references,
        unbound=[
            *sorted(site.needed.difference(bound)),
            *(key for key, name in site.hidden.items() if not _is_bound(frame.cells[name])),
        ],
        left_out=[name for name in bound if name not in kept],
    )


def restore(stack: list[SavedFrame], innermost: Any) -> Frame[Any]:
    """The outermost frame, which when run goes straight to awaiting `innermost`."""
    sites = [_find_site(saved) for saved in stack]
    awaited = innermost
    for saved, number in zip(reversed(stack), reversed(sites), strict=True):
        frame = Frame(saved.function, {})
        frame.keep_quiet()
        frame.number = frame.seek = number
        frame.awaited = awaited
        _fill(frame, saved)
        awaited = frame
    return frame


def _find_site(saved: SavedFrame) -> int:
    function, label = saved.function, saved.label
    if saved.version != function.version:
        raise _changed(
            saved, f"it was saved by version {saved.version}, and this is version {function.version}"
        )
    if saved.outline == function.program.outline:
        return saved.number
    for part, twins in zip(("awaited", "callee"), saved.twins, strict=True):
        if numbers := _like(function.program, label, part):
            if len(numbers) > 1 or twins > 1:
                raise _changed(saved, "more than one await looks like that one")
            if function.program.sites[numbers[0] - 1].label.blocks != label.blocks:
                raise _changed(saved, "the blocks around that await have changed")
            return numbers[0]
    raise _changed(saved, "that await is no longer there")


def _like(program: Program, label: Label, part: str) -> list[int]:
    wanted = getattr(label, part)
    return [number for number, site in enumerate(program.sites, 1) if getattr(site.label, part) == wanted]


def _fill(frame: Frame[Any], saved: SavedFrame) -> None:
    site = frame.site
    if missing := sorted(site.needed.difference(saved.locals, saved.unbound)):
        raise _changed(saved, f"the code after it needs `{missing[0]}`, which was not saved")
    frame.cells.update((name, cell) for name, cell in saved.locals.items() if name in frame.cells)
    frame.cells.update((name, CellType(LeftOut)) for name in saved.left_out if name in frame.cells)
    for submodule in frame.function.program.submodules:
        if submodule.partition(".")[0] in saved.locals:
            with contextlib.suppress(ImportError):
                importlib.import_module(submodule)
    for key, name in site.hidden.items():
        if key in saved.hidden:
            frame.cells[name].cell_contents = saved.hidden[key]
        elif key in saved.references:
            try:
                frame.cells[name].cell_contents = saved.references[key].follow(frame.lookup)
            except Exception as error:
                raise CodeChanged(
                    f"`{saved.function.__qualname__}` waits in the middle of a statement that uses "
                    f"`{frame.function.program.hidden[name].text}`, and here that raises {error!r}. "
                    "Globals are not saved: set it up when the module is imported."
                ) from error
        elif key not in saved.unbound:
            raise _changed(saved, "the statement around that await has changed")


def _references(frame: Frame[Any]) -> dict[str, Reference]:
    found = {}
    for key, name in frame.site.hidden.items():
        reference, cell = frame.function.program.hidden[name].reference, frame.cells[name]
        if (
            reference
            and _is_bound(cell)
            and (confirmed := reference.confirm(cell.cell_contents, frame.lookup))
        ):
            found[key] = confirmed
    return found


def _is_bound(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _changed(saved: SavedFrame, why: str) -> CodeChanged:
    return CodeChanged(
        f"`{saved.function.__qualname__}` waits at `await {saved.label.awaited}`, but {why}. "
        "Run it on the code that saved it."
    )
