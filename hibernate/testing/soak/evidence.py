"""Append-only files outside Redis and the store. They never deduplicate, and the verdict rests on them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ahocorasick_rs

from hibernate.redact.plain import to_plain, with_dicts
from hibernate.snapshot.redaction_policy import UNOPENED
from hibernate.testing.harness.ledger import Ledger


class Evidence:
    """The ledgers of one run."""

    def __init__(self, folder: Path) -> None:
        folder = folder / "evidence"
        folder.mkdir(exist_ok=True)
        self.ledger = Ledger(folder / "ledger.jsonl")  # Every run of a tool that has an effect.
        self.sent = Ledger(folder / "sent.jsonl")  # What was acknowledged to senders.
        self.timers = Ledger(folder / "timers.jsonl")
        self.steps = Ledger(folder / "steps.jsonl")  # From one tool's end to the next one's start.
        self.outcomes = Ledger(folder / "outcomes.jsonl")
        self.children = Ledger(folder / "children.jsonl")  # Each child, when it failed or at the end.
        self.awaited = Ledger(folder / "awaited.jsonl")  # Children whose end a parent was given.
        self.leaks = Ledger(folder / "leaks.jsonl")
        self.faults = Ledger(folder / "faults.jsonl")
        self.samples = Ledger(folder / "samples.jsonl")
        self.refusals = Ledger(folder / "refusals.jsonl")  # Effects neither mocked nor named as real.
        self.troubles = Ledger(folder / "troubles.jsonl")  # A worker died by itself, or a run stalled.


class Planted:
    """The personal values that the cases have planted, each with its case's number."""

    def __init__(self, values: Iterable[tuple[str, int]]) -> None:
        self.values = list(values)
        forms = [(form, one) for one in self.values for form in _spellings(one[0])]
        self._meanings = [one for _, one in forms]
        self._search = ahocorasick_rs.BytesAhoCorasick([form.encode() for form, _ in forms])

    def report(self, data: bytes, where: str, log: Ledger) -> None:
        """Add an entry to `log` for each planted value that is in `data`."""
        for index in {index for index, _, _ in self._search.find_matches_as_indexes(data)}:
            value, case = self._meanings[index]
            log.append(case=case, value=value, where=where)


def _spellings(value: str) -> set[str]:
    """Return the forms that a value can take in a record or a log, which escape some characters."""
    quoted = repr(value), json.dumps(value), json.dumps(value, ensure_ascii=False)
    return {value, *(text[1:-1] for text in quoted)}


def as_json(value: Any) -> Any:
    """Return a value as plain JSON data, which compares equal across processes."""
    return json.loads(json.dumps(with_dicts(to_plain(value, UNOPENED))))
