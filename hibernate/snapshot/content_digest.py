"""Digest a history's entry or an artifact. Digests are stored, so the one of a value must never change."""

import contextlib
import hashlib

from hibernate.snapshot.fingerprint import digest_unshared, write_shared
from hibernate.snapshot.parcels import MAX_VALUE_BYTES, Parcel, PickleFile
from hibernate.snapshot.pickling import CannotSave

_MOST_GROWTH = 100  # How many times longer a pickle may become when its shared objects are repeated.


def content_digest(value: object, parcel: Parcel, inline_bytes: int) -> bytes:
    """Return a digest of a value of any size, at nearly the speed of pickling.

    `parcel` is the value as it was wrapped with `inline_bytes`.
    """
    if digest := digest_unshared(value, limit=2 * parcel.size):
        return digest
    # A parcel's bytes may change between releases and a digest may not, so write a stable pickle.
    with contextlib.suppress(CannotSave):
        file = write_shared(value, lambda: PickleFile(MAX_VALUE_BYTES))
        parcel = file.to_parcel("", (), inline_bytes)
    if digest := digest_unshared(value, limit=_MOST_GROWTH * parcel.size):
        return digest
    return hashlib.sha256(b"".join(hashlib.sha256(piece).digest() for piece in parcel.pieces())).digest()[:16]
