"""Find the syntax tree of a function."""

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, ModuleType
from typing import Any

from hibernate.errors import CodeChanged, NotResumable


@dataclass(frozen=True)
class Definition:
    node: ast.AsyncFunctionDef
    class_name: str | None  # The innermost class around it, which mangles __private names.
    ordinal: int  # Its place among the file's functions with the same qualified name.


def find_definition(code: CodeType, namespace: dict[str, Any]) -> Definition:
    """The `async def` that `code` was compiled from."""
    # A nested function may be decorated long after import, when the file on disk is already a newer one.
    if "<locals>" not in code.co_qualname:
        linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, namespace))
    for ordinal, (node, class_name) in enumerate(_definitions(text).get(code.co_qualname, [])):
        first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
        if first_line == code.co_firstlineno:
            return Definition(node, class_name, ordinal)
    raise NotResumable(
        f"The source of `{code.co_qualname}` is not available at {code.co_filename}:{code.co_firstlineno}. "
        "Define it in a .py file that you ship, or restart the process if that file has changed."
    )


def find_code(module: ModuleType, qualname: str, ordinal: int) -> CodeType:
    """The code of a nested function, without running the function around it."""
    filename = module.__file__ or ""
    text = "".join(linecache.getlines(filename, vars(module)))
    found = [code for code in nested_code(_compiled(text, filename)) if code.co_qualname == qualname]
    if ordinal >= len(found):
        raise CodeChanged(f"`{qualname}` is no longer in {filename}. Put it back, then retry the agent.")
    return sorted(found, key=lambda code: code.co_firstlineno)[ordinal]


def nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)


def compile_quietly(source: str | ast.Module, filename: str, flags: int = 0) -> Any:
    """Compile without repeating the warnings that importing the file has already shown."""
    with warnings.catch_warnings(action="ignore"):
        return compile(source, filename, "exec", flags, dont_inherit=True)


@functools.lru_cache(maxsize=16)
def _compiled(text: str, filename: str) -> CodeType:
    code: CodeType = compile_quietly(text, filename)
    return code


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> dict[str, list[tuple[ast.AsyncFunctionDef, str | None]]]:
    found: dict[str, list[tuple[ast.AsyncFunctionDef, str | None]]] = {}

    def visit(parent: ast.AST, prefix: str, class_name: str | None, global_names: set[str]) -> None:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, ast.Global):
                global_names.update(node.names)
            elif isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                qualname = node.name if node.name in global_names else prefix + node.name
                if isinstance(node, ast.AsyncFunctionDef):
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
