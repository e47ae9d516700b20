"""Wait for a reply, a result or events, without holding a thread, and only while the token stays valid."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator

from starlette.concurrency import run_in_threadpool

from hibernate.client.redacted_events import RedactedEvents
from hibernate.client.watch import Watch
from hibernate.console.authentication import Authentication
from hibernate.console.problems import Problem
from hibernate.console.service.actions import refuse_schedule
from hibernate.console.service.agent import Agent, Fields, as_it_is
from hibernate.control.events import Event
from hibernate.errors import AgentFinished, ResultTimeout
from hibernate.model.manifest import ENDED

_RECHECK_SECONDS, _POLL_SECONDS = 1, 0.1


class Waiting:
    """One request's wait for an agent."""

    def __init__(self, agent: Agent, authentication: Authentication) -> None:
        self._agent, self._authentication = agent, authentication
        self._checked_at = time.monotonic()

    async def ask(
        self, name: str, value: object, seconds: float, dedupe_key: str | None, *, reveal: bool = False
    ) -> Fields:
        """Send a request, and return its reply."""
        agent = self._agent
        refuse_schedule(agent)
        is_real = await run_in_threadpool(agent.shows_real, reveal, "reveal reply")
        sent, pauses = await run_in_threadpool(agent.handle._send_request, name, value, seconds, dedupe_key)
        if agent.caller.agents and sent.number <= agent.summary.reused_after:
            raise AgentFinished("This key's request was for an earlier agent with this id.")
        await self._sleep_through(pauses)
        return await run_in_threadpool(lambda: agent.reply(name, agent.handle._reply(sent), is_real=is_real))

    async def until_ended(self, seconds: float) -> None:
        """Wait until the agent has ended, or for this long."""
        try:
            await self._sleep_through(self._agent.handle._until_ended(seconds))
        except ResultTimeout:
            return

    async def events(
        self, after: str | None, *, follow: bool, is_real: bool
    ) -> AsyncIterator[list[Event] | str]:
        """Yield each poll's events, even if there are none, and at last the agent's state."""
        agent, backend = self._agent, self._agent.visit.backend
        redacted = await run_in_threadpool(RedactedEvents, backend, agent.stored, after)
        state, looked_at, known = "", 0.0, None

        def poll() -> list[Event]:
            nonlocal after, state, looked_at, known
            # The state is read first, so that an agent which has ended has no events to come.
            hint = backend.cache.state(agent.ref)
            if hint != known or time.monotonic() > looked_at + 10 * _RECHECK_SECONDS or not state:
                if (summary := agent.stored.read_summary()) and summary.reuses != agent.summary.reuses:
                    raise AgentFinished("The agent has ended, and a new one has been started with its id.")
                state, looked_at, known = agent.status()["state"], time.monotonic(), hint
            if is_real:
                found = [
                    one._replace(value=as_it_is(one.value))
                    for one in agent.handle.events(after, follow=False)
                ]
                after = found[-1].cursor if found else after
            else:
                found = redacted.read(state, is_last=not follow)
            self._check_token()  # Last, so that nothing which came after a revocation is sent.
            return found

        while True:
            yield await run_in_threadpool(poll)
            if state in ENDED or not follow:
                yield state
                return
            await asyncio.sleep(_POLL_SECONDS)

    def cursor(self, after: str | None) -> str | None:
        agent = self._agent
        return agent.own_events_after(Watch(agent.visit.backend, agent.stored).cursor(after))

    async def _sleep_through(self, pauses: Iterator[float]) -> None:
        def next_pause() -> float | None:
            pause = next(pauses, None)
            self._check_token()
            return pause

        while (pause := await run_in_threadpool(next_pause)) is not None:
            await asyncio.sleep(pause)

    def _check_token(self) -> None:
        """Ask Redis each time whether the token is revoked, and the store now and then. This blocks."""
        caller, authentication = self._agent.caller, self._authentication
        if not caller.token_hash:
            return
        is_valid = not authentication.is_revoked_in_redis(caller)
        if is_valid and time.monotonic() > self._checked_at + _RECHECK_SECONDS:
            is_valid, self._checked_at = bool(authentication.current(caller.token_hash)), time.monotonic()
        if not is_valid:
            raise Problem(401, "This token has expired or was revoked.")
