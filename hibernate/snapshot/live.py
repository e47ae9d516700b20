"""Refuse objects whose copies would pickle without an error, but be cut off from what they work on."""

import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NoReturn

from hibernate.snapshot.graph import Graph
from hibernate.snapshot.instances import reduce_instance
from hibernate.snapshot.modules import is_top_level
from hibernate.snapshot.reducers import Reduction

# While an agent's state is saved, this reduces the agent's own tasks, locks and generators.
agents_reducer: ContextVar[Callable[[Any, Graph], Reduction] | None] = ContextVar(
    "hibernate_agents_reducer", default=None
)


def reduce_if_agents(value: object, graph: Graph) -> Reduction:
    """Reduce an object that can be saved only as a part of its agent's stack."""
    return (agents_reducer.get() or refuse_handle)(value, graph)


def refuse_handle(value: object, graph: Graph) -> NoReturn:
    raise TypeError(f"a {value.__class__.__name__} belongs to this process")


def refuse_weak_proxy(value: object, graph: Graph) -> NoReturn:
    raise TypeError("a weakref.proxy would wake as a copy of its object. Keep the object itself")


def reduce_weak_set(members: "weakref.WeakSet[Any]", graph: Graph) -> Reduction:
    """Refuse a `WeakSet` with a member that nothing else in the pickle holds, as its copy would vanish."""
    if graph.is_survey:
        return set, ()
    for member in members:
        if not (graph.holds(member) or id(member) in graph.by_name or is_top_level(member)):
            raise TypeError(
                f"a WeakSet would lose its {type(member).__name__}, which nothing else that is saved holds. "
                "Use a set"
            )
    return NotImplemented  # type: ignore[no-any-return]


def reduce_row_state(state: Any, graph: Graph) -> Reduction | str:
    """Reduce the state that SQLAlchemy keeps in a mapped object, unless that is in a session."""
    if state.session is not None:
        _refuse_row(state)
    return reduce_instance(state, graph)


def reduce_mutable_column(value: Any, graph: Graph) -> Reduction | str:
    """Reduce a SQLAlchemy `MutableDict` or the like, unless a row that it reports to is in a session."""
    for state in vars(value).get("_parents", ()):
        if state.session is not None:
            _refuse_row(state)
    return reduce_instance(value, graph)


def _refuse_row(state: Any) -> NoReturn:
    raise TypeError(
        f"a row of {state.class_.__name__} is in a SQLAlchemy session, which would not see changes to a "
        "saved copy. Keep its primary key and load it in each tool, or detach it with `session.expunge(row)`"
    )
