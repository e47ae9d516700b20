import hibernate


@hibernate.tool  # Its effect happens once, whatever crashes.
def refund(invoice: str, cents: int) -> str:
    return f"refunded {cents} cents on {invoice}"


@hibernate.agent
async def dispute(invoice: str) -> str:
    answer = await hibernate.receive("approval", timeout=14 * 86400)  # Holds no process meanwhile.
    return await refund(invoice, answer["cents"]) if answer["ok"] else "declined"
