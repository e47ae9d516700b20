"""The seam by which a soak watches and steers the agents of a worker process. Other workers have no hooks."""

from typing import Any, Protocol

from hibernate.api.boundaries import WaitRequest
from hibernate.api.tools import Tool, ToolRequest
from hibernate.model.manifest import Manifest, Wait

Tags = dict[str, str]


class Hooks(Protocol):
    """What the handlers call, on a host that has hooks."""

    def refusal_of(self, request: ToolRequest) -> str | None:
        """Return why this call may not be made, or None if it may. A refusal stops the agent."""

    def before_effect(self, tool: Tool[..., Any]) -> None:
        """Run in an effect's task or thread, between saving its intent and checking its deadline."""

    def after_wait(self, request: WaitRequest, wait: Wait, cause: str, name: str) -> None:
        """Hear that a wait has ended, of what cause, and the name of the signal or child that ended it."""

    def before_spawn(self, parent: Manifest, tags: Tags, queue: str) -> tuple[Tags, str]:
        """Return the tags and the queue that a child is to have, given those that it would have."""


_installed: Hooks | None = None


def install_hooks(hooks: Hooks) -> None:
    """Give these hooks to every host that this process makes from now on."""
    global _installed
    _installed = hooks


def installed_hooks() -> Hooks | None:
    return _installed
