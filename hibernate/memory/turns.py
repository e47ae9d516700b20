"""Group entries into turns, which a window keeps or leaves out whole, and which a model's service accepts."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any

from hibernate.memory import messages
from hibernate.memory.messages import Call

_MAX_TURN_ENTRIES = 1024  # A result's call is not looked for further back than this.


class Turn:
    """An entry and, if it calls tools, the rest of that reply and the results, wherever those came."""

    def __init__(self, index: int, entry: object, *, is_result: bool = False) -> None:
        self.is_result = is_result or messages.is_result_without_id(entry)
        self.start = self.stop = index  # Later turns may lie in between.
        self.unanswered: list[Call] = []
        self._said: list[Any] = []
        self._results: list[Any] = []
        self._calls: list[Call] = []
        self._has_stray_results = False
        self.add(index, entry)

    def add(self, index: int, entry: object) -> None:
        """Add the next item of the model's reply."""
        calls = messages.calls_in(entry)
        self._said.append(entry)
        self._calls += calls
        self.unanswered += calls
        self.stop = index + 1

    def waits_for(self, id: str | int) -> bool:
        return any(call.id == id for call in self.unanswered)

    @property
    def asks_for_tools(self) -> bool:
        return messages.asks_for_tools(self._said[0])

    @property
    def may_go_on(self) -> bool:
        """True if entries after `stop` could belong to this turn."""
        return bool(self.unanswered) or self._is_open_reply or self.asks_for_tools

    @property
    def _is_open_reply(self) -> bool:
        """True if this is a reply of the Responses API that may have more items.

        That API spreads a reply over items, and refuses one that lacks its reasoning.
        """
        has_items = bool(self._calls) and self._calls[0].kind not in ("chat", "block")
        return not self._results and (has_items or messages.is_reasoning(self._said[0]))

    def continues_with(self, entry: object) -> bool:
        """Tell whether an entry is the next item of this turn's reply."""
        if not (self._is_open_reply and messages.is_model_item(entry)):
            return False
        after_text = messages.word(self._said[-1], "role") == "assistant"
        return not after_text or messages.word(entry, "type").endswith("_call")

    def could_be_part_of_one_with(self, earlier: "Turn") -> bool:
        """Tell whether this and the earlier turn might be one, had the entries before both been read."""
        is_call = messages.word(self._said[0], "type").endswith("_call")
        return self.is_result or (
            is_call and not earlier._results and messages.is_model_item(earlier._said[0])
        )

    def answer(self, index: int, entry: object, ids: list[str | int]) -> None:
        """Add an entry that has the results of the calls with these ids."""
        self._results.append(entry)
        self.stop = index + 1
        for id in ids:
            if call := next((call for call in self.unanswered if call.id == id), None):
                self.unanswered.remove(call)
            else:
                self._has_stray_results = True

    @functools.cached_property
    def entries(self) -> list[Any]:
        """The turn's entries, arranged so that each call has one result, directly after its reply."""
        if any(call.kind == "block" for call in self._calls):
            return [*self._said, *self._results_as_blocks()]
        answers = {call: messages.placeholder(call) for call in self.unanswered}
        dropped = {call for call, answer in answers.items() if answer is None}
        said = [entry for entry in self._said if not dropped or dropped.isdisjoint(messages.calls_in(entry))]
        while said and messages.is_reasoning(said[-1]):
            said.pop()
        return [*said, *self._results, *filter(None, map(answers.get, self.unanswered))]

    def _results_as_blocks(self) -> list[Any]:
        """Return the results as Anthropic wants them, before anything else that the user says."""
        blocks = [block for entry in self._results for block in messages.items(entry, "content")]
        leading = blocks[: len(self._calls)]
        is_in_order = all(messages.block_answers(block) is not None for block in leading)
        if not blocks and not self.unanswered:  # The calls were answered in another API's format.
            return self._results
        if is_in_order and not (self.unanswered or self._has_stray_results):
            return self._results
        wanted, results, others = [call.id for call in self._calls], list[Any](), list[Any]()
        for block in blocks:
            if (id := messages.block_answers(block)) is not None and id in wanted:
                wanted.remove(id)
                results.append(block)
            else:
                others.append(messages.as_ordinary_block(block))
        missing = map(messages.placeholder, self.unanswered)
        return [{"role": "user", "content": [*results, *missing, *others]}]


def group(entries: Iterable[Any], first: int) -> list[Turn]:
    """Return entries as turns. `first` is the index of the first entry in its history."""
    turns: list[Turn] = []
    callers: dict[str | int, Turn] = {}  # Some servers reuse ids, so this has the latest turn to use each.
    for index, entry in enumerate(entries, first):
        latest = turns[-1] if turns and turns[-1].stop == index else None
        if ids := messages.results_in(entry):
            waiting = (callers[id] for id in ids if id in callers and callers[id].waits_for(id))
            if caller := next(waiting, None):
                caller.answer(index, entry, ids)
            else:
                turns.append(Turn(index, messages.without_its_call(entry), is_result=True))
        elif latest and messages.is_result_without_id(entry) and latest.asks_for_tools:
            latest.answer(index, entry, [call.id for call in latest.unanswered[:1]])
        else:
            if latest and latest.continues_with(entry):
                latest.add(index, entry)
            else:
                turns.append(latest := Turn(index, entry))
            callers.update((call.id, latest) for call in latest.unanswered)
    return turns


def surely_whole(turns: list[Turn]) -> list[Turn]:
    """Drop the leading turns that may be the end of one which began before these entries."""
    for number, (earlier, turn) in enumerate(itertools.pairwise(turns), 1):
        if not turn.could_be_part_of_one_with(earlier) or turn.start - turns[0].start > _MAX_TURN_ENTRIES:
            return turns[number:]
    return []
