"""The scheduler's loop. Every worker runs one, with no leader, since claiming a due agent is atomic."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from hibernate import log
from hibernate.control.heartbeats import Heartbeat
from hibernate.errors import Unavailable, WrongKey
from hibernate.scheduler.attention import Notifier
from hibernate.scheduler.expiry import expire_if_due, sweep_notes_if_due
from hibernate.scheduler.rebuild import rebuild_if_needed, track
from hibernate.storage.backend import Backend

_TICK_SECONDS = 0.05
LIMITS_SECONDS = 0.1
_REBUILD_CHECK_SECONDS = 0.5
_EXPIRY_CHECK_SECONDS = 1
_ATTENTION_SECONDS = 0.1
_BATCH = 500


def enqueue_due(backend: Backend) -> None:
    """Wake each agent whose timer fired, whose lease ran out, or whose job was lost."""
    count = _BATCH
    while count == _BATCH:
        count, forgotten = backend.cache.enqueue_due(limit=_BATCH)
        for ref in forgotten:
            track(backend, ref)


@contextlib.contextmanager
def scheduling(
    backend: Backend, *, on_attention: str | None = None, queues: Sequence[str] = (), concurrency: int = 0
) -> Iterator[None]:
    """Run the scheduler for the length of the block.

    It runs in threads, so that neither a busy event loop nor a long rebuild delays a timer. `on_attention` is
    a hook's MODULE:FUNCTION. `queues` and `concurrency` only describe the process for `hibernate stats`.
    """
    stopping, heartbeat = threading.Event(), Heartbeat(backend, queues, concurrency, on_attention)
    notifier = Notifier(backend, on_attention) if on_attention else None
    jobs: list[tuple[float, Callable[[], object]]] = [
        (_TICK_SECONDS, lambda: enqueue_due(backend)),
        (LIMITS_SECONDS, backend.cache.limits.advance),
        (_REBUILD_CHECK_SECONDS, lambda: rebuild_if_needed(backend, stopping)),
        (_EXPIRY_CHECK_SECONDS, lambda: expire_if_due(backend, stopping)),
        (_EXPIRY_CHECK_SECONDS, lambda: sweep_notes_if_due(backend, stopping)),
        (backend.settings.lease_seconds / 3, heartbeat.renew),
        *([(_ATTENTION_SECONDS, notifier.notify_due)] if notifier else []),
    ]
    threads = [
        threading.Thread(
            target=_repeat, args=(job, seconds, stopping), name="hibernate-scheduler", daemon=True
        )
        for seconds, job in jobs
    ]
    with backend.serving():
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stopping.set()
            for thread in threads:
                thread.join(timeout=2)
            if notifier:
                notifier.finish()
            heartbeat.end()


def schedule_until_stopped(backend: Backend, on_attention: str | None = None) -> None:
    """Run the scheduler until SIGTERM or SIGINT, or until a setting such as a key stops being valid."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), scheduling(backend, on_attention=on_attention):
        log.info("scheduler_ready", "Scheduler ready, for all queues.")
        while True:
            time.sleep(0.1)  # Another thread may get the signal, which would not end a longer wait.
            backend.keys.refresh_if_old()
            backend.raise_if_refused()


def _repeat(job: Callable[[], object], seconds: float, stopping: threading.Event) -> None:
    """Run a job at intervals until `stopping` is set. Only the first of a run of failures is logged."""
    failing = False
    while not stopping.is_set():
        try:
            job()
            failing = False
        except Exception as error:
            if not failing:
                where = "" if isinstance(error, Unavailable | WrongKey) else "\n%(where)s"
                log.warning(
                    "scheduler_retrying", "The scheduler will try again. %(problem)s" + where, error=error
                )
            failing = True
        stopping.wait(1 if failing else seconds)
