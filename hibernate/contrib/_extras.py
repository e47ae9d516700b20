"""Check, as an adapter is imported, that its framework is there in a version that the adapter knows."""

import importlib
import inspect
from importlib import metadata
from typing import Any

from packaging.requirements import Requirement

from hibernate.errors import MissingExtra

_PINNED = "Install the version of the framework that hibernate's constraints.txt names."


def require(extra: str) -> None:
    """Raise `MissingExtra` unless the extra's packages are installed in the versions in pyproject.toml."""
    remedy = f"In hibernate's folder: pip install '.[{extra}]'"
    for wanted in map(Requirement, metadata.requires("hibernate-agents") or ()):
        marker = wanted.marker
        if not marker or not marker.evaluate({"extra": extra}) or marker.evaluate({"extra": ""}):
            continue
        try:
            installed = metadata.version(wanted.name)
        except metadata.PackageNotFoundError:
            raise MissingExtra(
                f"This adapter needs {wanted.name}, from the `{extra}` extra. {remedy}"
            ) from None
        if not wanted.specifier.contains(installed, prereleases=True):
            raise MissingExtra(
                f"{wanted.name} {installed} is not supported: this adapter needs {wanted.specifier}. {remedy}"
            )


def private(owner: object, name: str, *parameters: str) -> Any:
    """Return a framework's private function, or raise `MissingExtra` if it has gone or has other parameters.

    `owner` is a class, a module, or a module's name. With no `parameters`, only the name is checked. If the
    last is "...", the function may have others too, which the adapter only passes on.
    """
    where = f"{getattr(owner, '__name__', owner)}.{name}"
    try:
        found = getattr(importlib.import_module(owner) if isinstance(owner, str) else owner, name)
    except (AttributeError, ImportError):
        raise MissingExtra(f"This adapter needs {where}, which is gone. {_PINNED}") from None
    actual = tuple(inspect.signature(found).parameters) if parameters else ()
    if not (actual == parameters or (parameters[-1] == "..." and set(parameters[:-1]).issubset(actual))):
        raise MissingExtra(
            f"This adapter needs {where}({', '.join(parameters)}), which now takes ({', '.join(actual)}). "
            + _PINNED
        )
    return found
