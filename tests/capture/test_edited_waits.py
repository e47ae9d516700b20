"""What a sleeper's edited wait gives it, over several deploys, and that finding it out changes nothing."""

import textwrap

import pytest

from support.redeploying import LEDGER, TOOLS

TOP = f"""{TOOLS}
import collections
from hibernate import receive_any
GO = "go"
library = {{"__name__": "some_library", "receive": receive}}
exec("async def wait(): await receive('end')", library)

def unknown(value): return value
async def report(value): return value
async def next_with_timeout(): return await receive("go", unknown(5))

class Lazy:
    @property
    def client(self):
        note("connected")

LAZY = Lazy()
"""
WAIT = "text = await receive('go')"


def main(*lines):
    return f"{TOP}\n@agent\nasync def main():\n" + textwrap.indent("\n".join(lines), "    ") + "\n"


def after(deployment, signal=None):
    deployment.case.signal(signal, "sent") if signal else deployment.case.wake()
    deployment.environment.run_until_idle()
    return deployment.case.status()


@pytest.mark.parametrize(
    "wait",
    [
        f"try:\n    text = await receive('go', 60)\nexcept TimeoutError:\n    await send('hi')\n    {WAIT}",
        f"if vip:\n    text = await receive('go', 60)\nelse:\n    {WAIT}",
        "text = await next_with_timeout()",
    ],
)
def test_it_wakes_at_the_one_wait_that_fits(deployment, wait):
    deployment.start(main("vip = True", WAIT, "return text"))
    deployment.deploy(main("vip = True", wait, "return text"))
    after(deployment, "go")
    assert (deployment.case.result(0), LEDGER) == ("sent", [])


@pytest.mark.parametrize(
    "waits",
    [
        ("await receive(unknown('go'))", "await receive_any('confirm', 'go')"),
        ("await receive(GO)", "await send('sure?')", "await receive('go')"),
    ],
)
def test_it_stops_if_another_wait_may_be_its_own(deployment, waits):
    deployment.start(main("await receive('go')", "await charge()"))
    deployment.deploy(main(*waits, "await charge()"))
    assert "more than one await" in after(deployment, "go").reason and LEDGER == []


@pytest.mark.parametrize(
    "other",
    [
        "report(','.join(rows))",
        "report(counts['errors'])",
        "report(max('x', key=note))",
        "LAZY.client.close()",
    ],
)
def test_looking_for_the_wait_has_no_effect(deployment, other):
    first, last = "rows, counts = iter('ab'), collections.defaultdict(int)", "return list(rows), len(counts)"
    deployment.start(main(first, WAIT, last))
    deployment.deploy(main(first, "text = await receive(GO)", f"if not text:\n    await {other}", last))
    after(deployment, "go")
    assert (deployment.case.result(0), LEDGER) == ((["a", "b"], 0), [])


def test_a_new_name_is_heard_though_the_timeout_is_unknown(deployment):
    deployment.start(main("return (await receive_any('go')).name"))
    deployment.deploy(main("return (await receive_any('go', 'stop', timeout=unknown(60))).name"))
    after(deployment, "stop")
    assert deployment.case.result(0) == "stop"


@pytest.mark.parametrize(
    "old, new, why",
    [
        ("receive_any('go')", "receive_any('go', unknown('stop'))", "cannot be worked out"),
        ("receive('go')", "receive('go', model=Lazy)", "subclass of pydantic's BaseModel"),
    ],
)
def test_check_foretells_arguments_that_will_not_do(deployment, old, new, why):
    deployment.start(main(f"await {old}"))
    deployment.deploy(main(f"await {new}"))
    assert why in deployment.check()


def test_a_timeout_that_has_begun_outlives_another_deploy_but_not_a_rollback(deployment):
    deployment.start(first := main(WAIT))
    deployment.deploy(main("await receive('go', 3600)"))
    due = after(deployment).wake_at
    deployment.deploy(main("await receive('go', unknown(3600))"))
    assert due and after(deployment).wake_at == due
    deployment.deploy(first)
    assert after(deployment).wake_at is None


@pytest.mark.parametrize(
    "new, signal",
    [
        ("await receive_any('go', 'stop')", "stop"),
        ("try:\n    await receive_any('go', timeout=0)\nexcept TimeoutError:\n    pass", None),
    ],
)
def test_old_code_is_not_given_an_outcome_that_only_new_code_expects(deployment, new, signal):
    rest = "await library['wait']()", "await charge()"
    deployment.start(old := main("await receive_any('go')", *rest))
    deployment.deploy(main(new, *rest))
    assert after(deployment, signal).waiting_for == ["end"]
    deployment.deploy(old)
    assert "already ended that wait" in after(deployment, "end").reason and LEDGER == []


def test_a_wait_in_a_generator_moves_into_a_helper(deployment):
    lines = "async def items():\n    yield await %s", "async for item in items():\n    return item"
    deployment.start(main(lines[0] % "receive('go')", lines[1]))
    deployment.deploy(main(lines[0] % "next_with_timeout()", lines[1]))
    after(deployment, "go")
    assert deployment.case.result(0) == "sent"
