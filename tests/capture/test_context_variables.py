"""The context variables that an agent has set, and `decimal`'s context, are part of its state."""

import json
import textwrap

import pytest

import hibernate
from support.deploying import deploy, shut_down
from support.redeploying import LEDGER, TOOLS, edited
from support.site import reaches

MODULE = """
import contextlib, contextvars, decimal, threading

tenant = contextvars.ContextVar("tenant", default="main")

class Request:
    user = contextvars.ContextVar("user")

def rounded():
    return str(decimal.Decimal("2.665").quantize(decimal.Decimal("0.01")))

@contextlib.contextmanager
def acting_as(name):
    token = tenant.set(name)
    try:
        yield
    finally:
        tenant.reset(token)

@tool
def whose():
    return tenant.get(), rounded()
"""
WAIT = 'await receive("go")'
UP = "decimal.getcontext().rounding = decimal.ROUND_HALF_UP"


def program(*lines, above=""):
    body = "".join(f"    {line}\n" for line in lines)
    return f"{MODULE}{TOOLS}{textwrap.dedent(above)}\n@agent()\nasync def main():\n{body}# end\n"


KEPT = {
    "a value": (program("tenant.set('acme')", WAIT, "return tenant.get()"), "acme"),
    "one on a class": (program("Request.user.set(7)", WAIT, "return Request.user.get()"), 7),
    "an alias of a local": (program("tenant.set(x := [])", WAIT, "return x is tenant.get()"), True),
    "a module's object": (program("tenant.set(X)", WAIT, "return X is tenant.get()", above="X = {}"), True),
    "the variable as a local": (program("x = tenant", WAIT, "return x is tenant"), True),
    "tokens": (
        program(
            "first, used, last = tenant.set('a'), tenant.set('x'), None",
            "tenant.reset(used)",
            "last = [tenant.set('b'), Request.user.set(1)]",
            WAIT,
            "seen = [tenant.get(), last[0].old_value]",
            "with contextlib.suppress(RuntimeError):",
            "    tenant.reset(used)",
            "    seen.append('reset twice')",
            "for token in (*last, first):",
            "    token.var.reset(token)",
            "    await checkpoint()",
            "    seen += [tenant.get(), Request.user.get(None)]",
            "return seen",
        ),
        ["b", "a", "a", 1, "a", None, "main", None],
    ),
    "one that was reset": (program("tenant.reset(tenant.set('a'))", WAIT, "return tenant.get()"), "main"),
    "under a manager": (
        program("with acting_as('acme'):", f"    {WAIT}", "    x = tenant.get()", "return x, tenant.get()"),
        ("acme", "main"),
    ),
    "what tools and tasks see": (
        program(
            "tenant.set('acme')",
            UP,
            "await checkpoint()",
            "return await asyncio.gather(later('b'), later(None)), tenant.get()",
            above="""
            async def later(name):
                if name:
                    tenant.set(name)
                    await receive("go")
                return await whose()
            """,
        ),
        ([("b", "2.67"), ("acme", "2.67")], "acme"),
    ),
    "decimal, changed in place": (program(UP, WAIT, "return rounded()"), "2.67"),
    "decimal, replaced": (
        program("decimal.setcontext(decimal.Context(rounding='ROUND_UP'))", WAIT, "return rounded()"),
        "2.67",
    ),
    "decimal, changed through a local": (
        program("x = decimal.getcontext()", WAIT, "x.rounding = 'ROUND_UP'", "return rounded()"),
        "2.67",
    ),
    "decimal's local context": (
        program(
            "decimal.getcontext().prec = 5",
            "await checkpoint()",
            "with decimal.localcontext(rounding='ROUND_UP'):",
            f"    {WAIT}",
            "    x = rounded(), decimal.getcontext().prec",
            "await checkpoint()",
            "return x, rounded()",
        ),
        (("2.67", 5), "2.66"),
    ),
    "not by a resource": (
        program(
            "tenant.set('acme')",
            "x = made_for()",
            WAIT,
            "return x, made_for()",
            above="@hibernate.resource\ndef made_for():\n    return tenant.get()",
        ),
        ("main", "main"),
    ),
}


