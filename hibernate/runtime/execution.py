"""Run an agent's own code, from its saved stack or from its start, until that code ends."""

import asyncio
from typing import Any

from hibernate.api.agents import Agent
from hibernate.api.context_variables import SavedContext, new_context
from hibernate.api.registry import inside_agent
from hibernate.api.tools import ToolRequest
from hibernate.capture.arguments import Start
from hibernate.capture.factory_variables import closed_over_by, factory_variables
from hibernate.frames import current_stack
from hibernate.frames.unawaited import adopting_calls, open_calls
from hibernate.model.outcome import Outcome
from hibernate.runtime.driver import Driver
from hibernate.runtime.restore import restore_agent
from hibernate.runtime.state.context import current_copy
from hibernate.runtime.state.journal import current_journal
from hibernate.snapshot.chunks import made_by_agent
from hibernate.storage.records.source import RESULTS_SHOWN, RecordSource
from hibernate.tasks.cancellation import cancels_seen
from hibernate.tasks.paths import set_path


class Execution:
    """The agent's main task in one wake. Whenever its code awaits a boundary, the driver takes over."""

    def __init__(self, driver: Driver) -> None:
        self.driver, self.context = driver, driver.context
        self.outcome: Outcome | None = None  # It is set once the agent's code has ended.
        self._start: Start | None = None
        self._arguments: dict[str, Any] | None = None

    async def load(self, agent: Agent[..., Any]) -> None:
        """Restore the agent's frames or, if it has not run yet, its arguments."""
        token = adopting_calls.set(self.context.tracker.open_calls)
        try:
            restored = await restore_agent(self.context.copy, agent)
        finally:
            adopting_calls.reset(token)
        if isinstance(restored, Start):
            self._start, self._arguments = restored, restored.named(None)
        else:
            self.driver.root = restored

    def start(self, agent: Agent[..., Any]) -> None:
        """Start the task that runs the agent's code."""
        copy, tracker, journal = self.context.copy, self.context.tracker, self.context.journal
        variables = new_context(self._saved_variables())
        variables.run(current_stack.set, tracker)
        variables.run(inside_agent.set, True)
        variables.run(made_by_agent.set, True)
        variables.run(factory_variables.set, closed_over_by(agent))
        variables.run(current_copy.set, copy)
        variables.run(current_journal.set, journal)
        variables.run(cancels_seen.set, copy.manifest.cancels_raised)
        variables.run(open_calls.set, tracker.open_calls)
        self.driver.main_task = asyncio.create_task(self._run(agent, self._start), context=variables)
        set_path(self.driver.main_task, journal.main_task)
        self._start = self._arguments = None

    def record_source(self) -> RecordSource:
        """Return what the agent holds now, for the redacted record that a flush writes."""
        context, root = self.context, self.driver.root
        requests = {
            one.slot: one.request for top in context.boundaries.values() for one in (top, *top.inner())
        }
        source = RecordSource(
            arguments=None if root else self._arguments,
            call_arguments={slot: r.named() for slot, r in requests.items() if isinstance(r, ToolRequest)},
            outcome=self._outcome_to_record(),
            results=context.journal.take_for_record(RESULTS_SHOWN),
            shared=context.host.resources.shared,
        )
        for frame in root.chain() if root else ():
            source.add_frame(frame)
        return source

    def _outcome_to_record(self) -> Outcome | None:
        return self.outcome

    def _saved_variables(self) -> SavedContext | None:
        return self.driver.root.context if self.driver.root else None

    async def _run(self, agent: Agent[..., Any], start: Start | None) -> None:
        driver, tracker = self.driver, self.context.tracker
        driver.open_work.note_resuming()
        try:
            if start:
                driver.root = agent(*start.args, **start.kwargs)  # type: ignore[assignment]
            outcome = Outcome(await self._work())
            tracker.refuse_forgotten_calls()
        except BaseException as error:
            outcome = Outcome(error=error)
        # As with asyncio.run, tasks that are left are cancelled. Effects in them still run to their end.
        while not tracker.dropped and (others := tracker.others()):
            for task in others:
                task.cancel()
            await asyncio.wait(others)
        if self.context.journal.unclaimed and not tracker.dropped:
            driver.stop_for(driver.drift(None))
        elif not tracker.dropped:
            self.outcome = outcome

    async def _work(self) -> Any:
        root = self.driver.root
        assert root is not None
        if (boundary := root.chain()[-1].awaited) and boundary.outcome and boundary.outcome.error:
            self.driver.uncaught.note_raised(boundary.slot, boundary.outcome.error)
        del boundary
        return await root
