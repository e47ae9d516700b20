"""Tell that nothing in a workspace has changed, without looking at every file. Only Linux can say so."""

import contextlib
import functools
import os
import sys
import threading

if sys.platform == "linux":
    from inotify_simple import INotify, flags, masks

    _CHANGES = masks.ALL_EVENTS & ~(flags.ACCESS | flags.OPEN | flags.CLOSE_NOWRITE)

_MOST_WATCHES = 20_000  # In one process, so that the user's other programs have some left.
_lock = threading.Lock()
_watches: dict[int, "Watch"] = {}  # By the kernel's number for a watched folder.


@functools.lru_cache(1)
def _notifier(pid: int) -> "INotify":
    """Return the process's one inotify instance, since a user may have only 128."""
    _watches.clear()
    return INotify(nonblocking=True)


def _begin_again() -> None:
    """Drop every watch, since events have been lost."""
    for watch in _watches.values():
        watch.note_change()
    _watches.clear()
    _notifier(os.getpid()).close()
    _notifier.cache_clear()


class Watch:
    """The folders of one workspace. Whatever goes wrong, it only errs towards a change."""

    def __init__(self) -> None:
        self._has_changed = True

    def reset(self) -> None:
        """Forget the changes so far. Call `add` with every folder before its entries are looked at."""
        self.has_changed()
        self._has_changed = False

    def add(self, descriptor: int) -> None:
        with _lock, contextlib.suppress(OSError):
            if sys.platform == "linux" and len(_watches) < _MOST_WATCHES:
                number = _notifier(os.getpid()).add_watch(f"/proc/self/fd/{descriptor}", _CHANGES)
                _watches[number] = self
                return
        self._has_changed = True

    def note_change(self) -> None:
        self._has_changed = True

    def has_changed(self) -> bool:
        """Tell whether anything may have changed since `reset`."""
        with _lock:
            if sys.platform == "linux" and _watches:
                for event in _notifier(os.getpid()).read(timeout=0):
                    if event.mask & flags.Q_OVERFLOW:
                        _begin_again()
                    if event.wd in _watches:
                        _watches[event.wd].note_change()
                    if event.mask & flags.IGNORED:
                        _watches.pop(event.wd, None)
        return self._has_changed
