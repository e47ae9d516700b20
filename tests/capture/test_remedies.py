"""Each remedy that a `code_changed` stop suggests wakes the sleeper, when it is followed to the letter."""

import asyncio
import re
from typing import NamedTuple

import pytest

import hibernate
from support.redeploying import LEDGER, TOOLS, edited


class Case(NamedTuple):
    old: str
    breaking: dict[str, str]
    advice: str  # Part of the reason.
    mending: dict[str, str] | None  # Of the broken code. None puts the old code back.
    result: object = "sent"
    ledger: tuple[str, ...] = ()


def main(*lines, above=""):
    body = "".join(f"    {line}\n" for line in lines)
    return f"{above}\n@agent()\nasync def main():\n{body}# end\n"


def upgrade(function="dict", name="main"):
    return {"@agent()": "@agent(version=2)", "# end": f"{name}.upgrade(from_version=1)({function})"}


WAIT, RETURN = 'answer = await receive("go")', "return answer"
PLAIN = main(WAIT, RETURN)
OTHER = 'answer = await receive("other")'
HELPER = '@resumable()\nasync def ask():\n    return await receive("go")\n# alias\n'
ASKS = main("return await ask()", above=HELPER)
PAY = "@tool(approval=True)\ndef pay(cents, to=0):\n    return cents, to\n# alias\n"
PAYS = main("return await pay(5, 77)", above=PAY)
NESTED = main(
    "fee = 5", "@resumable()", "async def ask():", f"    {WAIT}", f"    {RETURN}", "return await ask()"
)
FACTORY = "def make(fee):\n    @tool(approval=True)\n    def pay():\n        return fee\n    return pay\n"
FOR = main("for n in (1,):", f"    {WAIT}", RETURN)
NEEDS_FEE = {WAIT: f"fee = '!'\n    {WAIT}", RETURN: "return answer + fee"}
IN_CENTS = "lambda old: old | {'order': {'cents': 500}}"
ORDER = main("order = {'cents': 5}", "return order['cents'] + 1, await receive('go')")
ORDER_EDIT = upgrade(IN_CENTS)

