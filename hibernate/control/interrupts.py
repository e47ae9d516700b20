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
    """What a signal gave. A replay can tell it from the bare value that format 1 saved."""

    by_id: dict[str, Any]


class Judgement(NamedTuple):
    answers: dict[str, Any]
    refusal: str | None  # Of the signal, or of a part of it.


@dataclass
class OpenInterrupts:
    values: Mapping[str, Any]  # By id.
    takes_bare_answer: bool
    gives_ids: bool  # A wait gives `Answers`. Otherwise it gives the one interrupt's answer.

    def judge(self, value: object) -> Judgement:
        """A dict with an id in it is never a bare answer: being true, it would pass for a yes."""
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
        return Answers(answers) if self.gives_ids else next(iter(answers.values()))


open_interrupts: ContextVar[OpenInterrupts | None] = ContextVar("hibernate_interrupts", default=None)


@contextlib.contextmanager
def answering(interrupts: OpenInterrupts) -> Iterator[None]:
    """In the block, a wait for a signal lists these interrupts, and takes only answers to them."""
    token = open_interrupts.set(interrupts)
    try:
        yield
    finally:
        open_interrupts.reset(token)
