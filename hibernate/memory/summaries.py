"""Ask for a summary as a boundary, so that it is paid for once, and keep it with its history."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from hibernate import log
from hibernate.api.boundaries import Boundary
from hibernate.api.tools import Tool, ToolRequest, current_call, tool
from hibernate.capture.saveable import why_unsaveable
from hibernate.errors import SummaryFailed
from hibernate.frames import Resumable
from hibernate.memory import messages
from hibernate.memory.tokens import Count, most_that_fit, tokens_of, without_middle
from hibernate.runtime.state.context import current_copy, load_off_loop
from hibernate.snapshot.dump import dump_content
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.snapshot.lazy import SEGMENT_BYTES
from hibernate.snapshot.parcels import Parcel

Summarize = Callable[[list[Any]], Any]

HEADING = "Summary of the earlier conversation:\n"


class Summary(NamedTuple):
    """A saved summary of a history's entries from `start` to `stop`."""

    start: int
    stop: int
    room: int  # The budget that the entries from `start` on did not fit in.
    parcel: Parcel

    async def load(self) -> Any:
        return await load_off_loop(self.parcel.unwrap)


@dataclass
class Batch:
    """The entries that are given to one call of the summariser."""

    start: int  # `start`, `stop` and `room` are those of the summary that this will give.
    stop: int
    room: int
    entries: list[Any]
    until: int  # Batches follow each other up to this entry.

    def ask(self, summarize: Summarize, count: Count) -> Awaitable[Any]:
        """Call the summariser as a boundary.

        Where it can, this puts the boundary directly under the window's frame, which is then saved. Otherwise
        the boundary goes to the journal. That saves neither function, so a plain one may hold a client, and
        is never swapped for a copy.
        """
        entries = list(self.entries)
        if not isinstance(getattr(summarize, "__func__", summarize), Tool | Resumable):
            key = fingerprint(entries, {})
            return _in_journal(Boundary(_PlainRequest(_summarize, (summarize, entries), {}, key)))
        copy, asked = current_copy.get(None), summarize(entries)
        if copy and why_unsaveable((summarize, count), copy.host.resources.shared):
            return _in_journal(asked)
        return asked  # type: ignore[no-any-return]

    def failure(self, what: str) -> SummaryFailed:
        """Return the error for a summariser that failed. `what` ends the sentence "the summariser ..."."""
        return SummaryFailed(
            f"Asked for a summary up to entry {self.stop - 1:,}, the summariser {what} The history and its "
            "earlier summary are unchanged: ask for the window again, or without summarize=."
        )

    def problem_with(self, answer: object, count: Count) -> str | None:
        """Return why an answer cannot be used, or None. A saved summary would be in every later window."""
        entry = self._as_entry(answer)
        if _is_empty(answer) or self._lacks_content(entry):
            return "gave nothing."
        if isinstance(answer, list) and any(map(messages.is_message, answer)):
            return "gave a list of messages, not text or one entry."
        if messages.calls_in(answer) or messages.results_in(answer):
            return "gave a tool call or a tool's result."
        if all(map(messages.is_message, self.entries)) and not messages.is_message(entry):
            return f"gave a {type(answer).__name__}, not text or a message."
        try:
            tokens = tokens_of(entry, count)
        except Exception as error:
            return f"gave a summary, as a {type(entry).__name__}, for which count= raised {error!r:.200}."
        if _text_of(entry) is None and tokens > self.room:
            return f"gave an entry of {tokens:,} tokens, and the window has {self.room:,}."
        return None

    def refuse(self, problem: str) -> Awaitable[None]:
        """Raise `SummaryFailed` from a boundary, since an operator's retry can only repeat a boundary.

        When it is retried it returns, and the window asks for the summary again.
        """
        return _in_journal(Boundary(_Refusal(_refuse, (str(self.failure(problem)),), {})))

    def summary(self, answer: object) -> Summary:
        parcel, _ = dump_content(self._as_entry(answer), "The summary", SEGMENT_BYTES)
        return Summary(self.start, self.stop, self.room, parcel)

    def _as_entry(self, answer: object) -> object:
        if isinstance(answer, str) and any(map(messages.is_message, self.entries)):
            return {"role": "user", "content": HEADING + answer}  # Every service takes this.
        return answer

    def _lacks_content(self, entry: object) -> bool:
        """Tell whether an entry lacks the content that the others have. Some services keep text elsewhere."""
        is_needed = any(messages.field(other, "content") is not None for other in self.entries)
        is_speech = bool(messages.word(entry, "role")) and not messages.calls_in(entry)
        content = messages.field(entry, "content")
        return _is_empty(content) and (content is not None or (is_needed and is_speech))


def cut_to(summary: object, budget: int, count: Count) -> object:
    """Return a summary with the middle of its text cut to fit the budget, or as it is if it cannot be."""
    text = _text_of(summary)
    if text is None or (tokens := tokens_of(summary, count)) <= budget:
        return summary
    heading = HEADING if text.startswith(HEADING) else ""

    def cut(length: int) -> object:
        short = heading + without_middle(text.removeprefix(heading), length)
        return {**summary, "content": short} if isinstance(summary, dict) else short

    if length := most_that_fit(len(text), lambda size: tokens_of(cut(size), count) <= budget):
        log.warning(
            "summary_cut",
            "hibernate: a summary of %(tokens)s tokens is cut to %(budget)s. Ask for shorter ones.",
            tokens=tokens,
            budget=budget,
        )
        return cut(length)
    return summary


def _text_of(summary: object) -> str | None:
    text = summary.get("content") if isinstance(summary, dict) else summary
    return text if isinstance(text, str) else None


def _is_empty(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, bytes | list | tuple | dict) and not value)


async def _in_journal(asked: Awaitable[Any]) -> Any:
    """Await through a plain coroutine, which cannot be saved, so that the boundary goes to the journal."""
    return await asked


@dataclass
class _PlainRequest(ToolRequest):
    """A call of a summariser that is neither a tool nor resumable. `key` is a digest of its entries."""

    key: str

    def identity(self) -> object:
        """Identify the call without the function, whose object may change as it works."""
        return self.name, self.key

    def named(self) -> dict[str, Any]:
        return {}


@tool(effect="read", name="history.summarize")
async def _summarize(summarize: Summarize, entries: list[Any]) -> Any:
    is_async = inspect.iscoroutinefunction(summarize)
    answer = summarize(entries) if is_async else await asyncio.to_thread(summarize, entries)
    return await answer if inspect.isawaitable(answer) else answer


class _Refusal(ToolRequest):
    async def without_agent(self) -> None:
        """Always raise. Inside a tool, that tool's own attempts must not count as a retry."""
        raise SummaryFailed(*self.args)


@tool(effect="read", name="history.refuse_summary")
async def _refuse(why: str) -> None:
    if current_call().attempt == 1:
        raise SummaryFailed(why)
