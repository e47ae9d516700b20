"""Name modules alike in all processes: `python app.py` calls `__main__` what a worker calls `app`."""

import functools
import importlib
import operator
import re
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_INSTALLED = re.compile("/(site|dist)-packages/")  # Also outside this interpreter's own folders.
_IMMUTABLE_TYPE = 1 << 8

# The packages that define agents. They are the user's even if they are installed.
users_packages: set[str] = set()


def stable_name(module_name: str) -> str:
    """Return the name that a worker would import this module by."""
    if module_name != "__main__":
        return module_name
    main = sys.modules["__main__"]
    if spec := getattr(main, "__spec__", None):
        return str(spec.name)
    return _stem(getattr(main, "__file__", None) or "__main__")


@functools.cache
def _stem(path: str) -> str:
    return Path(path).stem


def find_module(name: str, was_script: bool) -> ModuleType:
    """Return the module with this stable name. `was_script` says that it was saved as `__main__`."""
    is_script = name == stable_name("__main__")
    if name in sys.modules and not (was_script and is_script):
        return sys.modules[name]
    if was_script and not is_script:  # `python pkg/app.py` is `pkg.app` to a worker.
        inside = [
            module
            for found, module in sys.modules.copy().items()
            if found.endswith(f".{name}") and is_users_file(getattr(module, "__file__", None))
        ]
        if len(inside) == 1:
            return inside[0]
    # A script is never imported: that would run it.
    return sys.modules["__main__"] if was_script or is_script else importlib.import_module(name)


def is_users_file(path: str | None) -> bool:
    return bool(path and not path.startswith((*_LIBRARY_FOLDERS, "<")) and not _INSTALLED.search(path))


def is_library(kind: type) -> bool:
    """Tell whether the class is from the standard library, or an installed package that defines no agent."""
    is_users = kind.__module__ == "__main__" or package_of(kind) in users_packages
    module = None if is_users else sys.modules.get(kind.__module__)
    return is_compiled(kind) or (module is not None and not is_users_file(getattr(module, "__file__", None)))


def is_compiled(kind: type) -> bool:
    """Tell whether the class is written in C, and not made by a `class` statement."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


def is_unchanging(definition: Any) -> bool:
    """Tell whether a class or a function is built in or hibernate's, so that no program redefines it."""
    module = definition.__module__
    return type(module) is str and (module == "builtins" or module.startswith("hibernate."))


def is_standard(kind: type) -> bool:
    return package_of(kind) in sys.stdlib_module_names and is_library(kind)


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def find_attribute(module: object, qualname: str) -> Any:
    return operator.attrgetter(qualname)(module)


def is_top_level(definition: Any) -> bool:
    """Tell whether a class or function can be found again by its name."""
    try:
        return find_attribute(sys.modules[definition.__module__], definition.__qualname__) is definition
    except (KeyError, AttributeError):
        return False
