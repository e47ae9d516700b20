"""Find the conversations in a record, in the message formats of the usual providers and frameworks."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from hibernate.client.record_paths import lists_in
from hibernate.memory.messages import field, word
from hibernate.storage.records.history import RecordedHistory

_ROLES = {
    "human": "user",
    "request": "user",
    "ai": "assistant",
    "model": "assistant",
    "response": "assistant",
}
_ROLES |= {
    "developer": "system",
    "function": "tool",
    "function_call": "assistant",
    "function_call_output": "tool",
}
_ROLES |= {role: role for role in ("user", "assistant", "system", "tool")}


class Part(NamedTuple):
    kind: str  # "text", "call", "result" or "other".
    value: Any
    name: str = ""  # A tool's.


class Message(NamedTuple):
    number: int
    role: str  # Empty for an entry that is no message.
    parts: list[Part]


class Conversation(NamedTuple):
    frame: str | None
    path: str
    length: int
    messages: list[Message]


def conversations_in(record: dict[str, Any], newest: int) -> list[Conversation]:
    """Return each history, and each list of messages, with its `newest` entries. The longest comes first."""
    found, seen = list[Conversation](), list[Any]()
    for frame, path, entries in lists_in(record):
        shown, is_history = entries[-newest:], isinstance(entries, RecordedHistory)
        if shown and (is_history or all(map(_is_message, shown))) and shown not in seen:
            seen.append(shown)
            length = entries.length if isinstance(entries, RecordedHistory) else len(entries)
            numbered = enumerate(shown, length - len(shown) + 1)
            found.append(Conversation(frame, path, length, [_message(*pair) for pair in numbered]))
    return sorted(found, key=lambda one: (not any(message.role for message in one.messages), -one.length))


def _is_message(entry: Any) -> bool:
    return bool(_role_of(entry)) and any(name in entry for name in ("content", "parts", "text", "call_id"))


def _role_of(entry: Any) -> str:
    if not isinstance(entry, dict):
        return ""
    known = (_ROLES.get(word(entry, name)) for name in ("type", "kind"))
    return _ROLES.get(word(entry, "role"), word(entry, "role")) or next(filter(None, known), "")


def _message(number: int, entry: Any) -> Message:
    if not (role := _role_of(entry)):
        return Message(number, "", [Part("text" if isinstance(entry, str) else "other", entry)])
    content = field(entry, "content") or field(entry, "parts") or field(entry, "text")
    parts = list(_parts(entry if content is None and "call_id" in entry else content))
    if role == "tool":
        parts = [Part("result", part.value, word(entry, "name")) for part in parts]
    for call in calls if isinstance(calls := field(entry, "tool_calls"), list) else ():
        parts.append(_call(field(call, "function") or call))
    return Message(number, role, parts or [Part("other", entry)])


def _parts(content: Any) -> Iterator[Part]:
    for block in content if isinstance(content, list) else [] if content is None else [content]:
        kind = word(block, "type") or word(block, "part_kind")
        if isinstance(block, str):
            yield Part("text", block)
        elif kind in ("tool_use", "tool-call", "function_call") or field(block, "function_call"):
            yield _call(field(block, "function_call") or block)
        elif kind in ("tool_result", "tool-return", "function_call_output"):
            yield Part("result", field(block, "content") or field(block, "output"), word(block, "tool_name"))
        elif text := word(block, "text") or word(block, "content"):
            yield Part("text", text)
        else:
            yield Part("other", block)


def _call(call: Any) -> Part:
    arguments = (field(call, name) for name in ("arguments", "args", "input"))
    return Part("call", next(filter(None, arguments), {}), word(call, "name") or word(call, "tool_name"))
