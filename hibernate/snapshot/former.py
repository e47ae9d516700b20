"""Load an object that its edited class has no room for, so that an upgrade can read it and replace it."""

import pickle
from collections.abc import Callable, Iterator
from typing import Any


class Former:
    """The saved fields of a named tuple or of a class with slots, readable as attributes and by index."""

    def __init__(self, kind: type, names: tuple[str, ...], values: tuple[Any, ...]) -> None:
        """Keep the values. `names` is empty if the pickle does not list them."""
        self._kind, self._names = kind, names
        self._take(values)

    def _take(self, values: Any) -> None:
        self._values, self._named = list(values), dict(zip(self._names, values, strict=False))

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, list):
            self._take(state)
        elif "_kind" not in vars(self):  # This very object was saved, in a local that is no longer needed.
            vars(self).update(state)
        else:
            for part in state if isinstance(state, tuple) else (state,):
                self._named |= part or {}
            self._values = self._values or list(self._named.values())

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_named", ()):
            raise AttributeError(f"The saved object has no field `{name}`.")
        return self._named[name]

    def __getitem__(self, index: Any) -> Any:
        return self._values[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)


class FormerUnpickler(pickle._Unpickler):
    """Loads each object that does not fit its class as a `Former`.

    It is slow, but only the unpickler that is written in Python lets a subclass see objects being made.
    """

    dispatch = dict(pickle._Unpickler.dispatch)  # noqa: RUF012
    stack: list[Any]
    memo: dict[int, Any]

    def __init__(
        self, file: Any, first: pickle.Unpickler, names_if_unfit: Callable[[type], tuple[str, ...] | None]
    ) -> None:
        """Take over from `first`, which has failed but still finds the classes and the persistent ids."""
        super().__init__(file)
        self._first, self._names_if_unfit = first, names_if_unfit

    def find_class(self, module: str, name: str) -> Any:
        return self._first.find_class(module, name)

    def persistent_load(self, id: Any) -> Any:
        return self._first.persistent_load(id)

    def _load_new_object(self) -> None:
        arguments, kind = self.stack.pop(), self.stack.pop()
        names = self._names_if_unfit(kind)
        self.stack.append(kind.__new__(kind, *arguments) if names is None else Former(kind, names, arguments))

    dispatch[pickle.NEWOBJ[0]] = _load_new_object  # type: ignore[assignment]
