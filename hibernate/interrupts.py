"""Make Ctrl-C end the `hibernate` command with no traceback while the command is still importing.

The package is imported before any code of the command runs, so importing this module has to do it.
"""

import os
import signal
import sys

# This is the script's path, or the name after `python -m`.
_PROGRAM = sys.orig_argv[-len(sys.argv) :][:1]
_IS_COMMAND = list(map(os.path.basename, _PROGRAM)) == ["hibernate"]
_IS_DEFERRED = _IS_COMMAND and signal.getsignal(signal.SIGINT) is signal.default_int_handler

if _IS_DEFERRED:
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def raise_on_ctrl_c() -> None:
    """Make Ctrl-C raise `KeyboardInterrupt` again, so that a command can clean up."""
    if _IS_DEFERRED:
        signal.signal(signal.SIGINT, signal.default_int_handler)
