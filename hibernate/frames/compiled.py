"""The part of a resumable function that its frames need."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from hibernate.errors import NotResumable
from hibernate.frames.function_like import FunctionLike
from hibernate.frames.program import compile_program
from hibernate.frames.upgrades import Upgrades


class CompiledFunction(FunctionLike):
    """An `async def` with its rewritten code, closure and version. `Resumable` makes it callable."""

    def __init__(self, function: Callable[..., Any], version: int) -> None:
        if type(function) is not FunctionType:
            raise NotResumable(
                f"@agent and @resumable take an `async def`, not a {type(function).__name__}. "
                "Put them directly above one."
            )
        self.program = compile_program(function.__code__, function.__globals__)
        self.stand_for(function, function.__code__)
        self.version, self.upgrades = version, Upgrades(function, version)
        self.closure = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
