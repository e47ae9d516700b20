"""Choose what of a history a model sees: the pinned entries, a summary, and the newest."""

from collections.abc import Coroutine
from typing import Any, Protocol

from hibernate import log
from hibernate.api.agents import resumable
from hibernate.errors import BadArgument, OverBudget
from hibernate.memory.spans import EntrySource, Reader, Span
from hibernate.memory.summaries import Batch, Summarize, Summary, cut_to
from hibernate.memory.tokens import Count, check_count, check_whole


class WindowSource(EntrySource, Protocol):
    """The parts of a `History` that a window uses."""

    _summary: Summary | None

    def __len__(self) -> int: ...


def window_of(
    history: WindowSource, max_tokens: int, count: Count, summarize: Summarize | None, pinned: int
) -> Coroutine[Any, Any, list[Any]]:
    """Check the arguments of `History.window`, and return the coroutine that makes the window."""
    max_tokens, pinned = check_whole(max_tokens, "max_tokens", 1), check_whole(pinned, "pinned=", 0)
    check_count(count)
    if summarize is None:
        return _newest(history, max_tokens, count, pinned)
    if not callable(summarize):
        raise BadArgument(f"summarize= must be a function or a tool, not {summarize!r:.80}.")
    return window(history, max_tokens, count, summarize, pinned)


async def _newest(history: WindowSource, max_tokens: int, count: Count, pinned: int) -> list[Any]:
    """Return a window with no summary."""
    reader = Reader(history, len(history), count)
    head = await _head(reader, max_tokens, pinned)
    tail = await reader.newest(head.stop, max_tokens - head.tokens)
    _check_room(tail, head, max_tokens)
    return head.entries + tail.entries


# Agents are saved in this frame: change its awaits or locals only with a new version and an upgrade.
@resumable(name="history.window")
async def window(
    history: WindowSource, max_tokens: int, count: Count, summarize: Summarize, pinned: int
) -> list[Any]:
    length, until = len(history), 0
    while True:
        step = await _next_step(history, Reader(history, length, count), max_tokens, count, pinned, until)
        if not isinstance(step, Batch):
            return step
        try:
            answer = await step.ask(summarize, count)
        except Exception as error:
            raise step.failure(f"raised {error!r:.500}.") from error
        if problem := step.problem_with(answer, count):
            await step.refuse(problem)
        else:
            history._summary, until = step.summary(answer), step.until


async def _next_step(
    history: WindowSource, reader: Reader, max_tokens: int, count: Count, pinned: int, until: int
) -> list[Any] | Batch:
    """Return the window, or else the batch that must be summarised first.

    `until` is the entry up to which this call's earlier batches set out to summarise, or 0.
    """
    head = await _head(reader, max_tokens, pinned)
    room, saved = max_tokens - head.tokens, history._summary
    if saved and not saved.start <= head.stop < saved.stop < reader.length:
        # It lacks entries that were pinned when it was made, or covers none that this window leaves out.
        saved = None
    if not until and (not saved or room > saved.room):
        whole = await reader.newest(head.stop, room)
        if whole.start == head.stop and whole.tokens <= room:
            return head.entries + whole.entries
    start, floor = (saved.start, saved.stop) if saved else (head.stop, head.stop)
    last = await reader.newest(floor, 0)
    _check_room(last, head, max_tokens)
    # A summary gets at most half of the budget, or every new entry would need a new one.
    summary = [cut_to(await saved.load(), room // 2, count)] if saved else []
    shown = [cut_to(entry, room - last.tokens, count) for entry in summary]
    if reader.tokens(shown) > room - last.tokens:
        log.warning(
            "summary_left_out", "hibernate: a window has no room for its summary beside the newest entry."
        )
        shown = []
    left = room - reader.tokens(shown)
    if until <= floor:
        tail = await reader.newest(floor, left)
        if tail.start == floor:
            return head.entries + shown + tail.entries
        until = (await reader.newest(tail.start, left // 2)).start
    batch = await reader.oldest(floor, until, max_tokens - reader.tokens(summary))
    return Batch(start, batch.stop, room, summary + batch.entries, until)


async def _head(reader: Reader, max_tokens: int, pinned: int) -> Span:
    """Return the pinned entries, or raise `OverBudget`."""
    head = await reader.pinned(pinned)
    if head.tokens > max_tokens:
        raise OverBudget(
            f"The pinned {_named(head)} {head.tokens:,} tokens, and the window has {max_tokens:,}. "
            "Raise max_tokens, or pin fewer entries."
        )
    return head


def _check_room(tail: Span, head: Span, max_tokens: int) -> None:
    if head.tokens + tail.tokens > max_tokens:
        beside = f", of which pinned entries take {head.tokens:,}" * bool(head.tokens)
        raise OverBudget(
            f"The newest {_named(tail)} {tail.tokens:,} tokens, and the window has {max_tokens:,}{beside}. "
            "Raise max_tokens, or keep long output in an Artifact and append an excerpt."
        )


def _named(span: Span) -> str:
    if span.stop - span.start == 1:
        return f"entry ({span.start:,}) takes"
    return f"entries ({span.start:,} to {span.stop - 1:,}), which stay together, take"
