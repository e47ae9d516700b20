"""`name=` and aliases carry sleepers across a function or a class that was renamed or moved."""

import pytest

from support.deploying import TOOLS, Edit, check, deploy, put_to_sleep, reasons, settled, try_edits

pytestmark = pytest.mark.quick

CLASS = """
    @dataclasses.dataclass
    class Old_$:
        cents: int

        @resumable
        async def wait(self):
            return await receive("go"), self.cents

    # alias
    @agent
    async def $():
        order = Old_$(5)
        return await order.wait(), isinstance(order, Old_$)
"""
HELPER = """
    @resumable()
    async def old_$():
        return await receive("go")

    # alias
    @agent
    async def $():
        return await old_$()
"""
TOOL = """
    @tool(approval=True)
    def old_$(order):
        log(f"$ {order}")
        return order

    # alias
    @agent
    async def $():
        return await old_$(5)
"""
GATHERED = """
    @dataclasses.dataclass
    class Old_$:
        cents: int

    @tool(approval=lambda order: order.cents > 1)
    def old_$(order):
        log(f"$ {order.cents}")
        return order.cents

    # alias
    @agent
    async def $():
        await checkpoint()
        return await asyncio.gather(old_$(Old_$(1)), old_$(Old_$(2)))
"""
RENAMED, CLASS_RENAMED = {"old_$": "new_$"}, {"Old_$": "New_$"}
ALIASED, CLASS_ALIASED = RENAMED | {"# alias": "old_$ = new_$"}, CLASS_RENAMED | {"# alias": "Old_$ = New_$"}
TOOL_NAMED = RENAMED | {"@tool(": '@tool(name="old_$", '}


def test_classes(site):
    history = """
        class Old_$: pass

        # alias
        @agent
        async def $():
            history = hibernate.History([Old_$()])
            await receive("go")
            return type((await history.load())[0]).__name__
    """
    edits = {
        "bare": Edit(CLASS, CLASS_RENAMED, stops="Old_bare"),
        "aliased": Edit(CLASS, CLASS_ALIASED, (("sent", 5), True)),
        "method": Edit(
            CLASS, {"wait(": "rest(", "@resumable": '@resumable(name="wait")'}, (("sent", 5), True)
        ),
        "history": Edit(history, CLASS_ALIASED, "New_history"),
    }
    try_edits(site, edits)


def test_functions(site):
    own = '@agent()\nasync def $():\n    return await receive("go")\n# alias\n'
    resource = """
        @hibernate.resource
        def old_$():
            return {"lock": threading.Lock(), "seen": []}

        # alias
        @agent
        async def $():
            db = old_$()
            db["seen"].append(await receive("go"))
            return old_$()["seen"]
    """
    closure = """
        def old_$(fee):
            @resumable
            async def wait():
                return await receive("go"), fee
            return wait

        # alias
        @agent
        async def $():
            wait = old_$(5)
            return await wait()
    """
    edits = {
        "bare": Edit(HELPER, RENAMED, stops="name='app:old_bare'"),
        "aliased": Edit(HELPER, ALIASED, "sent"),
        "named": Edit(HELPER, RENAMED | {"@resumable()": '@resumable(name="old_$")'}, "sent"),
        "always_named": Edit(HELPER.replace("resumable()", 'resumable(name="$")'), RENAMED, "sent"),
        "agent_aliased": Edit(own, {"def $": "def new_$", "# alias": "$ = new_$"}, "sent"),
        "agent_named": Edit(own, {"def $": "def new_$", "agent()": 'agent(name="$")'}, "sent"),
        "resource": Edit(resource, ALIASED, ["sent"]),
        "resource_bare": Edit(resource, RENAMED, stops="old_resource_bare"),
        "closure": Edit(closure, ALIASED, ("sent", 5)),
    }
    try_edits(site, edits)


def test_tools_with_pending_calls(site):
    both = RENAMED | CLASS_RENAMED | {"# alias": "old_$, Old_$ = new_$, New_$"}
    edits = {
        "bare": Edit(TOOL, RENAMED, stops="old_bare", steps=()),
        "aliased": Edit(TOOL, ALIASED, 5, steps=("5",)),
        "named": Edit(TOOL, TOOL_NAMED, 5, steps=("5",)),
        "gathered_bare": Edit(GATHERED, RENAMED, stops="old_gathered_bare", steps=("1",)),
        "gathered_aliased": Edit(GATHERED, both, [1, 2], steps=("1", "2")),
        "gathered_named": Edit(GATHERED, TOOL_NAMED, [1, 2], steps=("1", "2")),
    }
    try_edits(site, edits)


def test_moves(site):
    site.write(
        TOOLS
        + """
@resumable
async def old_imported():
    return await receive("go")

@tool(approval=True, name="app:old_named")
def old_named(order):
    return "moved"

@tool(approval=True, name="old_namesake")
def old_namesake(order):
    return "another tool"
""",
        name="moved",
    )
    helper = {"def old_$": "def unused_$", "# alias": "from moved import old_$"}
    tool = {"def old_$": "def unused_$", "# alias": "import moved", "await old_$": "await moved.old_$"}
    edits = {
        "imported": Edit(HELPER, helper, "sent"),
        "named": Edit(TOOL, tool, "moved"),
        "namesake": Edit(TOOL, tool, stops="name='app:old_namesake'"),
    }
    try_edits(site, edits)


def test_an_agent_keeps_its_id_and_its_alias_across_wakes(site):
    body = '():\n    return await receive("go"), await receive("go")\n'
    (case,) = put_to_sleep(site, f"@agent\nasync def old{body}", "old")
    site.write(f"{TOOLS}\n@agent\nasync def new{body}", name="moved")
    deploy(site, "from moved import new")
    assert reasons(check(site))[case.ref].startswith("unknown_agent: ")
    deploy(site, "from moved import new as old")
    assert check(site)["ok"]
    case.signal("go", 1)
    case.signal("go", 2)
    done = site.python("-c", "import app, hibernate; print(hibernate.run(app.old, id='old'))")
    assert (done.stdout, settled(case).state) == ("(1, 2)\n", "completed"), done.stderr


def test_a_tool_that_the_replay_makes_is_not_taken_for_one_that_is_gone(site):
    source = """
        @hibernate.resource
        def toolbox_$():
            @tool
            def pay(cents):
                log(f"$ {cents}")
            return {"pay": pay}

        @agent
        async def $():
            await checkpoint()
            return await asyncio.gather(toolbox_$()["pay"](1), receive("go"))
    """
    try_edits(site, {"late": Edit(source, {}, [None, "sent"], steps=("1",))})
