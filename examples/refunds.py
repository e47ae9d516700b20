import asyncio

import hibernate


@hibernate.tool  # Its effect happens once, whatever crashes.
def refund(invoice: str, cents: int) -> str:
    return f"refunded {cents} cents on {invoice}"


async def approved_by(team: str) -> bool:
    answer = await hibernate.receive(team, timeout=14 * 86400)  # Holds no process meanwhile.
    return answer == "yes"


@hibernate.agent
async def dispute(invoice: str, cents: int) -> str:
    answers = await asyncio.gather(approved_by("support"), approved_by("finance"))
    return await refund(invoice, cents) if all(answers) else "declined"
