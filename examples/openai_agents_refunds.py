"""An OpenAI Agents SDK agent that hibernates while a large refund waits for approval, and follows up.

    hibernate worker openai_agents_refunds
    hibernate start complaint '"My kettle leaks."' --id case-1
    hibernate inspect case-1    # Shows the id of the call that waits.
    hibernate approve case-1 CALL
    hibernate signal case-1 reply '"Thank you."'

The model is a script, so it needs no network.
"""

import json
from datetime import timedelta

from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool, set_tracing_disabled
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

import hibernate
from hibernate.contrib import openai_agents

set_tracing_disabled(True)
openai_agents.install(effects={"find_invoice": "read"})

CALLS = [("find_invoice", {"product": "kettle"}), ("refund", {"invoice": "INV-1042", "cents": 12_900})]


class Script(Model):
    async def get_response(self, system_instructions, input, *args, **kwargs):
        if (turn := len(input) // 2) < len(CALLS):
            name, arguments = CALLS[turn]
            item = ResponseFunctionToolCall(
                type="function_call", call_id=f"call_{turn}", name=name, arguments=json.dumps(arguments)
            )
        else:
            said = input[-1].get("output") or input[-1]["content"]
            text = ResponseOutputText(type="output_text", text=f"Noted: {said}", annotations=[])
            item = ResponseOutputMessage(
                type="message", id=f"msg_{turn}", role="assistant", status="completed", content=[text]
            )
        return ModelResponse([item], Usage(requests=1), None)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


@function_tool
def find_invoice(product: str) -> dict:
    """The invoice for a product."""
    return {"invoice": "INV-1042", "cents": 12_900}


@hibernate.tool(approval=lambda cents: cents > 10_000)
def refund(invoice: str, cents: int) -> str:
    """Pay back an invoice."""
    return f"refunded {cents} cents on {invoice}"


support = Agent("support", model=Script(), tools=[find_invoice, function_tool(refund)])


@hibernate.agent
async def complaint(message: str) -> list[str]:
    first = await Runner.run(support, message)
    reply = await hibernate.receive("reply", timeout=timedelta(weeks=2))
    second = await Runner.run(support, [*first.to_input_list(), {"role": "user", "content": reply}])
    return [first.final_output, second.final_output]
