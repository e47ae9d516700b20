"""The thread on which agents run, so that a test keeps its own event loop and can give up on them."""

import ctypes
import gc
import os
import queue
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from types import FrameType
from typing import Any, TypeVar

from hibernate.snapshot.modules import is_users_file
from hibernate.tasks.idling import is_runtime_frame

T = TypeVar("T")

_LOOK_SECONDS = 0.05


class Runner:
    """Run jobs one at a time on one thread, since a resource such as an SQLite connection needs that."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="hibernate-test", daemon=True)
        self._thread.start()
        self._latest: Future[Any] | None = None
        self._waited = 0.0

    @property
    def is_busy(self) -> bool:
        return self._latest is not None and not self._latest.done()

    def begin(self, job: Callable[[], T]) -> Future[T]:
        """Queue a job, and return the future of its result."""
        self._latest = future = Future[T]()
        self._jobs.put((job, future))
        return future

    def ends_within(self, seconds: float) -> bool:
        """Wait for the latest job, and tell whether it has ended.

        `seconds` are real time since the last `note_progress`, apart from time spent in a debugger.
        """
        self.note_progress()
        while self._latest and self._waited < seconds:
            began = time.perf_counter()
            if wait([self._latest], _LOOK_SECONDS).done:
                return True
            self._waited += 0 if _is_debugging() else time.perf_counter() - began
        return not self.is_busy

    def note_progress(self) -> None:
        """Start the count of `ends_within` again."""
        self._waited = 0

    def users_line(self) -> str | None:
        """Return the innermost line of the user's code that the thread is in, if there is one."""
        for frame, line in _stacks().get(self._thread.ident or 0, ()):
            if not is_runtime_frame(frame) and is_users_file(frame.f_code.co_filename):
                return f"{os.path.basename(frame.f_code.co_filename)}:{line}"
        return None

    def interrupt(self, error: type[BaseException]) -> None:
        """Raise this error in the thread, to end code that never awaits and would slow every later test."""
        ident = ctypes.c_ulong(self._thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(error))

    def close(self) -> None:
        self._jobs.put(None)
        if not self.is_busy:
            self._thread.join()

    def _serve(self) -> None:
        while item := self._jobs.get():
            job, future = item
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)


def _stacks() -> dict[int, list[tuple[FrameType, int]]]:
    """Return every thread's stack, innermost frame first.

    The collector is off meanwhile: Python 3.11 crashes if it lets a thread run on while its frame is read.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return {thread: list(traceback.walk_stack(frame)) for thread, frame in sys._current_frames().items()}
    finally:
        if was_enabled:
            gc.enable()


def _is_debugging() -> bool:
    names = (frame.f_code.co_qualname for stack in _stacks().values() for frame, _ in stack)
    return not {"Pdb.interaction", "PyDB.do_wait_suspend"}.isdisjoint(names)
