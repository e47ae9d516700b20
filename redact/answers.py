"""Use a question to find the personal value in its answer: "What is your zip code?", then "98187"."""

import re
from collections.abc import Iterator

from hibernate.redact.detection import detect
from hibernate.redact.field_names import MEASURE, hint_of
from hibernate.redact.field_values import kind_of
from hibernate.redact.spans import Span

ASKED = "?"  # A hint that begins with this holds the question which the text answers.

_QUESTION_CHARACTERS, _ANSWER_CHARACTERS = 160, 200
_MESSAGE_FIELDS = frozenset(("content", "text", "message", "body", "parts", "question", "answer", "reply"))
_WORD = re.compile(r"[A-Za-z]+")
_LONE_CODE = re.compile(r"\s*+(?![^\W\d]++[.!?]*+\s*+$)(\S{3,})\s*+")


def with_question(text: str, hint: str, field: str, questions: dict[str, str]) -> str:
    """Return a text's hint, which is the preceding question if the text is likely to answer it.

    An answer is a short text that fits no other hint, in the same field as the question or a similar one.
    `questions` has those that are open, by field, and is brought up to date.
    """
    field = "" if field in _MESSAGE_FIELDS else field
    if (question := questions.pop(field, "")) and _may_be_answer(text, hint):
        hint = ASKED + question
    if _asks(text):
        questions[field] = text[-_QUESTION_CHARACTERS:].strip()
    return hint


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
