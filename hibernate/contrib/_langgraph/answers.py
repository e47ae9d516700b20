"""Wait for the answers to a graph's interrupts."""

import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from hibernate.api.boundaries import receive
from hibernate.control.interrupts import Answers, OpenInterrupts, answering
from hibernate.errors import SignalTimeout

SIGNAL = "resume"


async def ask_in_turn(questions: Mapping[str, Any], ask: Callable[[Any], Awaitable[Any]]) -> dict[str, Any]:
    """Ask for each interrupt's answer in turn, and return them by id. Only the one being asked is open."""
    answers = {}
    for id, value in questions.items():
        with answering(OpenInterrupts({id: value}, takes_bare_answer=True, gives_ids=False)):
            answers[id] = await ask(value)
    return answers


async def receive_answers(questions: Mapping[str, Any]) -> dict[str, Any]:
    """Wait for a signal that answers at least one of the interrupts, and return the answers by id."""
    is_alone, of_format_1 = len(questions) == 1, []
    with answering(OpenInterrupts(questions, takes_bare_answer=is_alone, gives_ids=True)):
        while not isinstance(received := await receive(SIGNAL), Answers):
            # Format 1 took bare answers in turn. They stand only if the graph went on with them.
            of_format_1.append(received)
            if len(of_format_1) == len(questions):
                return dict(zip(questions, of_format_1, strict=True))
    answers = dict(received.by_id)
    # The signals behind it were also sent while several were open, so none of them may be bare.
    with contextlib.suppress(SignalTimeout):
        while not is_alone:
            left = {id: value for id, value in questions.items() if id not in answers}
            with answering(OpenInterrupts(left, takes_bare_answer=False, gives_ids=True)):
                answers |= (await receive(SIGNAL, timeout=0)).by_id
    return answers
