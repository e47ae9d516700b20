"""Say who a caller is, and what each role may do."""

from dataclasses import dataclass
from typing import get_args

from hibernate.console.problems import Problem
from hibernate.model.tokens import Role, Token

Roles = tuple[Role, ...]

ADMINS: Roles = ("admin",)
OPERATORS: Roles = ("operate", *ADMINS)
APPROVERS: Roles = ("approve", *OPERATORS)
VIEWERS: Roles = ("view", *APPROVERS)
SENDERS: Roles = ("send", *OPERATORS)
EVERY_ROLE: Roles = get_args(Role)


@dataclass(frozen=True)
class Caller:
    """Whoever has sent a request, as their token says."""

    name: str  # The audit's `by`.
    role: Role
    agents: tuple[str, ...] = ()  # If there are any, it reaches only the agents with these names.
    token_hash: str = ""  # Empty for the login that the terminal's link gives.

    @classmethod
    def of(cls, token_hash: str, token: Token) -> "Caller":
        return cls(token.name, token.role, tuple(token.agents), token_hash)

    def require(self, roles: Roles, what: str = "This") -> None:
        if self.role not in roles:
            raise Problem(403, f"{what} needs the role {' or '.join(roles)}, and this token has {self.role}.")

    def reaches(self, agent: str | None) -> bool:
        return not self.agents or agent in self.agents

    def require_agent(self, agent: str | None) -> None:
        """Refuse an agent's name that is not among the token's. None stands for every agent."""
        if not self.reaches(agent):
            raise Problem(403, f"This token is limited to these agents: {', '.join(self.agents)}.")
