"""In a conversation, one message says what the next one is: "What is your zip code?", then "98187"."""

import re
from collections.abc import Iterator

from hibernate.redact.detection import detect
from hibernate.redact.fields import MEASURE, Marks, hint_of, kind_of, leaves
from hibernate.redact.plain import Plain, field_of_each_leaf
from hibernate.redact.spans import Span

ASKED = "?"  # A hint that begins so is the question which the text answers.

_QUESTION_CHARACTERS, _ANSWER_CHARACTERS = 160, 200
_SAID = frozenset(("content", "text", "message", "body", "parts", "question", "answer", "reply"))
_WORD = re.compile(r"[A-Za-z]+")
_LONE_CODE = re.compile(r"\s*+(?![^\W\d]++[.!?]*+\s*+$)(\S{3,})\s*+")


def leaves_with_questions(tree: Plain, marks: Marks) -> list[tuple[Plain, str]]:
    """As `leaves`, but a short text that no hint fits gets the question before it, from a like field."""
    found = list(leaves(tree, "", marks))
    if not any(type(leaf) is str and _asks(leaf) for leaf, _ in found):
        return found
    questions: dict[str, str] = {}
    for index, (name, (leaf, hint)) in enumerate(zip(field_of_each_leaf(tree, ""), found, strict=True)):
        if name is not None and type(leaf) is str:
            field = "" if name in _SAID else name
            if (question := questions.pop(field, "")) and _is_open(leaf, hint):
                found[index] = leaf, ASKED + question
            if _asks(leaf):
                questions[field] = leaf[-_QUESTION_CHARACTERS:].strip()
    return found


def _is_open(text: str, hint: str) -> bool:
    return len(text) <= _ANSWER_CHARACTERS and hint != MEASURE and not kind_of(text, hint)


def _asks(text: str) -> bool:
    return len(text) > 8 and ("?" in (end := text[-_QUESTION_CHARACTERS:]) or "lease " in end)


def find_in_answer(question: str, answer: str) -> Iterator[Span]:
    offset = len(question) + 1
    for start, end, kind in detect(f"{question} {answer}"):
        if start >= offset:
            yield Span(start - offset, end - offset, kind)
    # These two have no shape that a cue could lead to.
    if code := _LONE_CODE.fullmatch(answer):
        words = _WORD.findall(question)
        for hint in (hint_of(" ".join(words[max(end - 2, 0) : end])) for end in range(len(words), 0, -1)):
            if hint in ("SECRET", "CVV") and (kind := kind_of(code[1], hint)):
                yield Span(*code.span(1), kind)
                return
