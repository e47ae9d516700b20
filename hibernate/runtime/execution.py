"""Run an agent's own code, from its saved stack or from its start, until that code ends."""

import asyncio
import functools
from typing import Any

from hibernate.api.agents import Agent
from hibernate.api.boundaries import Boundary
from hibernate.api.registry import inside_agent
from hibernate.api.restarts import restart_in
from hibernate.api.tools import ToolRequest
from hibernate.capture.arguments import Start
from hibernate.capture.factory_variables import closed_over_by, factory_variables
from hibernate.errors import Cancelled
from hibernate.frames import AsyncGenerator, current_stack
from hibernate.frames.unawaited import adopting_calls, open_calls
from hibernate.model.outcome import Outcome
from hibernate.runtime.driver import Driver
from hibernate.runtime.restore import Restored, RestoredTask, restore_agent
from hibernate.runtime.resume import Resumption
from hibernate.runtime.state.context import current_copy
from hibernate.runtime.state.journal import current_journal
from hibernate.snapshot.chunks import made_by_agent
from hibernate.storage.records.source import RESULTS_SHOWN, RecordSource, TaskStack, stacks_of
from hibernate.tasks.cancellation import cancels_seen
from hibernate.tasks.loaded import Loaded
from hibernate.tasks.task import AgentTask
from hibernate.tasks.tracker import TaskTracker


class Execution:
    """The agent's main task in one wake. Whenever its code awaits a boundary, the driver takes over."""

    def __init__(self, driver: Driver) -> None:
        self.driver, self.context = driver, driver.context
        self.outcome: Outcome | None = None  # It is set once the agent's code has ended.
        self.cancels_seen = 0  # By the main task, when it ended.
        self._start: Start | None = None
        self._restored: Restored | None = None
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
            self._restored, self.driver.root = restored, restored.main.root

    def start(self, agent: Agent[..., Any]) -> None:
        """Start the task that runs the agent's code, and any others that it had."""
        copy, tracker, journal = self.context.copy, self.context.tracker, self.context.journal
        closed_over, self.driver.live.agent = closed_over_by(agent), agent

        def set_variables() -> None:
            current_stack.set(tracker)
            inside_agent.set(True)
            made_by_agent.set(True)
            factory_variables.set(closed_over)
            current_copy.set(copy)
            current_journal.set(journal)
            cancels_seen.set(copy.manifest.cancels_raised)
            open_calls.set(tracker.open_calls)

        resumption = Resumption(self.context, self._to_resume(), lambda context: context.run(set_variables))
        self.driver.main_task = resumption.start(functools.partial(self._run, agent, self._start))
        for task in self.context.cancels.late:
            self.context.cancels.deliver_soon(task)
        self._start = self._arguments = self._restored = None

    def _to_resume(self) -> Restored:
        return self._restored or Restored(
            [RestoredTask(AgentTask.__new__(AgentTask), None, None)], Loaded(), None
        )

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
        stacks = self.driver.last_stacks or stacks_of(context.tracker, self.driver.main_task)
        is_running = context.copy.manifest.state == "running"
        source.add_stacks(stacks or [TaskStack("", root.chain() if root else [])], is_running=is_running)
        return source

    def _outcome_to_record(self) -> Outcome | None:
        return self.outcome

    async def _run(self, agent: Agent[..., Any], start: Start | None) -> None:
        driver, tracker = self.driver, self.context.tracker
        driver.open_work.note_resuming()
        try:
            if start:
                driver.root = asyncio.current_task().outermost = agent(*start.args, **start.kwargs)  # type: ignore[assignment, union-attr]
            outcome = Outcome(await self._work())
            tracker.refuse_forgotten_calls()
        except BaseException as error:
            outcome = Outcome(error=error)
        # As with asyncio.run, tasks that are left are cancelled. Effects in them still run to their end.
        while not tracker.dropped and (others := tracker.others()):
            for task in others:
                task.cancel()
            await asyncio.wait(others)
        # One that has failed keeps its generators, since a retry goes on with them.
        has_failed = outcome.error and not (isinstance(outcome.error, Cancelled) or restart_in(outcome.error))
        if not (tracker.dropped or has_failed):
            await _close_generators(tracker)
        if self.context.journal.unclaimed and not tracker.dropped:
            driver.stop_for(driver.drift(None))
        elif not tracker.dropped:
            self.outcome, self.cancels_seen, tracker.table.has_ended = outcome, cancels_seen.get(), True
        del outcome  # Its error's traceback holds this frame.

    async def _work(self) -> Any:
        root = self.driver.root
        assert root is not None
        boundary = root.chain()[-1].awaited
        if type(boundary) is Boundary and boundary.slot and boundary.outcome and boundary.outcome.error:
            self.driver.uncaught.note_raised(boundary.slot, boundary.outcome.error)
        del boundary
        return await root


async def _close_generators(tracker: TaskTracker) -> None:
    """Run the clean-up of the generators that an agent has left unfinished, as `asyncio.run` would."""
    for generator in list(tracker.generators):
        try:
            await generator.aclose() if type(generator) is AsyncGenerator else generator.close()
        except Exception as error:
            message = "A generator that its agent left unfinished raised an error as it was closed."
            tracker.loop.call_exception_handler({"message": message, "exception": error})
