"""A Pydantic AI agent that refunds, hibernates while a large refund waits for approval, and follows up.

    hibernate worker pydantic_ai_refunds
    hibernate start complaint '"My kettle leaks."' --id case-1
    hibernate inspect case-1    # Shows the id of the call that waits.
    hibernate approve case-1 CALL
    hibernate signal case-1 reply '"Thank you."'

The model is a script, so it needs no network.
"""

from datetime import timedelta

from pydantic_ai import Agent, ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

import hibernate
from hibernate.contrib.pydantic_ai import HibernateDurability


def script(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    match len(messages) // 2:
        case 0:
            return ModelResponse([ToolCallPart("find_invoice", {"product": "kettle"})])
        case 1:
            return ModelResponse([ToolCallPart("refund", {"invoice": "INV-1042", "cents": 12_900})])
    return ModelResponse([TextPart(f"Noted: {messages[-1].parts[-1].content}")])


def find_invoice(product: str) -> dict:
    """The invoice for a product."""
    return {"invoice": "INV-1042", "cents": 12_900}


@hibernate.tool(approval=lambda cents: cents > 10_000)
def refund(invoice: str, cents: int) -> str:
    """Pay back an invoice."""
    return f"refunded {cents} cents on {invoice}"


support = Agent(
    FunctionModel(script),
    name="support",
    tools=[find_invoice, refund],
    capabilities=[HibernateDurability(effects={"find_invoice": "read"})],
)


@hibernate.agent
async def complaint(message: str) -> list[str]:
    first = await support.run(message)
    reply = await hibernate.receive("reply", timeout=timedelta(weeks=2))
    second = await support.run(reply, message_history=first.all_messages())
    return [first.output, second.output]
