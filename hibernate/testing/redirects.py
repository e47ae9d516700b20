"""While an environment is open, what would wait for a worker or read the time turns to it instead."""

import contextlib
import time
from collections.abc import Callable, Iterator
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from hibernate.client.list_row import handle_by_ref
from hibernate.client.status import Status
from hibernate.client.watch import Watch
from hibernate.errors import ResultTimeout
from hibernate.model.manifest import ENDED
from hibernate.runtime.state import context as presence
from hibernate.storage.backend import Backend, stand_ins
from hibernate.workers import local
from hibernate.workers.descendants import Descendants

if TYPE_CHECKING:
    from hibernate.testing.environment import Environment

_PAUSE_SECONDS = 0.002
_NEVER = "Nothing in this test is due to move it on, so it would be waited for for ever."


@contextlib.contextmanager
def redirecting(environment: "Environment", backend: Backend) -> Iterator[None]:
    until_ended, events = Watch.until_ended, Watch.events

    def is_in(ref: str, *states: str) -> bool:
        summary = backend.agent(ref).read_summary()
        return summary is None or summary.state in (*ENDED, *states)

    def run_until(is_done: Callable[[], bool], seconds: float | None = None) -> Iterator[float]:
        while not is_done():
            if environment._try_to_run(seconds, is_done):
                return
            yield _PAUSE_SECONDS  # Agents are being run already, perhaps by the one whose tool this is.

    def run_until_ended(watch: Watch, seconds: float | None, status: Callable[[], Status]) -> Iterator[float]:
        if watch._backend.store is not backend.store:
            yield from until_ended(watch, seconds, status)
            return
        yield from run_until(lambda: is_in(watch._stored.ref), seconds)
        if not is_in(watch._stored.ref):
            raise ResultTimeout(
                f"The agent has not ended. {_describe(status())} {_NEVER * (seconds is None)}".strip()
            )

    def run_between_events(watch: Watch, after: str | None, follow: bool) -> Iterator[Any]:
        pages = events(watch, after, follow)
        return following(watch._stored.ref, after, pages) if watch._backend.store is backend.store else pages

    def following(ref: str, after: str | None, pages: Iterator[Any]) -> Iterator[Any]:
        def has_news() -> bool:
            return is_in(ref) or bool(backend.cache.events.read(ref, after=after))

        for page in pages:
            if isinstance(page, list):
                after = page[-1].cursor if page else after
                yield page
                continue
            yield from run_until(has_news)
            if not has_news():
                raise ResultTimeout(f"The agent has not ended. {_NEVER} Use events(follow=False).")

    def run_here(_: Backend, ref: str) -> str | None:
        descendants = Descendants(backend, ref)
        for one in dict.fromkeys([ref, *descendants.look().living]):
            environment._try_to_run(0, lambda: True, retrying=one)

        def is_over() -> bool:
            has_stop = backend.cache.gauges.untold()  # Looking at a whole family is slow.
            return bool(has_stop or is_in(ref, "needs_attention")) and descendants.look().is_final

        _sleep_through(run_until(is_over))
        outlook = descendants.look()
        if not outlook.is_final and ref not in outlook.living:
            status = handle_by_ref(backend, outlook.living[0]).status()
            raise ResultTimeout(f"A child of the agent has not ended. {_describe(status)} {_NEVER}")
        return outlook.stop if outlook.is_final else None

    class VirtualDatetime:
        @staticmethod
        def now(tz: tzinfo) -> datetime:
            return environment.now.astimezone(tz)

    with (
        patch.multiple(Watch, until_ended=run_until_ended, events=run_between_events),
        patch.object(local, "_run_loop", run_here),
        patch.object(presence, "datetime", VirtualDatetime),
    ):
        stand_ins.append(backend)
        try:
            yield
        finally:
            stand_ins[:] = [other for other in stand_ins if other is not backend]


def _sleep_through(pauses: Iterator[float]) -> None:
    for pause in pauses:
        time.sleep(pause)


def _describe(status: Status) -> str:
    waits = f", waiting for {', '.join(map(repr, status.waiting_for))}" if status.waiting_for else ""
    until = f", until {status.wake_at}" if status.wake_at else ""
    where = f" at {status.location}" if status.location else ""
    return f"Its state is {status.state}{where}{waits}{until}{f': {status.reason}' if status.reason else '.'}"
