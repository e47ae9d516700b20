"""List what a function may do before an await and after it, following its calls through the user's code.

It reads source and looks names up. It runs none of the user's code.
"""

import ast
import functools
import logging
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, Literal

from hibernate.frames.actions import Action, Kind, call_action, last_name, safe_digest, statement_action
from hibernate.frames.call_order import (
    Event,
    Statement,
    Use,
    awaited_call,
    events_around,
    events_in,
    plain_call,
)
from hibernate.frames.callees import Nested, Scope, attribute, classes_in, variables_of
from hibernate.frames.compiled import CompiledFunction
from hibernate.frames.listing import Listing, Numbers, Position
from hibernate.frames.scopes import Function, body_of, parameters
from hibernate.frames.source import helper_definition

_MAX_WRAPPERS = 10
_MAX_ACTIONS_IN_PLAIN_DEFS = 300  # Every sleeper stores these. The nearest helpers are read first.
_MAX_ACTIONS_FOR_GUESSES = 1000  # In a longer listing, calls inside helpers get no guesses.

# This gives the name of the step that a callable makes: empty if it is harmless, and None if it is unknown.
StepOf = Callable[[Any], str | None]

# How a function is reached. If a plain `def` is "awaited", what it returns is awaited.
Mode = Literal["called", "awaited", "tool"]


