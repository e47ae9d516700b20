"""A Pydantic AI agent on a scripted model. scripted_openai_agents.py has the same names.

A script lists the model's turns, each a list of (tool, arguments). Then it answers with what the tools said.
"""

import json
import uuid
from datetime import datetime

from pydantic_ai import (
    Agent,
    ModelRequest,
    ModelResponse,
    RunContext,
    RunUsage,
    TextPart,
    Tool,
    ToolCallPart,
    ToolFailed,
)
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from hibernate.contrib.pydantic_ai import HibernateDurability
from hibernate.contrib.pydantic_ai import run_key as run_key

Context = RunContext


def model(script, log):
    async def respond(messages, info):
        parts = [part for message in messages for part in message.parts]
        start = max(at for at, part in enumerate(parts) if part.part_kind == "user-prompt")
        said = [part.content for part in parts[start:] if part.part_kind in ("tool-return", "retry-prompt")]
        turn = next(n for n in range(len(script) + 1) if sum(map(len, script[:n])) == len(said))
        log(f"model {turn}")
        if turn == len(script):
            return ModelResponse([TextPart(" | ".join(map(str, said or [parts[start].content])))])
        return ModelResponse([ToolCallPart(name, json.dumps(given)) for name, given in script[turn]])

    async def stream(messages, info):
        for index, part in enumerate((await respond(messages, info)).parts):
            if isinstance(part, ToolCallPart):
                yield {index: DeltaToolCall(part.tool_name, part.args)}
            else:
                for letter in part.content:
                    yield letter

    return FunctionModel(respond, stream_function=stream)


def tool(function, **options):
    return Tool(function, **options)


def build(script, tools, log, *, effects=None, durability=None, **options):
    return Agent(
        model(script, log),
        name="support",
        instructions=options.pop("instructions", lambda: f"It is {datetime.now()}. Request {uuid.uuid4()}."),
        tools=tools,
        capabilities=[*options.pop("capabilities", ()), durability or HibernateDurability(effects=effects)],
        **options,
    )


def run(agent, prompt, *, history=None, context=None, **options):
    return agent.run(prompt, message_history=history, deps=context, **options)


def said(text):
    return [ModelRequest.user_text_prompt(text), ModelResponse([TextPart("I see.")])]


def output(result):
    return result.output


def history(result):
    return result.all_messages()


def context_of(given):
    return given.deps


def in_conversation(id):
    return {"conversation_id": id}


def usage(result):
    return result.usage.requests, result.usage.tool_calls


def spend(given, requests):
    given.usage.incr(RunUsage(requests=requests))


def failure(error):
    """What a tool raises for the model to hear of `error`."""
    failed = ToolFailed(repr(error))
    failed.__cause__ = error
    return failed
