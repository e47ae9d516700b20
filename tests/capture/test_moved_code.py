"""Code that crosses a sleeper's await stops it, however it was edited on the way. Other edits do not."""

import textwrap

import pytest

from support.redeploying import LEDGER, TOOLS, edited

WAIT = 'await receive("go")'
EXTRAS = """
@tool
async def take_payment(text="fee"):
    note(text)

class Desk:
    cents = 0
    async def open(self):
        pass  # open
    async def close(self):
        pass  # close
    def tidy(self):
        pass  # tidy

class Counter(Desk):
    async def close(self):
        pass  # override

async def first():
    pass  # first
async def last():
    pass  # last
async def closing(any_desk):
    await any_desk.close()
async def typed(desk: Desk):
    await desk.close()
async def run(callback):
    await callback()
def plain():
    pass  # plain
def later():
    return asyncio.gather(asyncio.sleep(0))  # later
def money(cents):
    text = str(cents)
    return text
@tool
async def wrap_up():
    pass  # wrap up
async def idle():
    pass  # idle
HANDLERS, EARLY, LATE = {"a": idle}, [first], [last]
log = logging.getLogger("shop")
"""


def source(before, after, **bodies):
    """Lines are parted by `|`. `bodies` fill the helpers above."""
    lines = [
        "cents, items, desk = 1000, [], Desk()",
        *before.split("|"),
        WAIT,
        *after.split("|"),
        "return cents",
    ]
    main = "@agent()\nasync def main():\n" + textwrap.indent("\n".join(lines), "    ")
    filled = {f"pass  # {name.replace('_', ' ')}\n": f"{body}\n" for name, body in bodies.items()}
    return TOOLS + edited(EXTRAS, filled) + main + "\n"


WELCOME, REWORDED, FEE = 'await send("Welcome")', 'await send("Hello there")', "cents += 200"
CHARGE, PAYMENT = "await charge()", "await take_payment()"
HELPERS = "await first()", "await last()"

# The same code on one side of the await, and on the other.
MOVES = {
    "reworded": (source(WELCOME, ""), source("", REWORDED)),
    "another tool": (source(CHARGE, ""), source("", PAYMENT)),
    "another tool and text": (source(WELCOME, ""), source("", PAYMENT)),
    "with a new step in its place": (source(WELCOME, ""), source(REWORDED, 'await send("Welcome!")')),
    "with another tool in its place": (source(CHARGE, ""), source("await send()", PAYMENT)),
    "in place of another step": (source(CHARGE, WELCOME), source("", PAYMENT)),
    "swapped and reworded": (
        source(WELCOME, 'await send("Goodbye")'),
        source('await send("Goodbye!")', 'await send("Welcome!")'),
    ),
    "one of a renamed tool's calls": (
        source(f"{CHARGE}|{CHARGE}", CHARGE),
        source(PAYMENT, f"{PAYMENT}|{PAYMENT}"),
    ),
    "between helpers": (source(*HELPERS, first=WELCOME), source(*HELPERS, last=REWORDED)),
    "between loops": (source(f"for _ in 'a': {CHARGE}", ""), source("", f"for _ in 'a': {PAYMENT}")),
    "between branches": (source(f"if cents: {WELCOME}", ""), source("", f"if desk: {REWORDED}")),
    "a plain def": (
        source(WELCOME, "await later()"),
        edited(source("", "await later()"), {"asyncio.sleep(0))  # later": 'send("Hello there"))'}),
    ),
    "a table": (source(WELCOME, 'await HANDLERS["a"]()'), source("", 'await HANDLERS["a"]()', idle=REWORDED)),
    "between tables": (
        source("for one in EARLY: await one()", "for one in LATE: await one()", first=CHARGE),
        source("for one in EARLY: await one()", "for one in LATE: await one()", last=PAYMENT),
    ),
    "an unknown object": (
        source(WELCOME, "await closing(desk)"),
        source("", "await closing(desk)", close=REWORDED),
    ),
    "an override": (
        source(WELCOME, "await typed(Counter())"),
        source("", "await typed(Counter())", override=REWORDED),
    ),
    "a new call that cannot be followed": (source(WELCOME, ""), source("", 'await globals()["send"]("Hi")')),
    "the same under gather": (
        source(WELCOME, ""),
        source("", 'await asyncio.gather(globals()["send"]("Hi"))'),
    ),
    "a tool's body": (source(CHARGE, "await wrap_up()"), source("", "await wrap_up()", wrap_up=PAYMENT)),
    "a thread": (
        source(*HELPERS, first="await asyncio.to_thread(note, 1)"),
        source(*HELPERS, last="await asyncio.to_thread(note, 2)"),
    ),
    "a statement": (source(FEE, ""), source("", FEE)),
    "one of two statements": (source(f"{FEE}|{FEE}", FEE), source(FEE, f"{FEE}|{FEE}")),
    "a statement with another constant": (source(FEE, ""), source("", "cents += 250")),
    "a statement spelt otherwise": (source(FEE, ""), source("", "cents = 200 + cents")),
    "a statement under another variable": (source(FEE, ""), source("", "total = cents + 200")),
    "a statement and a step's argument": (
        source(FEE, "await send(cents)"),
        source("", "await send(cents + 200)"),
    ),
    "half a statement": (source("cents = 1000 + 200", ""), source("cents = 1000", FEE)),
    "a call": (source('note("a")', ""), source("", 'note("b")')),
    "a method call": (source('items.append("a")', ""), source("", 'items.extend("a")')),
    "a call under another variable": (source("a = dir(desk)", ""), source("", "b = dir(desk)")),
    "an annotation on the way": (source("cents = 5", ""), source("", "cents: int = 5")),
    "a guard": (source("if cents > 5000: return 0", ""), source("", "if cents > 6000: return 0")),
    "a loop": (source(f"for _ in 'ab': {FEE}", ""), source("", f"for _ in 'ab': {FEE}")),
    "a statement that reads": (source("cents += await look()", ""), source("", "cents += await look()")),
    "a statement between helpers": (source(*HELPERS, first="note(1)"), source(*HELPERS, last="note(1)")),
    "a statement and a plain def": (source("note(1)", "plain()"), source("", "plain()", plain="note(1)")),
    "a statement and a method": (
        source("desk.cents += 1", "desk.tidy()"),
        source("", "desk.tidy()", tidy="self.cents += 1"),
    ),
}


