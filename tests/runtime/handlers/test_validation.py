"""Signals and requests whose values are validated against a pydantic model."""

import pytest
from pydantic import BaseModel

import hibernate
from hibernate import BadArgument, RequestFailed, agent
from support.site import reaches, stop


class Order(BaseModel):
    cents: int


@agent
async def receiving():
    return await hibernate.receive("order", model=Order)


@agent
async def answering():
    while True:
        request = await hibernate.receive_request("order", timeout=3600, model=Order)
        await request.reply(request.value.cents)


@pytest.mark.parametrize("value", [{"cents": "5"}, Order(cents=5)])
def test_a_signal_is_given_as_the_model(start, value):
    (case := start(receiving)).signal("order", value)
    assert case.result() == Order(cents=5)


def test_a_signal_that_does_not_fit_stops_the_agent_and_is_kept(hibernate_env, start):
    case = start(receiving)
    case.signal("order", {"cents": "a secret"})
    case.signal("order", {"cents": 7})
    hibernate_env.run_until_idle()
    reason = case.status().reason
    assert reason.startswith("bad_signal") and "cents: Input should be" in reason and "secret" not in reason
    assert len(case.signals()) == 2
    case.retry(drop_signal=True)
    assert case.result() == Order(cents=7)


def test_a_request_that_does_not_fit_fails_and_the_wait_goes_on(start):
    case = start(answering)
    for _ in range(2):
        with pytest.raises(RequestFailed, match=r"not a valid Order \(cents: Field required"):
            case.ask("order", {}, dedupe_key="a")
    assert case.ask("order", {"cents": 5}) == 5


def test_what_is_no_model_is_refused():
    with pytest.raises(BadArgument, match="not <class 'dict'>"):
        hibernate.receive("order", model=dict)


EDITED = """
import pydantic

class Order(pydantic.BaseModel):
    cents: int

@hibernate.agent
async def main():
    order = await hibernate.receive("order"%s)
    return type(order).__name__
"""


@pytest.mark.parametrize(
    "before, after, expected",
    [("", ", model=Order", "Order"), (", model=Order", "", "dict"), ("", ", model=(lambda: Order)()", None)],
)
def test_a_sleeper_gets_the_model_that_new_code_names(site, before, after, expected):
    site.write(EDITED % before)
    worker, case = site.worker(), site.client.start("main")
    reaches(case, "hibernated")
    stop(worker)
    site.write(EDITED % after)
    site.worker()
    case.signal("order", {"cents": 5})
    if expected:
        assert case.result(60) == expected
    else:
        reaches(case, "needs_attention")
        assert "cannot be worked out" in case.status().reason
