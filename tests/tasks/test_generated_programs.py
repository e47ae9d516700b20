"""Random concurrent programs do on hibernate what they do on plain asyncio."""

import asyncio
import os
import random
import sys
from datetime import timedelta

import pytest

from hibernate.runtime.boundary.checkpointer import Checkpointer
from hibernate.runtime.driver import Driver
from hibernate.testing.worker import attending
from support import concurrent_programs as programs
from support.stepping import load_module

SEEDS = range(int(os.environ.get("FIRST", 0)), int(os.environ.get("EXAMPLES", 30)))
CRASHES, SECONDS_A_CRASH_TAKES = 3, 15
LONGEST_SECONDS = 10**6


@pytest.fixture
def program(seed, tmp_path, monkeypatch):
    """The module for hibernate, what plain asyncio gives, and the shortest time between two of its timers."""
    causes = []
    monkeypatch.setattr(asyncio.TaskGroup, "_abort", programs.abort_in_order)
    monkeypatch.setattr(Checkpointer, "note_foreign", lambda _, why: causes.append((why.where, why.cause)))
    source = programs.generate(seed)
    plain = load_module(tmp_path, programs.ON_ASYNCIO + source)
    saved = load_module(tmp_path, programs.ON_HIBERNATE + source)
    yield saved, *programs.run_on_asyncio(plain.main)
    del sys.modules[plain.__name__], sys.modules[saved.__name__]
    assert not causes, "It used the journal."


@pytest.mark.parametrize("seed", SEEDS)
def test_restored_at_every_cut_no_line_runs_twice(hibernate_env, program):
    module, expected, _ = program
    assert hibernate_env.client.start(module.main).result() == expected
    assert expected[0] == module.RAN


@pytest.mark.parametrize("seed", SEEDS)
def test_crashes_change_nothing(hibernate_env, program, seed, monkeypatch):
    module, expected, shortest_gap = program
    chance, perform = random.Random(seed), Driver._perform
    # A crash delays the timers that follow it, so there are only as many as cannot change their order.
    left = [*range(int(min(CRASHES, shortest_gap // SECONDS_A_CRASH_TAKES)))]

    async def die_at_times():
        if left and chance.random() < 0.1:
            left.pop()
            await attending.get().die()

    async def perform_and_die(self, pending):
        await die_at_times()
        outcome = await perform(self, pending)
        await die_at_times()
        return outcome

    monkeypatch.setattr(Driver, "_perform", perform_and_die)
    assert hibernate_env.client.start(module.main).result() == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_pauses_make_deadlines_overdue_together_and_hold_nothing_up(hibernate_env, program, seed):
    """The order of events may differ from asyncio's, but the program ends and no line runs twice."""
    module, chance = program[0], random.Random(seed)
    case = hibernate_env.client.start(module.main)
    for _ in range(6):
        hibernate_env.advance(chance.uniform(0, LONGEST_SECONDS))
        if case.status().state == "completed":
            break
        case.pause(until=hibernate_env.now + timedelta(seconds=3 * LONGEST_SECONDS))
        hibernate_env.advance(3 * LONGEST_SECONDS)
    assert case.result()[0] == module.RAN
