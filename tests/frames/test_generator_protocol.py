"""Adopted generators do what native ones do. Each program runs on plain asyncio, and then in an agent."""

import asyncio
import contextlib
import copy
import itertools
import sys

import pytest

import hibernate
from hibernate.frames import BaseGenerator


@hibernate.agent
async def runs(name):
    return await globals()[name]()


@pytest.fixture
def both_ways(hibernate_env, monkeypatch):
    """Returns a program's result, once it is seen to be the same with its generators adopted."""
    adopted, belong_to = [], BaseGenerator.belong_to
    monkeypatch.setattr(BaseGenerator, "belong_to", lambda *given: adopted.append(1) or belong_to(*given))

    def run(program):
        expected = asyncio.run(program())
        assert hibernate_env.client.start(runs, program.__name__).result() == expected
        assert adopted
        return expected

    return run


def contexts(error):
    return [repr(error), *contexts(error.__context__)] if error else []


@contextlib.contextmanager
def fails_to_close(name):
    try:
        yield
    finally:
        raise OSError(name)


@contextlib.asynccontextmanager
async def fails_to_disconnect(name):
    try:
        yield
    finally:
        raise OSError(name)


async def three_exits_fail():
    try:
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(fails_to_disconnect("c"))
            stack.enter_context(fails_to_close("b"))
            await stack.enter_async_context(fails_to_disconnect("a"))
            raise KeyError("first")
    except OSError as error:
        return contexts(error)


def test_no_error_of_an_exit_stack_is_lost(both_ways):
    assert both_ways(three_exits_fail) == [
        "OSError('c')",
        "OSError('b')",
        "OSError('a')",
        "KeyError('first')",
    ]


def is_handling():
    try:
        raise KeyError("its own")
    except KeyError:
        yield


async def throws_into_a_handler():
    generator = is_handling()
    next(generator)
    try:
        generator.throw(OSError("thrown"))
    except OSError as error:
        return contexts(error)


def test_a_thrown_error_is_chained_to_what_the_generator_handles(both_ways):
    assert both_ways(throws_into_a_handler) == ["OSError('thrown')", "KeyError('its own')"]


def delegates(source):
    try:
        yield from source
        yield "ended"
    except StopIteration:
        yield "caught"


def breaks_when_closed():
    with fails_to_close("inner"):
        yield


async def throws_through_yield_from():
    over_a_list, over_a_generator = delegates([1, 2]), delegates(breaks_when_closed())
    next(over_a_list), next(over_a_generator)
    try:
        over_a_generator.close()
    except OSError as error:
        chain = contexts(error)
    return over_a_list.throw(StopIteration()), chain


def test_yield_from_passes_errors_on_as_they_are(both_ways):
    after_stop = "ended" if sys.version_info >= (3, 12) else "caught"
    assert both_ways(throws_through_yield_from) == (after_stop, ["OSError('inner')", "GeneratorExit()"])


async def stream(log):
    try:
        yield 1
        yield 2
    except BaseException as error:
        log.append(type(error).__name__)
        raise


async def cancels_steps_before_they_begin():
    log = []
    for name, has_begun in (("__anext__", True), ("aclose", True), ("__anext__", False), ("aclose", False)):
        items = stream(log)
        if has_begun:
            await anext(items)
        task = asyncio.ensure_future(getattr(items, name)())
        task.cancel()
        await asyncio.wait([task])
        log.append((task.cancelled(), await anext(items, "ended")))
    return log


def test_a_cancel_reaches_the_generator_of_a_step_that_has_not_begun(both_ways):
    ended = (True, "ended")
    assert both_ways(cancels_steps_before_they_begin) == [*("CancelledError", ended) * 2, ended, ended]


async def tries_to_copy():
    items, outcomes = delegates([1, 2]), []
    next(items)
    for make_copy in (copy.copy, copy.deepcopy):
        try:
            make_copy(items)
        except TypeError as error:
            outcomes.append(str(error))
    return outcomes, [list(one) for one in itertools.tee(items)]


def test_a_generator_cannot_be_copied(both_ways):
    assert both_ways(tries_to_copy) == (["cannot pickle 'generator' object"] * 2, [[2, "ended"]] * 2)
