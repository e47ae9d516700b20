"""A sleeper wakes on edited code where that is safe, and stops unharmed where it is not."""

import itertools

from support.deploying import Edit, try_edits
from support.site import reaches, stop

PLAIN = """
    @agent
    async def $():
        fee = 5
        await step("$ quote")
        answer = await receive("go")
        await step("$ pay")
        return answer, fee + 1
"""
QUOTE, WAIT, PAY = (
    '    await step("$ quote")\n',
    '    answer = await receive("go")\n',
    '    await step("$ pay")\n',
)
BOTH, ONLY_QUOTE = ("quote", "pay"), ("quote",)

LOOP = """
    @agent
    async def $():
        got = []
        for n in (1, 2):
            await step(f"$ {n}")
            if n == 1:
                got.append(await receive("go", timeout=600))
        return got
"""


def test_safe_edits_wake(site):
    edits = {
        "comments": Edit(
            PLAIN,
            {
                "@agent": "# Moved.\n\n\n@agent",
                WAIT: "\n    # Why.\n    answer = await receive(\n  'go',\n)\n",
            },
            ("sent", 6),
            steps=BOTH,
        ),
        "constant_before": Edit(PLAIN, {"fee = 5": "fee = 50"}, ("sent", 6), steps=BOTH),
        "constant_after": Edit(PLAIN, {"fee + 1": "fee + 2"}, ("sent", 7), steps=BOTH),
        "timeout": Edit(PLAIN, {'"go"': '"go", timeout=0'}, ("sent", 6), steps=BOTH),
        "step_before": Edit(PLAIN, {WAIT: '    await step("$ new")\n' + WAIT}, ("sent", 6), steps=BOTH),
        "step_after": Edit(
            PLAIN, {WAIT: WAIT + '    await step("$ new")\n'}, ("sent", 6), steps=("quote", "new", "pay")
        ),
        "other_wait_before": Edit(PLAIN, {QUOTE: '    await receive("new")\n' + QUOTE}, ("sent", 6)),
        "step_removed": Edit(PLAIN, {QUOTE: ""}, ("sent", 6), steps=BOTH),
        "unneeded_local": Edit(PLAIN, {"fee = 5": "fee, unused = 5, 6"}, ("sent", 6)),
        "local_after": Edit(PLAIN, {PAY: "    tax = 9\n", "fee + 1": "fee + tax"}, ("sent", 14)),
        "wrapped": Edit(PLAIN, {'await receive("go")': 'len(await receive("go"))'}, (4, 6), steps=BOTH),
        "other_import": Edit(
            "\n    import hibernate as hb" + PLAIN.replace("receive", "hb.receive"),
            {"import hibernate as hb": "", "hb.": ""},
            ("sent", 6),
        ),
        "in_a_loop": Edit(LOOP, {"(1, 2)": "(7, 8, 9)", "600": "6"}, ["sent"], steps=("1", "2")),
    }
    try_edits(site, edits)


def test_unsafe_edits_stop(site):
    edits = {
        "twin": Edit(PLAIN, {QUOTE: WAIT + QUOTE}, stops="more than one await", steps=ONLY_QUOTE),
        "new_local": Edit(
            PLAIN,
            {"fee = 5": "fee, tax = 5, 6", "fee + 1": "fee + tax"},
            stops="needs `tax`",
            steps=ONLY_QUOTE,
        ),
        "into_a_loop": Edit(PLAIN, {WAIT: "    for _ in range(2):\n    " + WAIT}, stops="from none to `for`"),
        "other_signal": Edit(PLAIN, {'"go"': '"stop"'}, stops="no longer there"),
        "effect_delayed": Edit(PLAIN, {QUOTE + WAIT: WAIT + QUOTE}, stops="made again", steps=ONLY_QUOTE),
        "effect_advanced": Edit(PLAIN, {WAIT + PAY: PAY + WAIT}, stops="skipped", steps=ONLY_QUOTE),
    }
    try_edits(site, edits)


