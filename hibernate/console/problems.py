"""Turn errors into RFC 9457 problems, whose text has no personal data."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from starlette.responses import JSONResponse

from hibernate import errors
from hibernate.client.redacting import redacting
from hibernate.client.repair import effect_to_json
from hibernate.snapshot.redaction_policy import redact_without_vault
from hibernate.storage.stored_agent import StoredAgent

MEDIA_TYPE = "application/problem+json"

_STATUSES: dict[type[errors.HibernateError], int] = {
    errors.AgentNotFound: 404,
    errors.BadArgument: 422,
    errors.UnsaveableState: 422,
    errors.InboxFull: 429,
    errors.Unavailable: 503,
    errors.BadSetting: 503,
    errors.ResultTimeout: 504,
    errors.HibernateError: 409,  # The agent, or what is stored of it, does not allow it.
}
_OUTAGES = {errors.RedisUnavailable: "Redis is down.", errors.StoreUnavailable: "The store is down."}
_MOST_NAMED = 5


class Json(JSONResponse):
    """A response in ASCII, since stored text may hold a lone surrogate."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()


class Problem(Exception):
    """A refusal with its HTTP status. Its detail is shown as it is."""

    def __init__(
        self, status: int, detail: str, headers: Mapping[str, str] | None = None, **members: Any
    ) -> None:
        super().__init__(detail)
        self.status, self.detail, self.members = status, detail, members
        self.title, self.headers = HTTPStatus(status).phrase, dict(headers or {})
        if status == 401:
            self.headers["WWW-Authenticate"] = "Bearer"

    def as_json(self) -> Json:
        fields = {"type": "about:blank", "title": self.title, "status": self.status, "detail": self.detail}
        return Json(fields | self.members, self.status, self.headers, MEDIA_TYPE)


def problem_of(error: errors.HibernateError, about: StoredAgent | None = None) -> Problem:
    """Return the problem for an error. Its message may quote the agent's values, so it is redacted.

    This blocks.
    """
    status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
    members: dict[str, Any] = {"error": type(error).__name__}
    if outage := next((text for kind, text in _OUTAGES.items() if isinstance(error, kind)), None):
        return Problem(status, f"{outage} {error}", {"Retry-After": "5"}, **members)
    if isinstance(error, errors.EffectsCrossed):
        members["effects"] = [effect_to_json(effect, compensate=False) for effect in error.effects]
    return Problem(status, redacted_text(str(error), about), **members)


def redacted_text(text: str, about: StoredAgent | None) -> str:
    """Redact a text, with what the agent's vault knows if that can be read. This blocks."""
    with contextlib.suppress(errors.HibernateError):
        if about:
            return str(redacting(about)(text))
    return redact_without_vault(text)


def invalid(found: Sequence[Any]) -> Problem:
    """Return the problem for pydantic's errors. It quotes no value."""
    texts = (f"{'.'.join(map(str, one['loc'])):.80}: {one['msg']}" for one in found[:_MOST_NAMED])
    return Problem(422, redact_without_vault(f"The request is not valid. {'; '.join(texts)}."))
