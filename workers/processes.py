"""Start child processes that import the same agents, and never outlive their parent."""

import contextlib
import importlib
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing.process import BaseProcess
from typing import Any

from hibernate.errors import HibernateError, WrongKey
from hibernate.log import logger
from hibernate.storage.backend import open_backend

WRONG_KEY_EXIT_CODE = os.EX_CONFIG


def set_up_logging() -> None:
    """Send hibernate's log to standard error at INFO, unless the application has configured logging."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logger.setLevel(logger.level or logging.INFO)


def start_child(modules: Sequence[str], work: Callable[..., None], *args: Any, **kwargs: Any) -> BaseProcess:
    """Start a process that imports `modules` and calls `work(backend, *args, **kwargs)`.

    It is spawned, since a fork would copy locks that other threads hold.
    """
    process = multiprocessing.get_context("spawn").Process(target=_main, args=(modules, work, args, kwargs))
    process.start()
    return process


def describe_exit(process: BaseProcess) -> str:
    """Return the signal or the exit code that ended a process, in words."""
    code = process.exitcode or 0
    return f"{signal.strsignal(-code)}" if code < 0 else f"exit code {code}"


def _main(modules: Sequence[str], work: Callable[..., None], args: Any, kwargs: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    for module in modules:
        importlib.import_module(module)
    set_up_logging()
    try:
        with contextlib.closing(open_backend()) as backend:
            work(backend, *args, **kwargs)
    except HibernateError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        sys.exit(WRONG_KEY_EXIT_CODE if isinstance(error, WrongKey) else 1)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)  # No clean-up is needed, since agents survive a killed worker.
