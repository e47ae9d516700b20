"""Judge the cells of CSV, TSV and Markdown tables, and of SQL inserts, by the names of their columns."""

import re
from collections.abc import Iterator

from hibernate.redact.field_names import hint_of
from hibernate.redact.field_values import kind_of
from hibernate.redact.layouts import column_hints
from hibernate.redact.lazy_patterns import lazy_ascii
from hibernate.redact.spans import Span

MAX_COLUMNS = 200

_HEADING = r"""[ "*]*+[A-Za-z#~][\w./#'~-]*+(?: [\w./#()'~-]++){0,3}+[ "*]*+"""
_HEADER = lazy_ascii(rf"\|?(?:{_HEADING})?([,;|\t]){_HEADING}(?:\1{_HEADING}){{0,{MAX_COLUMNS}}}+\|?\r?")
_LABEL = lazy_ascii(_HEADING + ":?")
_TIGHT_COMMA = lazy_ascii(rb',[Aa"~]')
_LINE = lazy_ascii(r"[^\n]+")
_CELLS = {
    delimiter: lazy_ascii(rf' *+(?:"((?:[^"]|"")*+)" *+|([^{delimiter}]*+))(?:[{delimiter}]|\r?$)')
    for delimiter in ",;|\t"
}
_INSERT = lazy_ascii(r"(?i)\(([\w\s,`\"]{1,2000}+)\)\s*+values\s*+")
_SQL_ROW = lazy_ascii(r"[\s,]*+\(((?:'[^']*+'|[^'()])*+)\)")
_SQL_CELL = lazy_ascii(r"\s*+(?:'((?:[^']|'')*+)'\s*+|([^,]*+))(?:,|$)")


def may_hold_one(view: str, shape: bytes) -> bool:
    """Tell quickly whether a text has the delimiters that a table needs."""
    has_spaced_header = view.count(", ", 0, view.find("\n")) > 1
    return has_spaced_header or "|" in view or "\t" in view or ";" in view or bool(_TIGHT_COMMA.search(shape))


def find_in_tables(text: str, view: str) -> Iterator[Span]:
    hints: tuple[str, ...] = ()
    delimiter, previous = "", ""
    for line in _LINE.finditer(view):
        if hints and delimiter in line[0]:
            yield from _in_row(text, _cells(_CELLS[delimiter], view, *line.span()), hints)
        elif not previous.startswith("|") and (header := _HEADER.fullmatch(line[0])):
            delimiter = header[1]
            names = [text[start:end] for start, end in _cells(_CELLS[delimiter], view, *line.span())]
            is_table = (
                delimiter == "|" or text[line.start() + header.start(1)] == delimiter
            )  # Not a wide comma.
            hints = column_hints(names) if is_table else ()
            # Commas with spaces after them are more likely a sentence, or code.
            if not any(hints) or (", " in line[0] and (len(names) < 3 or line[0][0] == " ")):
                hints = ()
        elif not line[0].startswith(("-", "+")):
            hints = ()
        previous = "" if view.startswith("\n\n", line.end()) else line[0]
        if line[0].count("|") == 3 and not any(hints):  # Each row may be a label and its value.
            cells = _cells(_CELLS["|"], view, *line.span())
            if cells and _LABEL.fullmatch(view, *cells[0]):
                yield from _in_row(text, cells, ("", hint_of(text[slice(*cells[0])])))


def find_in_inserts(text: str, view: str) -> Iterator[Span]:
    position = 0
    while insert := _INSERT.search(view, position):
        hints, position = column_hints(insert[1].split(",")), insert.end()
        while row := _SQL_ROW.match(view, position, position + 10_000):
            yield from _in_row(text, _cells(_SQL_CELL, view, *row.span(1)), hints, unquoted_code=True)
            position = row.end()


def _cells(pattern: re.Pattern[str], view: str, start: int, end: int) -> list[tuple[int, int]]:
    """Return the range of each cell in one row."""
    cells: list[tuple[int, int]] = []
    position = start + (view[start : start + 1] == "|")
    while position < end and len(cells) <= MAX_COLUMNS and (cell := pattern.match(view, position, end)):
        group = cell.lastindex or 0
        cells.append((cell.start(group), cell.start(group) + len(cell[group].rstrip())))
        position = cell.end()
    return cells


def _in_row(
    text: str, cells: list[tuple[int, int]], hints: tuple[str, ...], unquoted_code: bool = False
) -> Iterator[Span]:
    if not len(hints) - 1 <= len(cells) <= len(hints):
        return
    for (start, end), hint in zip(cells, hints, strict=False):
        value = text[start:end]
        if unquoted_code and text[start - 1] != "'" and not value.isdigit():
            continue
        if kind := kind_of(value, hint):
            yield Span(start, end, kind)
