"""Compress and encrypt bytes, bound to the place where they belong."""

import hmac
import secrets

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from hibernate.errors import CorruptState
from hibernate.snapshot.compression import Bytes, compress, decompress

KEY_BYTES = 32
_NONCE_BYTES = 12
_AS_IS, _COMPRESSED = b"\0", b"\1"


class Key:
    """A secret key for AES-GCM and for keyed digests."""

    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        self._cipher = AESGCM(secret)

    @classmethod
    def generate(cls) -> "Key":
        return cls(secrets.token_bytes(KEY_BYTES))

    def seal(self, data: Bytes, place: str, *, is_text: bool = False) -> bytes:
        """Compress and encrypt data so that it opens only with the same `place`."""
        compressed, nonce = compress(data, is_text=is_text), secrets.token_bytes(_NONCE_BYTES)
        form = _COMPRESSED if compressed else _AS_IS
        return form + nonce + self._cipher.encrypt(nonce, compressed or data, form + place.encode())

    def open(self, sealed: Bytes, place: str) -> bytes:
        """Return the data that was sealed for `place`, or raise `CorruptState`."""
        form, rest = bytes(sealed[:1]), memoryview(sealed)[1:]
        try:
            data = self._cipher.decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], form + place.encode())
        except (InvalidTag, ValueError):
            raise CorruptState(
                f"The stored bytes of {place} fail authentication: they were changed, or belong to "
                "another agent. Nothing was loaded. Restore them from a backup of the store."
            ) from None
        return decompress(data) if form == _COMPRESSED else data

    def digest(self, text: str) -> str:
        """Return a name for `text` that reveals nothing about it."""
        return hmac.digest(self.secret, text.encode("utf-8", "surrogatepass"), "sha256")[:16].hex()
