"""Find the histories, artifacts and plans in a record, and give the path to each."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from hibernate.storage.records.history import RecordedHistory

_ARTIFACT = re.compile(r"<Artifact of (\S+): (\d{1,15}) bytes>")
# A plan is recognised by these fields, so that a subclass counts and another class called Plan does not.
_PLAN_FIELDS = ("stages", "moves", "tasks", "decisions", "proposals")


def path_to(path: str, step: str | int) -> str:
    """Add a key or an index to a path such as `order.lines[2]["unit price"]`."""
    if isinstance(step, str) and step.isidentifier():
        return f"{path}.{step}" if path else step
    return f"{path}[{json.dumps(step, ensure_ascii=False)}]"


def stacks_in(record: dict[str, Any]) -> dict[str | None, list[dict[str, Any]]]:
    """Return each task's frames by the task's name, which is None for the main task."""
    stacks: dict[str | None, list[dict[str, Any]]] = {None: record["stack"]}
    seen = Counter[str]()
    for task in record.get("tasks", ()):
        seen[task["name"]] += 1
        stacks[task["name"] + f" ({seen[task['name']]})" * (seen[task["name"]] > 1)] = task["stack"]
    return stacks


def outside_stacks(record: dict[str, Any]) -> dict[str, Any]:
    return {**record, "stack": None, "tasks": None}


def frame_name(frame: dict[str, Any], task: str | None) -> str:
    return str(frame["function"]) if task is None else f"{frame['function']} of {task}"


def find_histories(record: dict[str, Any]) -> list[tuple[str | None, str, RecordedHistory]]:
    """Return each history with its frame and path, except those inside another history's entries."""
    return [one for one in _places(record, into_histories=False) if isinstance(one[2], RecordedHistory)]


def lists_in(record: dict[str, Any]) -> list[tuple[str | None, str, list[Any]]]:
    """Return each list and history with its frame and path, except those inside a history's entries."""
    return [one for one in _places(record, into_histories=False) if isinstance(one[2], list)]


def histories_in(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the frame, path and length of each history."""
    return [
        {"frame": frame, "path": path, "length": one.length} for frame, path, one in find_histories(record)
    ]


def artifacts_in(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the frame, path, type and size of each artifact."""
    return [
        {"frame": frame, "path": path, "type": found[1], "bytes": int(found[2])}
        for frame, path, value in _places(record, into_histories=True)
        if isinstance(value, str) and (found := _ARTIFACT.fullmatch(value))
    ]


def plans_in(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the progress of each plan. A plan that is passed down the stack appears once."""
    seen, plans = list[Any](), []
    for frame, path, value in _places(record, into_histories=False):
        if _is_plan(value) and value not in seen:
            seen.append(value)
            plans.append({"frame": frame, "path": path, **_progress(value)})
    return plans


def _is_plan(value: Any) -> bool:
    has_parts = isinstance(value, dict) and all(isinstance(value.get(name), list) for name in _PLAN_FIELDS)
    return has_parts and "__type__" in value and "goal" in value and bool(value["stages"])


def _progress(plan: dict[str, Any]) -> dict[str, Any]:
    def rows(name: str, *fields: str) -> list[dict[str, str]]:
        found = (row if isinstance(row, dict) else dict.fromkeys(fields, row) for row in plan[name])
        return [{field: str(row.get(field)) for field in fields} for row in found]

    tasks, stages = rows("tasks", "title", "stage"), list(map(str, plan["stages"]))
    at_stage = Counter(task["stage"] for task in tasks)
    return {
        "goal": str(plan["goal"]),
        "done": at_stage[stages[-1]],
        "total": len(tasks),
        "stages": {stage: at_stage[stage] for stage in stages},
        "open": [task for task in tasks if task["stage"] != stages[-1]],
        "decisions": len(plan["decisions"]),
        "proposals": dict(Counter(row["status"] for row in rows("proposals", "status"))),
        "pending": [
            row["title"] for row in rows("proposals", "title", "status") if row["status"] == "pending"
        ],
    }


def _places(record: dict[str, Any], *, into_histories: bool) -> Iterator[tuple[str | None, str, Any]]:
    """Yield each container and artifact with its frame's function, or None if it has none, and its path."""
    stacks = stacks_in(record).items()
    roots = [(frame_name(frame, task), frame["locals"]) for task, stack in stacks for frame in stack]
    for frame, root in [*roots, (None, outside_stacks(record))]:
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
