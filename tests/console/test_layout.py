"""How a record's messages and a trail's events are laid out."""

import pytest

from hibernate.console.pages.conversation import conversations_in
from hibernate.console.pages.timeline import days_of

CALL = {"name": "find", "arguments": "{}"}
FORMATS = {
    "OpenAI": [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": CALL}]},
        {"role": "tool", "tool_call_id": "1", "content": "found"},
    ],
    "Responses": [
        {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
        {"type": "function_call", "call_id": "1", **CALL},
        {"type": "function_call_output", "call_id": "1", "output": "found"},
    ],
    "Anthropic": [
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        {"role": "assistant", "content": [{"type": "tool_use", "name": "find", "input": "{}"}]},
        {"role": "user", "content": [{"type": "tool_result", "content": "found"}]},
    ],
    "LangChain": [
        {"type": "human", "content": "Hi"},
        {"type": "ai", "content": "", "tool_calls": [{"name": "find", "args": "{}"}]},
        {"type": "tool", "content": "found"},
    ],
    "Pydantic AI": [
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": "Hi"}]},
        {"kind": "response", "parts": [{"part_kind": "tool-call", "tool_name": "find", "args": "{}"}]},
        {"kind": "request", "parts": [{"part_kind": "tool-return", "content": "found"}]},
    ],
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_of_message_is_read(name):
    values = {"messages": FORMATS[name], "staff": [{"role": "manager", "name": "A"}], "numbers": [1]}
    (found,) = conversations_in({"stack": [{"function": "main", "locals": values}]}, 50)
    assert [one.role for one in found.messages[:2]] == ["user", "assistant"]
    parts = [part for one in found.messages for part in one.parts]
    assert parts == [("text", "Hi", ""), ("call", "{}", "find"), ("result", "found", "")]


def test_a_call_is_one_row_and_a_long_routine_is_folded():
    def entry(day, second, event, **details):
        return {"at": f"2020-01-0{day}T00:00:{second:02}+00:00", "event": event, **details}

    pay = {"tool": "pay", "call": "p"}
    polls = [entry(3, n, "returned", tool="poll", call=str(n), attempt=1) for n in range(30)]
    (_, later), (_, first) = days_of(
        [
            entry(1, 0, "attempt", **pay, attempt=1),
            entry(1, 1, "attempt_failed", **pay, attempt=1, error="OSError"),
            entry(1, 2, "crashed"),
            entry(1, 3, "attempt", **pay, attempt=2),
            entry(1, 5, "returned", **pay, attempt=2),
            *polls,
        ]
    )
    call, crash = (row for run in first for row in run.rows)
    assert (call["attempt"], call["duration_ms"], call["error"], len(call["failures"])) == (2, 2000, None, 1)
    assert crash["event"] == "crashed"
    assert [(len(run.rows), run.summary) for run in later] == [(4, []), (26, [("poll", 26)])]
    assert later[-1].rows[-1]["gap_seconds"] == 2 * 86400 - 5
