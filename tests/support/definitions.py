"""Keeps the agents and tools of each test from the others. Many have the same name in the one registry."""

import contextlib
import sys
from pathlib import Path

from hibernate.api import registry

_ROOT = Path(__file__).parents[2]


@contextlib.contextmanager
def own_definitions(test_module):
    """Hides what other test files define, and afterwards forgets what the test itself defined."""
    before = _select(lambda module: True)
    hidden = () if "soak" in test_module else ("hibernate.testing.soak.",)
    _replace(_select(lambda name: name == test_module or (_is_shared(name) and not name.startswith(hidden))))
    try:
        yield
    finally:
        for key, modules in _select(_is_shared).items():
            before.setdefault(key, {}).update(modules)
        _replace(before)


def _is_shared(module):
    """Tells whether it is a module of the project that stays imported, and so will not define them again."""
    if module.startswith("hibernate."):  # By its stored name, which may be that of no module.
        return True
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return file.startswith(f"{_ROOT}/") and not module.rpartition(".")[2].startswith("test_")


def _select(is_wanted):
    found = {}
    for key, modules in registry._definitions.copy().items():
        for module, variants in modules.copy().items():
            if is_wanted(module):
                found.setdefault(key, {})[module] = dict(variants)
    return found


def _replace(definitions):
    registry._definitions.clear()
    registry._definitions.update(definitions)
