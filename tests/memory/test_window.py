"""`History.window` with no agent: what it holds, what it refuses, and what it reads."""

import asyncio
import copy
import functools
import json
import os
import random
import threading

import pytest
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseFunctionToolCall, ResponseReasoningItem

import hibernate
from hibernate import BadArgument, History, OverBudget, SummaryFailed
from hibernate.memory.messages import NO_RESULT
from hibernate.memory.summaries import HEADING
from support.chat_rules import anthropic_problem, chat_problem, plain, responses_problem
from support.saving import Saver


def window(history, *args, **kwargs):
    return asyncio.run(history.window(*args, **kwargs))


def one(entry):
    return 1


def tokens(message):
    return len(json.dumps(plain(message))) / 4


def say(text, role="user"):
    return {"role": role, "content": text}


def chat_calls(*ids):
    calls = [{"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}} for id in ids]
    return {"role": "assistant", "tool_calls": calls}


def chat_result(id, text="done"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def chat(ids, results, rng):
    calls = chat_calls(*ids)
    return [rng.choice([calls, ChatCompletionMessage(**calls)])], [chat_result(*pair) for pair in results]


def responses(ids, results, rng):
    said = [{"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"} for id in ids]
    said = [rng.choice([item, ResponseFunctionToolCall(**item)]) for item in said]
    if rng.random() < 0.5:
        reasoning = ResponseReasoningItem(id=f"rs_{ids[0]}", type="reasoning", summary=[])
        said = [reasoning, *[say(f"before {ids[0]}", "assistant")] * rng.randrange(2), *said]
    return said, [{"type": "function_call_output", "call_id": id, "output": text} for id, text in results]


def anthropic(ids, results, rng):
    calls = [{"type": "tool_use", "id": id, "name": "f", "input": {}} for id in ids]
    blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in results]
    together = [say(blocks)] if blocks else []
    return [say(calls, "assistant")], rng.choice([together, [say([block]) for block in blocks]])


SHAPES = {
    "chat": (chat, chat_problem),
    "responses": (responses, responses_problem),
    "anthropic": (anthropic, anthropic_problem),
}


def conversation(shape, rng, steps, *, is_messy):
    """In steps. A messy one has results that are missing, late, doubled or without a call."""
    late = []
    for step in range(steps):
        if rng.random() < 0.4:
            yield [say(f"said-{step}. " + "x" * rng.randrange(200))]
            continue
        ids = [f"c{step}_{number}" for number in range(rng.choice([1, 1, 2, 3, 12]))]
        results = [(id, f"result-{id}. " + "y" * rng.randrange(40)) for id in rng.sample(ids, len(ids))]
        said, answers = shape(ids, results, rng)
        if is_messy and rng.random() < 0.4:
            late += [answer for answer in answers if rng.random() < 0.4]
            answers = [answer for answer in answers if rng.random() < 0.5]
            said = said[: rng.choice([1, 99])]
        yield said + answers
        if late and rng.random() < 0.3:
            yield [late.pop(rng.randrange(len(late)))]


@pytest.mark.parametrize("is_messy", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 4))))
def test_every_window_fits_and_is_accepted_and_nothing_is_lost(seed, shape, is_messy):
    rng, (make, problem) = random.Random(seed), SHAPES[shape]
    budget, pinned = rng.randrange(2200, 4000), rng.randrange(3)
    history, everything, batches = History(), [], []

    def summarize(entries):
        assert problem(entries) is None
        assert sum(map(tokens, entries)) <= budget
        batches.append(entries)
        return "s" * rng.choice([10, 300, 20_000])

    async def talk():
        for entries in conversation(make, rng, 90, is_messy=is_messy):
            history.extend(entries)
            everything.extend(entries)
            if rng.random() < 0.5:
                continue
            for summariser in (None, summarize):
                shown = await history.window(budget, count=tokens, summarize=summariser, pinned=pinned)
                assert sum(map(tokens, shown)) <= budget
                assert problem(shown) is None
                if not is_messy:
                    assert_only_whole_turns_are_left_out(shown, everything, pinned)
        shown = await history.window(budget, count=tokens, summarize=summarize, pinned=pinned)
        assert await history.load() == everything
        return shown

    seen = repr([asyncio.run(talk()), batches])
    assert batches
    for word in repr(everything).replace("'", " ").split():
        if word.startswith(("said-", "result-")):
            assert word in seen
            assert is_messy or seen.count(word) == 1


