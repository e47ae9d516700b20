"""Keep the user's files as this process imported them, since a deploy may replace them under it."""

import linecache
import sys
from types import FunctionType, ModuleType
from typing import Any

from hibernate.frames.function_like import FunctionLike

_imported: dict[str, str] = {}


def remember(filename: str, text: str, namespace: dict[str, Any], *, replaces: bool) -> None:
    """Keep the text of a module that is being imported, and of the user's modules that it has imported.

    With `replaces`, a changed text takes the place of the one kept before, as after a reload.
    """
    if filename not in _imported or (replaces and _imported[filename] != text):
        _imported[filename] = text
        _read_imports(namespace)


def text_as_imported(filename: str, namespace: dict[str, Any], package: str) -> str:
    """Return a module's text, or an empty string if it is a library to the agents in `package`."""
    return as_imported(filename, namespace) if _is_users(namespace, package) else ""


def as_imported(filename: str, namespace: dict[str, Any]) -> str:
    """Return a module's text as it was when it was first read."""
    if filename not in _imported:
        _imported[filename] = "".join(linecache.getlines(filename, namespace))
    return _imported[filename]


def _read_imports(namespace: dict[str, Any]) -> None:
    """Keep the text of each of the user's modules that this module's globals lead to."""
    package, pending = str(namespace.get("__name__")).partition(".")[0], [namespace]
    seen = {id(namespace)}
    while pending:
        for value in [*pending.pop().values()]:
            module_globals = _module_globals(value)
            if id(module_globals) not in seen and type(filename := module_globals.get("__file__")) is str:
                seen.add(id(module_globals))
                if (
                    filename not in _imported
                    and filename.endswith(".py")
                    and _is_users(module_globals, package)
                ):
                    as_imported(filename, module_globals)
                    pending.append(module_globals)


def _module_globals(value: Any) -> dict[str, Any]:
    """Return the globals of the module that defines a value or its class."""
    if issubclass(type(value), FunctionType | FunctionLike):
        value = sys.modules.get(value.__module__)
    elif type(value) is not ModuleType:
        kind = value if issubclass(type(value), type) else type(value)
        value = sys.modules.get(str(getattr(kind, "__module__", None)))
    return vars(value) if type(value) is ModuleType else {}


def _is_users(namespace: dict[str, Any], package: str) -> bool:
    """Tell whether a module is the user's. Reading libraries would take long, and find no steps."""
    top = str(namespace.get("__name__")).partition(".")[0]
    if top == "hibernate" or top in sys.stdlib_module_names:
        return False
    is_installed = "-packages" in str(namespace.get("__file__"))
    has_tools = (issubclass(type(value), FunctionLike) for value in [*namespace.values()])
    return not is_installed or top == package or any(has_tools)
