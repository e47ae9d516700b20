"""Keep the answers of LangChain's chat models in a `run_graph`, for a node that runs again.

An answer is given again only for the very same messages and settings. An error is never kept.
"""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

from langchain_core.callbacks import AsyncCallbackManager, UsageMetadataCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from hibernate.contrib import _steps as steps
from hibernate.contrib._extras import private
from hibernate.contrib._langgraph.run import GraphRun, configurable, current_run, run_of_task, task_part
from hibernate.contrib._plain_tools import on_agents_loop
from hibernate.errors import UnsaveableState
from hibernate.runtime.state.journal_scopes import Series, is_remembered, note, read_note, save_notes
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.tasks.tracker import current_tracker, framework_modules

framework_modules += [__name__]

_PARAMETERS = ("self", "messages", "stop", "run_manager", "kwargs")
_agenerate = private(BaseChatModel, "_agenerate_with_cache", *_PARAMETERS)
_generate = private(BaseChatModel, "_generate_with_cache", *_PARAMETERS)
_convert_input = private(BaseChatModel, "_convert_input", "self", "model_input")
_should_stream = private(BaseChatModel, "_should_stream")
_astream, _stream, _count = (
    BaseChatModel.astream,
    BaseChatModel.stream,
    UsageMetadataCallbackHandler.on_llm_end,
)

Usage = list[tuple[str | None, Any]]  # Models' names, and what each call used.


class _ModelRequest:
    """One request to a chat model, and the journal's note of its answer."""

    def __init__(
        self, run: GraphRun, model: BaseChatModel, messages: Sequence[BaseMessage], how: Any
    ) -> None:
        config, part = configurable(), task_part(run.key)
        assert part is not None
        said = [(one.type, one.name, one.content, getattr(one, "tool_calls", None)) for one in messages]
        names = type(model).__qualname__, *(getattr(model, one, None) for one in ("model", "model_name"))
        digest = fingerprint(([one for one in names if isinstance(one, str)], said, how), {})
        # A retry policy's next attempt wants another answer.
        attempt = getattr(config["__pregel_runtime"].execution_info, "node_attempt", 1)
        place = part.name, config["checkpoint_ns"], attempt, digest, run.occurrence(digest)
        self._run, self._name = run, f"{run.key}-model-{fingerprint(place, {})}"
        self.is_answered = is_remembered(self._name)

    def recall(self) -> Any:
        """Return the saved answer. This blocks if the answer is long."""
        answer = read_note(self._name)
        self._run.replayed |= {id(one): one for one in getattr(answer, "generations", ())}
        return answer

    async def keep(self, answer: object, messages: Sequence[BaseMessage]) -> None:
        """Save the answer, and the usage in `messages`."""
        self._note(answer, messages)
        await save_notes(to_store=self._run.usage is not None)

    def keep_blocking(self, answer: object, messages: Sequence[BaseMessage]) -> None:
        tracker = current_tracker()
        assert tracker is not None
        if asyncio._get_running_loop() is tracker.loop:
            self._note(answer, messages)  # It goes with the next commit, which comes before any effect.
        else:
            asyncio.run_coroutine_threadsafe(self.keep(answer, messages), tracker.loop).result()

    def _note(self, answer: object, messages: Sequence[BaseMessage]) -> None:
        if self._run.usage and (used := _usage_of(messages)):
            self._run.usage.add(used)
        with contextlib.suppress(UnsaveableState):
            note(self._name, answer)


def _request_for(
    model: BaseChatModel, messages: Callable[[], Sequence[BaseMessage]], how: Any
) -> _ModelRequest | None:
    """Return the request that this call makes, or None outside a task of a `run_graph`."""
    run = run_of_task() if steps.in_agent() else None
    return _ModelRequest(run, model, messages(), how) if run else None


def _usage_of(messages: Sequence[BaseMessage]) -> Usage:
    name = next(filter(None, (one.response_metadata.get("model_name") for one in messages)), None)
    return [(name, used) for one in messages if (used := getattr(one, "usage_metadata", None))]


def _first(result: Any) -> list[BaseMessage]:
    return [one.message for one in result.generations[:1]]


async def _agenerate_once(
    self: Any, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
) -> Any:
    request = _request_for(self, lambda: messages, (stop, kwargs))
    if request and request.is_answered:
        return await asyncio.to_thread(request.recall)
    result = await _agenerate(self, messages, stop, run_manager, **kwargs)
    if request:
        await on_agents_loop(request.keep(result, _first(result)))
    else:
        _note_usage_in_tool(_first(result))
    return result


