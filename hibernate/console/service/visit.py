"""One request's caller, with the installation."""

from dataclasses import dataclass

from hibernate.client.fleet import Fleet
from hibernate.console.access import ADMINS, Caller
from hibernate.storage.backend import Backend
from hibernate.storage.stored_agent import StoredAgent


@dataclass
class Visit:
    backend: Backend
    caller: Caller
    about: StoredAgent | None = None  # The agent whose vault is to redact an error, once that is known.
    outage: str | None = None  # Set if Redis is down, and the answer is from the store alone.

    @property
    def fleet(self) -> Fleet:
        return Fleet.of(self.backend)

    def check_reveal(self, reveal: bool) -> None:
        if reveal:
            self.caller.require(ADMINS, "Revealing")
