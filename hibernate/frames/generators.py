"""Generators and async generators that can be saved. Each drives a frame whose yields are awaits."""

import contextlib
import sys
from collections.abc import Callable
from types import AsyncGeneratorType, GeneratorType
from typing import Any, Literal, NoReturn, Self

from hibernate.frames.frame import Frame, Relay, Stack
from hibernate.frames.markers import Thrown, Yield

Mode = Literal["send", "throw", "close"]


class BaseGenerator:
    """What the two kinds of generator share."""

    frame: Frame[Any] | None = None  # None once it has ended.
    stack: Stack | None = None  # The agent's. A copy that was only loaded has none, and runs no clean-up.
    is_running = False
    _kind = "generator"

    def __init__(self, frame: Frame[Any]) -> None:
        self.frame, self.__qualname__ = frame, frame.__qualname__
        self.__name__ = frame.function.__name__

    def belong_to(self, stack: Stack) -> Self:
        self.stack = stack
        stack.generators.add(self)
        return self

    @property
    def has_begun(self) -> bool:
        return bool(self.frame and self.frame.number)

    def restore(self, frame: Frame[Any]) -> None:
        """Give a blank generator its restored frame."""
        BaseGenerator.__init__(self, frame)

    def _ready(self, message: object) -> Frame[Any] | None:
        """Return the frame, ready to be sent this message, or None if it has ended."""
        frame, is_thrown = self.frame, type(message) is Thrown
        if frame is None or (is_thrown and not frame.number):
            self.frame = None
            return None
        if message is not None and not frame.number:
            raise TypeError(f"can't send non-None value to a just-started {self._kind}")
        if frame.seek:
            frame.send(None)  # This takes it to its yield.
        if self.stack and self.stack.dropped and not is_thrown:  # It has outlived its agent, as in a global.
            for one in frame.chain():
                one.detach()
        return frame

    def needs_closing(self) -> bool:
        """Tell whether it has clean-up to run, now that nothing refers to it."""
        frame, stack = self.frame, self.stack
        if not (frame and stack and frame.number) or self.is_running:
            return False
        if frame.seek:  # It has not run since it was restored.
            return not (stack.dropped and frame.saved_number)
        return frame.cr_frame is not None  # In a cycle, Python may have closed its coroutine first.

    def _end(self, error: BaseException) -> None:
        self.frame = None
        if type(error) is RuntimeError and error.args == ("coroutine raised StopIteration",):
            error.args = (f"{self._kind} raised StopIteration",)

    def __reduce__(self) -> NoReturn:
        """Refuse to be copied, as a native one does. A copy would share the frame, and close it."""
        raise TypeError(f"cannot pickle '{self._kind.replace(' ', '_')}' object")

    def __repr__(self) -> str:
        return f"<{self._kind.replace(' ', '_')} object {vars(self).get('__qualname__')} at {id(self):#x}>"


