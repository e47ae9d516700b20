"""Names that hold across processes: `python app.py` calls `__main__` what a worker calls `app`."""

import functools
import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any


def stable_name(module_name: str) -> str:
    """The name that a worker would import this module by."""
    if module_name != "__main__":
        return module_name
    main = sys.modules["__main__"]
    if spec := getattr(main, "__spec__", None):
        return str(spec.name)
    return Path(getattr(main, "__file__", None) or "__main__").stem


def find_module(name: str, was_script: bool) -> ModuleType:
    is_script = name == stable_name("__main__")
    if name in sys.modules and not (was_script and is_script):
        return sys.modules[name]
    # A script is never imported: that would run it.
    return sys.modules["__main__"] if was_script or is_script else importlib.import_module(name)


def find_attribute(module: object, qualname: str) -> Any:
    return functools.reduce(getattr, qualname.split("."), module)


def is_top_level(definition: Any) -> bool:
    """Whether a class or function can be found again by its name."""
    try:
        return find_attribute(sys.modules[definition.__module__], definition.__qualname__) is definition
    except (KeyError, AttributeError):
        return False


_sentinels: dict[int, tuple[object, tuple[ModuleType, str] | None]] = {}


def find_sentinel(value: object) -> tuple[ModuleType, str] | None:
    """The module and name under which this very object is kept, if any."""
    if id(value) not in _sentinels:
        if len(_sentinels) >= 4096:
            _sentinels.clear()
        # In import order, so that the module that made it comes before those that import it.
        modules = [sys.modules.get(type(value).__module__), *sys.modules.values()]
        homes = (
            (module, name)
            for module in modules
            if type(module) is ModuleType and sys.modules.get(module.__name__) is module
            for name, held in vars(module).copy().items()
            if held is value and name != "_"
        )
        # The value is kept too, so that its id is not given to another object.
        _sentinels[id(value)] = (value, next(homes, None))
    return _sentinels[id(value)][1]
