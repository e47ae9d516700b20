"""Pydantic AI's own suite for durable engines, on the real runtime. A recovery is a wake from saved bytes."""

import pytest

pytest.importorskip("pydantic_ai")

from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

import hibernate
from hibernate.contrib.pydantic_ai import HibernateDurability
from hibernate.runtime.state.context import current_copy
from hibernate.runtime.state.journal import Journal
from hibernate.tasks.tracker import current_tracker
from support.library import in_library

AGENTS, RUNS = {}, {}


@hibernate.agent
async def host(id, prompt):
    try:
        output = (await AGENTS[id].run(prompt)).output
    except Exception as error:
        output = error
    RUNS[id] = _recorded(id, output)
    await _in_journal()


@in_library
async def _in_journal():
    """Never ends. Each signal wakes the agent, which replays the run to get here."""
    while True:
        await hibernate.receive("recover")


def _recorded(id, output):
    run, shared = EngineRun(id, output), current_copy.get().host.resources.shared
    for entry in current_tracker().cross.__self__._journal._segments:
        if entry.outcome and not entry.name.startswith("receive"):
            (run.failed if entry.outcome.unwrap(shared)[1] else run.units).append(entry.name)
    return run


class Engine:
    name = "hibernate"

    def __init__(self, env, monkeypatch):
        self.env, self.monkeypatch = env, monkeypatch

    def durability(self):
        return HibernateDurability()

    async def run(self, agent, prompt):
        AGENTS[agent.name] = agent
        self.env.client.start(host, agent.name, prompt, id=agent.name)
        self.env.run_until_idle()
        return RUNS.pop(agent.name)

    async def recover(self, run, *, after=None):
        if after is not None:
            load = Journal.load

            def cut(copy):
                segments = load(copy)._segments
                segments._segments = [list(segments)[:after]]
                return Journal(copy, segments)

            self.monkeypatch.setattr(Journal, "load", cut)
        self.env.client.get(run.id).signal("recover")
        self.env.run_until_idle()
        return RUNS.pop(run.id)


class TestHibernate(DurableEngineSuite):
    def model_request_unit(self, name):
        return f"{name}_agent.model.request"

    def expected_units(self, name):
        """Pinned, so that the suite cannot pass on an engine that records nothing."""
        return [f"{name}_agent.run", "echo"] if name == "Toolset" else None

    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, hibernate_env, monkeypatch):
        monkeypatch.setenv("PYDANTIC_AI_REQUIRE_CONFORMANCE_EXTRAS", "1")  # No case may be skipped.
        return Engine(hibernate_env, monkeypatch)
