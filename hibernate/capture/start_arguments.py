"""Remember what an agent was started with, to tell whether a later start with its id is the same one."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hibernate.api.agents import Agent
from hibernate.capture.arguments import Start
from hibernate.capture.call_keys import derive
from hibernate.capture.equality import equality_digest
from hibernate.keys.keyring import Keys
from hibernate.model.documents import Document
from hibernate.model.manifest import Manifest
from hibernate.snapshot.redaction_policy import swap_for
from hibernate.storage.chunk_set import ChunkSet

_KINDS: Any = type(inspect.Parameter.KEYWORD_ONLY)


class Parameter(NamedTuple):
    name: str
    kind: int
    default: str | None  # The digest of its default.


class Arguments(Document):
    """The digests of a start's arguments, as they were passed."""

    args: list[str]
    kwargs: dict[str, str]
    parameters: list[Parameter] | None = None  # After a start by name, not until a worker has woken it.
    spawn_key: str | None = None  # The key of the call that spawned the agent.

    def save(self, chunks: ChunkSet) -> str:
        data = self.to_bytes()
        return chunks.add("arguments", lambda: data, len(data))

    def seed(self, keys: Keys, manifest: Manifest) -> str:
        """Return the seed of the agent's idempotency keys, which is the same for an equal start.

        If a restored backup lacks the agent, starting it again then makes its effects under the same keys.
        """
        named, defaults = _by_name(self, self.parameters or ()), _defaults(self.parameters or ())
        given = {name: one for name, one in (named or {}).items() if one != defaults.get(name)}
        return derive(keys.subject("the seeds of keys"), manifest.id, manifest.agent, sorted(given.items()))


def parameters_of(agent: Agent[..., Any]) -> list[Parameter]:
    return [
        Parameter(one.name, int(one.kind), None if one.default is one.empty else equality_digest(one.default))
        for one in inspect.signature(agent).parameters.values()
    ]


def digest_arguments(start: Start, named: Mapping[str, Any], names: Sequence[str] = ()) -> Arguments:
    """Digest a start's arguments.

    `named` has the same values as redaction is to see them, and `names` are the names of `start.args`.
    """
    swap = swap_for(named)

    def digest(name: str, value: object) -> str:
        return equality_digest(swap.in_field(name, value) if swap else value, swap)

    places = [*names, *[""] * len(start.args)]
    return Arguments(
        args=list(map(digest, places, start.args)),
        kwargs={name: digest(name, value) for name, value in start.kwargs.items()},
    )


def positional_names(parameters: Sequence[Parameter] | None) -> list[str]:
    return [one.name for one in parameters or () if one.kind < _KINDS.VAR_POSITIONAL]


def difference(first: Arguments, later: Arguments) -> str | None:
    """Return what tells the two apart, for a message, or None if they are equal."""
    if (first.args, first.kwargs) == (later.args, later.kwargs):
        return None
    # Each is bound to its own parameters, which a deploy may have changed between the two starts.
    parameters = first.parameters or later.parameters or (), later.parameters or first.parameters or ()
    old, new = _by_name(first, parameters[0]), _by_name(later, parameters[1])
    if first.parameters is later.parameters is None and _shape(first) != _shape(later):
        return (
            "arguments that were passed in another way, which cannot be compared until a worker has woken it"
        )
    if old is None or new is None:
        return "other arguments"
    old_defaults, new_defaults = map(_defaults, parameters)
    for name in {**old, **new}:
        default = (
            old_defaults.get(name, new_defaults.get(name)),
            new_defaults.get(name, old_defaults.get(name)),
        )
        if old.get(name, default[0]) != new.get(name, default[1]):
            return f"another `{name}`"
    return None


def _shape(arguments: Arguments) -> object:
    return len(arguments.args), arguments.kwargs.keys()


def _defaults(parameters: Sequence[Parameter]) -> dict[str, str]:
    return {one.name: one.default for one in parameters if one.default}


def _by_name(arguments: Arguments, parameters: Sequence[Parameter]) -> dict[str, object] | None:
    """Return the arguments that were passed, by name, or None if they do not fit the parameters."""
    signature = inspect.Signature([inspect.Parameter(one.name, _KINDS(one.kind)) for one in parameters])
    try:
        bound = signature.bind_partial(*arguments.args, **arguments.kwargs).arguments
    except TypeError:
        return None
    return {name: sorted(one.items()) if isinstance(one, dict) else one for name, one in bound.items()}
