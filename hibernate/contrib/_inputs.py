"""Tell whether a run that begins on waking is the one in the journal, though its times and ids are new."""

import inspect
import sys
import traceback
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from typing import NamedTuple

from hibernate.contrib import _texts
from hibernate.contrib._texts import texts
from hibernate.runtime.branches import Branches, frames_of, framework_modules
from hibernate.runtime.privacy import without_dropped
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.snapshot.sentinels import find_home

_DIGEST_BYTES = 8
_LONGEST_NAME = 200


class Trace(NamedTuple):
    """What the journal keeps of some text. The record does not show bytes, so no one can test a guess."""

    whole: bytes
    subjects: bytes  # A digest of each id and date that the run may be about.
    words: bytes

    @classmethod
    def of(cls, known: Sequence[str], loose: Sequence[str], now_ms: int | None = None) -> "Trace":
        """Only times and ids can differ in `known`. Those close to `now_ms` are taken to be the clock's."""
        loose = [without_dropped(text) for text in loose]  # A short word's digest would give it away.
        both = [*known, *loose]
        subjects = {one for one in _texts.ids_and_dates(both) if not (now_ms and _is_near(one, now_ms))}
        whole = bytes.fromhex(fingerprint(_texts.without_seconds(both), {}))
        return cls(whole, b"".join(_digests(subjects)), b"".join(_digests(_texts.words(loose))))

    def beyond(self, other: "Trace") -> set[bytes]:
        """The subjects and words that it has more often."""
        return set(self.counts() - other.counts())

    def counts(self) -> Counter[bytes]:
        return Counter(_split(self.subjects + self.words))


@dataclass
class Inputs:
    given: object  # The prompt, the history, and whatever else names the run.
    context: object
    agent: object
    instructions: Sequence[object]  # The agent's own: texts and functions.
    functions: Sequence[object]  # Of its tools.
    for_this_run: Sequence[object] = ()  # More instructions.
    hints: object = None  # What may say what the run is about, or may be random.
    known: list[str] = field(init=False)
    loose: list[str] = field(init=False)
    key: object = field(init=False)

    def __post_init__(self) -> None:
        # A module's agent is the same for every run, and a deploy may change it.
        is_shared = find_home(self.agent) is not None
        told = [*self.for_this_run, *(() if is_shared else self.instructions)]
        closed = _texts.closed_over([*told, *(() if is_shared else self.functions)])
        names = [one for one in closed if isinstance(one, str | uuid.UUID)]  # The rest may be counters.
        asked = texts([self.given, [one for one in told if not callable(one)], names])
        held = texts(self.context)
        # A tool reads the context unseen, so an id in it may be what an effect is about.
        self.key = _texts.steady(asked), _texts.without_times(held)
        self.known, self.loose = [*asked, *held], texts([closed, self.hints])


def subjects_in(arguments: object) -> set[bytes]:
    return set(_digests(_texts.ids_and_dates(texts(arguments))))


def lost_subjects(before: Trace, now: Trace) -> set[bytes]:
    return set(_split(before.subjects)).difference(_split(now.subjects))


def is_about_another(before: Trace, now: Trace, branches: Branches) -> bool:
    """Whether one value in the agent's variables has given way to another, as in a loop in another order."""
    lost, gained = before.beyond(now), now.beyond(before)
    if not (lost and gained):
        return False
    short = {text for text in texts(_variables(branches)) if len(text) <= _LONGEST_NAME}
    values = [set(_digests(_texts.ids_and_dates([text]) or _texts.words([text]))) for text in short]
    return all(
        any(value & changed and value <= present for value in values)
        for changed, present in ((lost, set(before.counts())), (gained, set(now.counts())))
    )


def _variables(branches: Branches) -> list[object]:
    """Of the user's coroutines, with what their loops have yet to come to."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    frames += [frame for task in branches.others() for frame in frames_of(task)]
    libraries = ("hibernate.", "asyncio.", *framework_modules)
    return [
        value.__reduce__()[1] if _is_builtin_iterator(value) else value
        for frame in frames
        if frame.f_code.co_flags & inspect.CO_COROUTINE
        and not str(frame.f_globals.get("__name__")).startswith(libraries)
        for value in frame.f_locals.values()
    ]


def _is_builtin_iterator(value: object) -> bool:
    return isinstance(value, tuple(type(iter(kind())) for kind in (set, list, tuple, dict)))


def _is_near(subject: str, now_ms: int) -> bool:
    """Today, in any zone."""
    now = datetime.fromtimestamp(now_ms / 1000, UTC)
    if subject[:10].isdigit() and len(subject.partition(".")[0]) in (10, 13):
        return abs(int(subject[:10]) - now.timestamp()) < 3600
    return any(
        subject in (f"{day:%Y%m%d}", f"{day:%Y%d%m}") for day in (now + timedelta(n) for n in (-1, 0, 1))
    )


def _digests(found: Iterable[str]) -> list[bytes]:
    return [blake2b(one.encode(errors="replace"), digest_size=_DIGEST_BYTES).digest() for one in found]


def _split(digests: bytes) -> list[bytes]:
    return [digests[at : at + _DIGEST_BYTES] for at in range(0, len(digests), _DIGEST_BYTES)]