def test_a_step_may_move_between_functions_but_not_across_the_wait(site):
    old = """
        @resumable
        async def ask_$():
            # before
            await receive("go")
            # after

        # helper
        @agent
        async def $():
            await step("$ quote")
            await ask_$()
            await step("$ pay")
    """

    def extracted(*lines):
        return f"@resumable\nasync def new_$():\n{''.join(lines)}    if False:\n        await new_$()\n"

    ask, call = "    await ask_$()\n", "    await new_$()\n"
    edits = {
        "same_side": Edit(
            old, {QUOTE: "", PAY: "", "    # before\n": QUOTE, "    # after\n": PAY}, steps=BOTH
        ),
        "extracted": Edit(old, {PAY: call, "# helper": extracted(PAY)}, steps=BOTH),
        "delayed": Edit(old, {QUOTE: "", "    # after\n": QUOTE}, stops="made again", steps=ONLY_QUOTE),
        "advanced": Edit(old, {PAY: "", "    # before\n": PAY}, stops="skipped", steps=ONLY_QUOTE),
        "extracted_late": Edit(
            old, {QUOTE: "", PAY: call, "# helper": extracted(QUOTE, PAY)}, stops="made again"
        ),
        "extracted_early": Edit(old, {PAY: "", ask: call + ask, "# helper": extracted(PAY)}, stops="skipped"),
    }
    try_edits(site, edits)


def test_a_saved_iterator_has_to_fit_its_loop(site):
    plain, counted = "n in (1, 2)", "_, n in enumerate((1, 2))"
    old = LOOP.replace(plain, counted)
    edits = {
        "same_target": Edit(old, {"(1, 2)": "(7, 8)"}, ["sent"], steps=("1", "2")),
        "enumerated": Edit(LOOP, {plain: counted}, stops="unpacks other items"),
        "no_longer_enumerated": Edit(old, {counted: plain}, stops="unpacks other items"),
    }
    try_edits(site, edits)


def test_a_saved_call_has_to_fit_its_tool(site):
    old = """
        @tool(approval=True)
        def pay_$(cents):
            return cents

        @agent
        async def $():
            return await pay_$(5)
    """
    edits = {
        "default": Edit(old, {"(cents)": "(cents, currency='EUR')"}, 5),
        "as_approved": Edit(old, {"(5)": "(500)"}, 5),
        "required": Edit(old, {"(cents)": "(cents, currency)", "(5)": "(5, 'EUR')"}, stops="'currency'"),
    }
    two = old.replace("(cents)", "(cents, account=0)").replace("(5)", "(5, 77)")
    edits |= {
        "renamed": Edit(two, {"account": "to"}, 5),
        "swapped": Edit(
            two, {"cents, account=0": "account, cents", "(5, 77)": "(77, 5)"}, stops="`account` would get"
        ),
        "inserted": Edit(two, {"account=0": "note='', account=0"}, stops="`note` would get"),
    }
    try_edits(site, edits)


def test_classes_with_other_fields(site):
    def order(header, base="", *, new, **expected):
        old = f"""
            import pydantic, typing

            {header}
            class Order_$({base}):
                cents: int
                # new

            @agent(version=1)
            async def $():
                orders = [Order_$(cents=5)]
                await receive("go")
                return orders[0].cents, getattr(orders[0], "notes")
            # upgrades
        """
        return Edit(old, new if isinstance(new, dict) else {"# new": new}, **expected)

    data, frozen = "@dataclasses.dataclass", "@dataclasses.dataclass(frozen=True, slots=True)"
    model, row, factory = "pydantic.BaseModel", "typing.NamedTuple", "dataclasses.field(default_factory=list)"
    upgrade = "$.upgrade(from_version=1)(lambda old: {'orders': [Order_$(cents=6, notes=[])]})"
    upgraded = {"# new": "notes: list", "version=1": "version=2", "# upgrades": upgrade}
    first = {"    cents: int": "    notes: int = 0\n    cents: int = 0"}
    edits = {
        "factory": order(data, new=f"notes: list = {factory}", result=(5, [])),
        "slots": order(frozen, new="notes: int = 1", result=(5, 1)),
        "model": order("", model, new="notes: list = []", result=(5, [])),
        "row": order("", row, new="notes: int = 1", result=(5, 1)),
        "upgraded": order("", model, new=upgraded, result=(6, [])),
        "required": order(data, new="notes: list", stops="new field, `notes`"),
        "model_required": order("", model, new="notes: list", stops="new field, `notes`"),
        "slots_shifted": order(frozen, new=first, stops="by position"),
        "row_shifted": order("", row, new=first, stops="by position"),
    }
    try_edits(site, edits)


