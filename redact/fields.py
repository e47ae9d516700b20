"""Walk a tree, judging each value by the name of its field, of its parents and of its siblings."""

from collections.abc import Callable, Container, Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from hibernate.redact import layouts
from hibernate.redact.field_names import CERTAIN, MEASURE, PERSON, SOME_NUMBER, hint_of
from hibernate.redact.field_values import reads_as_name
from hibernate.redact.layouts import THING, layout_of
from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.trees import Plain

UNCOVERED = "~"  # Before a language, this means that a value is described only in that language.


class _Uncovered(NamedTuple):
    """The context of all that lies under a name which is not covered."""

    mark: str
    inner: "Context"


# This gives the kind that the user has marked a field with, or `UNCOVERED` and a language, or "".
Marks = Callable[[str], str]
# A hint, or those of a table's columns on their way down to each row.
Context = str | tuple[str | _Uncovered, ...] | _Uncovered

MAX_LABEL_CHARACTERS, MAX_ROW_CELLS = 40, 20
_LONG_CODE = lazy(r"(?!\d{4}-\d\d-\d\d$)[A-Z]{0,3}\d(?:[ -]?\d){7,19}[A-Z]?")
_LONGEST_QUESTION = 200
_IMPERSONAL = frozenset(("", MEASURE, THING))
_DESCRIBED_KEYS = layouts.NAMED_KEYS | layouts.HEADER_KEYS
_KEYED_BY_ID = (PERSON, "PAYMENT_ID")


def leaves(tree: Plain, hint: str = "", marks: Marks | None = None) -> list[tuple[Plain, str]]:
    """Return every key and scalar with its hint, in the order in which JSON would write them."""
    return [(leaf, hint) for leaf, hint, _ in leaves_in_fields(tree, hint, "", marks)]


def leaves_in_fields(
    tree: Plain, context: Context, field: str | None, marks: Marks | None, whole: Container[int] = ()
) -> Iterator[tuple[Plain, Any, str | None]]:
    """Yield every key and scalar with its hint, and with the name of its field unless it is a key.

    An inner container whose id is in `whole` is yielded as one leaf, with its context in place of a hint.
    """
    pending: list[tuple[Plain, Context, str | None]] = [(tree, context, field)]
    while pending:
        node, context, field = entry = pending.pop()
        if isinstance(context, str):
            hint = context
        elif isinstance(context, _Uncovered) and (id(node) not in whole or node is tree):
            yield from _leaves_under(node, context, field, marks, whole)
            continue
        else:
            hint = ""
        if not isinstance(node, (list, tuple)):
            yield node, "" if hint == THING else hint, field
        elif id(node) in whole and node is not tree:
            yield entry
        elif isinstance(node, list):
            pending += zip(reversed(node), reversed(_item_hints(node, context, marks)), repeat(field))
        elif node:
            keys, items = zip(*node, strict=True)
            hints = [hint] * len(keys) if hint.startswith(CERTAIN) else _field_hints(keys, items, hint, marks)
            for (key, item), own in zip(reversed(node), reversed(hints), strict=True):
                kind = marks and marks(key)
                key_hint = hint if hint in _KEYED_BY_ID and layouts.is_id(key) else ""
                pending += (item, _marked(kind, own) if kind else own, key), (key, key_hint, None)


def uncovered_hint(language: str, hint: str) -> str:
    """Return a hint that also says that its value is described only in this language."""
    return hint if hint.startswith(UNCOVERED) else f"{UNCOVERED}{language}{UNCOVERED}{hint}"


def split_hint(hint: str) -> tuple[str, str]:
    """Return the language that `uncovered_hint` has added, if any, and the rest of the hint."""
    if not hint.startswith(UNCOVERED):
        return "", hint
    language, _, rest = hint[1:].partition(UNCOVERED)
    return language, rest


def _marked(mark: str, context: Context) -> Context:
    return _Uncovered(mark, context) if mark[0] == UNCOVERED else CERTAIN + mark


