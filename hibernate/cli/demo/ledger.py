"""Append-only files that stand for the outside world. They never deduplicate."""

import json
import os
from pathlib import Path
from typing import Any

FOLDER_VARIABLE = "HIBERNATE_DEMO_FOLDER"


def demo_folder() -> Path:
    return Path(os.environ[FOLDER_VARIABLE])


class Ledger:
    def __init__(self, name: str) -> None:
        self._name = name
        self._read_to = 0

    def append(self, **entry: Any) -> None:
        with open(demo_folder() / self._name, "ab", buffering=0) as file:
            file.write(json.dumps({**entry, "pid": os.getpid()}).encode() + b"\n")

    def entries(self) -> list[dict[str, Any]]:
        return Ledger(self._name).new_entries()

    def new_entries(self) -> list[dict[str, Any]]:
        with open(demo_folder() / self._name, "a+b") as file:
            file.seek(self._read_to)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read_to += sum(map(len, lines))
        return [json.loads(line) for line in lines]

    def has(self, key: str) -> bool:
        return any(entry["key"] == key for entry in self.entries())
