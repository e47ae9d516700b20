"""Keep several worker processes running, for `hibernate worker --processes`."""

import functools
import signal
import time
from collections.abc import Sequence
from multiprocessing.process import BaseProcess

from hibernate import log
from hibernate.errors import WrongKey
from hibernate.workers.health import Pulse
from hibernate.workers.processes import WRONG_KEY_EXIT_CODE, describe_exit, start_child
from hibernate.workers.wakes import STOP_SIGNALS, STOPPING, default_signals
from hibernate.workers.worker import serve

_RESTART_SECONDS = 1
_POLL_SECONDS = 0.05


def serve_in_processes(
    count: int,
    *,
    concurrency: int,
    queues: Sequence[str],
    modules: Sequence[str],
    on_attention: str | None = None,
    pulses: Sequence[Pulse] = (),
) -> None:
    """Run `count` workers, and restart any that dies.

    On SIGTERM or SIGINT, wait until every one has handed its agents on.
    """
    work = functools.partial(
        serve, concurrency=concurrency, queues=queues, modules=modules, on_attention=on_attention
    )
    is_stopping = lacks_keys = False

    def stop(*_: object) -> None:
        nonlocal is_stopping
        is_stopping = True
        default_signals()  # A second signal kills this process, and the workers die with it.

    for number in STOP_SIGNALS:
        signal.signal(number, stop)

    def start(slot: int) -> BaseProcess:
        return start_child(modules, work, pulse=pulses[slot] if pulses else None)

    def ended_slots() -> list[int]:
        """Return the slots whose process has ended, and take back what each last said of its health."""
        slots = [slot for slot, process in enumerate(processes) if not process.is_alive()]
        for slot in slots if pulses else ():
            pulses[slot].clear()
        return slots

    processes = list(map(start, range(count)))
    started_at = [time.monotonic()] * count
    while not is_stopping:
        time.sleep(_POLL_SECONDS)
        for slot in ended_slots():
            if not is_stopping and time.monotonic() > started_at[slot] + _RESTART_SECONDS:
                process = processes[slot]
                if process.exitcode == WRONG_KEY_EXIT_CODE:  # Another would have the same keys.
                    is_stopping = lacks_keys = True
                    break
                log.warning(
                    "process_restarted",
                    "Worker process %(pid)d ended (%(exit)s). Starting another.",
                    pid=process.pid,
                    exit=describe_exit(process),
                )
                processes[slot], started_at[slot] = start(slot), time.monotonic()
    log.info("worker_stopping", STOPPING)
    for process in processes:
        process.terminate()
    while len(ended_slots()) < count:
        time.sleep(_POLL_SECONDS)
    if lacks_keys:
        raise WrongKey("This store's keys were rotated. Restart this worker with the new ones.")
