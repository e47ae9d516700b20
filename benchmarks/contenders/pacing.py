"""What every contender shares: its job, the data that its steps return, and the stopwatch."""

import functools
import json
import random
import re
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.contender import BLOCK_STEPS, Job

MESSAGE_CHARACTERS = 2000
ARTIFACT_BYTES = 1_600_000


JOB = Job(**json.loads(sys.argv[1]))


@functools.cache
def _words() -> list[str]:
    return re.findall(r"[A-Za-z]+[,.]?", " ".join(text for _, text in sorted(topics.items())))


def _message(number: int) -> dict[str, str]:
    """Make a message of words drawn from Python's manual, so that no phrase repeats, with an email in it."""
    words = random.Random(number).choices(_words(), k=MESSAGE_CHARACTERS // 3)
    text = f"Ticket {number} from customer{number % 50}@example.com. {' '.join(words)}"
    return {"role": "assistant" if number % 2 else "user", "content": text[:MESSAGE_CHARACTERS]}


class Pacer:
    """The contender's side of the pacing. It reads which step to stop at, and prints each step's time."""

    def __init__(self) -> None:
        self._noise = random.Random(0).randbytes(2 * ARTIFACT_BYTES)
        self._ready: dict[int, dict[str, str]] = {}
        self._seconds: list[float] = []
        self._since = time.perf_counter()
        self._until: int | None = None
        _words()

    def item(self, number: int) -> dict[str, str] | bytes:
        """Return what the step with this number returns."""
        if JOB.work == "artifacts":
            return self._noise[number * 997 : number * 997 + ARTIFACT_BYTES]
        return self._ready.pop(number, None) or _message(number)

    def is_timing(self, steps: int) -> bool:
        """Tell whether this step is near enough to the next stop to be timed."""
        return self._until is None or self._until - steps < BLOCK_STEPS

    def start_stopwatch(self) -> None:
        self._since = time.perf_counter()

    def after(self, steps: int) -> bool:
        """Note that this many steps are safely saved. Return False if the agent is now to go to sleep."""
        self._seconds.append(time.perf_counter() - self._since)
        if self._until is None or steps >= self._until:
            self.report(self._seconds)
            self._seconds, self._until = [], int(sys.stdin.readline() or 0)
            if JOB.work != "artifacts":
                self._ready = {number: _message(number) for number in range(steps, self._until)}
        self.start_stopwatch()
        return self._until > 0

    def report(self, seconds: list[float]) -> None:
        (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        print("report", json.dumps({"seconds": seconds, "peak_mb": int(peak) * 1024 / 1e6}), flush=True)


PACER = Pacer()
