"""Time one run over some texts. This imports only hibernate, so it can run on another checkout's."""

import pickle
import signal
import sys
import time
from collections.abc import Callable

from hibernate.redact import detect
from hibernate.redact.redactor import Redactor

Way = Callable[[list[str]], object]

WAYS: dict[str, Way] = {
    "detect": lambda texts: [detect(text) for text in texts],
    "record": lambda texts: Redactor().record(texts),
}
_MOST_SECONDS = 300


def _time_one_run() -> None:
    way, groups, warm_up = pickle.load(sys.stdin.buffer)
    signal.alarm(_MOST_SECONDS)  # On Linux, a limit on CPU time would make the CPU clock coarse.
    WAYS[way](warm_up)
    started = time.process_time()
    for texts in groups:
        WAYS[way](texts)
    print(time.process_time() - started)


if __name__ == "__main__":
    _time_one_run()
