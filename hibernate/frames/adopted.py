"""Adopt a plain `async def` or generator function: run it as rewritten code, and find it again on a wake."""

import functools
import gc
import inspect
import sys
import weakref
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from hibernate.errors import CodeChanged, NotResumable
from hibernate.frames.clean_up import read_clean_up_blocks
from hibernate.frames.compiled import CompiledFunction
from hibernate.frames.loaded_code import layers_of, loaded_namesakes
from hibernate.frames.program import Program, compile_loaded
from hibernate.frames.source import Place, find_code

_KINDS = inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_STARS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS

_adopted: weakref.WeakValueDictionary[int, "Adopted"] = weakref.WeakValueDictionary()  # By its function's id.
_named: list["Adopted"] = []  # This keeps those that a module has.


class Adopted(CompiledFunction):
    """A function with no decorator of hibernate's, whose calls are saved like those of a resumable one."""

    is_adopted = True
    is_of_process = False  # It has no name of its own, but a pickle links to the function itself.

    def __init__(self, function: FunctionType, code: CodeType, program: Program) -> None:
        """`code` is today's code for the function, which an older one may have saved as bytecode."""
        self.set_up(function, code, program, version=1)
        self._module = sys.modules[function.__globals__["__name__"]]
        self._name = _name_of(function)
        self.is_ours = self._module.__name__.startswith(("hibernate.frames.", "hibernate.tasks."))
        # Each parameter, with its place among the code's variables, where a private name is mangled.
        arguments = program.node.args
        named = (
            *arguments.posonlyargs,
            *arguments.args,
            *arguments.kwonlyargs,
            arguments.vararg,
            arguments.kwarg,
        )
        self.parameters = [(one.arg, place) for place, one in enumerate(filter(None, named))]
        self._namesakes = [] if self._name else loaded_namesakes(self._module, code.co_qualname)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function. A sleeper's variable holds this, if it held the function under `@resumable`."""
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        code = self.__code__
        if self.is_ours or (self.is_of_process and not self._name):
            return adopt_saved, (self.__wrapped__,)
        if self._name:
            return find_helper, self._name
        if code not in self._namesakes:
            raise TypeError(f"another process would not find `{code.co_qualname}` by its name")
        place = self._namesakes.index(code), len(self._namesakes)
        return _rebuild_helper, (self._module, code.co_qualname, place, self.closure.copy())


def function_of(call: Any, code: CodeType) -> FunctionType | None:
    """Return the function whose call made this coroutine or generator."""
    for part in gc.get_referents(call):
        if type(part) is FunctionType and part.__code__ is code:
            return part
    return None


def adopt(function: FunctionType) -> Adopted:
    """Return the function's rewritten form, or raise `NotResumable`."""
    if (found := _adopted.get(id(function))) is None:
        module = sys.modules.get(function.__globals__.get("__name__", ""))
        if module is None or vars(module) is not function.__globals__:
            raise NotResumable(f"`{function.__qualname__}` is not in a module that has been imported.")
        compiled = _compiled(module, function.__code__.co_qualname, function.__code__)
        if isinstance(compiled, str):
            raise NotResumable(compiled)
        found = _adopted[id(function)] = Adopted(function, *compiled)
        if found._name:
            _named.append(found)
    return found


@functools.cache
def _compiled(module: ModuleType, qualname: str, code: CodeType) -> tuple[CodeType, Program] | str:
    """Return today's code for a function and its program, or else why there is none."""
    if "<locals>" in qualname:
        code = _present_code(module, code)
    try:
        program = compile_loaded(code, vars(module))
    except NotResumable as refusal:
        return str(refusal)
    except RecursionError:
        return f"`{qualname}` is nested too deeply to be made resumable."
    read_clean_up_blocks(code.co_filename)
    return code, program


def _present_code(module: ModuleType, code: CodeType) -> CodeType:
    """Return the imported code of a nested function, if that fits the calls and the closure of this one."""
    namesakes = loaded_namesakes(module, code.co_qualname)
    if len(namesakes) > 1:
        alike = [one for one in namesakes if one.co_names == code.co_names]
        namesakes = (
            alike if len(alike) == 1 else [o for o in alike if o.co_firstlineno == code.co_firstlineno]
        )
    for one in namesakes[:1]:
        if _signature(one) == _signature(code) and set(one.co_freevars) <= set(code.co_freevars):
            return one
    return code


def _signature(code: CodeType) -> object:
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _STARS).bit_count()
    return code.co_varnames[:count], code.co_flags & (_KINDS | _STARS)


def _name_of(function: FunctionType) -> tuple[ModuleType, str, str, int] | None:
    """Return the arguments with which `find_helper` finds the function, or None if it would not."""
    module, inner = sys.modules.get(function.__module__), function.__code__.co_qualname
    if module is None or "<locals>" in function.__qualname__:
        return None
    layers = [one for one in layers_of(module, function.__qualname__) if one.__code__.co_qualname == inner]
    places = [number for number, one in enumerate(layers) if one is function]
    return (module, function.__qualname__, inner, places[0]) if places else None


def find_helper(module: ModuleType, name: str, code_name: str, number: int) -> CompiledFunction:
    """Return a saved helper, which is behind `name`. It may have been given `@resumable` since."""
    layers = [one for one in layers_of(module, name) if one.__code__.co_flags & _KINDS]
    found = [one for one in layers if one.__code__.co_qualname == code_name][number:]
    if not found and "<locals>" not in code_name:  # The name may be an alias.
        found = [one for one in layers if "<locals>" not in one.__code__.co_qualname]
    if not found and code_name != name:
        raise CodeChanged(
            f"`{name}` of {module.__name__} waits in its decorator's `{code_name}`, which is gone. "
            "Put the decorator back until its sleepers have gone on."
        )
    if not found:
        raise CodeChanged(
            f"The helper `{name}` is no longer in {module.__name__}. Put it back or, if it was renamed or "
            "moved, leave `old = new`."
        )
    return adopt_saved(found[0])


def adopt_saved(function: Any) -> CompiledFunction:
    """Return the rewritten form of a function that a sleeper waits in, or raise `CodeChanged`."""
    if issubclass(type(function), CompiledFunction):
        compiled: CompiledFunction = function
        return compiled
    if type(function) is not FunctionType:
        raise CodeChanged("A helper that it waits in is gone, or has become a tool. Put the helper back.")
    try:
        return adopt(function)
    except NotResumable as refusal:
        raise CodeChanged(str(refusal)) from None


def _rebuild_helper(
    module: ModuleType, qualname: str, place: tuple[int, int], cells: dict[str, CellType]
) -> CompiledFunction:
    return adopt_saved(nested_function(module, find_code(module, qualname, Place(*place, None)), cells))


def nested_function(module: ModuleType, code: CodeType, cells: dict[str, CellType]) -> FunctionType:
    """Return a function with today's code and these saved cells, or raise `CodeChanged`."""
    if missing := sorted(set(code.co_freevars) - set(cells)):
        raise CodeChanged(
            f"`{code.co_qualname}` now uses `{missing[0]}` from the function around it, which was not saved. "
            "Pass it as an argument to a new function. Leave this one as it was, and await it under "
            "`if False:` and the new one under `else:`."
        )
    return FunctionType(code, vars(module), closure=tuple(cells[name] for name in code.co_freevars))