CASES = {
    "an await replaced": Case(
        PLAIN,
        {WAIT: OTHER},
        "put it under `if False:`, and what replaces it under `else:`",
        {OTHER: f"if False:\n        {WAIT}\n    else:\n        {OTHER}"},
    ),
    "an await removed from a loop": Case(
        FOR,
        {WAIT: "answer = 1"},
        "under `if False:`",
        {"answer = 1": f"answer = 1\n        if False: {WAIT}"},
    ),
    "a step replaced, while it waits for approval": Case(
        PAYS,
        {"await pay(5, 77)": "await charge()"},
        "under `else:`",
        {"return await charge()": "if False: return await pay(5, 77)\n    else: return await charge()"},
        (5, 77),
    ),
    "an await's function renamed": Case(
        main("return await pause()", above="pause = functools.partial(receive, 'go')\n# alias"),
        {"pause": "wait"},
        "add `old = new`",
        {"# alias": "pause = wait"},
    ),
    "a twin added": Case(
        PLAIN,
        {WAIT: f"{WAIT}  # new\n    {WAIT}"},
        "Put a new one in a @resumable helper",
        {f"{WAIT}  # new": "await ask()", "@agent": f"{HELPER}@agent"},
    ),
    "a twin removed": Case(
        main(WAIT, "if not answer: await receive('go')", RETURN),
        {"if not answer: await receive('go')": "pass"},
        "under `if False:` if new agents are to skip one",
        {"    pass": "    if not answer:\n        if False: await receive('go')"},
    ),
    "a signal dropped": Case(
        main("return (await hibernate.receive_any('go', 'stop')).value"),
        {"'stop'": "'close'"},
        "Keep their names in it",
        {"'close'": "'close', 'stop'"},
    ),
    "other blocks": Case(PLAIN, {WAIT: f"for _ in 'a': {WAIT}"}, "Keep it in the blocks", None),
    "a restart": Case(
        PLAIN,
        {WAIT: OTHER},
        "version=2, and have `@main.upgrade(from_version=1)` return `hibernate.Restart(main)`",
        {
            "@agent()": "@agent(version=2)",
            OTHER: WAIT,
            RETURN: f"{RETURN}\n@main.upgrade(from_version=1)\ndef _(old): return hibernate.Restart(main)",
        },
    ),
    "another block": Case(
        main(f"if 1 < 2: {WAIT}", "if 2 < 3: pass", RETURN),
        {f"2: {WAIT}": "2: pass", "3: pass": f"3: {WAIT}"},
        "Keep it in the blocks",
        None,
    ),
    "a loop's variables": Case(
        FOR, {"n in (1,)": "_, n in enumerate((2,))"}, "Keep the loop's variables", {"_, n in": "n in"}
    ),
    "a new local, set after": Case(
        PLAIN,
        NEEDS_FEE,
        "Set it after the await too",
        {"return answer": "fee = '!'\n    return answer"},
        "sent!",
    ),
    "a new local, from an upgrade": Case(
        PLAIN,
        NEEDS_FEE,
        "give `main` version=2, and have `@main.upgrade(from_version=1)` return it",
        upgrade("lambda old: old | {'fee': '?'}"),
        "sent?",
    ),
    "a local that was left out": Case(
        main("lock = threading.Lock()", WAIT, RETURN),
        {RETURN: "return lock.locked()"},
        "Set it after the await too",
        {"return lock": "lock = threading.Lock()\n    return lock"},
        False,
    ),
    "a new local that the upgrade lacks": Case(
        PLAIN,
        NEEDS_FEE | upgrade(),
        "or have `@main.upgrade(from_version=1)` return it",
        {"(dict)": "(lambda _: {'fee': '?'})"},
        "sent?",
    ),
    "a new local of a nested function": Case(
        NESTED,
        {WAIT: f"tax = '!'\n        {WAIT}", RETURN: "return answer + tax"},
        "Set it after the await too.",
        {"return answer": "tax = '!'\n        return answer"},
        "sent!",
    ),
    "a move in a nested function": Case(
        edited(NESTED, {WAIT: f"note('a'); {WAIT}"}),
        {f"note('a'); {WAIT}": f"{WAIT}; note('a')"},
        "Undo that edit",
        None,
        ledger=("a",),
    ),
    "a new operand": Case(
        PLAIN,
        {"= await": "= str(LEDGER) + await"},
        "make the change in the next statement",
        {"str(LEDGER) + await": "await", RETURN: "return str(LEDGER) + answer"},
        "[]sent",
    ),
    "a finally that awaits": Case(
        main(f"try: {WAIT}", "finally: pass", RETURN),
        {"finally: pass": "finally: await look()"},
        "add no await to its condition or its `finally`",
        None,
    ),
    "a while that awaits": Case(
        main("while True:", f"    {WAIT}", f"    if answer: {RETURN}"),
        {"while True": "while await look()"},
        "add no await to its condition",
        None,
    ),
    "a return past a finally": Case(
        main("try:", f"    {WAIT}", "    pass", "finally: await look()", RETURN),
        {"        pass": f"        {RETURN}"},
        "no `return`, `break` or `continue`",
        None,
    ),
    "a global that is not set up": Case(
        main("SEEN['a'].append(await receive('go'))", "return SEEN", above="SEEN = {'a': []}"),
        {"SEEN = {'a': []}": "SEEN = {}"},
        "set it up when the module is imported",
        {"SEEN = {}": "SEEN = {'a': [1]}"},
        {"a": [1, "sent"]},
    ),
    "an operand's source replaced, in place": Case(
        ORDER,
        ORDER_EDIT,
        "Have the upgrade change it in place",
        {IN_CENTS: "lambda old: old['order'].update(cents=500) or old"},
        (6, "sent"),
    ),
    "an operand's source replaced, under another name": Case(
        ORDER, ORDER_EDIT, "give the new value another name", {"{'order':": "{'priced':"}, (6, "sent")
    ),
    "no upgrade": Case(
        PLAIN,
        {"@agent()": "@agent(version=2)"},
        "Add `@main.upgrade(from_version=1)`",
        {"# end": "main.upgrade(from_version=1)(dict)"},
    ),
    "an upgrade that raises": Case(PLAIN, upgrade("lambda old: 1 / 0"), "Mend the upgrade", {"1 / 0": "old"}),
    "an upgrade with no result": Case(
        PLAIN, upgrade("lambda old: None"), "Mend the upgrade", {": None": ": old"}
    ),
    "an upgrade with a bad key": Case(
        PLAIN, upgrade("lambda old: {1: 2}"), "Mend the upgrade", {"{1: 2}": "old"}
    ),
    "an upgrade that cannot be saved": Case(
        PLAIN,
        NEEDS_FEE | upgrade("lambda old: {'fee': threading.Lock()}"),
        "Mend the upgrade",
        {"threading.Lock()": "'?'"},
        "sent?",
    ),
    "a call that is not yet awaited": Case(
        main(
            "call = twice(2)", WAIT, "return await call", above="@resumable\nasync def twice(n): return 2 * n"
        ),
        {"twice(n)": "twice(n, m=1)"},
        "Put them back",
        None,
        4,
    ),
    "a nested function gone": Case(NESTED, {"ask": "inquire"}, "Put it back", None),
    "a nested function's namesake": Case(
        NESTED,
        {"fee = 5": "async def ask(): pass"},
        "give a new one another name",
        {"def ask(): pass": "def other(): pass"},
    ),
    "a nested function's version": Case(
        NESTED, {"resumable()": "resumable(version=2)"}, "version= back", None
    ),
    "a nested function's new variable": Case(
        NESTED,
        {RETURN: "return answer * fee"},
        "await it under `if False:` and the new one under `else:`",
        {
            "answer * fee": "answer",
            "return await ask()": "@resumable\n    async def ask_anew(fee):\n"
            "        return fee * await receive('go')\n"
            "    if False: return await ask()\n    else: return await ask_anew(fee)",
        },
    ),
    "a helper gone": Case(ASKS, {HELPER: ""}, "Put it back", None),
    "a helper renamed, with an alias": Case(
        ASKS, {"ask": "inquire"}, "`old = new`", {"# alias": "ask = inquire"}
    ),
    "a helper renamed, with a name": Case(
        ASKS, {"ask": "inquire"}, "name='shop:ask'", {"resumable()": "resumable(name='shop:ask')"}
    ),
    "a tool renamed, with a name": Case(
        PAYS,
        {"pay": "settle"},
        "name='shop:pay'",
        {"approval=True": "approval=True, name='shop:pay'"},
        (5, 77),
    ),
    "a factory's tool": Case(
        main("return await PAY()", above=f"{FACTORY}PAY, OTHER = make(1), make(2)"),
        {"make(1)": "make(3)"},
        "Make that one again",
        {"PAY, OTHER = ": "make(1)\nPAY, OTHER = "},
        1,
    ),
    "a new parameter": Case(
        PAYS, {"cents, to=0": "cents, to, why"}, "give new ones defaults", {"to, why": "to, why=''"}, (5, 77)
    ),
    "parameters swapped": Case(PAYS, {"cents, to=0": "to, cents"}, "Keep its parameters", None, (5, 77)),
    "an agent renamed": Case(
        PLAIN,
        {"def main": "def other", "# end": "main = None"},
        "give it name='main'",
        {"@agent()": "@agent(name='main')"},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_remedy_works(deployment, name):
    old, breaking, advice, mending, result, ledger = CASES[name]
    deployment.start(TOOLS + old)
    deployment.deploy(TOOLS + (broken := edited(old, breaking)))
    assert advice in deployment.check()
    deployment.deploy(TOOLS + (old if mending is None else edited(broken, mending)))
    assert deployment.wake() is None
    assert (deployment.case.result(timeout=0), tuple(LEDGER)) == (result, ledger)


@pytest.mark.parametrize("is_delayed", [True, False], ids=["delayed", "advanced"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('await send("a")', 'await send("a")'),
        ('await send("a")', 'await send("a!")'),
        ('await send(text="a")', 'await send(text="a!")'),
        ('await send("a")', 'await charge("a")'),
        ("await helper()", "await helper()"),
        ('await send("a")', "await helper()"),
        ('note("a")', 'note("a")'),
        ('note("a")', 'note("a!")'),
    ],
)
def test_the_remedy_for_a_move_makes_it_once_for_sleepers_and_for_new_agents(
    deployment, old, new, is_delayed
):
    def source(*lines):
        twin = "if not answer: await receive('go')"
        return TOOLS + main(*lines, twin, above="@resumable\nasync def helper():\n    await send('a')\n")

    deployment.start(source(old, WAIT) if is_delayed else source(WAIT, old))
    deployment.deploy(source(WAIT, new) if is_delayed else source(new, WAIT))
    found = re.search(
        r"Set `(.+)` before the await, (.+) under `(.+)`. Then give `main` version=2, "
        r"and have `(.+)` set `(.+)` to True",
        deployment.wake(),
    )
    setting, what, guard, decorator, flag = found.groups()
    kept = [new] if "copy" in what else []
    mended = source(*kept, setting, WAIT, f"{guard} {new}").replace("@agent()", "@agent(version=2)")
    mended += f"{decorator}\ndef _(old):\n    return old | {{{flag!r}: True}}\n"
    deployment.deploy(mended)
    assert deployment.wake() is None and len(LEDGER) == 1
    deployment.start(mended)
    assert deployment.wake() is None and len(LEDGER) == 2


WRAPPER = """
def logged(function):
    @functools.wraps(function)
    def wrapper():
        return function()
    return wrapper
"""
METHOD = (
    "class Desk:\n    %s\n    @resumable()\n    async def ask(_=None):\n        return await receive('go')\n"
)


@pytest.mark.parametrize(
    ("above", "call"),
    [
        (f"{WRAPPER}@logged\n{HELPER}", "ask"),
        (METHOD % "", "Desk().ask"),
        (METHOD % "@classmethod", "Desk.ask"),
        (METHOD % "@staticmethod", "Desk.ask"),
    ],
    ids=["decorated", "method", "class method", "static method"],
)
def test_the_upgrade_is_spelt_as_it_can_be_written(deployment, above, call):
    deployment.start(old := main(f"return await {call}()", above=above))
    deployment.deploy(new := edited(old, {"resumable()": "resumable(version=2)"}))
    (decorator,) = re.findall("Add `(.+?)`", deployment.wake())
    deployment.deploy(f"{new}{decorator}\ndef _(old): return old")
    assert deployment.wake() is None


def test_if_false_can_be_taken_away_again(deployment):
    deployment.start(main("if False: await receive('old')", f"else: {WAIT}", RETURN))
    deployment.deploy(PLAIN)
    assert deployment.wake() is None


def test_a_module_that_is_gone_broken_or_there_twice(deployment, tmp_path, monkeypatch):
    named = HELPER.replace("resumable()", "resumable(name='ask')")
    deployment.start(main("return await parts.ask()", above="import parts"), parts=named)
    source = main("return await moved.ask()", above="import moved")
    deployment.deploy(main("return await ask()"))
    assert "import the module that has it" in deployment.check()
    deployment.deploy(source, moved=named, other=named)
    assert "Give one another name=" in deployment.check()
    deployment.deploy(source, moved=named, other=named.replace("'ask'", "'other'"))
    assert deployment.check() is None
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "parts.py").write_text("1 / 0")
    deployment.deploy(source, moved=named)
    assert "cannot be imported: ZeroDivisionError('division by zero'). Mend it." in deployment.check()
    (tmp_path / "parts.py").write_text("# Mended.")
    assert deployment.wake() is None


@pytest.mark.parametrize(
    ("parameters", "advice", "mended", "result"),
    [
        ("name, euros, tax", "give new ones defaults", {"tax)": "tax=1)"}, ("a", 5, 1)),
        ("name, euros, tax", "version=2, and have", upgrade("lambda old: old | {'tax': 2}"), ("a", 5, 2)),
        ("euros, tax", "version=2, and have", upgrade("lambda old: old | {'tax': 2}"), (5, 2)),
    ],
)
def test_an_agent_that_has_not_begun(deployment, parameters, advice, mended, result):
    def source(parameters):
        return main(f"return {parameters}").replace("main()", f"main({parameters})")

    client = deployment.environment.client
    deployment.case = client.start(deployment.deploy(source("name, euros")).main, "a", 5)
    deployment.deploy(source(parameters))
    assert advice in deployment.check()
    deployment.deploy(edited(source(parameters), mended))
    assert deployment.check() is None and deployment.case.result() == result


UNDONE = """
@tool
def book(seat): return seat

@book.compensate
def unbook(result, seat): note(f"undid {seat}")
"""


@pytest.mark.parametrize(
    ("broken", "advice"),
    [
        (UNDONE.replace("@book.compensate", ""), "Put it back"),
        (UNDONE.replace("seat)", "seat, row)"), "does not fit the call"),
    ],
    ids=["gone", "other parameters"],
)
def test_a_compensation(deployment, broken, advice):
    lines = "await checkpoint('start')", "await book(1)", WAIT
    deployment.start(main(*lines, above=UNDONE))
    deployment.deploy(main(*lines, above=broken))
    deployment.case.rollback("start", compensate=True)
    deployment.environment.run_until_idle()
    assert advice in deployment.check()
    deployment.deploy(main(*lines, above=UNDONE.replace("seat)", "seat, row=0)")))
    assert deployment.wake() is None and LEDGER == ["undid 1"]


def test_a_sleeper_of_a_newer_version_goes_on_when_that_returns(deployment):
    deployment.start(newer := edited(PLAIN, upgrade()))
    deployment.deploy(PLAIN)
    assert "It waits for a worker that has version 2 or later" in deployment.check()
    deployment.deploy(newer)
    assert deployment.wake() is None


@pytest.mark.parametrize(
    "mend", [lambda notes: notes.put("a", 1), lambda notes: notes.delete("a")], ids=["put", "delete"]
)
def test_a_note_of_a_class_that_is_gone(deployment, mend):
    lines = "notes = hibernate.Notes('team')", "await notes.put('a', Old())", WAIT, "await notes.list()"
    deployment.start(main(*lines, above="class Old: pass"))
    deployment.deploy(main(*lines))
    deployment.case.signal("go")
    deployment.environment.run_until_idle()
    assert "put it anew, or delete it" in deployment.case.status().reason
    asyncio.run(mend(hibernate.Notes("team")))
    deployment.case.retry()
    assert deployment.case.result() is None
