"""Work out what an expression in edited code gives for a sleeper, if that can be done without any effect."""

import ast
import builtins
from collections.abc import Iterator, Mapping
from datetime import timedelta
from types import BuiltinMethodType
from typing import Any

from hibernate.frames.compiled import CompiledFunction
from hibernate.frames.draft import span_of
from hibernate.frames.matching import Mismatch
from hibernate.frames.program import Site
from hibernate.frames.saving import LeftOut, values_in

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_PURE = (abs, bool, float, int, isinstance, len, max, min, str, timedelta)
_IMPURE_NODES = (ast.Await, ast.Yield, ast.YieldFrom, ast.NamedExpr, ast.Lambda, ast.comprehension)
_COLLECT = "@collect"


class Scope:
    """The variables that one frame's code can see. A method raises `Mismatch` if it cannot tell."""

    def __init__(self, function: CompiledFunction, own: Mapping[str, Any]) -> None:
        self.function = function
        self._own = {name: value for name, value in own.items() if value is not LeftOut}

    def __getitem__(self, name: str) -> Any:
        if name == _COLLECT:
            return lambda *args, **kwargs: (args, kwargs)
        function = self.function
        if name in function.program.local_names or name in function.closure:
            scope = values_in(function.closure) if name in function.closure else self._own
            if name not in scope:  # A `KeyError` would send Python on to the globals.
                raise NameError(name)
            return scope[name]
        return function.__globals__[name] if name in function.__globals__ else getattr(builtins, name)

    def value(self, node: ast.expr) -> Any:
        self._refuse_effects(node)
        return self._run(node, node)

    def arguments(self, call: ast.Call) -> Arguments:
        for part in (*call.args, *call.keywords):
            self._refuse_effects(part)
        collecting = ast.copy_location(ast.Name(_COLLECT, ast.Load()), call)
        found: Arguments = self._run(
            ast.copy_location(ast.Call(collecting, call.args, call.keywords), call), call
        )
        return found

    def _refuse_effects(self, node: ast.AST) -> None:
        for part in ast.walk(node):
            if isinstance(part, _IMPURE_NODES) or (
                isinstance(part, ast.Call) and not _is_pure(self.value(part.func))
            ):
                raise _unknown(node, "it may have an effect")

    def _run(self, node: ast.expr, shown: ast.expr) -> Any:
        try:
            return eval(compile(ast.Expression(node), "<edited code>", "eval"), {}, self)  # type: ignore[arg-type]
        except Exception as error:
            raise _unknown(shown, f"it raises {type(error).__name__}") from None


def path_to(function: CompiledFunction, site: Site) -> list[ast.AST]:
    """Return the nodes from the function down to this await, or none if it is not written as `await`."""

    def search(path: list[ast.AST]) -> Iterator[list[ast.AST]]:
        if isinstance(path[-1], ast.Await) and span_of(path[-1]) == site.span:
            yield path
        for child in ast.iter_child_nodes(path[-1]):
            yield from search([*path, child])

    return next(search([function.program.node]), [])


def call_at(function: CompiledFunction, site: Site) -> ast.Call | None:
    """Return the call whose result is awaited there, if there is one."""
    match path_to(function, site):
        case [*_, ast.Await(ast.Call() as call)]:
            return call
    return None


def _is_pure(function: object) -> bool:
    if type(function) is BuiltinMethodType and isinstance(owner := function.__self__, str | dict):
        return isinstance(owner, str) or function.__name__ == "get"
    return any(function is one for one in _PURE)


def _unknown(node: ast.AST, why: str) -> Mismatch:
    return Mismatch(
        f"`{ast.unparse(node):.100}` cannot be worked out for the sleeper, since {why}",
        "Put its value in a local, and have an upgrade supply that.",
    )