class Reader:
    """Builds the listing of one function. `known` has its locals, or the classes that stand for them."""

    def __init__(self, function: CompiledFunction, known: Mapping[str, object], step_of: StepOf) -> None:
        self._function, self._step_of = function, step_of
        self._package = str(function.__globals__.get("__name__")).partition(".")[0]
        self._scope = Scope.of(function, function.program.node, known)
        self._numbers: dict[Action, int] = {}
        self._bodies: list[Numbers] = [()]
        self._sources = {_source_digest(function.program.node)}
        # Each value holds the function and its owner, so that their ids are not reused.
        self._body_indexes: dict[tuple[int, int, Mode], tuple[int, object]] = {}
        self._guesses: dict[Numbers, int] = {}
        self._unread: deque[tuple[int, Any, Any, object, Mode]] = deque()
        self._classes: dict[int, list[type]] = {}
        self._actions_left = _MAX_ACTIONS_IN_PLAIN_DEFS
        self._bodies[0] = self._list(_events_of(function.program.node), self._scope)
        self._read_helpers()

    def listing(self) -> Listing:
        """Return the listing. Call this after any call of `position`, which may add actions."""
        self._read_helpers()
        return Listing(tuple(self._numbers), tuple(self._bodies), frozenset(self._sources))

    def position(self, number: int, flags: Collection[str] = ()) -> Position:
        """Return the position of the await with this number, leaving out code that uses one of `flags`."""
        body, site = self._function.program.node.body, self._function.program.sites[number - 1]
        before, after = (self._list(events, self._scope) for events in events_around(body, site, flags))
        own = self._follow(call, self._scope, "awaited") if (call := awaited_call(body, site)) else None
        is_tool = own is not None and own.kind is Kind.STEP
        return Position(before, self._bodies[own.body] if own and is_tool and own.body else (), after)

    def _list(self, events: Iterable[Event], scope: Scope) -> Numbers:
        """Add the events' actions to the listing, and return their numbers."""
        return self._number(action for event in events for action in self._actions(event, scope))

    def _number(self, actions: Iterable[Action]) -> Numbers:
        return tuple(self._numbers.setdefault(action, len(self._numbers)) for action in actions)

    def _actions(self, event: Event, scope: Scope) -> Iterator[Action]:
        if isinstance(event, Statement):
            yield self._statement(event.node, scope)
            return
        call, is_awaited, is_scheduled = event
        step = self._step_of(scope.find(call.func))
        action = self._follow(call, scope, "awaited" if is_awaited or is_scheduled else "called")
        if action and (is_awaited or action.kind is not Kind.LIBRARY):
            yield self._with_guesses(action, call, scope) if is_awaited or is_scheduled else action
        if step is None:
            yield from self._passed(call, scope)

    def _passed(self, call: ast.Call, scope: Scope) -> Iterator[Action]:
        """Yield a call of each function that is passed as an argument, as in `retry(pay, order)`."""
        for index, passed in enumerate([*call.args, *(one.value for one in call.keywords)]):
            if isinstance(passed, ast.Name | ast.Attribute) and scope.find(passed) is not None:
                later = ast.Call(passed, call.args[index + 1 :], call.keywords)
                if action := self._follow(later, scope, "called"):
                    yield action

    def _follow(self, call: ast.Call, scope: Scope, mode: Mode) -> Action | None:
        return self._call_of(scope.find_callee(call.func), scope.owner_of(call.func), call, mode)

    def _call_of(self, found: Any, owner: object, call: ast.Call, mode: Mode) -> Action | None:
        """Return the action for a call of `found`, looking through methods, partials and wrappers.

        The result is None if the call is harmless, or if it is unknown and is not awaited.
        """
        for _ in range(_MAX_WRAPPERS):
            if (step := self._step_of(found)) is not None:
                body = self._body_of_tool(found) if step else None
                return replace(call_action(call), kind=Kind.STEP, name=step, body=body) if step else None
            wrapped = attribute(found, "__wrapped__")
            if (node := self._source_of(found)) and (
                wrapped is None or not isinstance(node, ast.FunctionDef)
            ):
                body = None if found is self._function else self._body_index(found, node, owner, mode)
                return replace(call_action(call), kind=Kind.HELPER, body=body)
            if issubclass(type(found), MethodType):
                found, owner = found.__func__, found.__self__
            elif type(found) is functools.partial:
                found = found.func
            elif wrapped is None:
                break
            else:
                found = wrapped
        if mode != "awaited":
            return None
        is_function = type(found) is FunctionType or type(found) is BuiltinFunctionType
        is_library = is_function and found.__name__ != "<lambda>"
        return replace(call_action(call), kind=Kind.LIBRARY if is_library else Kind.UNKNOWN)

    def _with_guesses(self, action: Action, call: ast.Call, scope: Scope) -> Action:
        """Return the action with the other calls that it might be.

        A method may be overridden, a local may change, and an unknown call may be of anything.
        """
        if scope is not self._scope and len(self._numbers) > _MAX_ACTIONS_FOR_GUESSES:
            return action
        choices: list[tuple[object, object]] = []
        if isinstance(call.func, ast.Attribute):
            owner, name = scope.find(call.func.value), call.func.attr
            for kind in self._classes_near(scope):
                is_subclass = kind is not owner and any(base is owner for base in kind.__mro__)
                if (is_subclass or action.kind is Kind.UNKNOWN) and name in vars(kind):
                    choices.append((attribute(kind, name), kind))
        elif action.kind is Kind.UNKNOWN or getattr(call.func, "id", None) in scope.own:
            found = scope.find(call.func)
            choices = [
                (attribute(found, "__call__"), found),
                *((one, None) for one in scope.choices(call.func)),
            ]
        calls = (self._call_of(choice, owner, call, "called") for choice, owner in choices)
        if not (numbers := self._number(dict.fromkeys(one for one in calls if one and one != action))):
            return action
        if numbers not in self._guesses:
            self._guesses[numbers] = len(self._bodies)
            self._bodies.append(numbers)
        return replace(action, guesses=self._guesses[numbers])

    def _classes_near(self, scope: Scope) -> Iterable[type]:
        """Return the classes that this scope's module or the function's own module mentions."""
        for namespace in (scope.namespace, self._scope.namespace):
            if id(namespace) not in self._classes:
                self._classes[id(namespace)] = classes_in(namespace)
        near = (*self._classes[id(scope.namespace)], *self._classes[id(self._scope.namespace)])
        return {id(kind): kind for kind in near}.values()

    def _statement(self, node: ast.stmt, scope: Scope) -> Action:
        assert scope.node is not None
        targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", node)]
        own = variables_of(scope.node).names
        parts = (part for target in targets for part in getattr(target, "elts", [target]))
        is_local = all(isinstance(part, ast.Name) and part.id in own for part in parts)
        called = _changed_by_call(call, scope) if (call := plain_call(node)) else None
        action = statement_action(node, getattr(scope.node, "name", ""), called, is_local)
        match getattr(node, "value", None):
            case ast.Await(ast.Call(callee)) if self._step_of(scope.find(callee)) == "":
                return replace(action, kind=Kind.READ) if action.kind is Kind.LOCAL else action
        return action

    def _source_of(self, found: Any) -> ast.AST | None:
        if type(found) is Nested:
            return found.node
        if issubclass(type(found), CompiledFunction):
            node: ast.AST = found.program.node
            return node
        return helper_definition(found, self._package) if type(found) is FunctionType else None

    def _body_of_tool(self, tool: object) -> int | None:
        function = attribute(tool, "__wrapped__")
        node = self._source_of(function) if type(function) is FunctionType else None
        return self._body_index(function, node, None, "tool") if node else None

    def _body_index(self, found: object, node: ast.AST, owner: object, mode: Mode) -> int:
        """Return the index of the body that will have a function's actions, and queue it to be read."""
        mode = mode if mode == "tool" or isinstance(node, ast.FunctionDef) else "called"
        key = id(found), id(owner), mode
        if key not in self._body_indexes:
            self._body_indexes[key] = len(self._bodies), (found, owner)
            self._unread.append((len(self._bodies), found, node, owner, mode))
            self._bodies.append(())
        return self._body_indexes[key][0]

    def _read_helpers(self) -> None:
        while self._unread:
            index, found, node, owner, mode = self._unread.popleft()
            self._bodies[index] = self._read(found, node, owner, mode)

    def _read(self, found: Any, node: Any, owner: object, mode: Mode) -> Numbers:
        """Add a helper's actions to the listing, and return their numbers."""
        if isinstance(node, ast.Call):
            return self._list(events_in([node]), found.scope)
        if type(found) is Nested:
            return self._list(_events_of(node), found.scope.inside(node, {}))
        is_plain_def = isinstance(node, ast.FunctionDef) and mode != "tool"
        if is_plain_def and self._actions_left <= 0:
            return ()
        known = {name: owner for name in parameters(node)[:1] if name in ("self", "cls")}
        scope, events = Scope.of(found, node, known), _events_of(node, returns_awaitable=mode == "awaited")
        if mode == "tool":
            return self._number(self._effects_in_tool(events, scope))
        self._sources.add(_source_digest(node))
        numbers = self._list(events, scope)
        self._actions_left -= len(numbers) if is_plain_def else 0
        return numbers

    def _effects_in_tool(self, events: Iterable[Event], scope: Scope) -> Iterator[Action]:
        """Yield only the steps that a tool makes itself. The rest of a tool can be edited freely."""
        for call in (event.call for event in events if isinstance(event, Use)):
            if self._step_of(found := scope.find_callee(call.func)):
                yield from filter(None, [self._call_of(found, None, call, "called")])


def _changed_by_call(node: ast.Call, scope: Scope) -> str | None:
    """Return the name of what a bare call changes, such as `items` for `items.append(item)`.

    A function's call is known by the function's name. Printing and logging change nothing, and give None.
    """
    if scope.find_callee(node.func) is print:
        return None
    if not isinstance(node.func, ast.Attribute):
        return last_name(node.func)
    owner = scope.find(node.func.value)
    if owner is logging or issubclass(type(owner), logging.Logger | logging.LoggerAdapter):
        return None
    return (None if type(owner) is ModuleType else last_name(node.func.value)) or node.func.attr


@functools.lru_cache(1024)
def _events_of(function: Function, *, returns_awaitable: bool = False) -> list[Event]:
    events = events_in(body_of(function))
    statements = (event.node for event in events if isinstance(event, Statement))
    returned = {node.value for node in statements if returns_awaitable and isinstance(node, ast.Return)}
    return [
        event._replace(is_awaited=True) if isinstance(event, Use) and event.call in returned else event
        for event in events
    ]


@functools.lru_cache(1024)
def _source_digest(function: Function) -> str:
    return safe_digest(function)[:4]
