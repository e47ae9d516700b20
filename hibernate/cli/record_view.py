"""Show an agent's record in a terminal."""

from typing import Any

from rich.filesize import decimal

from hibernate.cli.output import say_line
from hibernate.cli.value_view import View, format_place, format_time, heading, in_frame
from hibernate.client.record_paths import find_histories
from hibernate.text import counted

Fields = dict[str, Any]

ENTRIES_SHOWN = 5

_STYLES = {
    "needs_attention": "bold red",
    "failed": "bold red",
    "completed": "bold green",
    "paused": "bold yellow",
}
# These fields have a place in some section. Any other is shown by its name, under "Also".
_LAID_OUT = {
    *("id", "ref", "agent", "queue", "state", "reason", "waiting_for", "wake_at", "parent", "tags"),
    *("withheld", "started_at", "saved_at", "checkpoint", "milestones", "arguments", "stack", "histories"),
    *("artifacts", "plans", "entries", "pending_calls", "results", "unread_signals", "inbox", "result"),
    *("error", "traceback", "sizes", "audit", "tasks", "tasks_left_out", "journal", "published"),
}
_CALL_FIELDS = ("tool", "effect", "attempt", "id", "key", "arguments")


def show_record(record: Fields, *, full: bool = False) -> None:
    """Print a record section by section. Long values are shortened unless `full`."""
    view = View(full=full)
    state = (_show_plans, _show_stack, _show_histories, _show_calls, _show_signals, _show_artifacts)
    for show in (
        _show_summary,
        _show_published,
        *state,
        _show_ending,
        _show_other_fields,
        _show_sizes,
        _show_audit,
    ):
        show(record, view)
    view.finish()


def _show_summary(record: Fields, view: View) -> None:
    checkpoint, state = record["checkpoint"], record["state"]
    now = "" if checkpoint["latest"] else " now"
    say_line((record["agent"], "bold"), f" {record['id']}: ", (state, _STYLES.get(state, "bold")), now)
    which = (
        "the latest" if checkpoint["latest"] else "abandoned" if checkpoint["abandoned"] else "an earlier one"
    )
    notes = ", ".join([which, *checkpoint["milestones"]])
    rows = {
        f"reason{now}": record["reason"],
        f"waiting for{now}": ", ".join(record["waiting_for"]),
        f"on the journal{now}": record["journal"],
        f"wakes at{now}": record["wake_at"] and format_time(record["wake_at"]),
        "checkpoint": f"{checkpoint['number']} ({notes}), saved {format_time(checkpoint['saved_at'])}",
        "milestones": ", ".join(record["milestones"]),
        "started": format_time(record["started_at"]),
        "tags": ", ".join(f"{key}={value}" for key, value in record["tags"].items()),
        "queue": record["queue"],
        "ref": record["ref"],
        "parent": record["parent"],
    }
    width = max(len(label) for label, text in rows.items() if text) + 2
    for label, text in rows.items():
        if text:
            say_line((f"{label}:".ljust(width), "dim"), text, indent=2)
    if record["withheld"]:
        say_line((f"values are withheld: {'; '.join(record['withheld'])}", "yellow"), indent=2)


def _show_published(record: Fields, view: View) -> None:
    if record["published"]:
        heading("Published")
        view.values(record["published"], 2)


def _show_plans(record: Fields, view: View) -> None:
    def tally(counts: dict[str, int]) -> str:
        return ", ".join(f"{number:,} {name}" for name, number in counts.items() if number)

    for plan in view.some(record["plans"], 0):
        progress = f"{plan['done']:,} of {counted(plan['total'], 'task')} done"
        heading(f"Plan `{plan['path']}`", f"{in_frame(plan['frame'])}, {progress}")
        rows = {
            "goal": view.words(plan["goal"]),
            "tasks": tally(plan["stages"]),
            "proposals": tally(plan["proposals"]),
            "decisions": plan["decisions"] and f"{plan['decisions']:,}",
        }
        for label, text in rows.items():
            if text:
                say_line((f"{label}:".ljust(11), "dim"), text, indent=2)
        for task in view.some(plan["open"], 2):
            say_line((f"[{task['stage']}] ", "cyan"), view.words(task["title"]), indent=2)
        for title in view.some(plan["pending"], 2):
            say_line(("[proposal, pending] ", "yellow"), view.words(title), indent=2)


def _show_stack(record: Fields, view: View) -> None:
    if record["arguments"]:
        heading("Arguments")
        view.values(record["arguments"], 2)
    if record["stack"]:
        heading("Stack", ", outermost first")
    _show_frames(record["stack"], view)
    for task in view.some(record["tasks"], 0):
        heading("Stack", f" of {task['name']}")
        _show_frames(task["stack"], view)
    if left_out := record["tasks_left_out"]:
        say_line(f"... and {counted(left_out, 'more task')}, which a record has once the agent rests")


