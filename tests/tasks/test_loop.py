import asyncio
import gc
import weakref
from contextvars import Context, ContextVar

import pytest

import hibernate
from hibernate.runtime.state.context import current_copy
from hibernate.tasks.loop import AgentLoop

# These run in this process, on a real Redis. Each `sleep` drops the agent and rebuilds it from bytes.
pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("site")]


def test_a_cancelled_timer_does_not_keep_an_agent_that_has_left():
    global note_copy
    copies, alive = [], []

    def note_copy():
        gc.collect()
        alive.append(sum(copy() is not None for copy in copies))
        copies.append(weakref.ref(current_copy.get()))
        asyncio.get_running_loop().call_later(86_400, print).cancel()
        if len(copies) == 1:  # asyncio clears cancelled timers only as far as the first live one.
            asyncio.get_running_loop().call_later(3600, int, context=Context())

    @hibernate.agent
    async def main():
        for _ in range(8):
            note_copy()
            await hibernate.sleep(0.05)

    hibernate.run(main)
    assert len(alive) == 8
    assert max(alive) <= 2


def test_a_timer_fires_in_the_context_that_set_it():
    variable, seen = ContextVar("variable"), []

    async def main():
        variable.set("then")
        asyncio.get_running_loop().call_later(0, lambda word: seen.append((word, variable.get())), "set")
        variable.set("later")
        await asyncio.sleep(0.01)

    with asyncio.Runner(loop_factory=AgentLoop) as runner:
        runner.run(main())
    assert seen == [("set", "then")]
