"""Keep a withheld text inside its own marker, sealed under a key that only the vault has.

The vault is read at each wake and written at each flush, so it must not hold the texts themselves.
"""

import base64
import os
import re
import zlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

KEY_ENTRY = "key"  # Where a vault has the key, among its tokens.
OPENING = "<withheld: "
# `<withheld: Thai text #...>` is shown as `<withheld: Thai text>`, and a `<withheld: #...>` as nothing.
SEALED = re.compile(
    r"<(?P<escapes>~*+)withheld: (?:(?P<label>[\w -]{1,48} text) )?#(?P<sealed>[A-Za-z0-9_.-]{23,}+)>"
)

# Blocks are sealed one by one, so that a text which grows changes only at its end.
_BLOCK_CHARACTERS = 2048
_FEWEST_BYTES_TO_COMPRESS = 128
_PLAIN, _COMPRESSED = b"\0", b"\1"
_NOT_IN_A_LABEL = re.compile(r"[^\w -]")


def new_key() -> str:
    return os.urandom(32).hex()


def marker(language: str, text: str, key: str | None) -> str:
    """Return what stands for a withheld text. Only with a key does it hold the text too."""
    label = f"{_NOT_IN_A_LABEL.sub('', language)[:48] or 'other'} text"
    return f"{OPENING}{label} #{_seal(text, key)}>" if key else f"{OPENING}{label}>"


def unseen(text: str, key: str) -> str:
    """Return a marker that holds a text, and is left out wherever it is shown."""
    return f"{OPENING}#{_seal(text, key)}>"


def without_seals(text: str) -> str:
    """Return a redacted text as it is shown."""
    if OPENING not in text:
        return text
    return SEALED.sub(lambda one: one[0] if one["escapes"] else _shown(one), text)


def with_seals_opened(text: str, key: str | None) -> str:
    """Return a redacted text with what was withheld in place of its markers. Its tokens stay."""

    def opened(one: re.Match[str]) -> str:
        inner = None if one["escapes"] else unseal(one["sealed"], key)
        return one[0] if inner is None else inner if one["label"] else ""

    return SEALED.sub(opened, text) if OPENING in text else text


def unseal(sealed: str, key: str | None) -> str | None:
    """Return the text in the sealed part of a marker, or None if this key did not seal it."""
    from cryptography.exceptions import InvalidTag

    if not key:
        return None
    cipher = _cipher(key)
    try:
        blocks = [cipher.decrypt(base64.urlsafe_b64decode(f"{one}=="), None) for one in sealed.split(".")]
    except (InvalidTag, ValueError):
        return None
    return "".join(
        (zlib.decompress(block[1:], -15) if block[:1] == _COMPRESSED else block[1:]).decode()
        for block in blocks
    )


def _shown(found: re.Match[str]) -> str:
    return f"{OPENING}{found['label']}>" if found["label"] else ""


def _seal(text: str, key: str) -> str:
    """Seal a text. The same text always gives the same result, which keeps a record's deltas small."""
    cipher, starts = _cipher(key), range(0, len(text) or 1, _BLOCK_CHARACTERS)
    blocks = (cipher.encrypt(_packed(text[start : start + _BLOCK_CHARACTERS]), None) for start in starts)
    return ".".join(base64.urlsafe_b64encode(block).decode().rstrip("=") for block in blocks)


def _cipher(key: str) -> "AESSIV":
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV  # Detection alone does not need it.

    return AESSIV(bytes.fromhex(key))


def _packed(text: str) -> bytes:
    data = text.encode()
    if len(data) < _FEWEST_BYTES_TO_COMPRESS:
        return _PLAIN + data
    return _COMPRESSED + zlib.compress(data, wbits=-15)
