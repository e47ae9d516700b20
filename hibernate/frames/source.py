"""Find the syntax tree of a function."""

import ast
import contextlib
import functools
import inspect
import linecache
import operator
import sys
import warnings
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from hibernate.errors import CodeChanged, NotResumable
from hibernate.frames.imported import as_imported, remember, text_as_imported
from hibernate.frames.loaded_code import loaded_namesakes, nested_code
from hibernate.frames.yields import as_coroutine

_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Place(NamedTuple):
    """The place of a function among those in its file that have the same qualified name."""

    ordinal: int
    among: int  # How many have that name.
    version: str | None  # Its decorator's `version=`, as written. None if it has no decorator of ours.


@dataclass(frozen=True)
class Definition:
    """The syntax tree of an `async def`, and where it is in its file."""

    node: ast.AsyncFunctionDef
    class_name: str | None  # The innermost class around it, which mangles __private names.
    place: Place
    text: str  # Of its whole file.


_Def = ast.FunctionDef | ast.AsyncFunctionDef

_helpers: dict[tuple[str, CodeType, str], _Def | None] = {}


def find_definition(code: CodeType, namespace: dict[str, Any]) -> Definition:
    """Return the `async def` that `code` was compiled from, or raise `NotResumable`."""
    if not (is_nested := "<locals>" in code.co_qualname):
        linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, namespace))
    # A nested function may be decorated long after import, when the file on disk is already a newer one.
    if is_nested and (loaded := _as_loaded(code, namespace)):
        text = _source_of(loaded, namespace)
    if definition := _definition_in(text, code):
        remember(code.co_filename, text, namespace, replaces=not is_nested)
        return definition
    raise _no_source(code)


def loaded_definition(code: CodeType, namespace: dict[str, Any]) -> Definition:
    """Return the definition of a plain `async def` or generator, or raise `NotResumable`.

    It is read long after import, so it counts only if it compiles to the very code that was imported.
    """
    text = _source_of(code, namespace)
    for node, class_name in _definitions(text).get(code.co_qualname, []):
        if _first_line(node) == code.co_firstlineno:
            is_plain = isinstance(node, ast.AsyncFunctionDef) and code.co_flags & inspect.CO_COROUTINE
            return Definition(node if is_plain else as_coroutine(node), class_name, Place(0, 1, None), text)  # type: ignore[arg-type]
    raise _no_source(code)


def _no_source(code: CodeType) -> NotResumable:
    return NotResumable(
        f"The source of `{code.co_qualname}` is not available at {code.co_filename}:{code.co_firstlineno}. "
        "Define it in a .py file that you ship, or restart the process if that file has changed."
    )


def _as_loaded(code: CodeType, namespace: dict[str, Any]) -> CodeType | None:
    """Return a nested function's code as the import compiled it, unless an import hook may have run."""
    if type(namespace.get("__loader__")) is not SourceFileLoader:
        return None
    module = sys.modules.get(namespace.get("__name__", ""))
    namesakes = loaded_namesakes(module, code.co_qualname) if module and vars(module) is namespace else []
    return next((one for one in namesakes if one.co_firstlineno == code.co_firstlineno), None)


def _source_of(code: CodeType, namespace: dict[str, Any]) -> str:
    """Return the text that this code was compiled from, or an empty string if that is not to be had."""
    filename = code.co_filename
    text = as_imported(filename, namespace)
    if "@pytest_ar" in namespace or _compiles_to(text, code):  # pytest rewrites the asserts in a test's file.
        return text
    linecache.checkcache(filename)  # The module may have been imported again.
    text = "".join(linecache.getlines(filename, namespace))
    return text if _compiles_to(text, code) else ""


def _compiles_to(text: str, code: CodeType) -> bool:
    try:
        return code in nested_code(_compiled(text, code.co_filename))
    except (SyntaxError, ValueError):  # A deploy was writing the file.
        return False


def helper_definition(function: FunctionType, package: str) -> _Def | None:
    """Return the tree of a plain function that an agent in `package` calls, or None if it is a library's."""
    code, namespace = function.__code__, function.__globals__
    if (key := (code.co_filename, code, package)) not in _helpers:
        text = text_as_imported(code.co_filename, namespace, package)
        try:
            namesakes = (node for node, _ in _definitions(text).get(code.co_qualname, [])) if text else ()
            _helpers[key] = next(
                (node for node in namesakes if _first_line(node) == code.co_firstlineno), None
            )
        except (SyntaxError, ValueError):  # A deploy was writing the file.
            _helpers[key] = None
    return _helpers[key]


