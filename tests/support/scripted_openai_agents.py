"""An OpenAI Agents SDK agent on a scripted model. See scripted_pydantic_ai.py."""

import json
import uuid
from datetime import datetime

import agents
from agents import Agent, Runner
from openai.types import responses

from hibernate.contrib.openai_agents import install
from hibernate.contrib.openai_agents import run_key as run_key

agents.set_tracing_disabled(True)

Context = agents.RunContextWrapper


class Scripted(agents.Model):
    def __init__(self, script, log, name="model"):
        self.script, self.log, self.name = script, log, name

    async def get_response(self, system_instructions, input, *_, **__):
        start = max(at for at, item in enumerate(input) if item.get("role") == "user")
        said = [item["output"] for item in input[start:] if item.get("type") == "function_call_output"]
        said = [text for text in said if not text.startswith('{"assistant"')]  # A handoff.
        script = self.script
        turn = next(n for n in range(len(script) + 1) if sum(map(len, script[:n])) == len(said))
        self.log(f"{self.name} {turn}")
        if turn == len(script):
            output = [_message(" | ".join(said or [input[start]["content"]]))]
        else:
            output = [_call(name, given) for name, given in script[turn]]
        return agents.ModelResponse(output, agents.Usage(requests=1), f"resp_{uuid.uuid4().hex}")

    async def stream_response(self, *args, **kwargs):
        answer = await self.get_response(*args, **kwargs)
        text = answer.output[0].content[0].text if answer.output[0].type == "message" else ""
        for letter in text:
            yield responses.ResponseTextDeltaEvent.model_construct(
                type="response.output_text.delta", delta=letter
            )
        response = responses.Response.model_construct(id=answer.response_id, output=answer.output, usage=None)
        yield responses.ResponseCompletedEvent.model_construct(type="response.completed", response=response)


def _message(text):
    content = [responses.ResponseOutputText(type="output_text", text=text, annotations=[])]
    return responses.ResponseOutputMessage(
        id=f"msg_{uuid.uuid4().hex}", type="message", role="assistant", status="completed", content=content
    )


def _call(name, arguments):
    return responses.ResponseFunctionToolCall(
        type="function_call", call_id=f"call_{uuid.uuid4().hex}", name=name, arguments=json.dumps(arguments)
    )


model, tool = Scripted, agents.function_tool


def build(script, tools, log, *, effects=None, name="support", logs_as="model", **options):
    install(effects=effects)
    instructions = options.pop("instructions", lambda: f"It is {datetime.now()}. Request {uuid.uuid4()}.")
    return Agent(
        name,
        model=Scripted(script, log, logs_as),
        instructions=_taking_two(instructions),
        tools=[tool(one) if callable(one) else one for one in tools],
        **options,
    )


def run(agent, prompt, *, history=None, instructions=None, **options):
    agent = agent.clone(instructions=_taking_two(instructions)) if instructions else agent
    return Runner.run(agent, [*(history or ()), *said(prompt)], **options)


def _taking_two(instructions):
    """The SDK counts a function's parameters."""
    return (lambda context, agent: instructions()) if callable(instructions) else instructions


def said(text):
    return [{"role": "user", "content": text}]


def output(result):
    return result.final_output


def history(result):
    return result.to_input_list()


def context_of(given):
    return given.context


def in_conversation(id):
    return {"session": agents.SQLiteSession(id)}


def usage(result):
    return result.context_wrapper.usage.requests


def spend(given, requests):
    given.usage.add(agents.Usage(requests=requests))


def failure(error):
    return error
