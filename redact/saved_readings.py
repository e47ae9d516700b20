"""Keep what each text was redacted to, so that the agent's next wake reads only the texts that are new."""

import functools
import hashlib
import importlib.metadata
import json
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from hibernate.redact.rules import Rules, describe
from hibernate.redact.vault import Learned

_LIBRARIES = ("phonenumbers", "python-stdnum")
_THIS_PROCESS = secrets.token_hex(16)


class SavedReadings(NamedTuple):
    """Redacted texts, with what the vault had learned when they were made."""

    learned: Learned
    texts: Mapping[str, str]  # By `key_of`. The value is empty for a text that needed no change.

    def to_bytes(self, rules: Rules) -> bytes:
        return json.dumps([_version(rules), self.learned, self.texts], separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, data: bytes, rules: Rules) -> Self | None:
        """Return the readings, or None if they were made by other rules or another detector."""
        version, *rest = json.loads(data)
        return cls(Learned(*rest[0]), rest[1]) if version == _version(rules) else None


def texts_in(data: bytes) -> list[str]:
    """Return the redacted texts in saved readings, whatever rules made them."""
    return list(filter(None, json.loads(data)[2].values()))


def key_of(text: str, hint: str) -> str:
    data = f"{len(hint)} {hint}{text}".encode(errors="surrogatepass")
    return hashlib.blake2b(data, digest_size=12).hexdigest()


def _version(rules: Rules) -> str:
    """Name all that decides what is found. Nothing tells whether a user's function is the same elsewhere."""
    description, is_local = describe(rules)
    return key_of(description, _THIS_PROCESS if is_local else _detector_version())


@functools.cache
def _detector_version() -> str:
    digest = hashlib.sha256(" ".join(map(importlib.metadata.version, _LIBRARIES)).encode())
    for path in sorted(Path(__file__).parent.rglob("*.*")):
        if "__pycache__" not in path.parts:
            digest.update(path.read_bytes())
    return digest.hexdigest()
