"""Save asyncio's locks, semaphores, events, conditions and queues, without their waiters.

A waiter is saved with its task. The fields have names of our own, since asyncio's are private.
"""

import asyncio
from typing import Any

PRIMITIVES = (asyncio.Lock, asyncio.Event, asyncio.Condition, asyncio.Semaphore, asyncio.Queue)

_FIELDS = {
    "_locked": "is locked",
    "_value": "the value",
    "_bound_value": "the bound",
    "_lock": "the lock",
    "_maxsize": "most items",
    "_queue": "the items",
    "_unfinished_tasks": "not done",
    "_is_shutdown": "is shut down",
}
_ATTRIBUTES = {stored: name for name, stored in _FIELDS.items()}
_MADE_ANEW = {"_loop", "_waiters", "_getters", "_putters", "_finished"}
_OF_ITS_LOCK = {"locked", "acquire", "release"}


def reduce_primitive(primitive: Any) -> tuple[Any, ...]:
    left_out = _MADE_ANEW | _OF_ITS_LOCK if isinstance(primitive, asyncio.Condition) else _MADE_ANEW
    state = {_FIELDS.get(name, name): part for name, part in vars(primitive).items() if name not in left_out}
    base = next(kind.__name__ for kind in PRIMITIVES if isinstance(primitive, kind))
    # By its public name, which outlasts a move inside asyncio.
    kind = type(primitive).__name__ if type(primitive).__module__.startswith("asyncio.") else type(primitive)
    return _new, (kind, base), state, None, None, _fill


def _new(kind: Any, base: str) -> Any:
    kind = getattr(asyncio, kind) if isinstance(kind, str) else kind
    primitive = kind.__new__(kind)
    vars(primitive).update(vars(getattr(asyncio, base)()))
    return primitive


def _fill(primitive: Any, state: dict[str, Any]) -> None:
    vars(primitive).update({_ATTRIBUTES.get(name, name): part for name, part in state.items()})
    if isinstance(primitive, asyncio.Condition):
        vars(primitive).update({name: getattr(state["the lock"], name) for name in _OF_ITS_LOCK})
    if isinstance(primitive, asyncio.Queue) and state["not done"]:
        vars(primitive)["_finished"].clear()
