"""Import the modules that a command names."""

import importlib
import os
from pathlib import Path

from hibernate.errors import BadArgument


def import_argument(argument: str) -> str:
    name = ".".join(Path(argument.removesuffix(".py")).parts)
    missing = BadArgument(f"There is no module {argument!r} in {os.getcwd()} or on Python's path.")
    if not all(name.split(".")) or os.path.isabs(argument):
        raise missing
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise missing from None
        raise
    return name
