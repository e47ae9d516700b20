"""Put an `async def` under a frame of someone else's, so that its boundaries go to the journal."""

import functools

_library = {"__name__": "some_library"}
exec("async def call(function, args, kwargs): return await function(*args, **kwargs)", _library)


def in_library(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return _library["call"](function, args, kwargs)

    return wrapper
