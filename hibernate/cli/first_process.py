"""Do the duties of PID 1, which a command is when it is a container's entry point.

The kernel drops each signal for which PID 1 has no handler, so SIGTERM would not end a worker that is still
starting, nor a second one a worker that is stopping. And each orphan becomes its child, and stays a zombie
until it is reaped. So the command runs in a child, and PID 1 only passes on signals and reaps.
"""

import contextlib
import os
import signal

_PASSED_ON = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}


def leave_pid_1() -> None:
    """If this is PID 1, return in a child of it. PID 1 then exits as that child does."""
    if os.getpid() != 1:
        return
    awaited = {signal.SIGCHLD, *_PASSED_ON}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, the child's exit code is lost.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU, *awaited})
    if child := os.fork():
        while (code := _reap(child)) is None:
            if (number := signal.sigwait(awaited)) != signal.SIGCHLD:
                os.kill(child, number)
        os._exit(code)
    # In a group of its own, it gets Ctrl-C or a signal for PID 1's group once, and not twice.
    os.setpgid(0, 0)
    with contextlib.suppress(OSError):  # There may be no terminal.
        os.tcsetpgrp(0, os.getpid())
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _reap(child: int) -> int | None:
    """Reap the processes that have ended. If `child` is one, return its exit code as a shell gives it."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == 0:
            return None
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
