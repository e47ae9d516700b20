"""Tell reducers what else the pickle holds, where their answer depends on that."""

import functools
import pickle
from collections.abc import Callable, Container, Mapping
from typing import Any, TypeVar, cast

from hibernate.errors import UnsaveableState
from hibernate.snapshot.chunks import Ref

T = TypeVar("T")

# Pickles a graph's root and discards the bytes, leaving out what the function picks.
# It may raise `UnsaveableState`.
DryRun = Callable[["Graph", Callable[[Any], bool]], None]

_LEAVES = frozenset((str, bytes, int, float, bool, type(None), pickle.PickleBuffer, Ref))


class Graph:
    """The objects that one pickle holds.

    Each answer costs another pass over some or all of the value, so reducers ask only when they must.
    """

    def __init__(
        self, root: object, by_name: Container[int], dry_run: DryRun, within: tuple[int, ...] = ()
    ) -> None:
        """Describe the pickle of `root`.

        `by_name` has the ids of the process's own objects, and `within` those that `can_save` is trying.
        """
        self.root, self.by_name, self._dry_run, self._within = root, by_name, dry_run, within
        self.types: set[type] = set()  # Of the objects that the pickler has met so far.
        self.resources: Mapping[str, object] = {}
        self.late: Container[int] = ()  # The ids of objects that may wake as the live ones.
        self.is_survey = False  # If so, a reducer need only give the parts of its object.
        self._helpers: dict[object, object] = {}

    def holds(self, value: object) -> bool:
        """Tell whether the pickle reaches this very object anyway."""
        return id(value) in self._objects

    def leads_to(self, part: object, value: object) -> bool:
        return Graph(part, self.by_name, self._dry_run, self._within).holds(value)

    def survey(self, is_skipped: Callable[[Any], bool] = lambda value: False) -> dict[int, Any]:
        """Return the pickle's objects by id, but for strings, numbers and what is inside a skipped one."""
        found: dict[int, Any] = {}

        def is_left_out(value: object) -> bool:
            if type(value) in _LEAVES or id(value) in self.by_name:
                return True
            found[id(value)] = value
            return type(value) is bytearray or is_skipped(value)

        graph = Graph(self.root, self.by_name, self._dry_run, self._within)
        graph.is_survey = True
        self._dry_run(graph, lambda value: id(value) in self._within or is_left_out(value))
        return found

    def can_save(self, part: object, of: object) -> bool:
        """Tell whether `part` can be pickled, supposing that its owner `of` can."""
        within = (*self._within, id(of))

        def is_left_out(value: object) -> bool:
            return type(value) in _LEAVES or id(value) in self.by_name or id(value) in within

        graph = Graph(part, self.by_name, self._dry_run, within)
        graph.is_survey = self.is_survey
        try:
            if not is_left_out(part):
                self._dry_run(graph, is_left_out)
        except UnsaveableState:
            return False
        return True

    def helper(self, make: Callable[[], T]) -> T:
        """Return this pickle's one result of `make`, in which a reducer keeps what it has learnt."""
        if make not in self._helpers:
            self._helpers[make] = make()
        return cast(T, self._helpers[make])

    @functools.cached_property
    def _objects(self) -> dict[int, Any]:
        return self.survey()
