"""An append-only file that stands for the outside world. It never deduplicates."""

import json
from pathlib import Path
from typing import Any

Entry = dict[str, Any]


def encode_entry(entry: Entry) -> bytes:
    """Return the bytes that add an entry to a ledger, if they are appended in one write.

    A kill can cut a write short at the end of a page. So each entry begins with a tab, which JSON never
    holds, and a reader ignores what comes before a line's last tab.
    """
    return f"\t{json.dumps(entry)}\n".encode()


class Ledger:
    """A file of JSON entries, to which many processes can append at once."""

    def __init__(self, path: Path) -> None:
        self._path, self._read_to = path, 0

    def append(self, **entry: Any) -> None:
        with open(self._path, "ab", buffering=0) as file:
            file.write(encode_entry(entry))

    def read(self) -> list[Entry]:
        """Return all the entries, oldest first."""
        return Ledger(self._path).read_new()

    def read_new(self) -> list[Entry]:
        """Return the entries that were added since the last call of this method."""
        with open(self._path, "a+b") as file:
            file.seek(self._read_to)
            *lines, _ = file.read().split(b"\n")  # The rest is still being written.
        self._read_to += sum(len(line) + 1 for line in lines)
        return [json.loads(line.rpartition(b"\t")[2]) for line in lines]
