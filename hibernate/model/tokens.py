"""The stored list of the tokens that give access to the console and the HTTP API."""

from typing import Literal

from hibernate.model.documents import Document, Model

Role = Literal["send", "view", "approve", "operate", "admin"]


class Token(Model):
    """What a token allows. The token itself is not kept."""

    name: str
    role: Role
    agents: list[str]  # The names of the agents to which it is limited. If empty, it has no limit.
    created_at_ms: int
    expires_at_ms: int | None


class Tokens(Document):
    tokens: dict[str, Token] = {}  # By the token's hash.
    revoked: list[str] = []  # Hashes. They stay for good, to be told to a Redis that lacks them.
