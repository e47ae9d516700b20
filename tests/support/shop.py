"""Tools for the adapters' tests, with a ledger in memory that never deduplicates."""

import pytest

import hibernate

LEDGER = []
KEYS = {}


def log(text):
    LEDGER.append(text)


@pytest.fixture(autouse=True)
def empty_ledger():
    LEDGER.clear()
    KEYS.clear()


@hibernate.tool(effect="read")
async def invoice(customer: str) -> str:
    """Find an invoice."""
    log("invoice")
    return "INV-1"


@hibernate.tool(approval=lambda cents: cents > 10_000)
async def refund(cents: int) -> str:
    """Pay back."""
    log(f"refund {cents}")
    return KEYS.setdefault(hibernate.current_call().key, f"refunded {cents}")


@refund.reconcile
def find_refund(key, cents):
    return KEYS.get(key, hibernate.NOT_DONE)


async def send(text: str) -> str:
    """Not a hibernate tool."""
    log(f"send {text}")
    return "sent"


def crash_at(env, number, when):
    """Kill the worker at an adapter's step with this number, from 1. Gives a list that then has an item."""
    from hibernate.testing.worker import attending

    count, crashed = iter(range(1, 1000)), []

    async def step(work):
        is_due = next(count) == number
        result = None if is_due and when == "before" else await work()
        if is_due:
            crashed.append(number)
            await attending.get().die()
        return result

    env.mock("hibernate.step", step)
    return crashed


def pending(case):
    (call,) = case.status().pending_calls
    return call
