"""Keep the user's files as this process imported them, since a deploy may replace them under it."""

import linecache
import sys
from types import FunctionType, ModuleType
from typing import Any

from hibernate.frames.function_like import FunctionLike

_imported: dict[str, str] = {}


def remember(filename: str, text: str, namespace: dict[str, Any], *, replaces: bool) -> None:
    """A module that is being imported, and the user's modules that it has imported so far."""
    if filename not in _imported or (replaces and _imported[filename] != text):
        _imported[filename] = text
        _read_imports(namespace)


def text_as_imported(filename: str, namespace: dict[str, Any], package: str) -> str:
    """Empty if, to an agent in this package, the module is a library."""
    return _as_imported(filename, namespace) if _is_ours(namespace, package) else ""


def _as_imported(filename: str, namespace: dict[str, Any]) -> str:
    if filename not in _imported:
        _imported[filename] = "".join(linecache.getlines(filename, namespace))
    return _imported[filename]


def _read_imports(namespace: dict[str, Any]) -> None:
    package, pending = str(namespace.get("__name__")).partition(".")[0], [namespace]
    seen = {id(namespace)}
    while pending:
        for value in [*pending.pop().values()]:
            home = _home_of(value)
            if id(home) not in seen and type(filename := home.get("__file__")) is str:
                seen.add(id(home))
                if filename not in _imported and filename.endswith(".py") and _is_ours(home, package):
                    _as_imported(filename, home)
                    pending.append(home)


def _home_of(value: Any) -> dict[str, Any]:
    """The globals of its module."""
    if issubclass(type(value), FunctionType | FunctionLike):
        value = sys.modules.get(value.__module__)
    elif type(value) is not ModuleType:
        kind = value if issubclass(type(value), type) else type(value)
        value = sys.modules.get(str(getattr(kind, "__module__", None)))
    return vars(value) if type(value) is ModuleType else {}


def _is_ours(namespace: dict[str, Any], package: str) -> bool:
    """Reading libraries would take long, and find no steps."""
    top = str(namespace.get("__name__")).partition(".")[0]
    if top == "hibernate" or top in sys.stdlib_module_names:
        return False
    is_installed = "-packages" in str(namespace.get("__file__"))
    has_tools = (issubclass(type(value), FunctionLike) for value in [*namespace.values()])
    return not is_installed or top == package or any(has_tools)