def assert_only_whole_turns_are_left_out(shown, everything, pinned):
    own = [entry for entry in shown if HEADING not in str(plain(entry).get("content"))]
    head = next((at for at, entry in enumerate(own) if entry != everything[at]), len(own))
    assert head >= min(pinned, len(everything))
    assert own[head:] == everything[len(everything) - len(own) + head :]
    assert own[-1] == everything[-1]
    needed = {f"rs_{plain(entry).get('call_id')}" for entry in own}
    left_out = everything[head : len(everything) - len(own) + head]
    assert needed.isdisjoint(getattr(entry, "id", None) for entry in left_out)


@pytest.mark.parametrize("seed", range(40))
def test_without_a_summariser_it_holds_as_many_of_the_newest_as_fit(seed):
    rng = random.Random(seed)
    entries = ["x" * rng.choice([0, 1, 5, 30]) for _ in range(rng.randrange(400))]
    budget, pinned = rng.randrange(120, 3000), rng.randrange(4)
    head, tail = entries[:pinned], entries[pinned:]
    while sum(map(len, head + tail)) > budget:
        tail.pop(0)
    assert window(History(entries), budget, count=len, pinned=pinned) == head + tail


def test_recorded_conversations_come_out_whole_when_they_fit(shared_data):
    for line in (shared_data / "airline_dev.jsonl").read_text().splitlines():
        messages = json.loads(line)["messages"]
        assert window(History(messages), 10**6, count=tokens) == messages
        assert chat_problem(window(History(messages), 12, count=one, pinned=1)) is None


def test_a_pinned_call_brings_its_results():
    entries = [chat_calls(*"abcdefghijkl"), say("wait"), *map(chat_result, "abcdefghijkl")]
    history = History([*entries, *map(say, "12345")])
    assert window(history, 15, count=one, pinned=1) == [entries[0], *entries[2:], say("wait"), say("5")]


def test_a_call_with_no_result_is_answered_in_the_window_only():
    history = History([chat_calls("a", "b"), chat_result("b"), say("hello?")])
    answered = [chat_calls("a", "b"), chat_result("b"), chat_result("a", NO_RESULT), say("hello?")]
    assert window(history, 9, count=one) == answered
    history.append(chat_result("a", "late"))
    answered[2] = chat_result("a", "late")
    assert window(history, 9, count=one) == answered
    assert len(history) == 4


def test_a_result_whose_call_is_out_of_reach_is_still_told():
    history = History([chat_calls("a"), *map(say, "12345"), chat_result("a", "refunded")])
    assert window(history, 2, count=one) == [
        say("5"),
        say("The earlier tool call a returned this data:\nrefunded"),
    ]


def test_ids_that_are_used_again_and_results_without_ids():
    again = [chat_calls("0"), chat_result("0", "first"), chat_calls("0"), chat_result("0", "second")]
    assert window(History(again), 3, count=one) == again[2:]
    older = [{"role": "assistant", "function_call": {"name": "f"}}, {"role": "function", "content": "1"}]
    assert window(History([*older, say("next")]), 2, count=one) == [say("next")]
    assert window(History([*older, say("next")]), 3, count=one) == [*older, say("next")]


def test_a_call_that_text_cannot_answer_is_left_out_with_its_reasoning():
    reasoning = {"type": "reasoning", "id": "rs", "summary": []}
    search = {"type": "web_search_call", "id": "ws"}
    entries = [reasoning, search, say("found", "assistant"), say("click it")]
    history = History([*entries, reasoning, {"type": "computer_call", "call_id": "a"}])
    assert window(history, 9, count=one) == entries
    assert window(history, 3, count=one) == entries[3:]


