"""Keep what each text was redacted to, so that the agent's next wake reads only the texts that are new."""

import hashlib
import json
import secrets
from collections.abc import Mapping
from typing import NamedTuple, Self

from hibernate.redact.rules import Rules, describe
from hibernate.redact.vault import Learned
from hibernate.redact.version import detector_version

_THIS_PROCESS = secrets.token_hex(16)


class SavedReadings(NamedTuple):
    """Redacted texts, with what the vault had learned when they were made."""

    learned: Learned
    texts: Mapping[str, str]  # By `key_of`. The value is empty for a text that needed no change.
    languages: Mapping[str, str]  # By `key_of`, for the texts in a language that is not covered.

    def to_bytes(self, rules: Rules, withholds: bool) -> bytes:
        return json.dumps([_version(rules, withholds), *self], separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, data: bytes, rules: Rules, withholds: bool) -> Self | None:
        """Return the readings, or None if other rules or settings, or another detector, made them."""
        version, *rest = json.loads(data)
        return cls(Learned(*rest[0]), *rest[1:]) if version == _version(rules, withholds) else None


def texts_in(data: bytes) -> list[str]:
    """Return the redacted texts in saved readings, whatever rules made them."""
    return list(filter(None, json.loads(data)[2].values()))


def key_of(text: str, hint: str) -> str:
    data = f"{len(hint)} {hint}{text}".encode(errors="surrogatepass")
    return hashlib.blake2b(data, digest_size=12).hexdigest()


def _version(rules: Rules, withholds: bool) -> str:
    """Name all that decides what is found. Nothing tells whether a user's function is the same elsewhere."""
    description, is_local = describe(rules)
    return key_of(description, _THIS_PROCESS * is_local + detector_version(withholds))