def _leaves_under(
    tree: Plain, context: _Uncovered, field: str | None, marks: Marks | None, whole: Container[int]
) -> Iterator[tuple[Plain, Any, str | None]]:
    """Yield the leaves under a name that is not covered. They keep their hints, so that they are learned."""

    def kinds_only(name: str) -> str:
        return mark if marks and not (mark := marks(name)).startswith(UNCOVERED) else ""

    for leaf, hint, name in leaves_in_fields(tree, context.inner, field, kinds_only, whole):
        if isinstance(leaf, (list, tuple)):
            yield leaf, context._replace(inner=hint), name
        else:
            yield leaf, hint if name is None else uncovered_hint(context.mark[1:], hint), name


def strings_by_hint(tree: Plain) -> tuple[list[tuple[str, str]], list[str]]:
    """Return the strings that have a personal hint, and the rest, several times faster than `leaves`."""
    hinted: list[tuple[str, str]] = []
    rest: list[str] = []
    pending: list[tuple[Any, Any]] = [([tree], "")]
    items: Sequence[Any]
    for node, context in pending:
        if type(node) is list:
            items, hints = node, _item_hints(node, context)
        else:
            keys, items = zip(*node)  # noqa: B905 - the check would slow the hottest loop
            inherited = context if isinstance(context, str) else ""
            hints, depends_on_values, keys_are_words = layout_of(keys, inherited)
            if depends_on_values:
                hints = _hints_given_values(keys, items, inherited)
            if not keys_are_words:
                rest += keys
                if inherited in _KEYED_BY_ID:
                    hinted += [(key, inherited) for key in keys if layouts.is_id(key)]
        for item, hint in zip(items, hints):  # noqa: B905
            if (kind := type(item)) is str:
                if hint in _IMPERSONAL or isinstance(hint, tuple):
                    rest.append(item)
                else:
                    hinted.append((item, hint))
            elif kind is not int and item and item is not True:
                pending.append((item, hint))
    return hinted, rest


def _item_hints(items: list[Plain], context: Context, marks: Marks | None = None) -> Sequence[Context]:
    """Return the hint for each item of a list, which may be a table, a row or a labelled pair."""
    first = items[0] if items else None
    if isinstance(context, tuple):
        assert not isinstance(context, _Uncovered)
        is_row = len(items) == len(context) and not isinstance(first, list)
        return context if is_row else [context] * len(items)
    if not context and len(items) == 2 and (label := _label_hint(first)) and not _label_hint(items[1]):
        return "", label  # It is a pair, such as an HTTP header.
    if isinstance(first, list) and not context.startswith(CERTAIN):
        columns = _columns(first)
        is_table = bool(columns) and (len(columns) > 2 or all(columns))
        # In a row of data, such as a role and a message, only some cells would be in another language.
        if marks and 2 * sum(bool(_uncovered_mark(one, marks)) for one in first) > len(first):
            known = columns if is_table else (context,) * len(first)
            header = ("",) * len(first) if is_table else context
            return [header, *[_marked_columns(first, known, marks)] * (len(items) - 1)]
        if is_table:
            return [("",) * len(columns), *[columns] * (len(items) - 1)]
    if not context and 1 < len(items) <= MAX_ROW_CELLS and _is_about_someone(items):
        return [SOME_NUMBER if isinstance(item, str) and _LONG_CODE.fullmatch(item) else "" for item in items]
    return [context] * len(items)


def _is_about_someone(row: list[Plain]) -> bool:
    """Tell whether a row with no headings has a long number, and a full name in one of its first cells."""
    if type(row[0]) is tuple or not any(type(item) is str and _LONG_CODE.fullmatch(item) for item in row):
        return False
    return any(type(item) is str and " " in item and reads_as_name(item) for item in row[:3])


def _field_hints(
    keys: tuple[str, ...], items: Sequence[Plain], inherited: str, marks: Marks | None
) -> Sequence[Context]:
    layout = layout_of(keys, inherited)
    return _hints_given_values(keys, items, inherited, marks) if layout.depends_on_values else layout.hints


