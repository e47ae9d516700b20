"""What a generator's rewritten code awaits, and the helpers that stand for `yield from` and the like."""

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple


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
            if isinstance(error, GeneratorExit) and hasattr(inner, "close"):
                inner.close()
            if isinstance(error, GeneratorExit) or not hasattr(inner, "throw"):
                raise
            thrown = error


def generate(items: Iterator[Any], step: Callable[[Any], list[Any]]) -> Iterator[Any]:
    """Do what a generator expression does. `step` gives an item's value, in a list that may be empty."""
    for item in items:
        if values := step(item):
            yield values.pop()