def _show_frames(frames: list[Fields], view: View) -> None:
    for frame in frames:
        say_line((frame["function"], "bold"), "  ", (format_place(frame), "dim"), indent=2)
        view.values(frame["locals"], 4)


def _show_histories(record: Fields, view: View) -> None:
    for frame, path, history in view.some(find_histories(record), 0):
        shown = history if view.full else history[-ENTRIES_SHOWN:]
        first = max(history.length - len(shown), 0)
        if first:
            view.note_shortened()
        size = counted(history.length, "entry", "entries") + f", the last {len(shown)} shown" * bool(first)
        heading(f"History `{path}`", f"{in_frame(frame)}, {size}")
        for index, entry in enumerate(shown, first):
            view.value(f"[{index}]", entry, 2)


def _show_calls(record: Fields, view: View) -> None:
    if record["pending_calls"]:
        heading("Pending calls")
    for call in record["pending_calls"]:
        details = f"  {call['effect']}, attempt {call['attempt']}, id {call['id']}, key {call['key']}"
        say_line((call["tool"], "bold"), (details, "dim"), indent=2)
        view.values(call["arguments"], 4)
        others = {name: value for name, value in call.items() if name not in _CALL_FIELDS}
        view.values(
            {f"({name})": item for name, item in others.items() if not (item is None or item is False)}, 4
        )
    if record["results"]:
        heading("Journal", ", the latest outcomes since the snapshot")
    for entry in record["results"]:
        is_result = isinstance(entry, dict) and "of" in entry
        view.values({entry["of"]: entry["error"] or entry["result"]} if is_result else entry, 2)


def _show_signals(record: Fields, view: View) -> None:
    signals, inbox, is_latest = record["unread_signals"], record["inbox"], record["checkpoint"]["latest"]
    unrecorded, unseen = (inbox["unread"] - len(signals), inbox["unseen"]) if is_latest else (0, 0)
    if signals or unrecorded > 0 or unseen:
        heading("Unread signals")
    for signal in signals:
        view.values(signal, 2)
    if unrecorded > 0:
        say_line(f"... and {unrecorded:,} that the record does not show", indent=2)
    if unseen:
        why = (
            "Names need the vault key (--reveal), and values a worker."
            if inbox["messages"] is None
            else "Values are pickled, so only a worker opens them."
        )
        what = counted(unseen, "signal or order", "signals or orders")
        say_line(f"{what} that no worker has looked at. ", (why, "dim"), indent=2)
        for message in inbox["messages"] or ():
            size = f"  {decimal(message['bytes'])}" * bool(message["bytes"])
            say_line(f"{message['kind']} ", (message["name"], "cyan"), (size, "dim"), indent=4)


def _show_artifacts(record: Fields, view: View) -> None:
    if record["artifacts"]:
        heading("Artifacts", ", whose contents only the agent's code can load")
    for one in view.some(record["artifacts"], 2):
        size = f"  {one['type']}, {decimal(one['bytes'])}"
        say_line((one["path"], "cyan"), (in_frame(one["frame"]), "dim"), size, indent=2)


def _show_ending(record: Fields, view: View) -> None:
    if record["result"] is not None or (record["state"] == "completed" and record["checkpoint"]["latest"]):
        heading("Result")
        view.value("result", record["result"], 2)
    if record["error"] is not None or record["traceback"]:
        heading("Error")
        view.value("error", record["error"], 2)
        for line in (record["traceback"] or "").splitlines():
            say_line(("| ", "dim"), line, indent=2)


def _show_other_fields(record: Fields, view: View) -> None:
    if others := {name: value for name, value in record.items() if value and name not in _LAID_OUT}:
        heading("Also")
        view.values(others, 2)


def _show_sizes(record: Fields, view: View) -> None:
    def row(label: str, sizes: Fields) -> None:
        plain, stored = decimal(sizes["plain_bytes"]), decimal(sizes["stored_bytes"])
        say_line(f"{label:<14}{sizes['chunks']:>8,}{plain:>14}{stored:>14}", indent=2)

    if record["sizes"] is None:
        return heading("Sizes", " cannot be read. `hibernate verify` says whether a pack is damaged.")
    redis, store = record["sizes"]["redis"], record["sizes"]["store"]
    heading("Sizes".ljust(16), f"{'chunks':>8}{'uncompressed':>14}{'stored':>14}")
    if redis is None:
        say_line(f"{'Redis':<14}", ("not reached", "dim"), indent=2)
    else:
        row("Redis", redis)
        if redis["unflushed_bytes"]:
            say_line(f"{'  not flushed':<14}{decimal(redis['unflushed_bytes']):>36}", indent=2)
    row("Store", store)
    for part, sizes in store["parts"].items():
        row(f"  {part}", sizes)
    return None


def _show_audit(record: Fields, view: View) -> None:
    if record["audit"]:
        heading("Audit", ", newest first")
    for entry in view.some(record["audit"][::-1], 2):
        say_line((format_time(entry["at"]), "dim"), f"  {entry['action']} by {entry['by']}", indent=2)
