"""Turn suspended frames into plain data."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CellType
from typing import Any, Literal, NamedTuple

from hibernate.frames.compiled import CompiledFunction
from hibernate.frames.draft import Role
from hibernate.frames.frame import Frame
from hibernate.frames.references import Reference


class LeftOut:
    """A marker for a local that could not be saved and is never read again, so that `del` still works."""


class Variable(NamedTuple):
    """A local or hidden local of a suspended frame."""

    name: str  # Its key in the frame's cells.
    text: str  # What to call it in a message.
    role: Role | Literal["local"]
    value: Any
    needed: bool


@dataclass
class SavedFrame:
    """A suspended frame as plain data. Snapshots store the names of its fields."""

    function: CompiledFunction
    version: int
    outline: tuple[bytes, ...]
    number: int
    awaited: str
    locals: dict[str, CellType]  # Cells, because closures share them.
    hidden: dict[str, Any]
    references: dict[str, Reference]
    unbound: list[str]  # Locals that the old code might have read too, had they been bound.
    left_out: list[str]
    # The cells that closures may share, also those that `locals` lacks. Format 1 has none.
    captured: dict[str, CellType] = field(default_factory=dict)
    relay: tuple[Any, ...] | None = None  # What `Relay.saved` gave, if the frame above awaits a relay.

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update({"captured": {}} | fields)


def local_values(frame: Frame[Any]) -> dict[str, Any]:
    """Return the user's locals that are bound, by name."""
    cells = ((name, frame.cells[name]) for name in frame.function.program.local_names)
    return {
        name: cell.cell_contents
        for name, cell in cells
        if _is_bound(cell) and cell.cell_contents is not LeftOut
    }


def hidden_values(frame: Frame[Any], role: Role) -> Iterator[Variable]:
    """Yield the hidden locals with one role, such as the managers of the frame's open `with` blocks."""
    for name in frame.site.hidden.values():
        hidden = frame.function.program.hidden[name]
        if hidden.role == role and _is_bound(cell := frame.cells[name]):
            yield Variable(name, hidden.text, role, cell.cell_contents, True)


def held_values(frames: Iterable[Frame[Any]]) -> Iterator[Any]:
    """Yield the value of every bound local of the frames, hidden ones included."""
    for frame in frames:
        yield from values_in(frame.cells).values()


def variables(frame: Frame[Any]) -> Iterator[Variable]:
    """Yield everything that saving `frame` would save."""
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
    """Return a frame as plain data, without the variables named in `leave_out`.

    The result shares its values with the live frame, so pickle it before the frame goes on.
    """
    program, site = frame.function.program, frame.site
    references = _references(frame)
    kept = {found.name: found.value for found in _variables(frame, references) if found.name not in leave_out}
    bound = [name for name in program.local_names if _is_bound(frame.cells[name])]
    return SavedFrame(
        function=frame.function,
        version=frame.function.version,
        outline=program.outline,
        number=frame.number,
        awaited=site.awaited,
        locals={name: frame.cells[name] for name in bound if name in kept},
        hidden={key: kept[name] for key, name in site.hidden.items() if name in kept},
        references=references,
        unbound=[
            *sorted((site.needed | program.deleted).difference(bound)),
            *(key for key, name in site.hidden.items() if not _is_bound(frame.cells[name])),
        ],
        left_out=[name for name in bound if name not in kept],
        captured={
            name: CellType(LeftOut) if name in leave_out else frame.cells[name]
            for name in sorted(frame.captured)
        },
        relay=frame.relay.saved() if frame.relay and frame.relay.frame is frame else None,
    )


def _references(frame: Frame[Any]) -> dict[str, Reference]:
    """Return, by key, the references that still lead to the values of the frame's hidden locals."""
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


def values_in(cells: Mapping[str, CellType]) -> dict[str, Any]:
    """Return the contents of the cells that are not empty, by name."""
    return {name: cell.cell_contents for name, cell in cells.items() if _is_bound(cell)}
