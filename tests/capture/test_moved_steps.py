"""A step that crosses a sleeper's await is seen by whatever way it is called, and nothing else is."""

import sys
import zipfile

from hibernate.testing.harness.polling import eventually
from support.deploying import Edit, check, deploy, put_to_sleep, reasons, shut_down, try_edits
from support.site import reaches, stop

QUOTE, PAY, WAIT = 'await step("$ quote")', 'await step("$ pay")', 'await receive("go")'
AGAIN, SKIPPED = {"stops": "made again", "steps": ("quote",)}, {"stops": "skipped", "steps": ("quote",)}
DONE = {"steps": ("quote", "pay")}
DELAY = {QUOTE: "pass", "# finish": QUOTE}
HELPERS = f"""
# above
async def prepare_$():
    {QUOTE}

# above
async def finish_$():
    {PAY}
    # finish
"""
DESK = f"""
class Base_$:
    @resumable
    async def run(self):
        await self.prepare()
        {WAIT}
        await self.finish()

class Desk_$(Base_$):
    async def prepare(self):
        {QUOTE}

    async def finish(self):
        {PAY}
        # finish
"""


def main(*lines):
    return "\n@agent\nasync def $():\n" + "".join(f"    {line}\n" for line in lines)


AROUND = main("await prepare_$()", WAIT, "await finish_$()")


def test_methods_are_followed(site):
    both = "await desk.prepare()", WAIT, "await desk.finish()"
    typed = "async def end_$(desk: Desk_$):\n    await desk.finish()\n"
    fresh = main("await Desk_$().prepare()", WAIT, "await end_$(Desk_$())")
    late = main("await Desk_$().prepare()", WAIT, "desk = Desk_$()", "await desk.finish()")
    manager = DESK.replace("prepare(self)", "__aenter__(self)").replace("finish(self)", "__aexit__(self, *_)")
    manager = manager.replace("    async def __", "    @resumable\n    async def __")
    inside = manager + main("async with Desk_$():", f"    {WAIT}", "    # inside")
    edits = {
        "from_a_factory": Edit(DESK + main("desk = (lambda: Desk_$())()", *both), DELAY, **AGAIN),
        "made_later": Edit(DESK + late, DELAY, **AGAIN),
        "annotated": Edit(DESK + typed + fresh, DELAY, **AGAIN),
        "overridden": Edit(DESK + main("await Desk_$().run()"), DELAY, **AGAIN),
        "manager": Edit(inside, DELAY, **AGAIN),
        "out_of_its_exit": Edit(inside, {PAY: "pass", "# inside": PAY}, **DONE),
    }
    try_edits(site, edits)


def test_decorators_and_tools_that_are_passed_are_followed(site):
    decorator = """
import asyncio, functools
def logged_$(function):
    @functools.wraps(function)
    async def wrapper():
        return await function()
    return wrapper
"""
    wrapped = decorator + HELPERS.replace("# above", "@logged_$") + AROUND
    plain = "import asyncio, functools\n" + main("text = '$ quote'", "await step(text)", WAIT, "# after")
    literal = "import functools\n" + main(QUOTE, WAIT, "# after")
    early, mapped = "await step(text)", "await asyncio.gather(*map(step, [text]))"
    twice = HELPERS.replace(QUOTE, "await once_$(); await once_$()") + f"async def once_$():\n    {QUOTE}\n"
    edits = {
        "wrapped": Edit(wrapped, DELAY, **AGAIN),
        "bare_wrapper": Edit(wrapped.replace("@functools.wraps(function)", ""), DELAY, **AGAIN),
        "plain_wrapper": Edit(
            wrapped.replace("async def wrapper", "def wrapper").replace("await function", "function"),
            DELAY,
            **AGAIN,
        ),
        "mapped": Edit(plain, {early: "pass", "# after": mapped}, **AGAIN),
        "partial": Edit(
            literal, {QUOTE: "pass", "# after": 'await functools.partial(step, "$ quote")()'}, **AGAIN
        ),
        "one_of_two": Edit(
            twice + AROUND, {"; await once_$()": "", "# finish": "await once_$()"}, stops="made again"
        ),
    }
    try_edits(site, edits)


