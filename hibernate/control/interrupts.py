"""Give an answer only to the interrupt that it is meant for."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

_ID = re.compile(r"\s*[0-9a-fA-F]{32}\s*")
_MOST_IDS_SHOWN = 3


@dataclass
class Answers:
    """The answers that a signal gave.

    A replay can tell this class from the bare value that format 1 saved.
    """

    by_id: dict[str, Any]


class Judgement(NamedTuple):
    """The answers that were accepted from a signal, by the ids of their interrupts."""

    answers: dict[str, Any]
    refusal: str | None  # Why the signal, or a part of it, was refused.


@dataclass
class OpenInterrupts:
    """The interrupts that a wait is for."""

    values: Mapping[str, Any]  # By id.
    takes_bare_answer: bool
    gives_ids: bool  # If true, the wait returns `Answers`. Otherwise it returns the one interrupt's answer.

    def judge(self, value: object) -> Judgement:
        """Sort a signal's value into the answers that are accepted, and the reason for refusing the rest.

        A dict with an id among its keys is never a bare answer, since it is truthy and would pass for a yes.
        """
        keys = list(value) if isinstance(value, Mapping) else []
        if not any(isinstance(key, str) and _ID.fullmatch(key) for key in keys):
            if self.takes_bare_answer:
                return Judgement(dict.fromkeys(self.values, value), None)
            return Judgement(
                {}, "An answer was refused, because several interrupts were open. Send {id: answer}."
            )
        assert isinstance(value, Mapping)
        if not all(isinstance(key, str) and _ID.fullmatch(key) for key in keys):
            return Judgement({}, "An answer was refused, because only some of its keys are interrupts' ids.")
        others = [key.strip() for key in keys if key not in self.values]
        shown = " or ".join(others[:_MOST_IDS_SHOWN])
        refusal = f"An answer was refused, because no open interrupt has the id {shown}."
        return Judgement({id: value[id] for id in self.values if id in value}, refusal if others else None)

    def result(self, answers: dict[str, Any]) -> Any:
        """Return what the wait returns for these answers."""
        return Answers(answers) if self.gives_ids else next(iter(answers.values()))


open_interrupts: ContextVar[OpenInterrupts | None] = ContextVar("hibernate_interrupts", default=None)


@contextlib.contextmanager
def answering(interrupts: OpenInterrupts) -> Iterator[None]:
    """Make a wait for a signal in this block list these interrupts, and accept only answers to them."""
    token = open_interrupts.set(interrupts)
    try:
        yield
    finally:
        open_interrupts.reset(token)