def test_a_class_of_another_kind_stops_its_sleepers(site):
    kinds = {
        "plain": "class Box_$:\n    def __init__(self, n): self.n = n",
        "data": "@dataclasses.dataclass\nclass Box_$:\n    n: int = 7",
        "slots": "@dataclasses.dataclass(frozen=True, slots=True)\nclass Box_$:\n    n: int = 7",
        "model": "class Box_$(pydantic.BaseModel):\n    n: int = 7",
    }
    agent = '\n@agent\nasync def $():\n    box = Box_$(n=1)\n    await receive("go")\n    return box.n\n'
    edits = {}
    for old, new in itertools.permutations(kinds, 2):
        source, change = f"import dataclasses, pydantic\n{kinds[old]}{agent}", {kinds[old]: kinds[new]}
        is_safe = {old, new} == {"plain", "data"}
        why = "another kind" if old != "slots" else "cannot be loaded"
        edits[f"{old}_{new}"] = Edit(source, change, 1) if is_safe else Edit(source, change, stops=why)
    try_edits(site, edits)


def test_a_compensation_does_not_get_arguments_in_another_order(site):
    source = """
        @hibernate.tool
        def move(%s): ...

        @move.compensate
        def move_back(result, %s):
            log("moved back")

        @hibernate.agent
        async def main():
            await hibernate.checkpoint(milestone="start")
            await move("a", "b")
            await hibernate.receive("go")
    """
    site.write(source % (("source, target",) * 2))
    worker, case = site.worker(), site.client.start("main")
    reaches(case, "hibernated")
    stop(worker)
    site.write(source % (("target, source",) * 2))
    site.worker()
    case.rollback("start", compensate=True)
    assert "meant for another parameter" in reaches(case, "needs_attention").reason
    assert site.ledger == []


def test_a_step_is_seen_to_cross_the_wait_from_inside_helpers_and_gather(site):
    old = """
        import asyncio

        @resumable
        async def prepare_$():
            await step("$ quote")
            # prepare

        @resumable
        async def finish_$():
            await step("$ pay")
            # finish

        @agent
        async def $():
            await prepare_$()
            await receive("go")
            await finish_$()
    """
    plain = old.replace("@resumable", "")
    in_a_class = """
        class Desk_$:
            async def prepare(self):
                await step("$ quote")
                # prepare

            async def finish(self):
                await step("$ pay")
                # finish

            @resumable
            async def run(self):
                await self.prepare()
                await receive("go")
                await self.finish()

        @agent
        async def $():
            await Desk_$().run()
    """
    quote, pay = 'await step("$ quote")', 'await step("$ pay")'
    delay, advance = {quote: "pass", "# finish": quote}, {pay: "pass", "# prepare": pay}
    gathered = '    await asyncio.gather(*[step("$ quote") for _ in "a"])\n'
    nested = f"    async def later():\n    {PAY}"
    again, skipped = {"stops": "made again", "steps": ONLY_QUOTE}, {"stops": "skipped", "steps": ONLY_QUOTE}
    done = {"result": ("sent", 6), "steps": BOTH}
    edits = {
        "between_helpers": Edit(old, delay, **again),
        "between_helpers_early": Edit(old, advance, **skipped),
        "between_plain_helpers": Edit(plain, delay, **again),
        "between_methods": Edit(in_a_class, advance, **skipped),
        "out_of_a_helper": Edit(old, {quote: "pass", '"go")\n': f'"go")\n{QUOTE}'}, **again),
        "into_gather": Edit(PLAIN, {QUOTE + WAIT: WAIT + gathered}, **again),
        "out_of_gather": Edit(
            PLAIN.replace(QUOTE.strip(), gathered.strip()), {gathered + WAIT: WAIT + QUOTE}, **again
        ),
        "into_a_nested_function": Edit(
            PLAIN, {PAY: "", WAIT: f"{nested}    await later()\n{WAIT}"}, **skipped
        ),
        "gathered_in_place": Edit(PLAIN, {QUOTE: gathered}, **done),
        "inlined": Edit(plain, {"await prepare_$()": quote, "await finish_$()": pay}, steps=BOTH),
        "added_to_a_helper": Edit(old, {"# prepare": pay}, steps=BOTH),
    }
    try_edits(site, edits)


def test_a_step_in_another_branch_or_around_the_wait_has_not_crossed_it(site):
    waiting, other = '        await receive("go")\n', '        await asyncio.gather(step("$ other"))\n'
    branches = f"import asyncio\n@agent\nasync def $():\n    if len('$'):\n{waiting}    else:\n{other}"
    around = "@agent\nasync def $():\n    answer = await receive('go')\n    return await step(answer)\n"
    early = "    if not len('$'):\n" + other
    edits = {
        "branches": Edit(branches, {f"    else:\n{other}": "", "    if len": early + "    elif len"}),
        "around": Edit(
            around, {"answer = await receive('go')": "", "(answer)": "(await receive('go'))"}, "sent"
        ),
    }
    try_edits(site, edits)