def test_a_call_that_cannot_be_followed_is_known_by_its_text(site):
    picked = 'await {"a": step}["a"]("$ quote")'
    old = f"@resumable\nasync def ask_$():\n    {WAIT}\n    # after\n" + main(picked, "await ask_$()")
    argument = old.replace(picked, "pass").replace("await ask_$()", f"await ask_$({QUOTE})")
    edits = {
        "on_the_stack": Edit(old, {picked: "pass", "# after": picked}, **AGAIN),
        "between_helpers": Edit(
            HELPERS.replace(QUOTE, picked) + AROUND, {picked: "pass", "# finish": picked}, **AGAIN
        ),
        "argument": Edit(argument.replace("ask_$():", "ask_$(_):"), {QUOTE: "0", "# after": QUOTE}, **AGAIN),
    }
    try_edits(site, edits)


def test_a_renamed_tool_is_still_the_same_step(site):
    tools = "@tool()\ndef old_$(text):\n    log(text)\n# alias\n"
    old = tools + HELPERS.replace(QUOTE, 'await old_$("$ quote")') + AROUND
    move = {'await old_$("$ quote")': "pass", "# finish": 'await old_$("$ quote")'}
    aliased = {"old_$": "new_$", "# alias": "old_$ = new_$"}
    named = {"old_$": "new_$", "@tool()": '@tool(name="app:old_$")'}
    site.write("import hibernate\n@hibernate.tool\ndef old_other_module(text): ...\n", name="parts")
    namesakes = "".join(f"class {name}_$:\n    @tool\n    def send(): ...\n" for name in ("Mail", "Text"))
    edits = {
        "aliased": Edit(old, move | aliased, **AGAIN),
        "named": Edit(old, move | named, **AGAIN),
        "other_module": Edit(old, move | {"@tool()\ndef old_$": "from parts import old_$\ndef _"}, **AGAIN),
        "in_place": Edit(old, aliased, **DONE),
        "bare_in_place": Edit(old, {"old_$": "new_$"}, **DONE),
        "namesakes": Edit(
            namesakes + main("await Mail_$.send()", WAIT, "# after"),
            {"await Mail_$.send()": "pass", "# after": "await Text_$.send()"},
            stops="If that code has moved",
        ),
    }
    try_edits(site, edits)


def test_a_step_is_where_it_runs_and_not_where_it_is_written(site):
    def rewritten(old, new, **expected):
        return Edit("import functools\n" + main(QUOTE, *old), dict(zip(old, new, strict=True)), **expected)

    held = [f"later = lambda: {PAY[6:]}", WAIT, "await later()"]
    bound = ['later = functools.partial(step, "$ pay")', WAIT, "await later()"]
    edits = {
        "condition": rewritten([f"{PAY} if {WAIT} else 0"], [f"if {WAIT}: {PAY}"], **DONE),
        "comprehension": rewritten([f"[{PAY} for _ in [{WAIT}]]"], [f"for _ in [{WAIT}]: {PAY}"], **DONE),
        "held": rewritten(held, ["pass", WAIT, PAY], **DONE),
        "bound": rewritten(bound, ["pass", WAIT, PAY], **DONE),
    }
    try_edits(site, edits)