class Generator(BaseGenerator):
    """A generator that can be saved at any yield."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self.send(None)

    def send(self, value: Any, /) -> Any:
        if self.is_running:
            raise ValueError("generator already executing")
        if (frame := self._ready(value)) is None:
            if type(value) is Thrown:
                value.throw()
            raise StopIteration
        self.is_running = True
        try:
            marker: Yield = frame.send(value)
        except BaseException as error:
            self._end(error)
            raise
        finally:
            self.is_running, value = False, None
        return marker.take()

    def throw(self, *error: Any) -> Any:
        return self.send(Thrown(_as_exception(*error), sys.exception()))

    def close(self) -> Any:
        try:
            self.send(Thrown(GeneratorExit(), sys.exception()))
        except StopIteration as stop:
            return stop.value
        except GeneratorExit:
            return None
        raise RuntimeError("generator ignored GeneratorExit")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return GeneratorType

    def __getattr__(self, name: str) -> Any:
        return _inspected(self, name, "gi_")

    def __del__(self) -> None:
        if self.needs_closing() and self.stack:
            with contextlib.suppress(*filter(None, [self.stack.dropped])):
                self.close()


class AsyncGenerator(BaseGenerator):
    """An async generator that can be saved at any yield or await."""

    _kind = "async generator"

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> "Advance":
        return Advance(self, "send", None)

    def asend(self, value: Any, /) -> "Advance":
        return Advance(self, "send", value)

    def athrow(self, *error: Any) -> "Advance":
        return Advance(self, "throw", Thrown(_as_exception(*error)))

    def aclose(self) -> "Advance":
        return Advance(self, "close", Thrown(GeneratorExit()))

    def reenter(self, frame: Frame[Any], mode: Mode) -> "Advance":
        """Take up the restored frame of a generator that was running, and return what was awaited."""
        self.restore(frame)
        self.is_running = True
        advance = Advance(self, mode, None)
        advance.frame = frame
        return advance

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return AsyncGeneratorType

    def __getattr__(self, name: str) -> Any:
        return _inspected(self, name, "ag_")

    def __del__(self) -> None:
        if self.needs_closing() and self.frame and self.stack:
            # As with asyncio's hook, a task closes it.
            successor = AsyncGenerator(self.frame).belong_to(self.stack)
            self.frame = None
            if not self.stack.close_later(successor):
                successor.frame = None


class Advance(Relay):
    """One step of an async generator, as `asend`, `athrow` or `aclose` gives it."""

    def __init__(self, generator: AsyncGenerator, mode: Mode, message: object) -> None:
        self.generator, self.mode, self._message = generator, mode, message
        self.__qualname__, self._accounted_for = f"a{mode}", True

    def saved(self) -> tuple[Any, ...]:
        return self.generator, self.mode

    def recipe(self) -> tuple[Any, ...]:
        return Advance, (self.generator, self.mode, self._message)

    def __next__(self) -> Any:
        return self.send(None)

    def throw(self, *error: Any) -> Any:
        """Raise an exception in the generator. Cancelling a task does so even before the step has begun."""
        generator = self.generator
        is_dropped = generator.stack and generator.stack.dropped
        if not (self._coroutine or generator.is_running or is_dropped):
            if generator.has_begun:
                self._message = Thrown(_as_exception(*error))
                return self.send(None)
            generator.frame = None
        return super().throw(*error)

    async def begin(self) -> Any:
        generator, message, self._message = self.generator, self._message, None
        if type(message) is Thrown:
            message = Thrown(message.error, sys.exception())
        if self.frame is None:
            if generator.is_running:
                raise RuntimeError("asynchronous generator is already running")
            had_ended, self.frame = generator.frame is None, generator._ready(message)
            if self.frame is None and self.mode == "send":
                raise StopAsyncIteration
            if self.frame is None and self.mode == "throw" and not had_ended:
                message.throw()  # type: ignore[attr-defined]
            if self.frame is None:
                return None
        frame, unfinished = self.frame, generator.stack.unfinished if generator.stack else set()
        generator.is_running, marker = True, None
        unfinished.add(frame)
        try:
            marker = await _UntilYield(frame, message)
        except BaseException as error:
            generator._end(error)
            if isinstance(error, StopAsyncIteration):
                raise RuntimeError("async generator raised StopAsyncIteration") from error
            if self.mode == "close" and isinstance(error, GeneratorExit):
                return None
            raise
        finally:
            generator.is_running, self.frame, frame.relay, message = False, None, None, None
            if marker is None:
                unfinished.discard(frame)
        if marker is None:
            generator.frame = None
            if self.mode != "close":
                raise StopAsyncIteration
        elif self.mode == "close":
            raise RuntimeError("async generator ignored GeneratorExit")
        return marker and marker.take()


class _UntilYield:
    """An awaitable that runs a frame, and gives its next yield's marker, or None if it returns."""

    def __init__(self, frame: Frame[Any], message: object) -> None:
        self.cr_await, self._first = frame, [message]  # Under this name, a walk of the stack follows it.

    def __await__(self) -> Any:
        return self

    def __next__(self) -> Any:
        return self.send(None)

    def send(self, value: Any) -> Any:
        return self._step(self.cr_await.send, self._first.pop() if self._first else value)

    def throw(self, *error: Any) -> Any:
        return self._step(self.cr_await.throw, *error)

    def close(self) -> None:
        self.cr_await.close()

    @staticmethod
    def _step(resume: Callable[..., Any], *arguments: object) -> Any:
        signal = resume(*arguments)
        if type(signal) is Yield:
            raise StopIteration(signal)
        return signal


def _as_exception(kind: Any, value: Any = None, traceback: Any = None) -> BaseException:
    """Return the exception that the arguments of `throw` stand for."""
    if isinstance(kind, type) and issubclass(kind, BaseException):
        arguments = () if value is None else value if isinstance(value, tuple) else (value,)
        kind = value if isinstance(value, kind) else kind(*arguments)
    elif value is not None:
        raise TypeError("instance exception may not have a separate value")
    if not isinstance(kind, BaseException):
        raise TypeError("exceptions must be classes or instances deriving from BaseException")
    return kind if traceback is None else kind.with_traceback(traceback)


def _inspected(generator: BaseGenerator, name: str, prefix: str) -> Any:
    """Return an attribute that `inspect` reads of a native generator."""
    frame, field = generator.frame, name.removeprefix(prefix) if name.startswith(prefix) else ""
    if field in ("running", "suspended"):
        return (
            generator.is_running if field == "running" else generator.has_begun and not generator.is_running
        )
    if field in ("frame", "code"):
        return frame and getattr(frame, f"cr_{field}")
    raise AttributeError(f"'{generator._kind}' object has no attribute '{name}'")
