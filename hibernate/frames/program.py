"""Compile an `async def` into code whose locals are cells and which can be entered at any await."""

import __future__

import ast
import copy
import functools
import inspect
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from hibernate.errors import NotResumable
from hibernate.frames.draft import FRAME, Draft, Hidden, Span, expression, span_of, template
from hibernate.frames.kept_values import mark_kept_values
from hibernate.frames.labels import Outline, headers_in
from hibernate.frames.liveness import live_after
from hibernate.frames.loaded_code import nested_code
from hibernate.frames.reentry import Guards
from hibernate.frames.references import Reference
from hibernate.frames.scopes import declared, local_names, parameters, walk_scope
from hibernate.frames.source import Definition, Place, compile_quietly, find_definition, loaded_definition
from hibernate.frames.statements import Lowerer
from hibernate.frames.yields import bind_markers

_BODY, _BINDER = "@body", "@binder"
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>")


@dataclass(frozen=True)
class Site:
    """One await in a compiled function."""

    awaited: str  # The awaited expression, as the source has it.
    span: Span
    needed: frozenset[str]  # The user's locals that may be read after it.
    hidden: dict[str, str]  # The hidden locals needed after it, by a key that survives edits elsewhere.
    releases: tuple[Reference, ...]  # What a `finally` around it calls `release()` on.
    is_in_try: bool  # A `try` or a `with` that is not async is around it.
    source: str  # The lines that it is on.

    @property
    def line(self) -> int:
        return self.span.start[0]


@dataclass(frozen=True, eq=False)
class Program:
    """The rewritten code of an `async def`, and what saving and restoring its frames need to know."""

    node: ast.AsyncFunctionDef  # As the user wrote it.
    code: CodeType
    binder: CodeType  # Takes the function's arguments and returns them by name.
    cell_names: tuple[str, ...]  # `code.co_freevars` as the source spells them.
    parameters: tuple[str, ...]
    local_names: tuple[str, ...]
    called: tuple[str, ...]  # The variables that it calls, calls a method of, or enters.
    captured: frozenset[str]  # The locals that its closures share.
    hidden: dict[str, Hidden]
    sites: tuple[Site, ...]
    outline: tuple[bytes, ...]  # The result of `Outline.pack`.
    place: Place
    deleted: frozenset[str]  # The locals that it has a `del` for.
    submodules: tuple[str, ...]  # The modules of its `import a.b` statements, which bind only `a`.


_programs: dict[tuple[str, CodeType], Program] = {}


def compile_program(code: CodeType, namespace: dict[str, Any]) -> Program:
    """Return the program for a function's code, which is built once. Raise `NotResumable` if it cannot be."""
    if not code.co_flags & inspect.CO_COROUTINE:
        kind = "an async generator" if code.co_flags & inspect.CO_ASYNC_GENERATOR else "not an `async def`"
        raise NotResumable(
            f"`{code.co_qualname}` at {code.co_filename}:{code.co_firstlineno} is {kind}. "
            "@agent and @resumable take an `async def` with no `yield`."
        )
    key = (code.co_filename, code)
    if key not in _programs:
        _programs[key] = _build(code, find_definition(code, namespace), namespace)
    return _programs[key]


def compile_loaded(code: CodeType, namespace: dict[str, Any]) -> Program:
    """Return the program for a plain `async def` or a generator. Raise `NotResumable` if there is none."""
    return _build(code, loaded_definition(code, namespace), namespace)


