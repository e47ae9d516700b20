"""The schemas of the API's main answers, for OpenAPI."""

from typing import Any

from hibernate.console.api.route import Answer
from hibernate.model.manifest import State


def gives(model: type[Answer], *statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return a route's `responses`."""
    return {status: {"model": model} for status in statuses or (200,)}


class Named(Answer):
    id: str
    ref: str


class Sent(Answer):
    ref: str


class Status(Named):
    agent: str
    state: State


class Listed(Answer):
    id: str | None
    ref: str
    agent: str | None
    state: str


class Listing(Answer):
    agents: list[Listed]
    next: str | None
    as_of: int | None = None


class Result(Answer):
    state: State
    result: Any = None


class Reply(Answer):
    reply: Any


class Answered(Sent):
    call: str
    answer: str


class Effect(Answer):
    call_id: str
    tool: str
    arguments: str
    can_compensate: bool


class Crossed(Answer):
    effects: list[Effect]


class Outcomes(Answer):
    agents: list[str]
    skipped: dict[str, str]
    failed: dict[str, str]


class ErasureReport(Answer):
    dry_run: bool
    plan: str
    complete: bool