def _with_uncovered_labels(
    names: list[str], items: Sequence[Plain], hints: list[Context], marks: Marks
) -> list[Context]:
    """Mark the values of a mapping whose label, or whose column's heading, is not covered."""
    for name, item in zip(names, items, strict=True):
        if name in layouts.NAMING_KEYS and (mark := _uncovered_mark(item, marks)):
            pairs = zip(names, hints, strict=True)
            return [_Uncovered(mark, hint) if one in layouts.NAMED_KEYS else hint for one, hint in pairs]
        if name in layouts.HEADER_KEYS and isinstance(item, list):
            if not any(_uncovered_mark(one, marks) for one in item):
                continue
            columns = _marked_columns(item, _columns(item) or ("",) * len(item), marks)
            has_rows = (isinstance(one, list) and one and isinstance(one[0], list) for one in items)
            return [columns if is_rows else hint for is_rows, hint in zip(has_rows, hints, strict=True)]
    return hints


def _marked_columns(header: list[Plain], hints: Sequence[str], marks: Marks) -> Context:
    found = (_uncovered_mark(name, marks) for name in header)
    return tuple(_Uncovered(mark, hint) if mark else hint for mark, hint in zip(found, hints, strict=True))


def _uncovered_mark(label: Plain, marks: Marks) -> str:
    is_label = type(label) is str and len(label) <= _LONGEST_QUESTION
    return mark if is_label and (mark := marks(str(label))).startswith(UNCOVERED) else ""


def _hints_given_values(
    keys: tuple[str, ...], items: Sequence[Plain], inherited: str, marks: Marks | None = None
) -> list[Context]:
    """Return the hints for a mapping in which a type, a label or a row of headings describes a value."""
    fields = [(layouts.compact(key), item) for key, item in zip(layouts.in_english(keys), items, strict=True)]
    if inherited in _IMPERSONAL:
        types = (item for name, item in fields if name in layouts.TYPE_KEYS and isinstance(item, str))
        inherited = next(filter(None, map(layouts.context_of, types)), inherited)
    hints: list[Context] = list(layout_of(keys, inherited).hints)
    names = [name for name, _ in fields]
    if inherited == PERSON and all(name in names for name in ("role", "content", "id")):
        hints[names.index("id")] = ""  # This id is a chat message's, and not its speaker's.
    labels = {
        index: _label_hint(item) for index, (name, item) in enumerate(fields) if name in layouts.NAMING_KEYS
    }
    label_index = next((index for index, label in labels.items() if label), None)
    # Every system has its own words for a label and its value, and other languages' are not all listed.
    if label_index is None and layouts.may_be_pair(keys) and (label := _label_hint(items[0])):
        return ["", label] if isinstance(items[1], str | int) else hints
    columns = next(filter(None, (_columns(item) for name, item in fields if name in layouts.HEADER_KEYS)), ())
    for index, (name, item) in enumerate(fields):
        if label_index is not None and name in layouts.NAMED_KEYS:
            hints[index], hints[label_index] = labels[label_index], ""
        elif columns and isinstance(item, list) and item and isinstance(item[0], list):
            hints[index] = columns
    if marks and not _DESCRIBED_KEYS.isdisjoint(names):
        return _with_uncovered_labels(names, items, hints, marks)
    return hints


def _label_hint(item: Plain) -> str:
    is_label = isinstance(item, str) and len(item) <= MAX_LABEL_CHARACTERS and "@" not in item
    return hint_of(str(item)) if is_label and not layouts.is_id(str(item)) else ""


def _columns(header: Plain) -> tuple[str, ...]:
    """Return the hints of a table's columns if this looks like its header row, or else an empty tuple."""
    if not isinstance(header, list):
        return ()
    names = [name for name in header if isinstance(name, str) and len(name) <= MAX_LABEL_CHARACTERS]
    is_header = len(names) == len(header) and any(map(_label_hint, names))
    return layouts.column_hints(names) if is_header else ()
