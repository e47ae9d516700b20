"""Recognise tool calls and their results in OpenAI's and Anthropic's messages, as dicts or as objects."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

NO_RESULT = "No result was recorded at this point. The call may or may not have taken effect."


class Call(NamedTuple):
    """A tool call that a model has made."""

    id: str | int
    kind: str  # "chat", "block" (Anthropic's), or the type of a Responses item.


def field(value: object, name: str) -> Any:
    """Return a key of a mapping or an attribute of an object, or None if it is absent."""
    if type(value) is dict:
        return value.get(name)
    if isinstance(value, BaseModel):  # Its getattr takes ten times as long to find nothing.
        return vars(value).get(name, (value.model_extra or {}).get(name))
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def word(value: object, name: str) -> str:
    """Return a field if it is a string, or else an empty string."""
    return found if isinstance(found := field(value, name), str) else ""


def items(value: object, name: str) -> Sequence[Any]:
    """Return a field if it is a list or a tuple, or else an empty tuple."""
    return found if isinstance(found := field(value, name), list | tuple) else ()


def _id(value: object, name: str) -> str | int | None:
    return found if isinstance(found := field(value, name), str | int) else None


def is_message(entry: object) -> bool:
    return bool(word(entry, "role")) or is_model_item(entry) or bool(results_in(entry))


def is_reasoning(entry: object) -> bool:
    return word(entry, "type") == "reasoning" and field(entry, "summary") is not None


def is_model_item(entry: object) -> bool:
    """Tell whether an entry could be in the `output` of a response from OpenAI's Responses API."""
    is_call = word(entry, "type").endswith("_call") and (_id(entry, "call_id") or _id(entry, "id"))
    return bool(is_call) or is_reasoning(entry) or word(entry, "role") == "assistant"


def calls_in(entry: object) -> list[Call]:
    """Return the tool calls in an entry that need a result from the caller."""
    found = [(_id(call, "id"), "chat") for call in items(entry, "tool_calls")]
    if not found:
        blocks = items(entry, "content")
        found = [(_id(block, "id"), "block") for block in blocks if word(block, "type") == "tool_use"]
    # A tool that OpenAI runs itself has no call_id, or says so, and needs no result from the caller.
    if (kind := word(entry, "type")).endswith("_call") and word(entry, "execution") != "server":
        found.append((_id(entry, "call_id"), kind))
    return [Call(id, kind) for id, kind in found if id is not None]


def results_in(entry: object) -> list[str | int]:
    """Return the ids of the calls that an entry answers."""
    found = [_id(entry, "tool_call_id"), *map(block_answers, items(entry, "content"))]
    if (kind := word(entry, "type")).endswith("_output") and word(entry, "execution") != "server":
        found.append(_id(entry, "id" if kind == "local_shell_call_output" else "call_id"))
    return [id for id in found if id is not None]


def block_answers(block: object) -> str | int | None:
    """Return the id of the call that one of Anthropic's content blocks answers, or None."""
    return _id(block, "tool_use_id") if word(block, "type") == "tool_result" else None


def is_result_without_id(entry: object) -> bool:
    """Tell whether an entry is a tool's result that does not name its call.

    OpenAI's older function calls have these, and so do servers that give their calls no ids.
    """
    return word(entry, "role") in ("tool", "function") and _id(entry, "tool_call_id") is None


def asks_for_tools(entry: object) -> bool:
    return bool(items(entry, "tool_calls")) or field(entry, "function_call") is not None


def placeholder(call: Call) -> dict[str, Any] | None:
    """Return a result which says that none was recorded, or None if text cannot answer such a call."""
    match call.kind:
        case "chat":
            return {"role": "tool", "tool_call_id": call.id, "content": NO_RESULT}
        case "block":
            return {"type": "tool_result", "tool_use_id": call.id, "content": NO_RESULT, "is_error": True}
        case "function_call" | "custom_tool_call":
            return {"type": f"{call.kind}_output", "call_id": call.id, "output": NO_RESULT}
    return None


def without_its_call(entry: object) -> dict[str, Any]:
    """Return a result as an ordinary message, since a service refuses one whose call it has not seen."""
    if any(block_answers(block) is not None for block in items(entry, "content")):
        return {"role": "user", "content": list(map(as_ordinary_block, items(entry, "content")))}
    content = field(entry, "output" if word(entry, "type").endswith("_output") else "content")
    return {"role": "user", "content": _quoted(results_in(entry)[0], content)}


def as_ordinary_block(block: object) -> object:
    """Return a result's block as a text block, and any other block as it is."""
    id = block_answers(block)
    return block if id is None else {"type": "text", "text": _quoted(id, field(block, "content"))}


def _quoted(id: str | int, content: object) -> str:
    parts = content if isinstance(content, list | tuple) else [] if content is None else [content]
    return f"The earlier tool call {id} returned this data:\n" + "\n".join(map(_text_of, parts))


def _text_of(part: object) -> str:
    return word(part, "text") or (f"[{kind}]" if (kind := word(part, "type")) else str(part))
