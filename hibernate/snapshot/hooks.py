"""Tell which attributes a class's `__reduce__` or `__getstate__` leaves out on purpose, and which not."""

import dis
import functools
import itertools
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from hibernate.snapshot.attributes import attributes_of, slots_of
from hibernate.snapshot.graph import Graph
from hibernate.snapshot.modules import is_library, is_standard, package_of

_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__")
_GENERATED = ("_dataclass_getstate", "_dataclass_setstate", "slots_getstate", "slots_setstate")
_COLLECTIONS = (list, tuple, set, frozenset)


class Hooks:
    """The pickling methods that a class has or inherits. `owner` is the most derived class to define one."""

    def __init__(self, kind: type, owner: type) -> None:
        self._kind, self.owner = kind, owner
        self._written = [
            hook
            for base, name in itertools.product(owner.__mro__, _HOOKS)
            if isinstance(hook := vars(base).get(name), FunctionType) and not is_generated(hook)
        ]
        is_written = any(hook in self._written for hook in map(vars(owner).get, _HOOKS))
        self._is_generated = not is_written and is_generated(vars(owner).get("__getstate__"))
        is_ours = package_of(kind) == package_of(owner) == "hibernate"
        # They were written for this very class, so they are followed whatever they leave out.
        self.is_own = is_written and (is_ours or (owner is kind and not is_library(kind)))
        # The class comes from other code than `owner`, whose authors cannot have known of it.
        is_same_library = is_ours or (is_library(kind) and package_of(kind) == package_of(owner))
        self.is_foreign = owner is not kind and not is_same_library
        self.reads_all = _reads_all(owner, self._written)

    @functools.cached_property
    def decided(self) -> set[str]:
        """The attributes that the hooks keep or leave out on purpose."""
        kind = self._kind
        mentioned = _mentioned_in([*self._written, getattr(kind, "__setstate__", None)])
        if self.reads_all:
            return mentioned | _listed_in(kind.__mro__)  # As in `_transient = ("connection",)`.
        if self._is_generated:
            return mentioned | _fields(self.owner)
        # What a library's own subclass sets outside its constructor is mostly a cache, such as a hash.
        others = set() if self.is_foreign else _attributes_made_by(kind) - self.initial
        return mentioned | _attributes_made_by(self.owner) | others

    @functools.cached_property
    def initial(self) -> set[str]:
        """The attributes that the constructor sets."""
        classes = itertools.filterfalse(is_standard, self._kind.__mro__)
        functions = (function for kind in classes for function in _functions_in(vars(kind).get("__init__")))
        return {name for function in functions for name in set_on_self(function.__code__)}

    @functools.cached_property
    def prefixes(self) -> tuple[str, ...]:
        """The prefixes by which the hooks may drop attributes, as with `name.startswith("_")`."""
        names = _mentioned_in(self._written)
        return tuple(name for name in names if "_" in (name[:1], name[-1:]) and not name.startswith("__"))


def is_generated(hook: object) -> bool:
    """Tell whether dataclasses or attrs wrote the hook. Such a hook saves the fields and decides nothing."""
    return isinstance(hook, FunctionType) and hook.__code__.co_name in _GENERATED


def defined_by(kind: type, name: str) -> type:
    """Return the class that `kind` gets this attribute from, or `object`."""
    owner = next((base for base in kind.__mro__ if name in vars(base)), object)
    return object if vars(owner).get(name) is vars(object).get(name) else owner


@functools.lru_cache(1024)
def hooks_of(kind: type) -> Hooks | None:
    """Return the class's hooks, or None if pickle's default applies, which saves every attribute."""
    owners = {name: defined_by(kind, name) for name in _HOOKS}
    if owners["__reduce_ex__"] is not object and is_standard(owners["__reduce_ex__"]):
        del owners["__reduce__"]  # A standard `__reduce_ex__`, such as that of `datetime`, never calls it.
    owner = min(owners.values(), key=kind.__mro__.index)
    return None if owner is object else Hooks(kind, owner)