def _build(code: CodeType, definition: Definition, namespace: dict[str, Any]) -> Program:
    """Lower the function, find its live locals, add the guards for re-entry, and compile the result."""
    function = copy.deepcopy(definition.node)
    own = local_names(function)
    draft = Draft(code.co_qualname, code.co_filename, {*own, *code.co_freevars, *namespace})
    global_names = declared(function.body, ast.Global)
    _refuse_introspection(function, draft)
    _Prepare(function).generic_visit(holder := ast.Module(function.body, []))
    headers = headers_in(holder.body)
    body = Lowerer(draft).lower(holder.body)
    live = live_after(body, draft.found)
    mark_kept_values(body)
    bind_markers(body)
    guards = Guards(draft)
    body = guards.guard(body)

    names = [*sorted(own), *draft.hidden, *code.co_freevars, FRAME]
    declarations: list[ast.stmt] = [ast.Nonlocal(names)]
    if global_names:
        declarations.append(ast.Global(sorted(global_names)))
    module = _module(function, declarations + body, names, definition.class_name)
    try:
        compiled = compile_quietly(
            module, code.co_filename, code.co_flags & __future__.annotations.compiler_flag
        )
    except SyntaxError as error:
        draft.refuse(error, f"{error.msg} once rewritten", "Move the inner blocks to a @resumable helper.")  # type: ignore[arg-type]
    parts = {
        part.co_name: _renamed(part, part.co_qualname, code)
        for part in nested_code(compiled)
        if part.co_name in (_BODY, _BINDER)
    }
    spelling = {_mangled(name, definition.class_name): name for name in reversed(names)}
    releases = list(_releases(definition.node))
    lines = definition.text.split("\n")
    sites = tuple(_site(draft, node, live[node], own, releases, lines) for node in guards.numbered)
    order = [*parameters(function), *sorted(own, key=functools.partial(_first_use, code))]
    free = {
        name for one in nested_code(code) if one.co_name not in _COMPREHENSIONS for name in one.co_freevars
    }
    return Program(
        node=definition.node,
        code=parts[_BODY],
        binder=parts[_BINDER],
        cell_names=tuple(spelling[name] for name in parts[_BODY].co_freevars),
        parameters=tuple(parameters(function)),
        local_names=tuple(dict.fromkeys(order)),
        called=tuple(sorted(_called(definition.node) & {*own, *code.co_freevars})),
        captured=frozenset(name for name in own if _mangled(name, definition.class_name) in free),
        hidden=draft.hidden,
        sites=sites,
        outline=Outline(tuple(draft.found[node].label for node in guards.numbered), headers).pack(),
        place=definition.place,
        deleted=frozenset(
            node.id
            for node in walk_scope(definition.node.body)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Del) and node.id in own
        ),
        submodules=tuple(
            alias.name
            for node in walk_scope(definition.node.body)
            if isinstance(node, ast.Import)
            for alias in node.names
            if "." in alias.name and not alias.asname
        ),
    )


def _called(function: ast.AsyncFunctionDef) -> set[str]:
    """Return the variables that a function calls, calls a method of, or enters in a `with`."""
    names = set()
    for node in ast.walk(function):
        match node:
            case ast.Call(used) | ast.withitem(used):
                while isinstance(used, ast.Attribute):
                    used = used.value
                if isinstance(used, ast.Name):
                    names.add(used.id)
    return names


def _first_use(code: CodeType, name: str) -> int:
    """Return a key that sorts locals in the order in which the compiler met them."""
    every = (*code.co_varnames, *code.co_cellvars, name)
    return every.index(name)


def _releases(function: ast.AsyncFunctionDef) -> Iterator[tuple[Span, Reference]]:
    """Yield each `X.release()` in a `finally`, as the span of its `try` statement and `X`."""
    for block in (node for node in walk_scope(function.body) if isinstance(node, ast.Try | ast.TryStar)):
        for node in walk_scope(block.finalbody):
            match node:
                case ast.Call(ast.Attribute(owner, "release")) if reference := Reference.parse(owner):
                    yield span_of(block), reference


def _site(
    draft: Draft,
    node: ast.stmt,
    live: frozenset[str],
    own: set[str],
    releases: list[tuple[Span, Reference]],
    lines: list[str],
) -> Site:
    found = draft.found[node]
    seen: Counter[str] = Counter()
    keys = {}
    for name, hidden in draft.hidden.items():
        if name in live or name in found.held:
            seen[hidden.key] += 1
            keys[f"{hidden.key} #{seen[hidden.key]}"] = name
    released = tuple(reference for span, reference in releases if span.holds(found.span))
    is_in_try = any(block.kind in ("try", "except", "finally", "with") for block in found.label.blocks)
    # The span of an `async with` or an `async for` has its whole body.
    first, last = found.span.start[0], found.span.end[0]
    is_block = lines[first - 1].lstrip().startswith("async ")
    source = textwrap.dedent("\n".join(lines[first - 1 : first if is_block else last]))
    return Site(found.awaited, found.span, live & own, keys, released, is_in_try, source)


