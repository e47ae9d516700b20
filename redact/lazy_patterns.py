"""Compile a regular expression when it is first used. Most are for texts that a process may never meet."""

import re
from functools import cached_property
from typing import Any, AnyStr, cast


def lazy(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Return what `re.compile` would, as far as its methods go."""
    return cast(re.Pattern[AnyStr], _Lazy(pattern, flags))


def lazy_ascii(pattern: AnyStr) -> re.Pattern[AnyStr]:
    """Do the same for a pattern that reads only ASCII, which is then quicker to compile and to match."""
    return lazy(pattern, re.ASCII)


def _method(name: str) -> Any:
    """Return a property that leaves the compiled pattern's method on the instance, to be called directly."""
    return cached_property(lambda self: getattr(re.compile(self.pattern, self.flags), name))


class _Lazy:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern, self.flags = pattern, flags

    match, fullmatch, search = _method("match"), _method("fullmatch"), _method("search")
    findall, finditer, sub, split = _method("findall"), _method("finditer"), _method("sub"), _method("split")
