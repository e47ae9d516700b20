"""A serializer for LangGraph that gives back exactly what it was given, or refuses it."""

from typing import Any

from langchain_core import messages
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot, _TranscriptWrite
from langgraph.types import Send

from hibernate.contrib._values import dump, load

PICKLED = "exact"

_MESSAGES: dict[str, Any] = {
    name: getattr(messages, name) for name in ("AIMessage", "HumanMessage", "SystemMessage", "ToolMessage")
}
_MESSAGE_NAMES = {kind: name for name, kind in _MESSAGES.items()}


class ExactSerializer(JsonPlusSerializer):
    """It still reads what LangGraph's own serializer wrote, which is all that format 1 has.

    LangGraph's internal classes are saved by their fields, so that an upgrade may move or extend them.
    """

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        kind = type(obj)
        if kind in _MESSAGE_NAMES:
            return "message", _dump_message(obj)
        if kind is Send:
            return "send", dump({name: getattr(obj, name) for name in Send.__slots__})
        if kind is _DeltaSnapshot:
            return "snapshot", dump(obj.value)
        if kind is _TranscriptWrite:
            return super().dumps_typed(obj)  # Raises, and says that this saver keeps no transcripts.
        return PICKLED, dump(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, content = data
        if kind == PICKLED:
            return load(content)
        match kind:
            case "message":
                return _load_message(content)
            case "send":
                return Send(**load(content))
            case "snapshot":
                return _DeltaSnapshot(load(content))
        return super().loads_typed(data)


def made_exact(serde: SerializerProtocol) -> SerializerProtocol:
    """Replace LangGraph's own serializer, keeping its options and any cipher. A user's own class stays."""
    if type(serde) is EncryptedSerializer:
        return EncryptedSerializer(serde.cipher, made_exact(serde.serde))
    if type(serde) is not JsonPlusSerializer:
        return serde
    exact = ExactSerializer()
    vars(exact).update(vars(serde))
    return exact


def _dump_message(message: Any) -> bytes:
    """Every step serializes all of a thread's messages, and built-in data takes a fraction of the time."""
    fields = vars(message)
    header = _MESSAGE_NAMES[type(message)], " ".join(fields), *sorted(message.__pydantic_fields_set__)
    return dump(("\0".join(header), message.__pydantic_extra__, *fields.values()))


def _load_message(data: bytes) -> Any:
    header, extra, *values = load(data)
    kind, names, *were_set = header.split("\0")
    # With no validation, which would bring back tool calls that a person had taken out.
    message = _MESSAGES[kind].model_construct(set(were_set), **dict(zip(names.split(), values, strict=True)))
    message.__pydantic_extra__.update(extra or ())
    return message
