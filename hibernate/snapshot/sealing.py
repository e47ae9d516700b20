"""Compress and encrypt bytes, bound to the place where they belong."""

import hmac
import secrets

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from hibernate.errors import CorruptState

KEY_BYTES = 32
_NONCE_BYTES = 12


class Key:
    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        self._cipher = AESGCM(secret)

    @classmethod
    def generate(cls) -> "Key":
        return cls(secrets.token_bytes(KEY_BYTES))

    def seal(self, data: bytes, place: str) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, zstandard.compress(data), place.encode())

    def open(self, sealed: bytes, place: str) -> bytes:
        view = memoryview(sealed)
        try:
            compressed = self._cipher.decrypt(view[:_NONCE_BYTES], view[_NONCE_BYTES:], place.encode())
        except (InvalidTag, ValueError):
            raise CorruptState(
                f"The stored bytes of {place} fail authentication: they were changed, or belong to "
                "another agent. Nothing was loaded. Restore them from a backup of the store."
            ) from None
        return zstandard.decompress(compressed)

    def digest(self, text: str) -> str:
        """A name for `text` that reveals nothing about it."""
        return hmac.digest(self.secret, text.encode("utf-8", "surrogatepass"), "sha256")[:16].hex()
