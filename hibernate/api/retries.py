"""Say how often a tool is tried, after which errors, and how long to wait in between."""

import random
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

from hibernate.api.boundaries import Duration, to_seconds
from hibernate.api.error_classification import errors_behind, seconds_asked_for
from hibernate.errors import BadArgument, HibernateError
from hibernate.timing.backoff import Backoff

ErrorTypes = type[Exception] | Sequence[type[Exception]]

_DAY_SECONDS = 86400
_random = random.Random()  # Apart from the shared one, which an agent may have seeded.


class RetryAfter(HibernateError):
    """A tool raises this to say that it did nothing, and how long to wait before its next attempt."""

    def __init__(self, delay: Duration) -> None:
        super().__init__(seconds := to_seconds(delay, "The delay of RetryAfter"))
        self.seconds = seconds

    def __str__(self) -> str:
        return f"The tool asked to be tried again in {self.seconds:g} s."


@dataclass(frozen=True)
class Retry:
    """A tool's `retries=`. `attempts` counts the first, and `on` is exception classes or a test of an error.

    Pauses grow by `factor` from `delay` to `max_delay`. Each is shortened by a random share, up to `jitter`.
    """

    attempts: int
    _: KW_ONLY
    on: ErrorTypes | Callable[[Exception], object] = Exception
    delay: Duration = 0.2
    max_delay: Duration | None = None  # 30 s, or `delay` if that is longer.
    factor: float = 2
    jitter: float = 0.25

    def __post_init__(self) -> None:
        if type(self.attempts) is not int or self.attempts < 1:
            raise BadArgument(
                f"Retry's attempts must be a whole number from 1 up, not {self.attempts!r:.80}."
            )
        if isinstance(self.on, type) or not callable(self.on):
            object.__setattr__(self, "on", check_error_types(self.on, "on="))
        for name, least, most in (("factor", 1, 10), ("jitter", 0, 1)):
            if type(value := getattr(self, name)) not in (int, float) or not least <= value <= most:
                raise BadArgument(f"{name}= must be a number from {least} to {most}, not {value!r:.80}.")
        if (backoff := self._backoff()).first > backoff.longest:
            raise BadArgument(f"delay={self.delay!r} is longer than max_delay={self.max_delay!r}.")

    def seconds_to_wait(self, error: Exception, failures: int) -> float | None:
        """Return the pause after a call's latest failure, or None if it is not to be tried again."""
        if failures >= self.attempts:
            return None
        if named := next((one for one in errors_behind(error) if isinstance(one, RetryAfter)), None):
            return named.seconds
        if not (isinstance(error, self.on) if isinstance(self.on, tuple) else self.on(error)):  # type: ignore[operator]
            return None
        backoff, asked = self._backoff(), seconds_asked_for(error)
        # Some providers put a Unix time in the header, which would be a wait of decades.
        if asked > max(backoff.longest, _DAY_SECONDS):
            return None
        return max(backoff.pause(max(failures - 1, 0)) * _random.uniform(1 - self.jitter, 1), asked)

    def _backoff(self) -> Backoff:
        first = to_seconds(self.delay, "delay=")
        longest = max(first, 30) if self.max_delay is None else to_seconds(self.max_delay, "max_delay=")
        return Backoff(first, longest, self.factor)


def check_retries(retries: int | Retry) -> int | Retry:
    if not (isinstance(retries, Retry) or (isinstance(retries, int) and retries >= 0)):
        raise BadArgument(f"retries= must be a whole number, 0 or more, or a Retry, not {retries!r:.80}.")
    return retries


def as_policy(retries: int | Retry) -> Retry:
    return retries if isinstance(retries, Retry) else Retry(retries + 1)


def check_error_types(given: ErrorTypes, what: str) -> tuple[type[Exception], ...]:
    kinds = tuple(given) if isinstance(given, list | tuple | set) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise BadArgument(f"{what} must be an exception class or a tuple of them, not {given!r:.80}.")
    return kinds