def _definition_in(text: str, code: CodeType) -> Definition | None:
    namesakes = _async_definitions(text, code.co_qualname)
    for ordinal, (node, class_name) in enumerate(namesakes):
        if _first_line(node) == code.co_firstlineno:
            return Definition(node, class_name, Place(ordinal, len(namesakes), _version_text(node)), text)
    return None


def _async_definitions(text: str, qualname: str) -> list[tuple[ast.AsyncFunctionDef, str | None]]:
    namesakes = _definitions(text).get(qualname, [])
    return [(node, class_name) for node, class_name in namesakes if isinstance(node, ast.AsyncFunctionDef)]


def _first_line(node: _Def) -> int:
    return node.decorator_list[0].lineno if node.decorator_list else node.lineno


def _version_text(node: ast.AsyncFunctionDef) -> str:
    keywords = (keyword for call in node.decorator_list for keyword in getattr(call, "keywords", ()))
    return next((ast.unparse(keyword.value) for keyword in keywords if keyword.arg == "version"), "1")


def find_code(module: ModuleType, qualname: str, place: Place) -> CodeType:
    """Return the code of a nested function, without running the function around it."""
    filename, qualname = module.__file__ or "", present_qualname(module, qualname)
    found, text = loaded_namesakes(module, qualname), as_imported(filename, vars(module))
    if place.version is not None:
        if found and _as_loaded(found[0], vars(module)):
            text = _source_of(found[0], vars(module))
        else:
            found = [code for code in nested_code(_compiled(text, filename)) if code.co_qualname == qualname]
        found = [code for code in found if code.co_flags & _ASYNC]
    if not found:
        raise CodeChanged(f"`{qualname}` is no longer in {filename}. Put it back.")
    if len(found) != place.among:
        raise CodeChanged(
            f"`{qualname}` was defined {place.among} times, and now is {len(found)} times. "
            "Leave those as they were, and give a new one another name."
        )
    definitions = [] if place.version is None else _async_definitions(text, qualname)[place.ordinal :]
    if definitions and _version_text(definitions[0][0]) != place.version:
        raise CodeChanged(
            f"`{qualname}` has another version=, and a function that an agent defines cannot be upgraded. "
            "Put its version= back."
        )
    return sorted(found, key=lambda code: code.co_firstlineno)[place.ordinal]


def present_qualname(module: ModuleType, qualname: str) -> str:
    """Return a nested function's name today, following an alias if the function around it was renamed."""
    outer, marker, inner = qualname.partition(".<locals>")
    with contextlib.suppress(AttributeError):
        found = operator.attrgetter(outer)(module)
        if "<locals>" not in found.__qualname__:  # As in a wrapper that does not say what it wraps.
            outer = found.__qualname__
    return outer + marker + inner


def compile_quietly(source: str | ast.Module, filename: str, flags: int = 0) -> Any:
    """Compile without repeating the warnings that importing the file has already shown."""
    with warnings.catch_warnings(action="ignore"):
        return compile(source, filename, "exec", flags, dont_inherit=True)


@functools.lru_cache(maxsize=16)
def _compiled(text: str, filename: str) -> CodeType:
    code: CodeType = compile_quietly(text, filename)
    return code


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> dict[str, list[tuple[_Def, str | None]]]:
    """Return a file's functions by qualified name, each with the name of the innermost class around it."""
    found: dict[str, list[tuple[_Def, str | None]]] = {}

    def visit(parent: ast.AST, prefix: str, class_name: str | None, global_names: set[str]) -> None:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, ast.Global):
                global_names.update(node.names)
            elif isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                qualname = node.name if node.name in global_names else prefix + node.name
                if not isinstance(node, ast.ClassDef):
                    found.setdefault(qualname, []).append((node, class_name))
                if isinstance(node, ast.ClassDef):
                    visit(node, f"{qualname}.", node.name, set())
                else:
                    visit(node, f"{qualname}.<locals>.", class_name, set())
            elif not isinstance(node, ast.expr):
                visit(node, prefix, class_name, global_names)

    flags = ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    visit(compile_quietly(text, "<source>", flags), "", None, set())
    return found
