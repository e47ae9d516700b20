"""A contender's client process. Takes commands on stdin and answers on stdout, a line of JSON each."""

import importlib
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

_POLL_SECONDS = 0.01
_PATIENCE_SECONDS = 300


class Client(Protocol):
    """What each contender's module has for starting and signalling agents, which are known by number."""

    senders: int  # How many threads suit it.

    def start(self, number: int, *args: Any) -> None: ...
    def send(self, number: int, *args: Any) -> None: ...
    def is_at_rest(self, number: int) -> bool:
        """Tell whether an agent is durably asleep, or has ended. It has taken its last signal."""


class Commands:
    """The commands that the benchmark can send to this process."""

    def __init__(self, client: Client) -> None:
        self._client, self._threads = client, ThreadPoolExecutor(client.senders)

    def start(self, numbers: list[int], *args: Any) -> None:
        list(self._threads.map(lambda number: self._client.start(number, *args), numbers))

    def send(self, numbers: list[int], *args: Any) -> float:
        """Signal each agent, and return the time just before the first send."""
        began = time.monotonic()
        if len(numbers) == 1:
            self._client.send(numbers[0], *args)
        else:
            list(self._threads.map(lambda number: self._client.send(number, *args), numbers))
        return began

    def send_bulk(self, numbers: list[int]) -> float:
        """Do what `send` does in one call, for a client that has a `send_bulk`."""
        began = time.monotonic()
        self._client.send_bulk(numbers)
        return began

    def ask(self, number: int) -> float:
        """Return the seconds from a request to its reply, for a client that has an `ask`."""
        began = time.monotonic()
        self._client.ask(number)
        return time.monotonic() - began

    def rest(self, numbers: list[int]) -> float:
        """Wait until all are at rest. Return when the last that had to be waited for was seen at rest.

        Looking at every agent takes time that is not the contender's, so name the likely stragglers first.
        """
        seen = 0.0
        for number in numbers:
            give_up, has_waited = time.monotonic() + _PATIENCE_SECONDS, False
            while not self._client.is_at_rest(number):
                if time.monotonic() > give_up:
                    raise TimeoutError(f"Agent {number} does not come to rest.")
                has_waited = True
                time.sleep(_POLL_SECONDS)
            if has_waited or not seen:
                seen = time.monotonic()
        return seen


def main() -> None:
    commands = Commands(importlib.import_module(sys.argv[1]).Client())
    for line in sys.stdin:
        name, *args = json.loads(line)
        print(json.dumps(getattr(commands, name)(*args)), flush=True)


if __name__ == "__main__":
    main()
