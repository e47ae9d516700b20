"""Record what a framework's code changed in the agent's objects, to make the same changes in place later."""

from collections.abc import Iterable
from typing import Any

from hibernate.capture.mutations import Paths, Watch, _Seen
from hibernate.capture.saveable import why_unsaveable
from hibernate.model.outcome import Outcome
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.snapshot.module_parts import ATOMS
from hibernate.snapshot.parcels import Parcel

CLIENT = "client "

# Graphs, models and tools fill caches as they run. They are walked for their functions, and not watched.
_DEFINITIONS = (
    *("langgraph.pregel.", "langgraph.graph.state", "langchain_core.runnables."),
    *(f"google.adk.{name}" for name in ("agents.", "models.base_llm", "runners", "tools.", "workflow.")),
)


def is_definition(value: object) -> bool:
    """Tell whether a value is one of LangGraph's or ADK's graphs, agents, models or tools."""
    return any(kind.__module__.startswith(_DEFINITIONS) for kind in type(value).__mro__)


class Changes(Watch):
    """A watch over the objects that a framework's code can reach, whose changes can be saved and repeated."""

    def save(self) -> tuple[Parcel, Paths] | None:
        """Return what `find_changes` found, if anything. This may raise `CannotRepeat` or `CannotSave`."""
        clients = self._clients(seen for seen, _ in self._changes)
        if (recorded := self.record(Outcome(), {**self._shared, **clients})) is None:
            return None
        parcel, paths = recorded
        return parcel._replace(data=b"".join(parcel.pieces()), blocks=()), paths

    def repeat(self, parcel: Parcel, paths: Paths) -> None:
        """Make the changes that `save` returned. This may raise `CannotRepeat` or `UnreadableState`."""
        has_clients = any(name.startswith(CLIENT) for name in parcel.shared)
        self.load(parcel, paths, {**self._shared, **self._clients(self._own if has_clients else ())})()

    def is_unrepeatable(self) -> bool:
        return False  # What goes through a queue is for its reader to keep.

    def _may_be_recorded_whole(self, count: int | None) -> bool:
        return False  # That needs `has_concurrent_calls`.

    def _is_watched(self, value: Any) -> bool:
        return not is_definition(value) and super()._is_watched(value)

    def _clients(self, holders: Iterable[_Seen]) -> dict[str, object]:
        """Return a name for each client that these objects hold.

        A client cannot be saved, so it is known by its place, as a resource is by its name.
        """
        return {
            CLIENT + fingerprint((self._path_of(seen), self._hop(seen, number)), {}): child
            for seen in holders
            for number, child in enumerate(seen.state.children())
            if type(child) not in ATOMS and id(child) not in self._seen
            if is_definition(child) or why_unsaveable(child, self._shared)
        }
