"""Record what a tool changes in its run's context, such as Pydantic AI's `deps`.

A replay skips the tool, so it has to repeat those changes.
"""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hibernate.capture.mutations import CannotRepeat, Paths
from hibernate.contrib._changes import Changes
from hibernate.errors import UnreadableState
from hibernate.runtime.state.context import current_copy
from hibernate.snapshot.parcels import MAX_VALUE_BYTES, Parcel, wrap
from hibernate.snapshot.pickling import CannotSave, Shared

_ITEMS = "<items>"


@dataclass
class Changed:
    """The saved outcome of a call that also changed its run."""

    result: Any
    context: dict[Any, Any]  # The context's changed fields, from `ContextWatch.changes`.
    kept: Any = None
    in_place: tuple[Parcel, Paths] | None = None  # The same changes, object by object.


def is_resource(value: object) -> bool:
    return any(value is resource for resource in _shared().values())


def fields_of(value: object) -> Mapping[Any, Any]:
    """Return a context's fields by name. A resource has none, since it belongs to the process."""
    if is_resource(value):
        return {}
    if isinstance(value, dict):
        return value
    if isinstance(value, list | set):
        return {_ITEMS: value}
    state = object.__getstate__(value) if hasattr(type(value), "__slots__") else None
    slots = state[1] if isinstance(state, tuple) else {}
    fields = {**slots, **getattr(value, "__dict__", {})}
    return {name: field for name, field in fields.items() if not name.startswith("__")}


class ContextWatch:
    """Finds and repeats the changes that one call makes to a context.

    It records them twice: object by object, which keeps aliases, and field by field, which is the fallback
    where the first cannot be saved or repeated.
    """

    def __init__(self, context: object, finish: Callable[[], None] | None = None) -> None:
        """Begin to watch. `finish` is called just before the changes are looked for."""
        self._context, self._finish = context, finish
        self._before = self._pickles()
        self._objects = None if context is None else Changes(context, None, _shared())
        if self._objects:
            self._objects.starts_afresh = False  # Calls beside this one may have been replayed by then.

    def changes(self) -> dict[Any, Any]:
        """Return the new value of each field that has changed, or `...` for one that is gone."""
        if self._finish:
            self._finish()
        now, fields = self._pickles(), fields_of(self._context)
        changed = {name: fields[name] for name, data in now.items() if data != self._before.get(name)}
        return changed | {name: ... for name in self._before if name not in fields}

    def changes_in_place(self) -> tuple[Parcel, Paths] | None:
        """Return the changes object by object, or None if there are none or they cannot be saved so."""
        with contextlib.suppress(CannotRepeat, CannotSave):
            if self._objects and self._objects.find_changes():
                return self._objects.save()
        return None

    def repeat(self, changes: Mapping[Any, Any], in_place: tuple[Parcel, Paths] | None = None) -> None:
        """Make the changes again, in place if possible, since the agent may hold those objects too."""
        with contextlib.suppress(CannotRepeat, UnreadableState):
            if self._objects and in_place:
                return self._objects.repeat(*in_place)
        return self._replace_fields(changes)

    def _replace_fields(self, changes: Mapping[Any, Any]) -> None:
        context, fields = self._context, fields_of(self._context)
        for name, value in changes.items():
            held: Any = fields.get(name)
            if held is value and name in fields:  # A module's object loads as itself.
                continue
            if isinstance(held, list | dict | set) and isinstance(value, type(held)):  # It may have aliases.
                held.clear()
                getattr(held, "extend" if isinstance(held, list) else "update")(value)
            elif isinstance(context, dict):
                context.pop(name, None) if value is ... else context.update({name: value})
            elif value is not ...:
                object.__setattr__(context, name, value)
            elif name in fields:
                object.__delattr__(context, name)

    def _pickles(self) -> dict[Any, bytes]:
        pickles = {}
        for name, value in fields_of(self._context).items():
            with contextlib.suppress(CannotSave):  # A client, which belongs to the process.
                pickles[name] = wrap(value, _shared(), inline_bytes=MAX_VALUE_BYTES).data
        return pickles


def _shared() -> Shared:
    return current_copy.get().host.resources.shared