@pytest.mark.parametrize("name", KEPT)
def test_it_is_as_it_was_in_another_process(deployment, name):
    source, result = KEPT[name]
    deployment.start(source)
    deployment.deploy(source)
    assert deployment.wake() is None
    assert deployment.case.result() == result


@pytest.mark.parametrize(
    "lines, message",
    [
        (["tenant.set(threading.Lock())"], r"The context variable `tenant` \(_thread.lock\) is still set"),
        (["x = contextvars.copy_context().run(tenant.set, 1)"], "`x` .* made in another task"),
        (["global late", "late = contextvars.ContextVar('late')", "late.set(1)"], "variable 'late' is set"),
    ],
)
def test_what_cannot_be_saved_is_refused_before_any_effect(deployment, lines, message):
    with pytest.raises(hibernate.UnsaveableState, match=message):
        deployment.start(program(*lines, "await charge()", "return x"))
    assert LEDGER == []


def test_a_rollback_and_a_fork_have_the_values_of_their_checkpoint(deployment):
    deployment.start(
        program(
            "tenant.set('a')",
            "await checkpoint('mark')",
            "note(tenant.get())",
            "tenant.set('b')",
            WAIT,
            "return tenant.get()",
        )
    )
    case = deployment.case
    forks = case.fork(), case.fork(at="mark")
    case.rollback("mark")
    for one in (case, *forks):
        one.signal("go")
        assert one.result() == "b"
    assert LEDGER == ["a"] * 3


SETTING = program("tenant.set('acme')", WAIT, "return 1")


def test_a_variable_that_a_deploy_removed_is_forgotten(deployment):
    deployment.start(SETTING)
    deployment.deploy(edited(SETTING, {"\ntenant = ": "\n# ", "tenant.set('acme')": "pass"}))
    assert deployment.wake() is None


@pytest.mark.parametrize(
    "advice, mending, result",
    [
        ("leave `OLD = NEW`", {"# end": "tenant = owner"}, "acme"),
        (
            "return the locals",
            {"@agent()": "@agent(version=2)", "# end": "main.upgrade(from_version=1)(dict)"},
            "main",
        ),
    ],
)
def test_a_variable_that_may_have_been_renamed_stops_the_agent(deployment, advice, mending, result):
    deployment.start(SETTING)
    deployment.deploy(source := edited(SETTING, {"tenant": "owner", "return 1": "return owner.get()"}))
    stop = deployment.wake()
    assert "`shop.tenant`, which is gone, and `shop.owner` is new" in stop and advice in stop
    deployment.deploy(edited(source, mending))
    assert deployment.wake() is None
    assert deployment.case.result() == result


def test_agents_on_a_real_worker_share_nothing_and_the_record_is_redacted(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_REDACT_DROP", "CVV")
    source = """
        import contextvars, decimal
        who, code = contextvars.ContextVar("who", default=None), contextvars.ContextVar("cvv")
        decimal.getcontext().prec = 9

        def seen():
            return who.get(), decimal.getcontext().prec

        @agent
        async def plain():
            return seen()

        @agent
        async def setting(email):
            who.set(email.lower())
            del email
            code.set(700 + len(who.get()))
            decimal.getcontext().prec = 3
            await receive("first")
            child = await (await hibernate.spawn(plain)).result()
            await receive("go")
            return seen(), child, code.get()
    """
    deploy(site, source)
    worker, case = site.worker(), site.client.start("setting", "ADA@example.com")
    reaches(case, "hibernated")
    assert site.client.start("plain").result(timeout=30) == (None, 9)
    shut_down(worker)
    shown = site.cli("inspect", case.id, "--json").stdout
    context = json.loads(shown)["stack"][0]["locals"]["<context>"]
    assert context["who"].startswith("<EMAIL") and "ada@" not in shown
    assert context["code"]["cvv"].startswith("<CVV")
    case.signal("first")
    case.signal("go")
    site.worker()
    own, child, code = case.result(timeout=30)
    assert (own, child) == (("ada@example.com", 3), (None, 9)) and code != 715