@pytest.mark.parametrize(
    "entry",
    [None, 7, b"x", ("a", 1), {"tool_calls": 3}, {"content": [1, None], "type": 5}, {"type": "phone_call"}],
)
def test_other_entries_are_left_as_they_are(entry):
    assert window(History([entry] * 30), 20, count=one) == [entry] * 20


def test_summaries_come_in_batches_and_the_prefix_is_stable_between_them():
    history, batches, last = History([say("rules", "system")]), [], []

    def summarize(entries):
        batches.append(entries)
        return f"summary {len(batches)}"

    for number in range(300):
        history.append(say(str(number)))
        before, shown = len(batches), window(history, 42, count=one, summarize=summarize, pinned=1)
        assert len(batches) > before or shown[:-1] == (last or shown[:1])
        last = shown
    assert len(batches) == 13
    assert last[:2] == [say("rules", "system"), say(HEADING + "summary 13")]
    assert [batch[0] for batch in batches[1:]] == [say(f"{HEADING}summary {n}") for n in range(1, 13)]


class Summariser:
    def __init__(self):
        self.batches, self.lock = [], threading.Lock()

    def __call__(self, entries):
        self.batches.append(entries)
        return f"up to {entries[-1]}"

    async def later(self, entries):
        return self(entries)


@pytest.mark.parametrize("kind", ["def", "async", "tool", "lambda", "partial"])
def test_any_kind_of_function_summarises(kind):
    plain = Summariser()
    summarize = {
        "def": plain,
        "async": plain.later,
        "tool": hibernate.tool(plain.later),
        "lambda": lambda entries: plain.later(entries),
        "partial": functools.partial(Summariser.later, plain),
    }[kind]
    history = History(range(25))
    assert window(history, 10, count=one, summarize=summarize) == ["up to 19", *range(20, 25)]
    assert plain.batches == [[*range(10)], ["up to 9", *range(10, 19)], ["up to 18", 19]]


def test_another_budget_or_pin_uses_the_summary_where_it_can():
    history, summarize = History(range(25)), Summariser()
    window(history, 10, count=one, summarize=summarize, pinned=1)
    paid = len(summarize.batches)
    assert window(history, 12, count=one, summarize=summarize, pinned=2) == [0, 1, "up to 20", *range(21, 25)]
    assert window(history, 25, count=one, summarize=summarize, pinned=1) == [*range(25)]
    assert window(copy.copy(history), 9, count=one, summarize=summarize, pinned=1)[1] == "up to 20"
    assert window(history, 3, count=one) == [22, 23, 24]
    assert len(summarize.batches) == paid
    window(history, 10, count=one, summarize=summarize)
    assert summarize.batches[paid][0] == 0


def test_a_long_summary_loses_its_middle_and_gives_way_to_the_newest_entry(caplog):
    history, options = History(["x" * 10] * 30), {"count": len, "summarize": lambda entries: f"A{'.' * 500}Z"}
    summary, *rest = window(history, 100, **options)
    assert (len(summary), summary[0], summary[-1], "[...]" in summary, len(rest)) == (50, "A", "Z", True, 5)
    assert "is cut" in caplog.text
    history.append("y" * 80)
    assert list(map(len, window(history, 100, **options))) == [20, 80]
    history.append("z" * 100)
    assert window(history, 100, **options) == ["z" * 100]


def test_an_entry_larger_than_the_window_is_refused_until_a_newer_one_comes():
    history, summarize = History(["rules", "a", "x" * 50]), Summariser()
    for summariser in (None, summarize):
        with pytest.raises(OverBudget, match=r"newest entry \(2\) takes 50 tokens.* has 52.*take 5"):
            window(history, 52, count=len, summarize=summariser, pinned=1)
    with pytest.raises(OverBudget, match=r"pinned entry \(0\) takes 5"):
        window(history, 4, count=len, pinned=1)
    with pytest.raises(OverBudget, match=r"entries \(0 to 1\), which stay together"):
        window(History([chat_calls("a"), chat_result("a")]), 1, count=one)
    assert not summarize.batches
    history.append("b")
    assert window(history, 52, count=len, pinned=1) == ["rules", "b"]
    assert asyncio.run(history.load()) == ["rules", "a", "x" * 50, "b"]


