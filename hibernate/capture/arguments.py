"""Hold the arguments of an agent that has not run yet, and fit them to today's code."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from hibernate.errors import CodeChanged
from hibernate.frames import Mismatch, Resumable, refuse_if_newer
from hibernate.redact.annotations import marked
from hibernate.storage.records.source import UNNAMED

_KINDS: Any = type(inspect.Parameter.KEYWORD_ONLY)
Layout = tuple[tuple[str, int], ...]  # Each parameter's name and kind.


@dataclass
class Start:
    """The saved state of an agent that has not run yet."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    version: int | None = None  # This and `layout` are unknown if the agent was started by its name.
    layout: Layout = ()

    def named(self, agent: Callable[..., Any] | None) -> dict[str, Any]:
        """Return the arguments by name, for redaction. Raise `TypeError` if they do not fit `agent`."""
        if agent is None:
            return {f"{UNNAMED}{number}": value for number, value in enumerate(self.args, 1)} | self.kwargs
        return marked(agent, inspect.signature(agent).bind(*self.args, **self.kwargs).arguments)

    def meant_for(self, agent: Resumable[..., Any]) -> "Start":
        """Return a copy that records the agent's present version and parameters."""
        parameters = inspect.signature(agent).parameters.values()
        return replace(self, version=agent.version, layout=tuple((p.name, int(p.kind)) for p in parameters))

    def fitted_to(self, agent: Resumable[..., Any]) -> "Start":
        """Return the arguments as today's `agent` takes them, after any upgrade, or raise `CodeChanged`."""
        if self.version is None:
            return self
        refuse_if_newer(agent.__qualname__, self.version, agent.version)
        try:
            start = self._upgraded(agent) if agent.upgrades.has_any_since(self.version) else self._kept(agent)
            start.named(agent)
        except Mismatch as mismatch:
            change, remedy = mismatch.args
            raise CodeChanged(
                f"`{agent.__qualname__}` has not begun, so its arguments are all its locals, but {change}. "
                f"{remedy}"
            ) from mismatch.__cause__
        except TypeError as error:
            raise CodeChanged(
                f"`{agent.__qualname__}` has not begun, and its arguments no longer fit: {error}. "
                f"Keep its parameters and give new ones defaults, or "
                f"{agent.upgrades.advice(self.version)} return the arguments by name."
            ) from None
        return start

    def _upgraded(self, agent: Resumable[..., Any]) -> "Start":
        assert self.version is not None
        return _from_names(agent, agent.upgrades.apply(self.version, self._by_name()))

    def _kept(self, agent: Resumable[..., Any]) -> "Start":
        """Fit the arguments to edited parameters, with no upgrade.

        A parameter may be renamed or moved, but none gets the value that was meant for another.
        """
        now = self.meant_for(agent)
        if now.layout == self.layout:
            return self
        values, kinds = self._by_name(), dict(now.layout)
        if all(_is_alike(kind, kinds.get(name)) for name, kind in self.layout if name in values):
            return _from_names(agent, values)
        for name, value in now._by_name().items():
            if name in values and values[name] is not value and _is_alike(kinds[name], _KINDS.KEYWORD_ONLY):
                raise TypeError(f"`{name}` would get another's value")
        return self

    def _by_name(self) -> dict[str, Any]:
        signature = inspect.Signature([inspect.Parameter(name, _KINDS(kind)) for name, kind in self.layout])
        return dict(signature.bind_partial(*self.args, **self.kwargs).arguments)


def _is_alike(kind: int, other: int | None) -> bool:
    """Tell whether parameters of these two kinds can take the same value."""
    many = (_KINDS.VAR_POSITIONAL, _KINDS.VAR_KEYWORD)
    return other is not None and (kind == other or not (kind in many or other in many))


def _from_names(agent: Resumable[..., Any], values: dict[str, Any]) -> Start:
    bound = inspect.signature(agent).bind_partial()
    bound.arguments.update(values)
    bound.apply_defaults()
    return Start(bound.args, bound.kwargs)
