"""Save the context variables that an agent has set, and `decimal`'s context, and set them again on a wake."""

import contextvars
import decimal
import functools
from collections.abc import Callable, Iterable, Iterator
from contextvars import Context, ContextVar, Token
from dataclasses import dataclass
from types import CellType
from typing import Any

from hibernate.snapshot.context_tokens import TaskContext, task_context
from hibernate.snapshot.module_index import index, is_modules_object
from hibernate.snapshot.module_lookup import place_text
from hibernate.snapshot.module_parts import is_plain_value

_UNSET = object()


def _variable_of_decimal() -> ContextVar[decimal.Context]:
    (context := Context()).run(decimal.getcontext)
    (variable,) = context
    return variable


_decimal = _variable_of_decimal()


@dataclass
class SavedContext:
    """The context variables that one task has set."""

    context: Any  # Its `TaskContext`, which loads as the context that the saved tokens belong to.
    variables: list[Any]  # One that is gone loads as `Missing`.
    names: list[str]
    cells: list[CellType]  # The values. A cell lets a dropped kind be found by its variable's name.
    decimal: decimal.Context | None
    defined: tuple[str, ...]  # All the variables that the user's modules had.

    @property
    def named(self) -> dict[str, Any]:
        return {name: cell.cell_contents for name, cell in zip(self.names, self.cells, strict=True)}

    @property
    def under_both_names(self) -> dict[str, Any]:
        """The values for a record. A variable's own name may be all that shows its value to be personal."""
        own_names = (one.name if type(one) is ContextVar else "" for one in self.variables)
        return {
            name: value if own.lower() in ("", name.lower()) else {own: value}
            for (name, value), own in zip(self.named.items(), own_names, strict=True)
        }

    @property
    def can_change(self) -> bool:
        """True if a tool can change one of the values in place."""
        return not all(is_plain_value(cell.cell_contents) for cell in self.cells)

    def cells_by_name(self) -> Iterator[tuple[str, CellType]]:
        """Yield each value's cell twice: under its variable's own name, and under that of its global."""
        for variable, name, cell in zip(self.variables, self.names, self.cells, strict=True):
            yield variable.name, cell
            yield name, cell

    def apply(self) -> list[Token[Any]]:
        """Set, in the current context, the variables that are still defined."""
        pairs = zip(self.variables, self.cells, strict=True)
        tokens = [one.set(cell.cell_contents) for one, cell in pairs if type(one) is ContextVar]
        return tokens if self.decimal is None else [*tokens, _decimal.set(self.decimal)]


def new_context(saved: SavedContext | None, blank: Context | None = None) -> Context:
    """Return the context for an agent's task: the current one, with what the task had set.

    `blank` is the context that the task's saved tokens belong to, if it has any.
    """
    inherited, blank = contextvars.copy_context(), saved.context if saved else blank
    context: Context = inherited.copy() if blank is None else blank

    def fill() -> None:
        for variable, value in () if blank is None else inherited.items():
            variable.set(value)
        task_context.set(own := TaskContext(context, inherited))
        copy_decimal_context()
        own.restored.update(token.var for token in (saved.apply() if saved else ()))

    context.run(fill)
    return context


def copy_decimal_context() -> None:
    """Give the current task its own `decimal` context.

    That is changed in place, so tasks that shared one would see each other's precision and rounding.
    """
    if (shared := _decimal.get(None)) is not None:
        _decimal.set(shared.copy())


def without_agents_variables(context: Context) -> Context:
    """Return the context as it would be had its agent set nothing."""
    if (own := context.get(task_context)) is None:
        return context
    clean, of_user = Context(), {*index.variables, _decimal, task_context}
    for source, is_wanted in ((context, False), (own.inherited, True)):
        for variable, value in source.items():
            if (variable in of_user) is is_wanted:
                clean.run(variable.set, value)
    return clean


def values_set() -> dict[ContextVar[Any], Any]:
    """Return the variables of the user's modules that the current task has set, with their values."""
    if not index.variables or (own := task_context.get()) is None:
        return {}
    return {
        variable: value
        for variable, value in contextvars.copy_context().items()
        if is_modules_object(variable)
        and (variable in own.restored or value is not own.inherited.get(variable, _UNSET))
    }


def is_set_by_agent(variable: ContextVar[Any]) -> bool:
    own, value = task_context.get(), contextvars.copy_context().get(variable, _UNSET)
    return own is not None and value is not own.inherited.get(variable, _UNSET)


def save_context(
    held: Iterable[object] = (), is_wanted: Callable[[object], bool] = lambda value: True
) -> SavedContext | None:
    """Return what the current task has set, or None if nothing. `held` are the values of its locals."""
    if (own := task_context.get()) is None:
        return None
    values = {variable: value for variable, value in values_set().items() if is_wanted(value)}
    numbers = _decimal.get(None)
    if numbers is not None:
        is_changed = repr(numbers) != repr(own.inherited.get(_decimal, decimal.DefaultContext))
        numbers = numbers if is_changed or any(value is numbers for value in held) else None
    if not values and numbers is None:
        return None
    variables = sorted(values, key=place_of)
    names = [place_of(variable).rpartition(".")[2] for variable in variables]
    names = [
        name if names.count(name) == 1 else place_of(one) for name, one in zip(names, variables, strict=True)
    ]
    cells = [CellType(values[variable]) for variable in variables]
    return SavedContext(own, variables, names, cells, numbers, defined_variables() if values else ())


def defined_variables() -> tuple[str, ...]:
    """Return the places of all the context variables that the user's modules define."""
    return tuple(sorted(place_of(one) for one in index.variables if is_modules_object(one)))


@functools.lru_cache(1024)
def place_of(variable: ContextVar[Any]) -> str:
    return place_text(index.objects[id(variable)].places[0])
