"""Work out what an expression in edited code gives for a sleeper, if that can be done without any effect."""

import ast
import builtins
import copy
import enum
import inspect
from collections import ChainMap
from collections.abc import Iterator, Mapping
from datetime import timedelta
from types import BuiltinMethodType, FunctionType
from typing import Any

from hibernate.frames.compiled import CompiledFunction
from hibernate.frames.draft import span_of
from hibernate.frames.function_like import FunctionLike
from hibernate.frames.matching import Mismatch
from hibernate.frames.program import Site
from hibernate.frames.saving import LeftOut, values_in

Arguments = tuple[list[Any], dict[str, Any]]

_PURE = (abs, bool, float, int, isinstance, len, max, min, str, timedelta)
_IMPURE_NODES = (ast.Await, ast.Yield, ast.YieldFrom, ast.NamedExpr, ast.Lambda, ast.comprehension)
_INERT_DESCRIPTORS = (FunctionType, FunctionLike, classmethod, staticmethod, enum.property)
_MAY_ACT = "it may have an effect"


class Scope:
    """The variables that one frame's code can see."""

    def __init__(self, function: CompiledFunction, own: Mapping[str, Any]) -> None:
        self.function = function
        self._own = {name: value for name, value in own.items() if value is not LeftOut}

    def __getitem__(self, name: str) -> Any:
        function = self.function
        if name in function.program.local_names or name in function.closure:
            scope = values_in(function.closure) if name in function.closure else self._own
            if name not in scope:  # A `KeyError` would send Python on to the globals.
                raise NameError(name)
            return _unless_iterator(scope[name])
        return _unless_iterator(ChainMap(function.__globals__, vars(builtins), _GUARDS)[name])

    def value(self, node: ast.expr) -> Any:
        """Return the expression's value, or raise `Mismatch`."""
        try:
            guarded = ast.fix_missing_locations(ast.Expression(_Guarding().visit(copy.deepcopy(node))))
            return eval(compile(guarded, "<edited code>", "eval"), {}, self)  # type: ignore[arg-type]
        except Exception as error:
            why = _MAY_ACT if error.args == (_MAY_ACT,) else f"it raises {type(error).__name__}"
        raise Mismatch(
            f"`{ast.unparse(node):.100}` cannot be worked out for the sleeper, since {why}",
            "Put its value in a local, and have an upgrade supply that.",
        )

    def arguments(self, call: ast.Call) -> Arguments:
        """Return a call's arguments, with a `Mismatch` in place of each that is unknown.

        Raise that instead if it is one with stars, since the others' places are then unknown too.
        """
        args, kwargs = list[Any](), dict[str, Any]()
        for node in call.args:
            args += (
                self.value(ast.List([node], ast.Load()))
                if isinstance(node, ast.Starred)
                else [self._try(node)]
            )
        for one in call.keywords:
            kwargs |= (
                {one.arg: self._try(one.value)} if one.arg else self.value(ast.Dict([None], [one.value]))
            )
        return args, kwargs

    def _try(self, node: ast.expr) -> Any:
        try:
            return self.value(node)
        except Mismatch as unknown:
            return unknown


class _Guarding(ast.NodeTransformer):
    """Puts a check before each part of an expression that could run the user's code, or change a value."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, _IMPURE_NODES) or (isinstance(node, ast.keyword) and node.arg == "key"):
            raise ValueError(_MAY_ACT)
        match self.generic_visit(node):
            case ast.Attribute(owner, name):
                return _guard("@attribute", owner, ast.Constant(name))
            case ast.Subscript(owner, index):
                return _guard("@value", ast.Subscript(_guard("@container", owner), index, ast.Load()))
            case ast.Call(function, args, keywords):
                return _guard("@value", ast.Call(_guard("@function", function), args, keywords))
        return node


def _guard(name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), list(args), [])


def _if(is_safe: object, value: Any) -> Any:
    if not is_safe:
        raise ValueError(_MAY_ACT)
    return value


def _unless_iterator(value: Any) -> Any:
    return _if(not hasattr(type(value), "__next__"), value)


def _attribute(owner: object, name: str) -> Any:
    kind = type(inspect.getattr_static(owner, name))
    is_built_in = kind.__module__ in ("builtins", "collections", "_collections") and kind is not property
    is_inert = is_built_in or issubclass(kind, _INERT_DESCRIPTORS) or not hasattr(kind, "__get__")
    return _unless_iterator(getattr(_if(is_inert, owner), name))


def _container(value: Any) -> Any:
    is_plain = issubclass(type(value), dict | list | str | tuple) and not hasattr(type(value), "__missing__")
    return _if(is_plain, value)


def _function(value: object) -> Any:
    if type(value) is BuiltinMethodType and isinstance(owner := value.__self__, str | dict):
        return _if(isinstance(owner, str) or value.__name__ == "get", value)
    return _if(any(value is one for one in _PURE), value)


_GUARDS: dict[str, Any] = {
    "@attribute": _attribute,
    "@container": _container,
    "@function": _function,
    "@value": _unless_iterator,
}


def path_to(function: CompiledFunction, site: Site) -> list[ast.AST]:
    """Return the nodes from the function down to this await, or none if it is not written as `await`."""

    def search(path: list[ast.AST]) -> Iterator[list[ast.AST]]:
        if isinstance(path[-1], ast.Await) and span_of(path[-1]) == site.span:
            yield path
        for child in ast.iter_child_nodes(path[-1]):
            yield from search([*path, child])

    return next(search([function.program.node]), [])
