"""An ADK agent on a scripted model. See scripted_pydantic_ai.py."""

from typing import Any, NamedTuple

from google.adk.agents import LlmAgent
from google.adk.apps import App, ResumabilityConfig
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import ToolContext
from google.genai import types

from hibernate.contrib._steps import in_agent
from hibernate.contrib.adk import HibernateSessionService, run_turn

Context = ToolContext


class Scripted(BaseLlm):
    script: Any
    log: Any

    async def generate_content_async(self, llm_request, stream=False):
        parts = [part for content in llm_request.contents for part in content.parts]
        prompts = [one.parts[0] for one in llm_request.contents if one.role == "user" and one.parts[0].text]
        start = max(at for at, part in enumerate(parts) if part is prompts[-1])
        responses = [part.function_response.response for part in parts[start:] if part.function_response]
        said = [" ".join(map(str, response.values())) for response in responses]
        turn = next(n for n in range(len(self.script) + 1) if sum(map(len, self.script[:n])) == len(said))
        self.log(f"{self.model} {turn}")
        calls = [types.FunctionCall(name=name, args=given) for name, given in [*self.script, []][turn]]
        answer = [types.Part(function_call=call) for call in calls]
        yield LlmResponse(
            content=types.Content(
                role="model", parts=answer or [types.Part(text=" | ".join(said or [prompts[-1].text]))]
            ),
            usage_metadata=types.GenerateContentResponseUsageMetadata(total_token_count=1),
        )


class Built(NamedTuple):
    runner: Runner
    effects: Any


def tell_model(error, **_):
    return {"error": str(error)}


def agent(script, tools, log, *, name="support", logs_as="model", **options):
    model = Scripted(model=logs_as, script=script, log=log)
    return LlmAgent(
        name=name, model=model, tools=list(tools), **{"on_tool_error_callback": tell_model} | options
    )


def runner_of(root, service=None):
    app = App(name="shop", root_agent=root, resumability_config=ResumabilityConfig(is_resumable=True))
    return Runner(app=app, session_service=service or HibernateSessionService(), auto_create_session=True)


def build(script, tools, log, *, effects=None, **options):
    runner = runner_of(agent(script, tools, log, **options))
    if not in_agent():
        globals()["RUNNER"] = runner  # A snapshot needs a module that holds it.
    return Built(runner, effects)


def run(built, prompt, *, context=None, **options):
    if in_agent():
        return run_turn(built.runner, prompt, user_id="ada", effects=built.effects, **options)
    return _run_plainly(runner_of(built.runner.agent, InMemorySessionService()), said(prompt))


async def _run_plainly(runner, message):
    return [one async for one in runner.run_async(user_id="ada", session_id="plain", new_message=message)]


def said(text):
    return types.Content(role="user", parts=[types.Part(text=text)])


def output(events):
    return [event.content.parts[0].text for event in events if event.content][-1]


def usage(events):
    spent = sum(event.actions.state_delta.get("spent", 0) for event in events)
    return spent + sum(event.usage_metadata.total_token_count for event in events if event.usage_metadata)


def spend(given, requests):
    given.state["spent"] = requests


context_of = None  # A turn has only its session's state.


def failure(error):
    return error
