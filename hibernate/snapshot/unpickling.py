"""Load pickles with today's code, which may have been edited since they were saved."""

import functools
import io
import pickle
from collections.abc import Sequence
from typing import Any

from hibernate.errors import CodeChanged, HibernateError
from hibernate.snapshot import pickling, stored_names
from hibernate.snapshot.chunks import Ref
from hibernate.snapshot.format_1_patterns import find_saved_attribute, find_saved_module
from hibernate.snapshot.former import FormerUnpickler
from hibernate.snapshot.module_lookup import Missing
from hibernate.snapshot.module_resolver import Lookup
from hibernate.snapshot.modules import find_attribute, find_module
from hibernate.snapshot.pickling import Needs, Shared
from hibernate.snapshot.shapes import SavedShapes, refuse_if_lacking


class Unpickler(pickle.Unpickler):
    """Loads one pickle. Its file must have been authenticated, since unpickling runs code."""

    def __init__(self, file: Any, needs: Needs, shared: Shared, refs: Sequence[Ref] = ()) -> None:
        self._needs, self._shared, self._refs = needs, shared, refs
        self._saved_names: dict[type, str] = {}
        self.lookup = Lookup(keeps_values=True)
        super().__init__(file)

    def unpickle(self) -> Any:
        """Return the value, or raise `CodeChanged` if it does not fit today's code."""
        value, lacking = self._unpickle(None)
        refuse_if_lacking(lacking, can_upgrade=False)
        for one in self.lookup.unmatched:
            if type(one.value) is Missing:
                raise CodeChanged(
                    f"A saved value holds `{one.text}`, which is gone or of another class here. Put it back: "
                    "after a rename, leave `OLD = NEW`."
                )
        return value

    def _unpickle(self, again: io.BytesIO | None) -> tuple[Any, list[object]]:
        """Return the value, and the objects in it that lack a field which their class now has.

        `again` is a second file of the same pickle. With it, an object that its class has no room for is
        loaded as a `Former`.
        """
        if self._needs.python not in (None, pickling.PYTHON):
            raise CodeChanged(
                "This state holds a lambda, nested function or local class compiled by "
                f"{self._needs.python}, and this is {pickling.PYTHON}. Run it on the version that saved it."
            )
        try:
            return self._load_to_fit(again)
        except HibernateError:
            raise
        except Exception as error:
            raise CodeChanged(
                f"Saved state cannot be loaded by this process: {type(error).__name__}: {error}. "
                "Make every class and function that it uses importable under the name that it had: after a "
                "rename, leave `Old = New`."
            ) from error
        finally:
            self.memo.clear()  # It may hold `find_class`, and that cycle would keep every value alive.

    def _load_to_fit(self, again: io.BytesIO | None) -> tuple[Any, list[object]]:
        shapes = SavedShapes(self._needs.shapes, self._needs.fields, self._saved_names)
        try:
            value = self.load()
            if not any(map(shapes.has_changed, self._saved_names)):
                return value, []
            memo: Any = self.memo
            return value, shapes.fit(memo.copy().values())
        except Exception as error:
            if not (unfit := list(filter(shapes.cannot_hold, self._saved_names))):
                raise
            if again is None:
                raise shapes.misfit(unfit[0]) from error

        @functools.cache
        def names_if_unfit(kind: type) -> tuple[str, ...] | None:
            return (shapes.saved_fields(kind) or ()) if shapes.cannot_hold(kind) else None

        slow = FormerUnpickler(again, self, names_if_unfit)
        return slow.load(), shapes.fit(slow.memo.values())

    def find_class(self, module: str, name: str) -> Any:
        was_script = module == "__main__"
        module, place = (self._needs.script, name) if was_script else stored_names.present_name(module, name)
        try:
            found = find_attribute(find_module(module, was_script), place)
        except AttributeError:
            raise AttributeError(
                f"`{name}` of {'the script' if was_script else 'module'} {module} is not here"
            ) from None
        if isinstance(found, type):
            self._saved_names[found] = name
        if found is find_module:
            return find_saved_module
        if found is find_attribute:
            return find_saved_attribute
        return self.find_class if found is stored_names.find else found

    def persistent_load(self, id: Any) -> object:
        if type(id) is list:
            return id[0] if len(id) == 1 else self.lookup.follow(id)
        return self._shared[id] if isinstance(id, str) else self._refs[~id]