@pytest.mark.parametrize("is_delayed", [True, False], ids=["delayed", "advanced"])
@pytest.mark.parametrize("name", MOVES)
def test_a_move_stops_the_sleeper_until_an_upgrade(deployment, name, is_delayed):
    old, new = MOVES[name] if is_delayed else reversed(MOVES[name])
    deployment.start(old)
    before = [*LEDGER]
    deployment.deploy(new)
    reason = deployment.wake()
    assert reason.startswith("code_changed: ") and "`@main.upgrade(from_version=1)`" in reason
    assert before == LEDGER
    deployment.deploy(edited(new, {"@agent()": "@agent(version=2)"}) + "main.upgrade(from_version=1)(dict)")
    assert deployment.wake() is None
    assert deployment.case.status().state == "completed"


SAFE = {
    "both texts reworded": (source(WELCOME, 'await send("Bye")'), source(REWORDED, 'await send("So long")')),
    "both texts edited": (
        source('await send("Your order is received")', 'await send("Your order has shipped")'),
        source('await send("We have your order")', 'await send("Your order is on its way")'),
    ),
    "reworded, and a new step after": (source(WELCOME, ""), source(REWORDED, 'await send("A survey")')),
    "reworded, and a new step before": (source("", WELCOME), source(CHARGE, REWORDED)),
    "new steps on both sides": (source("", ""), source(WELCOME, WELCOME)),
    "steps gone from both sides": (source(WELCOME, CHARGE), source("", "")),
    "a step replaced after": (source(WELCOME, CHARGE), source(WELCOME, PAYMENT)),
    "a tool replaced on both sides": (source(CHARGE, CHARGE), source(PAYMENT, PAYMENT)),
    "a tool replaced, and a new step": (
        source('await charge("a")', ""),
        source('await take_payment("a")', WELCOME),
    ),
    "a step gone, and a library's call": (
        source("await hibernate.History().load()", CHARGE),
        source("await hibernate.History().load()", ""),
    ),
    "a method inlined, and a new step": (
        source("await desk.open()", "", open=CHARGE),
        source(CHARGE, WELCOME),
    ),
    "into a plain def on its side": (
        source(f"{WELCOME}|await later()", ""),
        edited(source("await later()", CHARGE), {"asyncio.sleep(0))  # later": 'send("Welcome"))'}),
    ),
    "a read moved later": (source("cents = await look()", ""), source("", "cents = await look()")),
    "a checkpoint moved": (source("await checkpoint()", ""), source("", "await checkpoint()")),
    "constants on both sides": (source(FEE, "cents *= 2"), source("cents += 300", "cents *= 3")),
    "a constant, and new code after": (source(FEE, ""), source("cents += 300", "cents -= 1|note(cents)")),
    "the same statement again": (source(FEE, ""), source(FEE, FEE)),
    "statements reordered on a side": (source(f"{FEE}|note(1)", ""), source(f"note(1)|{FEE}", "")),
    "unrelated statements": (source("items.append(1)", ""), source("", FEE)),
    "unrelated statements, the other way": (source("", FEE), source("items.append(1)", "")),
    "logging": (source('log.info("a %s", cents)|print(cents)', ""), source("", f'log.info("b")|{FEE}')),
    "both notes reworded": (
        source('note("order received")', 'note("bye")'),
        source('note("got it")', 'note("order shipped")'),
    ),
    "a variable renamed": (
        source("a = 1|note(a)", "a = 2|note(a)"),
        source("b = 1|note(b)", "b = 2|note(b)"),
    ),
    "extracted on its side": (source("note(1)", ""), source("plain()", "note(2)", plain="note(1)")),
    "a helper of both sides edited": (
        source("plain()", "plain()", plain="LEDGER.append(1)"),
        source("plain()", "plain()", plain="note(len(LEDGER))"),
    ),
    "a formatter used on the other side": (
        source("await send(money(1))", "await charge(2)"),
        source("await send(1)", "await charge(money(2))"),
    ),
    "two helpers' own locals": (source(*HELPERS, first="text = 1"), source(*HELPERS, last="text = 'b'")),
    "a tool's plain code": (source("note(1)", "await wrap_up()"), source("", "await wrap_up()", wrap_up="1")),
}


