"""Record which `version=` last ran an agent, so an older worker can tell before it unpickles anything."""

import contextlib
import json
from collections.abc import Iterable
from typing import Any

from hibernate.api.agents import Agent, Helper
from hibernate.api.registry import find_definition
from hibernate.errors import CodeChanged
from hibernate.frames import CompiledFunction, refuse_if_newer
from hibernate.model.manifest import Manifest

_AGENT = ""  # It goes by the manifest's name, which an older worker knows even after a rename.


def versions_of(stack: Iterable[CompiledFunction]) -> dict[str, int]:
    """Return the versions for a manifest. `stack` begins with the agent."""
    return {
        json.dumps(function.entry.address) if depth else _AGENT: function.version
        for depth, function in enumerate(stack)
        if function.version > 1 and isinstance(function, Helper) and function.entry.holds(function)
    }


def is_outdated(manifest: Manifest, agent: Agent[..., Any]) -> bool:
    """Tell whether the agent's own function last ran with an older version, so that a wake upgrades it."""
    return manifest.versions.get(_AGENT, 1) < agent.version


def refuse_newer_versions(manifest: Manifest, agent: Agent[..., Any]) -> None:
    """Raise if a function on the saved stack last ran with a newer version than this process has."""
    for address, version in manifest.versions.items():
        function = None
        with contextlib.suppress(CodeChanged):  # Loading says so, unless another function is newer.
            function = agent if address == _AGENT else find_definition(*json.loads(address))
        if function:
            refuse_if_newer(function.__qualname__, version, function.version)