@pytest.mark.parametrize("as_tool", [False, True])
@pytest.mark.parametrize("bad", [OSError("down"), None, " ", say(""), [say("a")], chat_calls("a"), (0,) * 99])
def test_a_summariser_that_fails_loses_nothing(bad, as_tool):
    history, good = History(range(25)), Summariser()

    def flaky(entries):
        if not good.batches:
            return good(entries)
        entries.clear()
        if isinstance(bad, Exception):
            raise bad
        return bad

    def count(entry):
        return len(entry) if isinstance(entry, tuple) else 1

    with pytest.raises(SummaryFailed, match=r"up to entry 18.*unchanged") as caught:
        window(history, 10, count=count, summarize=hibernate.tool(flaky) if as_tool else flaky)
    assert not isinstance(bad, Exception) or caught.value.__cause__ is bad
    assert asyncio.run(history.load()) == [*range(25)]
    assert window(history, 10, count=count, summarize=good) == ["up to 20", *range(21, 25)]
    assert [batch[0] for batch in good.batches] == [0, "up to 9", "up to 18"]


@pytest.mark.parametrize(
    "change",
    [
        *({"max_tokens": bad} for bad in (0, -1, 1.5, "9", True, None)),
        *({"pinned": bad} for bad in (-1, 0.5, None)),
        *({"count": bad} for bad in (None, str, lambda entry: -1, lambda entry: float("nan"))),
        {"summarize": "briefly"},
    ],
)
def test_bad_arguments_are_named(change):
    with pytest.raises(BadArgument, match=next(iter(change))):
        window(History("abc"), **{"max_tokens": 9, "count": len} | change)


def test_an_empty_history_and_more_pins_than_entries():
    assert window(History(), 5, count=len, summarize=str, pinned=2) == []
    assert window(History("ab"), 5, count=len, summarize=str, pinned=9) == ["a", "b"]


@pytest.mark.parametrize("summarize", [None, lambda entries: "so far"])
def test_the_cost_follows_the_window_and_not_the_history(summarize):
    def cost(length):
        history, saver, counted = History(say(f"{n} " + "x" * 400) for n in range(length)), Saver(), []
        window(history, 200, count=one, summarize=summarize, pinned=1)
        saver.save(history)
        saver, history = saver.woken()
        saver.chunks.names_read.clear()
        window(history, 200, count=lambda entry: counted.append(entry) or 1, summarize=summarize, pinned=1)
        return len(saver.chunks.names_read), len(counted)

    (short_reads, short_counts), (long_reads, long_counts) = cost(640), cost(16_384)
    assert long_reads <= short_reads + 4 <= 10  # At this length, each of two loads goes through two branches.
    assert short_counts <= 210 >= long_counts


@pytest.mark.parametrize(
    "bad",
    [
        *([], {}, b"text", {"choices": [1]}, [{"type": "text", "text": "Anthropic's content"}]),
        *({"role": "assistant"}, say(None), say([]), ChatCompletionMessage(role="assistant", content="")),
    ],
)
def test_what_no_service_would_take_is_not_kept_as_a_summary(bad):
    history = History(map(say, "abcdefghijkl"))
    with pytest.raises(SummaryFailed, match=r"gave nothing|not text or a message"):
        window(history, 10, count=one, summarize=lambda entries: bad)
    assert window(history, 10, count=one, summarize=lambda entries: "good")[0] == say(HEADING + "good")


@pytest.mark.parametrize("make", [lambda text: {"text": text}, lambda text: {"role": "user", "text": text}])
def test_a_summary_that_cannot_be_counted_is_not_kept(make):
    history, count = History(map(make, "abcdefghijkl")), lambda entry: len(entry["text"])
    with pytest.raises(SummaryFailed, match="count= raised"):
        window(history, 10, count=count, summarize=lambda entries: "s")
    assert window(history, 10, count=count, summarize=lambda entries: make("s"))[0] == make("s")
