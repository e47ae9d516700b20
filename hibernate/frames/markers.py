"""What a generator's rewritten code awaits, and the helpers that stand for `yield from` and the like."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn


class Yield:
    """What a generator's frame awaits in place of a `yield`."""

    def __init__(self, value: object) -> None:
        self._value = value

    def take(self) -> Any:
        value, self._value = self._value, None
        return value

    def __await__(self) -> Generator["Yield", Any, Any]:
        return (yield self)


class Thrown(NamedTuple):
    """An exception to raise at a `yield`. It is sent, since a coroutine mistakes a thrown `StopIteration`."""

    error: BaseException
    outside: BaseException | None = None  # What the code that throws it is handling.

    def throw(self) -> NoReturn:
        """Raise it. Unlike `raise`, a throw chains it only to what the generator itself is handling."""
        context, is_chained = self.error.__context__, sys.exception() is not self.outside
        try:
            raise self.error
        finally:
            if not is_chained:
                self.error.__context__ = context


async def yield_from(source: Iterable[Any]) -> Any:
    """Do what `yield from` does. This is adopted like a user's helper."""
    inner: Any = iter(source)
    del source
    sent, thrown = None, None
    while True:
        try:
            if thrown is not None:
                marker = Yield(inner.throw(thrown))
            else:
                marker = Yield(next(inner) if sent is None else inner.send(sent))
        except StopIteration as stop:
            return stop.value
        sent = thrown = None
        try:
            sent = await marker
        except BaseException as error:
            thrown = error  # Calling the inner one from here would chain its errors to this.
        if isinstance(thrown, GeneratorExit) and hasattr(inner, "close"):
            inner.close()
        if isinstance(thrown, GeneratorExit) or (thrown is not None and not hasattr(inner, "throw")):
            if isinstance(thrown, StopIteration) and sys.version_info >= (3, 12):
                return thrown.value  # Python takes it for the end of the inner one.
            return Thrown(thrown, sys.exception())  # The caller's frame raises it.


def generate(items: Iterator[Any], step: Callable[[Any], list[Any]]) -> Iterator[Any]:
    """Do what a generator expression does. `step` gives an item's value, in a list that may be empty."""
    for item in items:
        if values := step(item):
            yield values.pop()
