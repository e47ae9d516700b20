"""Streamed text is redacted joined, however it is cut and whenever it is read."""

import itertools
import json
import random
import re

import pytest

import hibernate
from hibernate.client.redacted_events import RedactedEvents
from hibernate.control.events import dump_event

TEXT = "Please use zorka.vintner@example.com or ring +1 212-555-0147 about card 4242 4242 4242 4242 today. "
REDACTED = "Please use <EMAIL> or ring <PHONE> about card <CARD> today. "
SHAPES = {
    "text": (lambda piece: piece, lambda value: value),
    "a field": (
        lambda piece: {"type": "delta", "part": {"text": piece}},
        lambda value: value["part"]["text"],
    ),
    "a list": (list, "".join),
}


@hibernate.agent
async def idle():
    await hibernate.receive("never")


class Stream:
    def __init__(self, env):
        case = env.client.start(idle)
        self.backend, self.stored = case._backend, case._stored

    def emit(self, name, value, source=0):
        sealed = self.stored.seal("event", dump_event(name, value, source))
        self.backend.cache.events.append(self.stored.ref, [sealed], keep_ms=60_000)

    def reader(self, after=None):
        return RedactedEvents(self.backend, self.stored, after)


def pieces(text, seed):
    cuts = sorted(random.Random(seed).sample(range(1, len(text)), len(text) // 4))
    return [text[start:end] for start, end in itertools.pairwise([0, *cuts, len(text)])]


@pytest.mark.quick
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(3))
def test_a_follower_gets_the_whole_text_redacted_and_may_resume_anywhere(hibernate_env, shape, seed):
    (wrap, unwrap), stream, shown = SHAPES[shape], Stream(hibernate_env), []
    reader = stream.reader()
    for piece in pieces(TEXT * 5, seed):
        stream.emit("token", wrap(piece))
        stream.emit("count", len(piece))
        shown += reader.read("running")
    assert shown, "a long text is shown before it ends"
    shown += reader.read("completed")
    assert "".join(unwrap(one.value) for one in shown if one.name == "token") == REDACTED * 5
    assert [one.name for one in shown] == ["token", "count"] * (len(shown) // 2)
    for at in random.Random(seed).sample(range(len(shown)), 3):
        assert stream.reader(shown[at].cursor).read("completed") == shown[at + 1 :]


def test_no_start_of_a_value_is_shown_wherever_the_agent_rests(hibernate_env):
    stream = Stream(hibernate_env)
    for length, character in enumerate(TEXT, 1):
        stream.emit("token", character)
        text = "".join(one.value for one in stream.reader().read("hibernated", is_last=True))
        # A lone word could be any word, so it is shown.
        assert not any(part in text for part in ("zorka.v", "vintner", "@", "212", "42")), (length, text)
    assert text == REDACTED


def test_whole_events_stay_readable_unless_the_agent_may_still_add_to_them(hibernate_env):
    stream = Stream(hibernate_env)
    events = [("status", "refunding"), ("order", {"state": "paid", "cents": 4900}), ("status", " now.")]
    for event in events:
        stream.emit(*event)
    assert [one[:2] for one in stream.reader().read("hibernated", is_last=True)] == events
    assert "refund" not in json.dumps(stream.reader().read("running", is_last=True))


@pytest.mark.quick
@pytest.mark.parametrize("told_apart_by", ["task", "field"])
def test_answers_that_stream_at_once_are_each_redacted(hibernate_env, told_apart_by):
    stream, other = Stream(hibernate_env), "The weather is fine, and the parcel has left the depot. " * 2
    for number, pair in enumerate(zip(pieces(TEXT, 1), pieces(other, 2), strict=False)):
        for choice, text in enumerate(pair):
            if told_apart_by == "task":
                stream.emit("token", {"text": text}, source=choice)
            else:
                stream.emit("token", {"text": text, "choice": choice, "number": number})
    shown = [one.value["text"] for one in stream.reader().read("completed")]
    assert "".join(shown[::2]) == REDACTED


@pytest.mark.quick
def test_of_answers_that_stream_at_once_only_the_foreign_one_is_withheld(hibernate_env):
    stream, english = Stream(hibernate_env), "The weather is fine, and the parcel has left the depot."
    turkish = "Merhaba, benim numaram 28461937502 ve siparisim gelmedi"
    for pair in zip(pieces(english, 2), pieces(turkish, 2), strict=True):
        for choice, text in enumerate(pair):
            stream.emit("token", text, source=choice)
    shown = [one.value for one in stream.reader().read("completed")]
    assert "".join(shown[::2]) == english
    assert re.fullmatch(r"<withheld: [\w-]+ text>", "".join(shown[1::2]))


def test_a_sentence_with_no_spaces_is_shown_once_it_has_ended(hibernate_env):
    (stream := Stream(hibernate_env)).emit("token", sentence := "订单已经发货。")
    assert [one.value for one in stream.reader().read("hibernated", is_last=True)] == [sentence]
