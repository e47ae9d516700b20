"""Use a question to find the personal value in its answer: "What is your zip code?", then "98187"."""

import re
from collections.abc import Iterator

from hibernate.redact.characters import as_ascii
from hibernate.redact.detection import detect
from hibernate.redact.field_names import MEASURE, hint_of
from hibernate.redact.field_values import kind_of
from hibernate.redact.fields import UNCOVERED, uncovered_hint
from hibernate.redact.spans import Span
from hibernate.redact.words import class_of

ASKED = "?"  # A hint that begins with this holds the question which the text answers.

_QUESTION_CHARACTERS, _ANSWER_CHARACTERS = 160, 200
_BARE_CHARACTERS, _BARE_WORDS, _FEWEST_DIGITS = 80, 5, 3
_MESSAGE_FIELDS = frozenset(("content", "text", "message", "body", "parts", "question", "answer", "reply"))
_WORD = re.compile(r"[A-Za-z]+")
_NAME_LIKE = re.compile(r"[A-Za-z][A-Za-z\s.,'!-]*")
_NUMBERS_ONLY = "#"  # After one answer, more numbers may follow, as they do in a row.
_ASSENT = frozenset(("ok", "okay", "yes", "no"))
_LONE_CODE = re.compile(r"\s*+(?![^\W\d]++[.!?]*+\s*+$)(\S{3,})\s*+")


def with_question(text: str, hint: str, field: str, questions: dict[str, str]) -> str:
    """Return a text's hint, which is the preceding question if the text is likely to answer it.

    An answer is a short text that fits no other hint, in the same field as the question or a similar one.
    `questions` has those that are open, by field, and is brought up to date.
    """
    if questions:
        question = questions.pop("" if field in _MESSAGE_FIELDS else field, "")
        if question and _may_be_answer(text, hint):
            hint = ASKED + question
        hint = after_uncovered(text, hint, field, questions)
    if _asks(text):
        questions["" if field in _MESSAGE_FIELDS else field] = _last_words(text)
    return hint


def _last_words(text: str) -> str:
    end = text[-_QUESTION_CHARACTERS:]
    return (end.split(None, 1)[-1] if len(end) < len(text) else end).strip()


def note_uncovered(language: str, field: str, questions: dict[str, str]) -> None:
    """Note that a text is in a language which is not covered, and so may have asked for anything."""
    questions[_place_of_uncovered(field)] = language


def after_uncovered(text: str, hint: str, field: str, questions: dict[str, str]) -> str:
    """Return the hint that withholds a bare answer to a text which is not covered, or else `hint`."""
    language = questions.pop(_place_of_uncovered(field), "")
    is_wanted = not (language.startswith(_NUMBERS_ONLY) and _WORD.search(text))
    if not (language and is_wanted and hint != MEASURE and _is_bare(text)):
        return hint
    language = language.removeprefix(_NUMBERS_ONLY)
    note_uncovered(_NUMBERS_ONLY + language, field, questions)
    return uncovered_hint(language, hint)


def _place_of_uncovered(field: str) -> str:
    return "\0" + ("content" if field in _MESSAGE_FIELDS else field)


def _is_bare(text: str) -> bool:
    """Tell whether a text may be little more than a number or a name."""
    if len(text) > _BARE_CHARACTERS or len(words := _WORD.findall(view := as_ascii(text))) > _BARE_WORDS:
        return False
    if sum(map(str.isdigit, view)) >= _FEWEST_DIGITS:
        return True
    is_unusual = any(class_of(word) != "w" and word.lower() not in _ASSENT for word in words)
    return is_unusual and bool(_NAME_LIKE.fullmatch(view.strip()))


def _may_be_answer(text: str, hint: str) -> bool:
    if len(text) > _ANSWER_CHARACTERS or hint == MEASURE or hint.startswith(UNCOVERED):
        return False
    return not kind_of(text, hint)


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
