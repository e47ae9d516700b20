"""Show an agent's checkpoints, and what changed between two, in a terminal."""

import itertools
from typing import Any

from hibernate.cli.output import one_line, say_line
from hibernate.cli.value_view import View, format_place, format_time, heading, in_frame, short_path
from hibernate.text import counted

Fields = dict[str, Any]

_ADDED, _REMOVED, _CHANGED = "green", "red", "yellow"


def show_checkpoints(checkpoints: list[Fields]) -> None:
    """Print a table with a row for each checkpoint."""
    places = [one_line(short_path(one["location"] or "-")) for one in checkpoints]
    width = max(map(len, ["WHERE", *places]))
    say_line((f"{'NUMBER':>6}  {'SAVED':<23}  {'STATUS':<9}  {'WHERE':<{width}}  MILESTONES", "bold"))
    for one, place in zip(checkpoints, places, strict=True):
        status = "abandoned" if one["abandoned"] else "latest" if one["latest"] else ""
        row = f"{one['number']:>6}  {format_time(one['saved_at'])}  {status:<9}  {place:<{width}}  "
        names = ", ".join(one["milestones"])
        say_line((row if names else row.rstrip(), "dim" if one["abandoned"] else ""), (names, "cyan"))


def show_difference(difference: Fields, *, full: bool) -> None:
    """Print what `client.records.read_difference` returned. Long values are shortened unless `full`."""
    view = View(full=full)
    for label, one in (("From", difference["before"]), ("To", difference["after"])):
        notes = [format_time(one["saved_at"]), *one["milestones"], *["abandoned"] * one["abandoned"]]
        say_line((f"{label:<4} checkpoint {one['number']}", "bold"), (f"  {', '.join(notes)}", "dim"))
    has_moved = any(frame["change"] != "same" for frame in difference["stack"])
    if has_moved:
        _show_stack(difference["stack"])
    for frame, changes in itertools.groupby(difference["changes"], lambda change: change["frame"]):
        heading(*(("Locals", in_frame(frame)) if frame else ("Outside the stack",)))
        for change in view.some(list(changes), 2):
            _show_change(change, view)
    for history in difference["histories"]:
        _show_history(history, view)
    if not (has_moved or difference["changes"] or difference["histories"]):
        say_line("Their records are the same.")
    view.finish()


def _show_stack(frames: list[Fields]) -> None:
    for task, group in itertools.groupby(frames, lambda frame: frame.get("task")):
        heading("Stack", f" of {task}" if task else "")
        _show_frames(list(group))


def _show_frames(frames: list[Fields]) -> None:
    for frame in frames:
        if frame["change"] == "same":
            say_line((f"  {frame['function']}  {format_place(frame['after'])}", "dim"), indent=2)
            continue
        for sign, style, place in (("-", _REMOVED, frame["before"]), ("+", _ADDED, frame["after"])):
            if place:
                say_line((f"{sign} {frame['function']}", style), f"  {format_place(place)}", indent=2)


def _show_change(change: Fields, view: View) -> None:
    if change["change"] == "added":
        view.value(f"+ {change['path']}", change["after"], 2, _ADDED)
    elif change["change"] == "removed":
        view.value(f"- {change['path']}", change["before"], 2, _REMOVED)
    else:
        before, after = view.text(change["before"]), view.text(change["after"])
        say_line((f"~ {change['path']}", _CHANGED), f" = {before}", (" -> ", _CHANGED), after, indent=2)


def _show_history(history: Fields, view: View) -> None:
    kept, removed, added = history["kept"], history["removed"], history["added"]
    counts = f"{counted(len(added), 'entry', 'entries')} added"
    if removed:
        counts += f", {len(removed):,} removed"
    heading(f"History `{history['path']}`", f"{in_frame(history['frame'])}, {counts}")
    for sign, style, entries in (("-", _REMOVED, removed), ("+", _ADDED, added)):
        for index, entry in enumerate(view.some(entries, 2), kept):
            view.value(f"{sign} [{index}]", entry, 2, style)
