"""Keep the private Redis running until its last user has gone. Run it as a script, in the server's folder."""

import fcntl
import os
import shutil
import subprocess
import sys
import time


def supervise(running_lock: int, socket_folder: str, command: list[str]) -> None:
    """Run the server, restart it if it dies, and stop it once no process has locked `users`."""
    with open("users", "a") as users:
        server, started = subprocess.Popen(command, pass_fds=[running_lock]), time.monotonic()
        while not _is_unused(users.fileno()):
            if server.poll() is not None:
                if server.returncode > 0 and time.monotonic() - started < 5:
                    break  # It cannot start; its log says why.
                server, started = subprocess.Popen(command, pass_fds=[running_lock]), time.monotonic()
            time.sleep(0.1)
        server.terminate()
        server.wait()
        shutil.rmtree(socket_folder, ignore_errors=True)
        # This comes before `users` is unlocked, or a new process could think that a server is running.
        os.close(running_lock)


def _is_unused(users: int) -> bool:
    try:
        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


if __name__ == "__main__" and os.fork() == 0:
    supervise(int(sys.argv[1]), sys.argv[2], sys.argv[3:])
