"""Name the places in a record, and find its histories and artifacts."""

import json
import re
from collections.abc import Iterator
from typing import Any

from hibernate.runtime.storage.history_records import RecordedHistory

_ARTIFACT = re.compile(r"<Artifact of (\S+): (\d{1,15}) bytes>")


def path_to(path: str, step: str | int) -> str:
    """As in `order.lines[2]["unit price"]`."""
    if isinstance(step, str) and step.isidentifier():
        return f"{path}.{step}" if path else step
    return f"{path}[{json.dumps(step, ensure_ascii=False)}]"


def find_histories(record: dict[str, Any]) -> list[tuple[str | None, str, RecordedHistory]]:
    """With the frame and path of each. Not those in another's entries."""
    return [one for one in _places(record, into_histories=False) if isinstance(one[2], RecordedHistory)]


def histories_in(record: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {"frame": frame, "path": path, "length": one.length} for frame, path, one in find_histories(record)
    ]


def artifacts_in(record: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {"frame": frame, "path": path, "type": found[1], "bytes": int(found[2])}
        for frame, path, value in _places(record, into_histories=True)
        if isinstance(value, str) and (found := _ARTIFACT.fullmatch(value))
    ]


def _places(record: dict[str, Any], *, into_histories: bool) -> Iterator[tuple[str | None, str, Any]]:
    """Each with its frame's function, or None if it is in no frame."""
    roots = [(frame["function"], frame["locals"]) for frame in record["stack"]]
    for frame, root in [*roots, (None, {**record, "stack": None})]:
        yield from ((frame, path, value) for path, value in _walk(root, "", into_histories))


def _walk(value: Any, path: str, into_histories: bool) -> Iterator[tuple[str, Any]]:
    yield path, value
    if isinstance(value, RecordedHistory):
        steps: Any = enumerate(value if into_histories else (), value.length - len(value))
    else:
        steps = (
            value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        )
    for step, item in steps:
        if isinstance(item, dict | list) or (isinstance(item, str) and item.startswith("<Artifact")):
            yield from _walk(item, path_to(path, step), into_histories)
