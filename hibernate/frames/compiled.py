"""The part of a resumable function that its frames need."""

from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from hibernate.errors import NotResumable
from hibernate.frames.function_like import FunctionLike
from hibernate.frames.program import Program, compile_program
from hibernate.frames.upgrades import Upgrades


class CompiledFunction(FunctionLike):
    """An `async def` with its rewritten code, closure and version. `Resumable` makes it callable."""

    is_adopted = False  # It has no decorator of hibernate's.
    is_ours = False  # It stands for a function of the standard library, and is not shown to users.

    def __init__(self, function: Callable[..., Any], version: int) -> None:
        if type(function) is not FunctionType:
            raise NotResumable(
                f"@agent and @resumable take an `async def`, not a {type(function).__name__}. "
                "Put them directly above one."
            )
        self.set_up(
            function, function.__code__, compile_program(function.__code__, function.__globals__), version
        )

    def set_up(self, function: FunctionType, code: CodeType, program: Program, version: int) -> None:
        """Stand for the function, with `program` as the rewritten form of `code`."""
        self.program = program
        self.stand_for(function, code)
        self.version, self.upgrades = version, Upgrades(function, version)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        self.closure = {name: cells[name] for name in code.co_freevars}
        self.__closure__ = tuple(self.closure.values()) or None