def test_the_remedy_works(site):
    old = HELPERS + AROUND.replace("@agent", "@agent()") + "# upgrade\n"
    upgrade = {
        "@agent()": "@agent(version=2)",
        "await prepare_$()": "is_old = False\n    await prepare_$()",
        "# upgrade": "$.upgrade(from_version=1)(lambda old: {'is_old': True})",
    }
    late = {QUOTE: f"if False: {QUOTE}", WAIT: f"{WAIT}\n    if not is_old: {QUOTE}"}
    early = {PAY: "pass", WAIT: f"{PAY}\n    {WAIT}\n    if is_old: {PAY}"}
    try_edits(site, {"late": Edit(old, upgrade | late, **DONE), "early": Edit(old, upgrade | early, **DONE)})


def test_odd_code_and_odd_globals_are_saved_and_left_alone(site):
    odd = """
import unittest.mock

class Unhashable_$(type):
    def __eq__(cls, other):
        return False

class Proxy_$(metaclass=Unhashable_$):
    def __getattribute__(self, name):
        log(f"$ looked at {name}")

proxy_$, mock_$ = Proxy_$(), unittest.mock.AsyncMock()
"""
    calls = "await proxy_$.a.b(proxy_$); await Proxy_$().c(Proxy_$); await proxy_$(); await mock_$.d()"
    long = f"async def long_$(x):\n    await step({' + '.join('x' * 450)})\n"
    chain = "".join(f"async def h{n}_$():\n    await h{n + 1}_$(); await h{n + 1}_$()\n" for n in range(400))
    cycle = "".join(
        f"async def h{n}_$():\n    {PAY}; {'; '.join(f'await h{m}_$()' for m in range(20))}\n"
        for n in range(20)
    )
    sources = {
        "odd": odd + main(WAIT, f"if False: {calls}"),
        "long": long + main(WAIT, "if False: await long_$(1)"),
        "chain": chain + main(WAIT, "if False: await h0_$()"),
        "cycle": cycle + main(WAIT, "if False: await h0_$()"),
    }
    try_edits(site, {name: Edit(source, {}, steps=()) for name, source in sources.items()})


ELSEWHERE = "import hibernate" + HELPERS.replace("step(", "hibernate.escalate(").replace("$", "x")
USES_IT = "import parts" + main("if False: await parts.prepare_x()", WAIT, "await parts.finish_x()")
MOVED = ELSEWHERE.replace('"x quote"', '"x other"').replace("# finish", 'await hibernate.escalate("x quote")')


def test_helpers_are_read_as_they_were_imported_though_a_deploy_has_replaced_their_file(site):
    site.write(ELSEWHERE, name="parts")
    deploy(site, USES_IT.replace("$", "main") + main("pass").replace("$", "first"))
    worker = site.worker()
    site.client.start("first").result(timeout=60)
    site.write(MOVED, name="parts")
    case = site.client.start("main")
    reaches(case, "hibernated")
    shut_down(worker)
    assert "`escalate` has moved after it" in reasons(check(site))[case.ref]


def test_helpers_in_a_zip_file(site, tmp_path):
    def ship(source):
        with zipfile.ZipFile(tmp_path / "parts.zip", "w") as archive:
            archive.writestr("parts.py", source)

    ship(ELSEWHERE)
    source = f"import sys\nsys.path.append({str(tmp_path / 'parts.zip')!r})\n{USES_IT}"
    (case,) = put_to_sleep(site, source.replace("$", "main"), "main")
    assert check(site)["ok"]
    ship(MOVED)
    assert "`escalate` has moved after it" in reasons(check(site))[case.ref]


def test_an_agent_saved_by_a_script_is_judged_the_same_by_a_worker(site):
    script = 'if __name__ == "__main__":\n    hibernate.run(main, id="main")\n'
    edit = Edit(HELPERS + AROUND + script, DELAY)
    deploy(site, edit.source("main", is_new=False))
    process = site.spawn(sys.executable, "-B", "app.py")
    eventually(lambda: site.ledger)
    reaches(case := site.client.get("main"), "hibernated")
    stop(process)
    assert check(site)["ok"]
    deploy(site, edit.source("main", is_new=True))
    assert "`step` has moved after it" in reasons(check(site))[case.ref]
