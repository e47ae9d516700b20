"""Walk a tree, judging each value by the name of its field, of its parents and of its siblings."""

from collections.abc import Callable, Container, Iterator, Sequence
from itertools import repeat
from typing import Any

from hibernate.redact import layouts
from hibernate.redact.field_names import CERTAIN, MEASURE, PERSON, hint_of
from hibernate.redact.layouts import THING, layout_of
from hibernate.redact.plain import Plain

Marks = Callable[[str], str]  # This gives the kind that the user has marked a field with, or "".
Context = str | tuple[str, ...]  # A hint, or those of a table's columns on their way down to each row.

MAX_LABEL_CHARACTERS = 40
_IMPERSONAL = frozenset(("", MEASURE, THING))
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
        hint = context if isinstance(context, str) else ""
        if not isinstance(node, (list, tuple)):
            yield node, "" if hint == THING else hint, field
        elif id(node) in whole and node is not tree:
            yield entry
        elif isinstance(node, list):
            pending += zip(reversed(node), reversed(_item_hints(node, context)), repeat(field))
        elif node:
            keys, items = zip(*node, strict=True)
            hints = [hint] * len(keys) if hint.startswith(CERTAIN) else _field_hints(keys, items, hint)
            for (key, item), own in zip(reversed(node), reversed(hints), strict=True):
                kind = marks and marks(key)
                key_hint = hint if hint in _KEYED_BY_ID and layouts.is_id(key) else ""
                pending += (item, CERTAIN + kind if kind else own, key), (key, key_hint, None)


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
            inherited = context if type(context) is str else ""
            hints, depends_on_values, keys_are_words = layout_of(keys, inherited)
            if depends_on_values:
                hints = _hints_given_values(keys, items, inherited)
            if not keys_are_words:
                rest += keys
                if inherited in _KEYED_BY_ID:
                    hinted += [(key, inherited) for key in keys if layouts.is_id(key)]
        for item, hint in zip(items, hints):  # noqa: B905
            if type(item) is str:
                if hint in _IMPERSONAL or type(hint) is not str:
                    rest.append(item)
                else:
                    hinted.append((item, hint))
            elif type(item) is not int and item and item is not True:
                pending.append((item, hint))
    return hinted, rest


def _item_hints(items: list[Plain], context: Context) -> Sequence[Context]:
    """Return the hint for each item of a list, which may be a table, a row or a labelled pair."""
    first = items[0] if items else None
    if isinstance(context, tuple):
        is_row = len(items) == len(context) and not isinstance(first, list)
        return context if is_row else [context] * len(items)
    if not context and len(items) == 2 and (label := _label_hint(first)) and not _label_hint(items[1]):
        return "", label  # It is a pair, such as an HTTP header.
    if isinstance(first, list) and not context.startswith(CERTAIN):
        columns = _columns(first)
        if columns and (len(columns) > 2 or all(columns)):
            return [("",) * len(columns), *[columns] * (len(items) - 1)]
    return [context] * len(items)


def _field_hints(keys: tuple[str, ...], items: Sequence[Plain], inherited: str) -> Sequence[Context]:
    layout = layout_of(keys, inherited)
    return _hints_given_values(keys, items, inherited) if layout.depends_on_values else layout.hints


def _hints_given_values(keys: tuple[str, ...], items: Sequence[Plain], inherited: str) -> list[Context]:
    """Return the hints for a mapping in which a type, a label or a row of headings describes a value."""
    fields = [(layouts.compact(key), item) for key, item in zip(keys, items, strict=True)]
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
    columns = next(filter(None, (_columns(item) for name, item in fields if name in layouts.HEADER_KEYS)), ())
    for index, (name, item) in enumerate(fields):
        if label_index is not None and name in layouts.NAMED_KEYS:
            hints[index], hints[label_index] = labels[label_index], ""
        elif columns and isinstance(item, list) and item and isinstance(item[0], list):
            hints[index] = columns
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
