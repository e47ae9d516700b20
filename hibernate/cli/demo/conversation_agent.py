"""An agent that holds one recorded conversation. The recording stands in for the model and the services."""

import asyncio
import functools
import json
from typing import Any

import hibernate
from hibernate.cli.demo.ledger import demo_folder, has_key, record
from hibernate.cli.demo.recordings import Turn

Message = dict[str, Any]

_SERVICE_SECONDS = 0.03  # Long enough for a kill to land in the middle of a call.


@functools.lru_cache(maxsize=1024)
def _recorded(line: int) -> list[Message]:
    """Return the messages of the conversation on this line of the file."""
    messages: list[Message] = json.loads((demo_folder() / f"{line}.json").read_text())
    return messages


@hibernate.tool(effect="read")
async def model(line: int, history: list[Message]) -> Message:
    record("activity", line=line, position=len(history), write=False)
    return _recorded(line)[len(history)]


@hibernate.tool(effect="read")
async def read(line: int, position: int, tool: str | None) -> Message:
    record("activity", line=line, position=position, write=False)
    return _recorded(line)[position]


@hibernate.tool(effect="once")
async def write(line: int, position: int, tool: str | None) -> Message:
    await asyncio.sleep(_SERVICE_SECONDS)
    record("effects", key=hibernate.current_call().key, line=line, position=position, tool=tool)
    record("activity", line=line, position=position, write=True)
    await asyncio.sleep(_SERVICE_SECONDS)
    return _recorded(line)[position]


@write.reconcile
def find_write(key: str, line: int, position: int, tool: str | None) -> Any:
    return _recorded(line)[position] if has_key("effects", key) else hibernate.NOT_DONE


@hibernate.agent(name="demo_conversation")
async def conversation(line: int, turns: list[Turn]) -> list[Message]:
    """Take each turn from its source, and return the whole history."""
    history: list[Message] = []
    tools = {"read": read, "write": write}
    for turn in turns:
        if turn.source == "signal":
            history.append(await hibernate.receive("message"))
        elif turn.source == "model":
            history.append(await model(line, history))
        else:
            history.append(await tools[turn.source](line, len(history), turn.tool))
    return history
