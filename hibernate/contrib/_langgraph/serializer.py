"""A serializer for LangGraph that gives back exactly what it was given, or refuses it."""

import io
import pickle
from typing import Any

import ormsgpack
from langchain_core import messages
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import EXT_DELTA_SNAPSHOT, JsonPlusSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot, _TranscriptWrite
from langgraph.types import Send

from hibernate.contrib._log.values import dump, load
from hibernate.snapshot.stored_names import PRESENT_NAMES, present_name

PICKLED = "exact"

_MESSAGES: dict[str, Any] = {
    name: getattr(messages, name) for name in ("AIMessage", "HumanMessage", "SystemMessage", "ToolMessage")
}
_MESSAGE_NAMES = {kind: name for name, kind in _MESSAGES.items()}


class ExactSerializer(JsonPlusSerializer):
    """Pickles values exactly, and still reads what LangGraph's own serializer wrote, as in format 1.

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
            case "msgpack" if b"hibernate." in content:
                data = kind, _with_present_names(content)
            case "pickle" if self.pickle_fallback:
                return _StoredNamesUnpickler(io.BytesIO(content)).load()
        return super().loads_typed(data)


def made_exact(serde: SerializerProtocol) -> SerializerProtocol:
    """Replace LangGraph's own serializer, keeping its options and any cipher. A user's own class stays."""
    if type(serde) is EncryptedSerializer:
        return EncryptedSerializer(serde.cipher, made_exact(serde.serde))
    if type(serde) is not JsonPlusSerializer:
        return serde
    exact = ExactSerializer()
    vars(exact).update(vars(serde))
    if isinstance(allowed := serde._allowed_msgpack_modules, set):  # It may list ours by their stored names.
        return exact.with_msgpack_allowlist(PRESENT_NAMES[name] for name in PRESENT_NAMES if name in allowed)
    return exact


def _with_present_names(data: bytes, *, is_object: bool = False) -> bytes:
    """Return LangGraph's msgpack with the stored names of our classes replaced by their present ones.

    LangGraph saves an object as its class's module and name, and then its fields.
    """

    def rename(code: int, inner: bytes) -> ormsgpack.Ext:
        return ormsgpack.Ext(code, _with_present_names(inner, is_object=code != EXT_DELTA_SNAPSHOT))

    value = ormsgpack.unpackb(data, ext_hook=rename, option=ormsgpack.OPT_NON_STR_KEYS)
    if is_object and type(value) is list and len(value) > 2 and type(value[0]) is type(value[1]) is str:
        value[:2] = present_name(*value[:2])
    return ormsgpack.packb(value, option=ormsgpack.OPT_NON_STR_KEYS)


class _StoredNamesUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(*present_name(module, name))


def _dump_message(message: Any) -> bytes:
    """Pickle a message as built-in data, which is much quicker. Every step serializes all of a thread's."""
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