def _generate_once(self: Any, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> Any:
    request = _request_for(self, lambda: messages, (stop, kwargs))
    if request and request.is_answered:
        return request.recall()
    result = _generate(self, messages, stop, run_manager, **kwargs)
    if request:
        request.keep_blocking(result, _first(result))
    else:
        _note_usage_in_tool(_first(result))
    return result


def _streams(model: Any, kwargs: dict[str, Any], *, is_async: bool) -> bool:
    """Tell whether this call in a `run_graph` really streams. A model that cannot is invoked instead."""
    return bool(current_run.get() and _should_stream(model, async_api=is_async, **{**kwargs, "stream": True}))


def _stream_request_for(
    model: Any, input: Any, kwargs: dict[str, Any], *, is_async: bool
) -> _ModelRequest | None:
    if not _streams(model, kwargs, is_async=is_async):
        return None
    return _request_for(model, lambda: _convert_input(model, input).to_messages(), ("stream", kwargs))


@functools.wraps(_astream)
async def _astream_once(self: Any, input: Any, config: Any = None, **kwargs: Any) -> AsyncIterator[Any]:
    request, chunks = _stream_request_for(self, input, kwargs, is_async=True), []
    if request and request.is_answered:
        for chunk in await asyncio.to_thread(request.recall):
            yield chunk
        return
    async with contextlib.aclosing(_astream(self, input, config, **kwargs)) as stream:  # type: ignore[type-var]
        async for chunk in stream:
            chunks += [chunk.model_copy(deep=True)] if current_run.get() else []
            yield chunk
    if request:
        await on_agents_loop(request.keep(chunks, chunks))
    elif not steps.in_agent() and _streams(self, kwargs, is_async=True):
        _note_usage_in_tool(chunks)


@functools.wraps(_stream)
def _stream_once(self: Any, input: Any, config: Any = None, **kwargs: Any) -> Iterator[Any]:
    request, chunks = _stream_request_for(self, input, kwargs, is_async=False), []
    if request and request.is_answered:
        yield from request.recall()
        return
    with contextlib.closing(_stream(self, input, config, **kwargs)) as stream:  # type: ignore[type-var]
        for chunk in stream:
            chunks += [chunk.model_copy(deep=True)] if current_run.get() else []
            yield chunk
    if request:
        request.keep_blocking(chunks, chunks)
    elif not steps.in_agent() and _streams(self, kwargs, is_async=False):
        _note_usage_in_tool(chunks)


@functools.wraps(_count)
def _count_once(self: Any, response: LLMResult, **kwargs: Any) -> None:
    """Count a response's usage, unless it was replayed and so has been counted already."""
    run = current_run.get()
    if not (run and any(id(one) in run.replayed for each in response.generations for one in each)):
        _count(self, response, **kwargs)


def _note_usage_in_tool(messages: Sequence[BaseMessage]) -> None:
    """Keep the usage of a model call inside a tool.

    It is saved with the tool's outcome, since a wake skips it.
    """
    if (run := current_run.get()) and run.usage and (used := _usage_of(messages)):
        if asyncio._get_running_loop() is run.loop:
            run.usage.add(used)
        else:
            run.loop.call_soon_threadsafe(run.usage.add, used)


async def count_earlier_usage(run: GraphRun, callbacks: Any) -> None:
    """Tell the usage callbacks what earlier wakes have paid for, and keep that from here on."""
    handlers = AsyncCallbackManager.configure(callbacks).handlers
    if not (counters := [one for one in handlers if isinstance(one, UsageMetadataCallbackHandler)]):
        return
    run.usage = Series(f"{run.key}-usage")
    for usage in await run.usage.all():
        for name, used in usage:
            message = AIMessage("", usage_metadata=used, response_metadata={"model_name": name})
            for counter in counters:
                counter.on_llm_end(LLMResult(generations=[[ChatGeneration(message=message)]]))


def install() -> None:
    wrappers = {
        "_agenerate_with_cache": _agenerate_once,
        "_generate_with_cache": _generate_once,
        "astream": _astream_once,
        "stream": _stream_once,
    }
    for name, wrapper in wrappers.items():
        setattr(BaseChatModel, name, wrapper)
    UsageMetadataCallbackHandler.on_llm_end = _count_once  # type: ignore[method-assign]
