"""Import the modules that a command names."""

import contextlib
import importlib
import os
import traceback
from collections.abc import Iterator
from pathlib import Path

from hibernate import _import_runtime
from hibernate.api.registry import check_agents
from hibernate.errors import BadArgument, HibernateError
from hibernate.snapshot.modules import is_users_file

# The user's modules would import it too, but only once the current folder is on the path and Ctrl-C raises.
_import_runtime()


def import_argument(argument: str) -> str:
    """Import the module that an argument such as `app` or `pkg/app.py` names, and return its name."""
    name = ".".join(Path(argument.removesuffix(".py")).parts)
    missing = BadArgument(f"There is no module {argument!r} in {os.getcwd()} or on Python's path.")
    if os.path.isabs(argument):
        raise BadArgument(f"{argument!r} is a path. Run this in its folder, and give the module's name.")
    if not all(name.split(".")):
        raise missing
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise missing from None
        raise
    return name


@contextlib.contextmanager
def importing(argument: str) -> Iterator[None]:
    """Turn any error in the block into a one-line `BadArgument` about importing this module.

    That includes `SystemExit`, so that `sys.exit(0)` in a module does not pass for success.
    """
    try:
        yield
    except HibernateError:
        raise
    except (Exception, SystemExit) as error:
        raise BadArgument(
            f"{argument!r:.80} cannot be imported: {type(error).__name__}: {error!s:.300}{_where(error)}."
        ) from None


def import_agents(arguments: list[str]) -> None:
    """Import these modules, and raise `BadArgument` if they define no agent."""
    for argument in arguments:
        with importing(argument):
            import_argument(argument)
    if not check_agents():
        raise BadArgument(
            f"There is no @hibernate.agent in {', '.join(arguments)}. Name the module that has them."
        )


def _where(error: BaseException) -> str:
    """Return " at FILE:LINE" for the innermost frame in the user's own code, if there is one."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename != __file__ and is_users_file(frame.filename)]
    return "".join(f" at {os.path.basename(frame.filename)}:{frame.lineno}" for frame in own[-1:])
