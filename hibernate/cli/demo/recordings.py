"""Read conversations in OpenAI's chat format, one JSON object a line."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from hibernate.errors import BadArgument


class _Function(BaseModel):
    name: str


class _ToolCall(BaseModel):
    id: str | None = None
    function: _Function


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    name: str | None = None
    tool_call_id: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Row(BaseModel):
    messages: list[_Message] = Field(min_length=1)
    write_calls: list[str] | None = None


@dataclass(frozen=True)
class Turn:
    """The source of one message: the user's signal, the model, or a tool that reads or writes."""

    source: Literal["signal", "model", "read", "write"]
    tool: str | None = None


@dataclass(frozen=True)
class Recording:
    """One conversation, with its line in the file and a turn for each message."""

    line: int
    messages: list[dict[str, Any]]
    turns: list[Turn]

    def messages_from(self, source: str) -> list[dict[str, Any]]:
        return [
            message for message, turn in zip(self.messages, self.turns, strict=True) if turn.source == source
        ]


def read_recordings(path: Path) -> list[Recording]:
    """Return the file's conversations. Raise `BadArgument`, with the line, if it is not such a file."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            recordings = [_parse(path, number, line) for number, line in enumerate(file, 1) if line.strip()]
    except OSError as error:
        raise BadArgument(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadArgument(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not recordings:
        raise BadArgument(f"{path} has no conversations in it.")
    return recordings


def _parse(path: Path, number: int, line: str) -> Recording:
    expected = (
        'Each line must be one whole JSON object, like {"messages": [{"role": "user", "content": "Hi"}]}.'
    )
    try:
        fields = json.loads(line)
        row = _Row.model_validate(fields)
    except json.JSONDecodeError as error:
        raise BadArgument(f"{path}, line {number}, column {error.colno}: {error.msg}. {expected}") from None
    except ValidationError as error:
        problem = error.errors()[0]
        what = (
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" if problem["loc"] else "not an object"
        )
        raise BadArgument(f"{path}, line {number}: {what}. {expected}") from None
    except (ValueError, RecursionError):
        raise BadArgument(f"{path}, line {number}: a value is too long or nested too deeply.") from None
    return Recording(number, fields["messages"], _turns(row))


def _turns(row: _Row) -> list[Turn]:
    """Work out each message's source, matching the results of tools to their calls."""
    turns = []
    open_calls: list[_ToolCall] = []
    for message in row.messages:
        if message.role == "assistant":
            open_calls = list(message.tool_calls or ())
            turns.append(Turn("model"))
        elif message.role in ("tool", "function"):
            name = message.name
            # Recordings reuse call ids from turn to turn, and some have none.
            for call in open_calls:
                if message.tool_call_id in (call.id, None) or call.id is None:
                    open_calls.remove(call)
                    name = call.function.name
                    break
            turns.append(Turn("write" if name in (row.write_calls or ()) else "read", name))
        else:
            turns.append(Turn("signal"))
    return turns
