"""`version=` and `@fn.upgrade`."""

import pytest

import hibernate
from hibernate.testing.harness.polling import eventually
from support.deploying import Edit, check, deploy, put_to_sleep, reasons, settled, shut_down, try_edits
from support.site import reaches

OLD = """
    @agent(version=1)
    async def $():
        euros = 5
        await step("$ quote")
        await receive("go")
        return euros

    # upgrades
"""


def upgraded(*upgrades, version=2, **expected):
    """Each upgrade is its options and its body."""
    text = "".join(f"@$.upgrade({options})\ndef _(old):\n    {body}\n" for options, body in upgrades)
    changes = {"version=1": f"version={version}", "euros = 5": "cents = 500", "return euros": "return cents"}
    return Edit(OLD, changes | {"# upgrades": text}, steps=("quote",), **expected)


TO_CENTS = "from_version=1", 'return {"cents": old["euros"] * 100}'


def test_upgrades_run_in_a_chain(site):
    helper = """
        @resumable(version=1)
        async def wait_$(seen):
            total = 1
            read = lambda: total
            total += len(await receive("go"))
            return total, read(), seen
        # upgrades

        @agent
        async def $():
            seen = []
            return await wait_$(seen), seen
    """
    upgrade = """
@wait_$.upgrade(from_version=1)
def _(old):
    old["seen"].append("upgraded")
    return old | {"total": 100}
"""
    edits = {
        "one": upgraded(TO_CENTS, result=500),
        "chain": upgraded(
            ("from_version=2", 'return {"cents": old["cents"] + 1}'), TO_CENTS, version=3, result=501
        ),
        "leap": upgraded(("from_version=1, to_version=3", TO_CENTS[1]), version=3, result=500),
        "helper": Edit(
            helper,
            {"version=1": "version=2", "# upgrades": upgrade},
            ((104, 104, ["upgraded"]), ["upgraded"]),
        ),
    }
    try_edits(site, edits)


def test_a_missing_or_failing_upgrade_stops_the_agent_unharmed(site):
    first = "from_version=1"
    edits = {
        "none": upgraded(stops="upgrade(from_version=1)"),
        "gap": upgraded(TO_CENTS, version=3, stops="upgrade(from_version=2)"),
        "raises": upgraded((first, 'return old["dollars"]'), stops="raised KeyError: 'dollars' at app.py:"),
        "later_raises": upgraded(TO_CENTS, ("from_version=2", "1 / 0"), version=3, stops="version 2 raised"),
        "exits": upgraded((first, "raise SystemExit"), stops="raised SystemExit"),
        "no_return": upgraded((first, 'old["cents"] = 1'), stops="returned None"),
        "short": upgraded((first, "return old"), stops="needs `cents`"),
        "unsaveable": upgraded((first, 'return {"cents": threading.Lock()}'), stops="cannot be saved"),
        "personal": upgraded((first, 'raise ValueError("ines@example.com")'), stops="ValueError: <EMAIL>"),
    }
    try_edits(site, edits)


ROUNDS = """
    @agent(version={version})
    async def main():
        amount = {amount}
        await checkpoint("quoted")
        while await receive("go") != "end":
            await step(amount)
        return amount
"""
IN_CENTS = (
    ROUNDS.format(version=2, amount=500)
    + """
    @main.upgrade(from_version=1)
    def to_cents(old):
        return old | {"amount": old["amount"] * 100}
"""
)


def go_round(site, case):
    before = len(site.ledger)
    case.signal("go")
    eventually(lambda: len(site.ledger) > before)
    reaches(case, "hibernated")


def test_an_upgrade_counts_once_and_again_after_a_rollback(site):
    (case,) = put_to_sleep(site, ROUNDS.format(version=1, amount=5), "main")
    deploy(site, IN_CENTS)
    site.worker()
    case.signal("other")  # It wakes, is upgraded, and sleeps again with its old snapshot.
    go_round(site, case)
    go_round(site, case)
    case.rollback("quoted", accept_effects=True, signals="drop")
    go_round(site, case)
    fork = case.fork("fork", at="quoted", accept_effects=True)
    fork.signal("go", "end")
    assert (site.ledger, fork.result(timeout=60)) == (["500"] * 3, 500)


def test_a_rollback_gives_an_agent_back_to_old_code(site):
    old = ROUNDS.format(version=1, amount=5)
    (case,) = put_to_sleep(site, old, "main")
    deploy(site, IN_CENTS)
    worker = site.worker()
    go_round(site, case)
    shut_down(worker)
    deploy(site, old)
    assert reasons(check(site))[case.ref].startswith("newer_version: ")
    case.rollback("quoted", accept_effects=True, signals="drop")
    assert check(site)["ok"]
    site.worker()
    case.signal("go", "end")
    assert case.result(timeout=60) == 5


def test_the_arguments_of_an_agent_that_has_not_begun_reach_new_code(site):
    cases = {  # The new parameters and upgrade, and the result or part of the reason.
        "upgraded": ("name, cents", 'return old | {"cents": old["euros"] * 100}', ("a", 500)),
        "swapped": ("euros, name", None, (5, "a")),
        "renamed": ("name, amount", None, ("a", 5)),
        "longer": ("name, euros, tax=1", None, ("a", 5, 1)),
        "shifted": ("euros, tax", None, "`euros` would get another's value"),
        "required": ("name, euros, tax", None, "'tax'"),
        "short": ("name, cents", "return old", "'cents'"),
        "needs_locals": ("name, euros", 'return old["total"]', "has not begun"),
    }
    deploy(site, "".join(f"@agent\nasync def {name}(name, euros): pass\n" for name in cases))
    start = "".join(f"client.start(app.{name}, 'a', 5, id='{name}')\n" for name in cases)
    assert site.python("-c", f"import app, hibernate\nclient = hibernate.Client()\n{start}").returncode == 0
    by_name = site.client.start("required", "a", 5)
    source = ""
    for name, (parameters, upgrade, _) in cases.items():
        source += (
            f"@agent(version=2)\nasync def {name}({parameters}): return {parameters.partition('=')[0]}\n"
        )
        source += f"@{name}.upgrade(from_version=1)\ndef _(old): {upgrade}\n" if upgrade else ""
    deploy(site, source)
    foretold = reasons(check(site))
    site.worker()
    for name, (_, _, expected) in cases.items():
        status = settled(case := site.client.get(name))
        assert foretold[case.ref] == status.reason, name
        if isinstance(expected, str):
            assert status.reason.startswith("code_changed: ") and expected in status.reason, name
        else:
            assert case.result() == expected
    assert settled(by_name).state == "failed" and "TypeError" in foretold[by_name.ref]


async def idle():
    pass


@pytest.mark.parametrize(
    ("options", "upgrade", "message"),
    [
        ({"from_version": 2}, dict, "no upgrade from 2 to 3"),
        ({"from_version": 0}, dict, "1 or more"),
        ({"from_version": "1"}, dict, "whole number"),
        ({"from_version": 1}, idle, "plain `def`"),
        ({"from_version": 1}, lambda self, old: old, "plain `def`"),
    ],
)
def test_a_wrong_upgrade_is_refused_at_import(options, upgrade, message):
    with pytest.raises(hibernate.BadArgument, match=message):
        hibernate.resumable(idle, version=2).upgrade(**options)(upgrade)


def test_two_upgrades_from_one_version_are_refused():
    helper = hibernate.resumable(idle, version=2)
    helper.upgrade(from_version=1)(dict)
    with pytest.raises(hibernate.BadArgument, match="two upgrades"):
        helper.upgrade(from_version=1)(dict)
