"""Save botocore's error classes, which each session makes anew for each service."""

import functools
import sys
import weakref
from typing import Any

from hibernate.snapshot.error_classes import Route, find_or_register

_FACTORY = "botocore.errorfactory"

# By service and name, for as long as an error has one as its class.
_stand_ins: weakref.WeakValueDictionary[tuple[str, str], type] = weakref.WeakValueDictionary()


def is_aws_error(kind: type) -> bool:
    return kind.__module__ == _FACTORY


def service_of(kind: type) -> str:
    """Return the class name of the `exceptions` of the error's client, such as `S3Exceptions`."""
    for (service, _), stand_in in list(_stand_ins.items()):
        if stand_in is kind:
            return service
    holders = sys.modules[_FACTORY].BaseClientExceptions.__subclasses__()
    return next((holder.__name__ for holder in holders if vars(holder).get(kind.__name__) is kind), "")


def find_aws_error(route: Route | None, service: str, name: str) -> type:
    """Return the error class at the end of the route, or else a stand-in for it."""
    return find_or_register(route, name, lambda: _stand_in(service, name))


def _stand_in(service: str, name: str) -> type:
    """Return a class that derives from this error of every client of the service, present or future.

    It is needed because no route leads to a client that a function makes, perhaps after the wake.
    """
    if (kind := _stand_ins.get((service, name))) is None:
        holders = _watch_new_clients()
        kind = _stand_ins[service, name] = type(name, (holders.ClientError,), {"__module__": _FACTORY})
        for holder in holders.__subclasses__():
            _add_as_base(holder)
    return kind


@functools.cache
def _watch_new_clients() -> Any:
    from botocore.errorfactory import BaseClientExceptions

    BaseClientExceptions.__init_subclass__ = classmethod(_add_as_base)  # type: ignore[assignment,method-assign]
    return BaseClientExceptions


def _add_as_base(holder: Any) -> None:
    """Make the error classes of a client's `exceptions` bases of their stand-ins."""
    for (service, name), kind in list(_stand_ins.items()):
        if holder.__name__ == service and (own := vars(holder).get(name)) and not issubclass(kind, own):
            kind.__bases__ = (own, *kind.__bases__)
