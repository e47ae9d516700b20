"""An ADK agent in a hibernate agent: it sleeps between messages, and its refund happens once.

The model is scripted, so this needs no service. Here:

    hibernate worker adk_refunds
    hibernate start support '"ada@example.com"' --id ticket-1
    hibernate signal ticket-1 message '"Please refund order 1042."'
    hibernate inspect session/shop/ada@example.com/ticket-1
    hibernate signal ticket-1 message '"close"'
"""

from collections.abc import AsyncGenerator

from google.adk.agents import LlmAgent
from google.adk.apps import App, ResumabilityConfig
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.runners import Runner
from google.genai import types

import hibernate
from hibernate.contrib.adk import HibernateSessionService, run_turn


class ScriptedModel(BaseLlm):
    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        last = llm_request.contents[-1].parts[0]
        if last.function_response:
            part = types.Part(text=last.function_response.response["result"])
        else:
            part = types.Part.from_function_call(
                name="refund", args={"order": last.text.split()[-1].strip(".")}
            )
        yield LlmResponse(content=types.Content(role="model", parts=[part]))


@hibernate.tool
def refund(order: str) -> str:
    """Refund an order in full."""
    print(f"Refunding order {order}.", flush=True)
    return f"Order {order} is refunded."


clerk = LlmAgent(name="clerk", model=ScriptedModel(model="scripted"), tools=[refund])
app = App(name="shop", root_agent=clerk, resumability_config=ResumabilityConfig(is_resumable=True))
runner = Runner(app=app, session_service=HibernateSessionService())


@hibernate.agent
async def support(customer: str) -> list[str]:
    replies = []
    while (text := await hibernate.receive("message")) != "close":
        events = await run_turn(runner, text, user_id=customer)
        replies += [
            event.content.parts[0].text for event in events if event.content and event.is_final_response()
        ]
    return replies