@pytest.mark.parametrize("name", SAFE)
def test_other_edits_wake(deployment, name):
    old, new = SAFE[name]
    deployment.start(old)
    deployment.deploy(new)
    assert deployment.wake() is None
    assert deployment.case.status().state == "completed"


def test_a_step_that_is_gone_may_be_in_any_call_that_cannot_be_followed(deployment):
    unknown = 'await run(globals()["idle"])'
    deployment.start(source(WELCOME, unknown))
    deployment.deploy(source("", unknown, idle=WELCOME))
    assert "`callback()` after it cannot be followed" in deployment.wake()


def test_a_step_cannot_move_into_the_tool_that_waits_for_approval(deployment):
    old = edited(
        source(CHARGE, ""),
        {WAIT: "await wrap_up()", "@tool\nasync def wrap": "@tool(approval=True)\nasync def wrap"},
    )
    deployment.start(old)
    deployment.deploy(edited(old, {CHARGE: "pass", "pass  # wrap up": CHARGE}))
    assert "`charge` has moved after it" in deployment.wake()


STACK = """
@resumable(version=1)
async def inner(order):
    pass  # inner before
    while True:
        pass  # loop before
        await receive("go")
        pass  # loop after
        break

@agent(version=1)
async def main():
    order = {"cents": 1000}
    pass  # outer before
    await inner(order)
    pass  # outer after
    return order["cents"]
"""


def on_stack(place, upgraded=None):
    text = edited(STACK, {f"pass  # {place}": 'order["cents"] += 200'})
    if upgraded:
        text = edited(text, {f"(version=1)\nasync def {upgraded}": f"(version=2)\nasync def {upgraded}"})
        text += f"{upgraded}.upgrade(from_version=1)(dict)"
    return text


@pytest.mark.parametrize(
    ("old", "new", "upgraded", "named"),
    [
        ("loop before", "loop after", None, "inner"),
        ("loop after", "outer before", None, "inner"),
        ("inner before", "outer after", None, "main"),
        ("outer before", "outer after", "inner", "main"),
        ("outer before", "loop before", None, None),
        ("outer after", "loop after", None, None),
        ("loop before", "loop after", "inner", None),
        ("loop before", "loop after", "main", None),
        ("outer before", "loop after", "inner", None),
    ],
)
def test_an_upgrade_answers_for_its_frame_and_those_that_it_calls(deployment, old, new, upgraded, named):
    deployment.start(on_stack(old))
    deployment.deploy(on_stack(new, upgraded))
    reason = deployment.wake()
    assert f"give `{named}` version=2" in reason if named else reason is None


@pytest.mark.parametrize(
    "upgrade", ["dict", "lambda old: old | {'cents': 5}", "lambda old: old | {'vip': True}"]
)
def test_an_upgrade_for_another_reason_does_not_let_a_known_step_be_made_twice(deployment, upgrade):
    deployment.start(source(CHARGE, ""))
    new = edited(source("", f"if cents: {CHARGE}"), {"@agent()": "@agent(version=2)"})
    deployment.deploy(f"{new}main.upgrade(from_version=1)({upgrade})")
    assert "`charge` has moved after it" in deployment.wake()


def test_check_follows_a_resources_methods_as_a_worker_does(deployment):
    resource = {
        "@agent()": "@hibernate.resource\ndef desks(): return Desk()\n@agent()",
        "[], Desk()": "[], desks()",
    }
    both = "await desk.open()", "desk.tidy()"
    deployment.start(edited(source(*both, open=f"{CHARGE}; note(1)"), resource))
    deployment.deploy(edited(source(both[0], WELCOME, open=f"{CHARGE}; note(1)"), resource))
    assert deployment.check() is None
    deployment.deploy(edited(source(*both, open=CHARGE, tidy="note(1)"), resource))
    assert "`note(1)` has moved after it" in deployment.check()


def test_a_global_that_is_set_late_is_no_edit(deployment):
    text = source("await CLIENT.open()", "await globals()['idle']()", open=f"{CHARGE}; note(1)")
    text = edited(text, {"class Desk:": "CLIENT = None\nclass Desk:", "async def open": "async def enter"})
    text = edited(text, {"class Counter": "Desk.open = Desk.enter\nHIDDEN = {Desk}\ndel Desk\nclass Counter"})
    text = edited(text, {"Counter(Desk)": "Counter", "desk: Desk": "desk", "[], Desk()": "[], 0"})
    deployment.start(text + "CLIENT = [*HIDDEN][0]()")
    deployment.deploy(text)
    assert deployment.wake() is None
