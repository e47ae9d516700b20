"""Show an erasure's report in a terminal."""

from hibernate.cli.output import one_line
from hibernate.client.erasure_report import Report, list_keys
from hibernate.control.erasure.notes import NotesFound
from hibernate.text import counted


def to_text(report: Report) -> str:
    lines = _what_was_searched(report)
    if report.agents or report.rules:
        lines += ["To erase:", *map(str, report.agents + report.rules)]
    if report.notes:
        lines += ["Notes to erase:", *(line for held in report.notes for line in _lines_of(held))]
    if not (report.changes or report.what_is_left()):
        lines.append("Nothing found." if report.searched else "Nothing is left to erase.")
    return "\n".join(map(one_line, lines + lines_of_the_rest(report)))


def lines_of_the_rest(report: Report) -> list[str]:
    """Return the sections on what is not erased, each with the way to erase it."""
    sections = {
        "Their descendants, which stay unless you add --children:": report.left,
        "Possible matches, which may be someone else's. --confirm REF erases one:": report.possible,
        "Shared with other people. --shared REF erases all of one:": report.shared,
        "Not searched. Restore each from a backup, or erase it by its ref:": report.unsearched,
    }
    return [line for title, rows in sections.items() if rows for line in (title, *map(str, rows))]


def _what_was_searched(report: Report) -> list[str]:
    if (searched := report.searched) is None:
        return []
    notes = f"{counted(report.namespaces, 'namespace')} of notes"
    if searched.scanned is None:
        live = counted(searched.in_redis, "agent")
        return [f"Searched the index of emails, the events and unflushed state of {live}, and {notes}."]
    stored = counted(searched.scanned, "agent, thread or session", "agents, threads and sessions")
    return [f"Searched all the state of {stored}, since {searched.why_scanned}, and {notes}."]


def _lines_of(held: NotesFound) -> list[str]:
    if held.damaged:
        return [f"  {held.ref}  damaged  the whole namespace"]
    parts = {", the whole namespace" * held.whole: held.keys, ", only the source": held.sources}
    return [
        f"  {held.ref}  {held.namespace}  {counted(len(keys), 'note')}{how}: {list_keys(keys)}"
        for how, keys in parts.items()
        if keys
    ]
