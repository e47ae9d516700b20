"""Read today's code as it was read for a snapshot of format 1, so that the two can be compared."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hibernate.frames.actions import Action, Kind, call_action
from hibernate.frames.call_order import Event, Statement
from hibernate.frames.callees import Nested, Scope
from hibernate.frames.reach import Mode, Reader


class Format1Reader(Reader):
    """A reader that lists only what format 1 did.

    It lists no statements, follows no plain `def` or tool, and counts a call on a local as a step too.
    """

    def _actions(self, event: Event, scope: Scope) -> Iterator[Action]:
        if isinstance(event, Statement):
            return
        call, is_awaited, _ = event
        found, owner = scope.find(call.func), scope.owner_of(call.func)
        if action := self._call_of(found, owner, call, "awaited" if is_awaited else "called"):
            yield action
        match call.func:
            case ast.Attribute(ast.Name(name)) if is_awaited and name in scope.own and name != "self":
                if self._step_of(found) != "" and (not action or action.kind in (Kind.STEP, Kind.HELPER)):
                    yield replace(call_action(call), kind=Kind.LIBRARY)
        if self._step_of(found) is None:
            yield from self._passed(call, scope)

    def _call_of(self, found: Any, owner: object, call: ast.Call, mode: Mode) -> Action | None:
        action = super()._call_of(found, owner, call, mode)
        if action and action.kind is Kind.LIBRARY and super()._source_of(found):
            return replace(action, kind=Kind.UNKNOWN)
        return action

    def _source_of(self, found: Any) -> ast.AST | None:
        node = super()._source_of(found)
        return None if isinstance(node, ast.FunctionDef) and type(found) is not Nested else node

    def _body_of_tool(self, tool: object) -> None:
        return None

    def _body_index(self, found: object, node: ast.AST, owner: object, mode: Mode) -> int:
        return super()._body_index(found, node, owner, "called")
