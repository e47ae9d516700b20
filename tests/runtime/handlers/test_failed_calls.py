"""Nothing makes a `once` call again after an error that leaves open whether it acted."""

import asyncio

import pytest

import hibernate
from hibernate import NOT_DONE, agent, checkpoint, current_call, receive, tool


class Declined(Exception):
    pass


@pytest.fixture
def keys():
    return []


@pytest.fixture
def errors():
    """What the next attempts of `refund` raise."""
    return [KeyError("id")]


@pytest.fixture
def refund(keys, errors):
    @tool(retries=2, not_done_on=Declined)
    def refund(invoice):
        keys.append(current_call().key)
        if errors:
            raise errors.pop(0)
        return "paid"

    return refund


def paying(refund, *, under_gather=False, **options):
    @agent(**options)
    async def main():
        await checkpoint(milestone="start")
        return (await asyncio.gather(refund("A")))[0] if under_gather else await refund("A")

    return main


def test_a_listed_error_is_retried_and_then_raised(start, settle, refund, keys, errors):
    errors[:] = [Declined()] * 3
    case = start(paying(refund))
    assert (settle(case).state, case.status().pending_calls, len(keys)) == ("failed", [], 3)
    case.retry()
    assert (case.result(), len(keys), len(set(keys))) == ("paid", 4, 1)


@pytest.mark.parametrize("error", [KeyError("id"), ConnectionResetError()])
def test_reconcile_is_asked_before_the_agent_sees_the_error(start, refund, keys, errors, error):
    errors[:] = [error]
    refund.reconcile(lambda key, invoice: "found" if key in keys else NOT_DONE)
    assert (start(paying(refund)).result(), len(keys)) == ("found", 1)


def test_not_done_is_believed_only_after_the_grace_and_then_retries_apply(
    start, settle, refund, keys, errors
):
    errors[:], asked = [ConnectionResetError()] * 3, []
    refund.reconcile(lambda key, invoice: asked.append(hibernate.now()) or NOT_DONE)
    case = start(paying(refund))
    assert settle(case).reason.startswith("ConnectionResetError") and len(keys) == 3
    assert (asked[1] - asked[0]).total_seconds() >= 5
    assert case.rollback("start") == []


def test_reconcile_is_not_asked_about_a_refused_connection(start, refund, keys, errors):
    errors[:] = [ConnectionRefusedError()]
    refund.reconcile(lambda key, invoice: "found")
    assert (start(paying(refund)).result(), len(keys)) == ("paid", 2)


@pytest.mark.parametrize("under_gather", [False, True])
@pytest.mark.parametrize(("answer", "result", "attempts"), [("by hand", "by hand", 1), (NOT_DONE, "paid", 2)])
def test_a_retry_is_refused_until_the_call_is_resolved(
    start, settle, refund, keys, under_gather, answer, result, attempts
):
    case = start(paying(refund, under_gather=under_gather))
    (call,) = settle(case).pending_calls
    assert (case.status().state, call.unknown, [call.key]) == ("failed", True, keys)
    with pytest.raises(hibernate.WrongState, match=f"perhaps after acting.*{call.key}.*{call.id}"):
        case.retry()
    case.resolve(call.id, result=answer)
    assert (settle(case).state, case.status().pending_calls[0].unknown) == ("failed", False)
    case.retry()
    assert (case.result(), keys) == (result, [call.key] * attempts)


@pytest.mark.parametrize(
    ("on_error", "code"), [("retry", "unknown_outcome"), ("rollback", "error"), ("escalate", "error")]
)
def test_on_error_does_not_make_the_call_again(start, settle, refund, keys, on_error, code):
    case = start(paying(refund, on_error=on_error))
    status = settle(case)
    assert (status.state, status.reason.partition(":")[0], len(keys)) == ("needs_attention", code, 1)
    if code == "error":
        with pytest.raises(hibernate.WrongState, match="perhaps after acting"):
            case.retry()
    case.resolve(status.pending_calls[0].id, result="by hand")
    assert (case.result(), len(keys)) == ("by hand", 1)


@pytest.mark.parametrize(("answer", "stands"), [({"result": NOT_DONE}, False), ({"result": "paid"}, True)])
def test_a_rollback_counts_an_error_that_the_agent_caught(start, settle, refund, keys, answer, stands):
    @agent
    async def main():
        await checkpoint(milestone="start")
        with pytest.raises(KeyError):
            await refund("A")
        await receive("go")

    settle(case := start(main))
    with pytest.raises(hibernate.EffectsCrossed) as refusal:
        case.rollback("start", compensate=True)
    (effect,) = refusal.value.effects
    assert [effect.key] == keys
    case.resolve(effect.call_id, **answer)
    assert settle(case).state == "hibernated"
    assert len(case.rollback("start", accept_effects=True)) == stands


def test_a_fork_of_the_failed_agent_needs_consent(start, settle, refund):
    settle(case := start(paying(refund)))
    with pytest.raises(hibernate.EffectsCrossed, match="refund"):
        case.fork()


@pytest.mark.parametrize("error", [KeyError("id"), Declined()])
def test_a_compensation_is_retried_only_if_it_was_not_done(start, settle, error):
    undone = []

    @tool
    def book():
        return "seat"

    @book.compensate(not_done_on=Declined)
    def unbook(seat):
        undone.append(seat)
        if len(undone) == 1:
            raise error

    @agent
    async def main():
        await checkpoint(milestone="start")
        await book()
        await receive("go")

    settle(case := start(main))
    case.rollback("start", compensate=True)
    assert settle(case).reason.startswith("compensation_failed")
    if isinstance(error, Declined):
        case.retry()
    else:
        with pytest.raises(hibernate.WrongState, match="perhaps after acting"):
            case.retry()
        assert (settle(case).state, undone) == ("needs_attention", ["seat"])
        case.resolve(case.status().pending_calls[0].id, result=NOT_DONE)
    assert (settle(case).state, undone) == ("hibernated", ["seat", "seat"])