def _refuse_introspection(function: ast.AsyncFunctionDef, draft: Draft) -> None:
    """Refuse code that would notice that its locals have become cells."""
    for node in walk_scope(function.body):
        match node:
            case ast.Call(ast.Name("locals" | "vars" | "dir" as name), []) | ast.Call(
                ast.Name("eval" | "exec" as name), [_], []
            ) if name not in draft.shadowed:
                draft.refuse(node, f"{name}() uses its locals by name", "Pass the values explicitly.")
            case ast.ExceptHandler(type=ast.AST() as caught) if "UnboundLocalError" in ast.unparse(caught):
                draft.refuse(node, "`except UnboundLocalError`", "Catch NameError instead.")


class _Prepare(ast.NodeTransformer):
    """Removes what Python forbids once locals are nonlocal and the function has no parameters."""

    def __init__(self, function: ast.AsyncFunctionDef) -> None:
        self._nodes = set(walk_scope(function.body))
        self._positional = [arg.arg for arg in function.args.posonlyargs + function.args.args]

    def visit(self, node: ast.AST) -> Any:
        if node not in self._nodes:
            return self.generic_visit(node) if isinstance(node, ast.comprehension) else node
        self.generic_visit(node)
        match node:
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
                return ast.copy_location(ast.Pass(), node)
            case ast.AnnAssign(value=ast.expr() as value):
                return ast.copy_location(ast.Assign([node.target], value), node)
            case ast.Call(ast.Name("super"), [], []) if self._positional:
                return expression("S(C, X)", node, S=node.func, C="__class__", X=self._positional[0])
        return node


def _module(function: Any, body: list[ast.stmt], names: list[str], class_name: str | None) -> ast.Module:
    """Return a module in which one function owns every local, and defines the body and its binder.

    That function is put in a class with the name of the original's, so that private names are mangled alike.
    """
    skeleton = "def owner():\n def binder(): return 0\n async def body(): pass"
    owner: Any = template(skeleton, function)[0]
    binder, inner = owner.body
    owner.args.args = [ast.arg(name) for name in {_mangled(name, class_name): 0 for name in names}]
    binder.name, binder.args = _BINDER, function.args
    binder.args.defaults, binder.args.kw_defaults = [], [None] * len(binder.args.kwonlyargs)
    for node in ast.walk(binder.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    arguments = parameters(function)
    binder.body[0].value = ast.Dict(
        [ast.Constant(name) for name in arguments], [ast.Name(name, ast.Load()) for name in arguments]
    )
    inner.name, inner.body = _BODY, body
    if class_name:
        (owner,) = template(f"class {class_name}: OWNER", function, OWNER=[owner])
    return ast.fix_missing_locations(ast.Module([owner], []))


def _mangled(name: str, class_name: str | None) -> str:
    """Return a name as Python spells it inside the class."""
    prefix = (class_name or "").lstrip("_")
    return f"_{prefix}{name}" if prefix and name.startswith("__") and not name.endswith("__") else name


def _renamed(code: CodeType, prefix: str, original: CodeType) -> CodeType:
    """Give `code`, and the functions and classes in it, the names that the user wrote."""

    def constant(value: Any) -> Any:
        if isinstance(value, CodeType):
            return _renamed(value, prefix, original)
        if isinstance(value, str) and value.startswith(prefix):
            return original.co_qualname + value.removeprefix(prefix)
        return value

    return code.replace(
        co_name=original.co_name if code.co_qualname == prefix else code.co_name,
        co_qualname=constant(code.co_qualname),
        co_consts=tuple(constant(value) for value in code.co_consts),
    )