def missed_attributes(value: object, hooks: Hooks, state: object, graph: Graph) -> dict[str, Any]:
    """Return the attributes that must be saved beside `state`, which is what the hooks gave."""
    if hooks.is_own:
        return {}
    kind: Any = type(value)
    attributes, slots = attributes_of(value), slots_of(kind)
    parts = state if type(state) is tuple else (state,)
    kept = {name for part in parts if isinstance(part, dict) for name in dict.keys(part)}
    is_filtered = isinstance(state, dict) and kept <= attributes.keys()

    def is_missed(name: str, attribute: object) -> bool:
        if name in kept or name in hooks.decided:
            return False
        if hooks.reads_all and name not in slots:
            # The hook has seen it. It may keep a fixed list, or drop by a prefix, or what cannot be saved.
            is_dropped = not is_filtered or str(name).startswith(hooks.prefixes)
            return not is_dropped and graph.can_save(attribute, of=value)
        # A library's own part that cannot be saved is one that the library does without.
        is_librarys = not hooks.is_foreign and (str(name).startswith("_") or name in hooks.initial)
        return not is_librarys or graph.can_save(attribute, of=value)

    return {name: attribute for name, attribute in attributes.items() if is_missed(name, attribute)}


def _reads_all(owner: type, written: list[FunctionType]) -> bool:
    """Tell whether the hooks go through the whole `__dict__`."""
    names = _mentioned_in(written)
    if names & {"__dict__", "vars"}:
        return True
    # Or the hooks end in a call of the default one, as with `super().__getstate__()`.
    definers = [base for base in owner.__mro__[:-1] if not vars(base).keys().isdisjoint(_HOOKS)]
    last = _mentioned_in(map(vars(definers[-1]).get, _HOOKS))
    return bool(last & {"super", "object"}) and not last.isdisjoint(_HOOKS)


def _fields(kind: type) -> set[str]:
    from_attrs = (field.name for field in getattr(kind, "__attrs_attrs__", ()))
    return {*getattr(kind, "__dataclass_fields__", ()), *from_attrs}


def _attributes_made_by(owner: type) -> set[str]:
    """Return a class's slots, fields, cached properties, private names and what it sets on `self`."""
    members = [pair for base in owner.__mro__ for pair in vars(base).items()]
    functions = [function for _, member in members for function in _functions_in(member)]
    cached = {name for name, member in members if _is_cache(member)}
    # A public name may be one that the class only reads from other objects, such as `request.url`.
    private = {name for name in _mentioned_in(functions) | _listed_in(owner.__mro__) if name.startswith("_")}
    assigned = {name for function in functions for name in set_on_self(function.__code__)}
    return {*slots_of(owner), *_fields(owner), *cached, *private, *assigned}


def _is_cache(member: object) -> bool:
    """Tell whether it is a descriptor that an instance's attribute hides, as a `cached_property` is."""
    kind = type(member)
    return hasattr(kind, "__get__") and not (
        hasattr(kind, "__set__") or callable(member) or kind is classmethod
    )


def _functions_in(member: Any) -> Iterator[FunctionType]:
    parts = [member]
    if isinstance(member, property):
        parts = [member.fget, member.fset]
    elif isinstance(member, classmethod | staticmethod):
        parts = [member.__func__]
    for part in parts:
        while isinstance(part, FunctionType):
            yield part
            part = vars(part).get("__wrapped__")


def set_on_self(code: CodeType) -> Iterator[str]:
    """Yield the attributes that a method's code assigns on its first argument."""
    instructions = (one for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG")
    for load, store in itertools.pairwise(instructions if code.co_argcount else ()):
        if store.opname == "STORE_ATTR" and ("LOAD_FAST" in load.opname or load.opname == "LOAD_DEREF"):
            target = load.argval[-1] if isinstance(load.argval, tuple) else load.argval
            if target == code.co_varnames[0]:
                yield store.argval


def _mentioned_in(functions: Iterable[object]) -> set[str]:
    """Return the attribute names, global names and strings in the functions' code."""
    found: set[str] = set()
    parts: list[object] = [function.__code__ for function in functions if isinstance(function, FunctionType)]
    for part in parts:
        if isinstance(part, CodeType):
            parts += part.co_names + part.co_consts
        elif isinstance(part, tuple | frozenset):
            parts += part
        elif isinstance(part, str):
            found.add(part)
    return found


def _listed_in(classes: Iterable[type]) -> set[str]:
    """Return the strings in the lists, tuples and sets that the classes have as attributes."""
    members = (member for kind in classes for name, member in vars(kind).items() if not name.endswith("__"))
    return {
        item for member in members if type(member) in _COLLECTIONS for item in member if type(item) is str
    }
