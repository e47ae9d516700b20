"""Test agents with no server and no waiting. With pytest, ask for the `hibernate_env` fixture."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hibernate.testing.environment import Environment
    from hibernate.testing.errors import CrashNeverHappened, NeverIdle
    from hibernate.testing.soak.scenario import Case, Scenario

__all__ = ["Case", "CrashNeverHappened", "Environment", "NeverIdle", "Scenario"]

# Each is imported on first use, since the harness and the soak's options are in this package too.
_MODULES = {
    "Case": "soak.scenario",
    "CrashNeverHappened": "errors",
    "Environment": "environment",
    "NeverIdle": "errors",
    "Scenario": "soak.scenario",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
