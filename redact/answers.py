"""Use a question to find the personal value in its answer: "What is your zip code?", then "98187"."""

import re
from collections.abc import Iterator

from hibernate.redact.detection import detect
from hibernate.redact.field_names import MEASURE, hint_of
from hibernate.redact.field_values import kind_of
from hibernate.redact.fields import Marks, leaves
from hibernate.redact.plain import Plain, field_of_each_leaf
from hibernate.redact.spans import Span

ASKED = "?"  # A hint that begins with this holds the question which the text answers.

_QUESTION_CHARACTERS, _ANSWER_CHARACTERS = 160, 200
_MESSAGE_FIELDS = frozenset(("content", "text", "message", "body", "parts", "question", "answer", "reply"))
_WORD = re.compile(r"[A-Za-z]+")
_LONE_CODE = re.compile(r"\s*+(?![^\W\d]++[.!?]*+\s*+$)(\S{3,})\s*+")


def leaves_with_questions(tree: Plain, marks: Marks) -> list[tuple[Plain, str]]:
    """Return what `leaves` yields, with the preceding question as the hint of each likely answer.

    An answer is a short text that fits no other hint, in the same field as the question or a similar one.
    """
    found = list(leaves(tree, "", marks))
    if not any(type(leaf) is str and _asks(leaf) for leaf, _ in found):
        return found
    questions: dict[str, str] = {}
    for index, (name, (leaf, hint)) in enumerate(zip(field_of_each_leaf(tree, ""), found, strict=True)):
        if name is not None and type(leaf) is str:
            field = "" if name in _MESSAGE_FIELDS else name
            if (question := questions.pop(field, "")) and _may_be_answer(leaf, hint):
                found[index] = leaf, ASKED + question
            if _asks(leaf):
                questions[field] = leaf[-_QUESTION_CHARACTERS:].strip()
    return found


def _may_be_answer(text: str, hint: str) -> bool:
    return len(text) <= _ANSWER_CHARACTERS and hint != MEASURE and not kind_of(text, hint)


def _asks(text: str) -> bool:
    """Tell whether the end of a text has a question, or a request that says "please"."""
    return len(text) > 8 and ("?" in (end := text[-_QUESTION_CHARACTERS:]) or "lease " in end)


def find_in_answer(question: str, answer: str) -> Iterator[Span]:
    """Yield the personal values in an answer, reading it as if it went on from the question."""
    offset = len(question) + 1
    for start, end, kind in detect(f"{question} {answer}"):
        if start >= offset:
            yield Span(start - offset, end - offset, kind)
    # A password or a CVV has no shape that detection could find after a cue.
    if code := _LONE_CODE.fullmatch(answer):
        words = _WORD.findall(question)
        for hint in (hint_of(" ".join(words[max(end - 2, 0) : end])) for end in range(len(words), 0, -1)):
            if hint in ("SECRET", "CVV") and (kind := kind_of(code[1], hint)):
                yield Span(*code.span(1), kind)
                return
