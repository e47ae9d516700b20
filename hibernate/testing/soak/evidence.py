"""Append-only files outside Redis and the store. They never deduplicate, and the verdict rests on them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ahocorasick_rs

from hibernate.redact.plain import to_plain, with_dicts
from hibernate.snapshot.redaction_policy import UNOPENED

Entry = dict[str, Any]


class Log:
    """Each entry is one write, so many processes can append.

    A kill can cut a write short at the end of a page. So each begins with a tab, which JSON never holds.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._read_to = path, 0

    def append(self, **entry: Any) -> None:
        with open(self._path, "ab", buffering=0) as file:
            file.write(f"\t{json.dumps(entry)}\n".encode())

    def read(self) -> list[Entry]:
        return Log(self._path).read_new()

    def read_new(self) -> list[Entry]:
        with open(self._path, "a+b") as file:
            file.seek(self._read_to)
            *lines, _ = file.read().split(b"\n")  # The rest is still being written.
        self._read_to += sum(len(line) + 1 for line in lines)
        return [json.loads(line.rpartition(b"\t")[2]) for line in lines]


class Evidence:
    def __init__(self, folder: Path) -> None:
        folder = folder / "evidence"
        folder.mkdir(exist_ok=True)
        self.ledger = Log(folder / "ledger.jsonl")  # Every run of a tool that has an effect.
        self.sent = Log(folder / "sent.jsonl")  # What was acknowledged to senders.
        self.timers = Log(folder / "timers.jsonl")
        self.steps = Log(folder / "steps.jsonl")  # From one tool's end to the next one's start.
        self.outcomes = Log(folder / "outcomes.jsonl")
        self.children = Log(folder / "children.jsonl")  # As each failed, or as it was left.
        self.awaited = Log(folder / "awaited.jsonl")  # Children whose end a parent was given.
        self.leaks = Log(folder / "leaks.jsonl")
        self.faults = Log(folder / "faults.jsonl")
        self.samples = Log(folder / "samples.jsonl")
        self.refusals = Log(folder / "refusals.jsonl")  # Effects that are neither mocked nor named as real.
        self.troubles = Log(folder / "troubles.jsonl")  # A worker died unprovoked, or the fleet never rested.


class Planted:
    """Finds the cases whose personal values are in some bytes."""

    def __init__(self, values: Iterable[tuple[str, int]]) -> None:
        self.values = list(values)
        forms = [(form, one) for one in self.values for form in _spellings(one[0])]
        self._meanings = [one for _, one in forms]
        self._search = ahocorasick_rs.BytesAhoCorasick([form.encode() for form, _ in forms])

    def report(self, data: bytes, where: str, log: Log) -> None:
        for index in {index for index, _, _ in self._search.find_matches_as_indexes(data)}:
            value, case = self._meanings[index]
            log.append(case=case, value=value, where=where)


def _spellings(value: str) -> set[str]:
    """Records and logs escape quotes, and perhaps all that is not ASCII."""
    quoted = repr(value), json.dumps(value), json.dumps(value, ensure_ascii=False)
    return {value, *(text[1:-1] for text in quoted)}


def as_json(value: Any) -> Any:
    """In a form that compares equal across processes."""
    return json.loads(json.dumps(with_dicts(to_plain(value, UNOPENED))))
