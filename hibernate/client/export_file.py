"""Read and write an export file: a header, then sealed parts in order. See docs/storage.md."""

import contextlib
import hmac
import itertools
import json
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from hibernate.errors import BadArgument, BadExport, CorruptState
from hibernate.keys.user_keys import TRANSFER_KEY
from hibernate.model.documents import FORMAT, Document
from hibernate.model.head import Head, Summary
from hibernate.snapshot.sealing import Key
from hibernate.store.objects.folder import sync

Progress = Callable[[str, int, int], None]  # It takes a label, the amount done and the total.

_MAGIC = b"hibernate export "
_FIRST_LINE = _MAGIC + b"%d\n" % FORMAT
_READABLE_LINES = [_MAGIC + b"%d\n" % format for format in range(1, FORMAT + 1)]
_SALT_BYTES, _CHECK_BYTES, _LENGTH_BYTES = 32, 16, 4
_END = "end"


class ExportHeader(Document):
    """The first part of a file. It names relatives by id, since each installation has its own refs."""

    key: str
    head: Head
    summary: Summary
    parent: str | None
    children: list[str]


class Part(NamedTuple):
    """One sealed piece of the file, such as a chunk or a message."""

    kind: str
    name: str = ""
    data: bytes = b""
    details: Sequence[Any] = ()


class Writer:
    """Seals each part with its number, so that no part can be moved or left out unnoticed."""

    def __init__(self, file: IO[bytes], key: Key) -> None:
        salt = secrets.token_bytes(_SALT_BYTES)
        self._file, self._key, self._count = file, _file_key(key, _FIRST_LINE + salt), 0
        file.write(_FIRST_LINE + salt + _key_check(self._key))

    def add(self, part: Part) -> None:
        label = json.dumps([part.kind, part.name, part.details]).encode()
        sealed = self._key.seal(b"\n".join((label, part.data)), str(self._count))
        self._file.writelines((len(sealed).to_bytes(_LENGTH_BYTES), sealed))
        self._count += 1

    def sync(self) -> None:
        self._file.flush()
        sync(self._file.fileno())


@contextlib.contextmanager
def writing(path: Path, key: Key, *, replace: bool) -> Iterator[Writer]:
    """Yield a writer to a temporary file, which gets its last part and its name if the block succeeds."""
    try:
        if os.path.lexists(path) and not (replace and path.is_file()):
            remedy = "Choose another name" + ", or pass --force to replace it" * path.is_file()
            raise BadArgument(f"{str(path)!r} exists already. {remedy}.")
        with contextlib.suppress(FileNotFoundError):
            path.lstat()  # A name that is too long shows now, while nothing has changed.
        descriptor, partial = tempfile.mkstemp(".partial", f"{path.name[:50]}.", path.parent)
        try:
            with open(descriptor, "wb") as file:
                yield (writer := Writer(file, key))
                writer.add(Part(_END))
                writer.sync()
            if not replace:
                path.touch(0o600, exist_ok=False)  # Another process may have taken the name meanwhile.
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError as error:
        raise BadArgument(f"Cannot write {str(path)!r}: {error.strerror or error}.") from None


class Reader:
    """Opens an export file with the first of the keys that fits it."""

    def __init__(self, file: IO[bytes], name: str, keys: Sequence[tuple[str, Key]]) -> None:
        self._file, self._name, self._size = file, name, os.fstat(file.fileno()).st_size
        line = file.readline(len(_FIRST_LINE) + 8)
        if line not in _READABLE_LINES:
            raise self._unreadable_start(line)
        self.salt, check = self._read(_SALT_BYTES), self._read(_CHECK_BYTES)  # No two files share a salt.
        self._start = file.tell()
        fitting = (key for _, one in keys if _key_check(key := _file_key(one, line + self.salt)) == check)
        if (found := next(fitting, None)) is None:
            tried = " or ".join(dict(keys))
            raise BadExport(
                f"{name} does not open with {tried}: another key sealed it, or its start is damaged. "
                f"Set {TRANSFER_KEY} to the key that it was exported with."
            )
        self._key = found

    def parts(self, doing: str, progress: Progress) -> Iterator[Part]:
        """Yield the parts, from the first.

        Each is authenticated as it is read, but only reaching the end shows that none is missing.
        """
        self._file.seek(self._start)
        for number in itertools.count():
            sealed = self._read(int.from_bytes(self._read(_LENGTH_BYTES)))
            try:
                label, _, data = self._key.open(sealed, str(number)).partition(b"\n")
            except CorruptState:
                raise self._damaged(f"is damaged before byte {self._file.tell():,}") from None
            progress(doing, self._file.tell(), self._size)
            kind, name, details = json.loads(label)
            if kind == _END:
                break
            yield Part(kind, name, data, details)
        if self._file.read(1):
            raise self._damaged("is damaged: something follows its end")

    def _read(self, size: int) -> bytes:
        if self._file.tell() + size > self._size:
            raise self._damaged(f"is cut short or damaged: it ends too soon, at byte {self._size:,}")
        return self._file.read(size)

    def _unreadable_start(self, line: bytes) -> BadExport:
        """Return the error for a file whose first line is not that of a readable export."""
        format = line.removeprefix(_MAGIC).removesuffix(b"\n")
        if not line.startswith(_MAGIC):
            return BadExport(f"{self._name} is {'not a file from `hibernate export`' if line else 'empty'}.")
        if format.isdigit() and line.endswith(b"\n"):
            return BadExport(
                f"{self._name} is in format {int(format)}, and this version of hibernate reads "
                f"formats up to {FORMAT}. Upgrade hibernate."
            )
        return self._damaged("is damaged at its start, as it would be if it was copied as text")

    def _damaged(self, how: str) -> BadExport:
        return BadExport(f"{self._name} {how}. Copy or export it again.")


@contextlib.contextmanager
def reading(path: Path, keys: Sequence[tuple[str, Key]]) -> Iterator[Reader]:
    """Yield a reader of the file. `keys` has each key to try, with the name of its setting."""
    try:
        if path.exists() and not path.is_file():
            raise BadArgument(f"{str(path)!r} is a folder, pipe or device. Name the exported file itself.")
        with open(path, "rb") as file:
            yield Reader(file, repr(str(path)), keys)
    except OSError as error:
        raise BadArgument(f"Cannot read {str(path)!r}: {error.strerror or error}.") from None


def _file_key(key: Key, header: bytes) -> Key:
    """Derive a key for this file alone, so that no part of it can be used in another."""
    return Key(hmac.digest(key.secret, header, "sha256"))


def _key_check(file_key: Key) -> bytes:
    """Return the bytes by which a reader recognises the right key."""
    return bytes.fromhex(file_key.digest("check"))
