"""Find values in structures inside other text: JSON, reprs and JavaScript objects, even if cut short."""

from collections.abc import Iterator

from hibernate.redact.field_values import kind_of
from hibernate.redact.fields import leaves
from hibernate.redact.lazy_patterns import lazy_ascii
from hibernate.redact.spans import Span
from hibernate.redact.trees import MAX_DEPTH, TYPE_KEY, Plain

MAX_PIECES = 100_000  # This bounds the memory for one structure. What follows is read as a new one.

_OPENING = lazy_ascii(r"""\{\s*+["']?\w[\w .@-]{0,80}+["']?\s*+:|\b[A-Z]\w*+\(\s*+\w++=|\[[(\[]["']""")
_PIECE = lazy_ascii(
    r"""(?:[bu]?"(?P<double>[^"\n\0]{0,2000}+)"|[bu]?'(?P<single>[^'\n\0]{0,2000}+)'|"""
    r"(?:datetime\.)?date(?:time)?\((?P<date>[\d, ]{8,40}+)\)|(?P<number>\d[\d.]*+)(?![\w:-])|"
    r"(?P<word>[\w.]++)(?P<call>\()?)(?P<is_key>\s*+(?:=>|[:=](?!=)))?|"
    r"(?P<open>[\[{(])|(?P<close>[\]})])|(?P<comma>,)|(?P<end>\0)"
)


class _Written(str):
    """A value with its offset in the text."""

    start: int


class _Container:
    """A list, mapping or call whose closing bracket has not been read yet."""

    def __init__(self, type_name: str = "") -> None:
        self.fields: list[tuple[str, Plain]] = [(TYPE_KEY, type_name)] if type_name else []
        self.items: list[Plain] = []
        self.key: str | None = None

    def add(self, value: Plain) -> None:
        if self.key is None:
            self.items.append(value)
        else:
            self.fields.append((self.key, value))
        self.key = None

    def closed(self) -> Plain:
        if not self.fields:
            return self.items
        return [tuple(self.fields), self.items] if self.items else tuple(self.fields)


def find(text: str, view: str) -> Iterator[Span]:
    position = 0
    while opening := _OPENING.search(view, position):
        tree, position = _read(text, view, opening.start())
        for leaf, hint in leaves(tree):
            if hint and isinstance(leaf, _Written) and (kind := kind_of(leaf, hint)):
                yield Span(leaf.start, leaf.start + len(leaf), kind)


def _read(text: str, view: str, start: int) -> tuple[Plain, int]:
    """Return the structure at `start`, or None if it holds no value, and where it ends.

    Pieces that make no sense are skipped.
    """
    stack, end, has_value = [_Container()], len(view), False
    for count, piece in enumerate(_PIECE.finditer(view, start)):
        top = stack[-1]
        last = piece.lastgroup
        if last == "open":
            stack.append(_Container())
        elif last == "comma":
            top.key = None
        elif last == "close":
            stack.pop()
            stack[-1].add(top.closed())
        elif piece["call"]:
            stack.append(_Container(piece["word"] if piece["word"][0].isupper() else ""))
        elif last != "end":
            for group in ("double", "single", "date", "number", "word"):
                if piece[group] is not None:
                    break
            value = _Written(text[piece.start(group) : piece.end(group)])
            value.start = piece.start(group)
            if last == "is_key":
                top.key = value
            elif group == "word":
                top.add(None)  # A bare word is a variable, not its value.
            else:
                top.add(value)
                has_value = True
        if not 1 < len(stack) <= MAX_DEPTH or last == "end" or count > MAX_PIECES:
            end = piece.end()
            break
    if not has_value:
        return None, end
    while len(stack) > 1:
        top = stack.pop()
        stack[-1].add(top.closed())
    return stack[0].closed(), end
