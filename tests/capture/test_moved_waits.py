"""Everyday edits to the wait of a chat loop."""

import textwrap
import time

import pytest

from hibernate.testing.harness.polling import eventually
from support.deploying import Edit, deploy, put_to_sleep, shut_down, try_edits
from support.site import reaches

WAIT = '        text = await receive("go")\n'
CHAT = """
# top
@agent
async def $(customer="ann", *, tier=1):
    turns, state = [], {"open": True}
    while not turns:
        await step("$ greet")
        text = await receive("go")
        turns.append(text)
        await step("$ reply")
    return turns
"""
IN_A_TASK = CHAT.replace("@agent\nasync def $", "async def chat_$") + (
    "@agent\nasync def $():\n    return (await asyncio.gather(chat_$(), asyncio.sleep(0)))[0]\n"
)
GREET, REPLY = '        await step("$ greet")\n', '        await step("$ reply")\n'
NAMES = 'from datetime import timedelta\nfrom hibernate import receive_any\nGO, OTHER = "go", "other"\n'


def edit(wait, top="", old=CHAT, stops=None, **more):
    changes = {WAIT: textwrap.indent(wait, " " * 8) + "\n", "# top": NAMES + top} | more.get("also", {})
    if stops:
        return Edit(old, changes, stops=stops, steps=("greet",))
    return Edit(old, changes, more.get("result", ["sent"]), steps=more.get("steps", ("greet", "reply")))


def helper(body, parameters="", decorator=""):
    return f"{decorator}\nasync def next_$({parameters}):\n{textwrap.indent(body, '    ')}\n"


@pytest.mark.parametrize("old", [CHAT, IN_A_TASK], ids=["alone", "in a task"])
def test_these_wake(site, old):
    plain, guarded = 'text = await receive("go")', "try:\n    %s\nexcept TimeoutError:\n    return 'late'"
    edits = {
        "a_try": (guarded % plain,),
        "a_finally": (f"try:\n    {plain}\nfinally:\n    pass",),
        "a_timeout": (guarded % 'text = await receive("go", timeout=timedelta(days=tier))',),
        "any": ('text = (await receive_any("stop", "go")).value',),
        "any_unpacked": ("_, text = await receive_any(GO, OTHER, timeout=60)",),
        "a_constant": ("text = await receive(GO)",),
        "an_if": (f"if state.get('open') and len(turns) < 3:\n    {plain}\nelse:\n    text = None",),
        "an_elif": (f"if tier > 1:\n    return\nelif customer:\n    {plain}",),
        "an_else": (f"if tier > 1:\n    return\nelif not customer:\n    return\nelse:\n    {plain}",),
        "a_helper": ("text = await next_$()", helper('return await receive("go")')),
        "resumable": ("text = await next_$()", helper('return await receive("go")', "", "@resumable")),
        "with_arguments": (
            "text = await next_$(GO, tier)",
            helper(guarded % "return (await receive(name, wait * days))[: wait]", "name, days, wait=60"),
        ),
        "two_deep": (
            "if tier:\n    text = await next_$()",
            helper("return await inner_$()") + "async def inner_$():\n    return await receive(GO)\n",
        ),
        "a_method": (
            "text = await INBOX_$.next()",
            "class Inbox_$:\n    name = GO\n    async def next(self):\n"
            "        return await receive(self.name)\nINBOX_$ = Inbox_$()\n",
        ),
    }
    edits = {name: edit(*parts, old=old) for name, parts in edits.items()}
    edits["with_its_prompt"] = edit(
        "text = await next_$()",
        helper('await step("$ greet")\nreturn await receive("go")'),
        old,
        also={GREET: ""},
    )
    try_edits(site, edits)


def test_these_stop(site):
    plain, call = 'text = await receive("go")', "text = await next_$()"
    greet, reply = 'await step("$ greet")', 'await step("$ reply")'
    edits = {
        "another_value": edit("text = await receive(OTHER)", stops="no longer there"),
        "without_its_name": edit('text = await receive_any("a", "b")', stops="no longer there"),
        "a_false_if": edit(f"if turns:\n    {plain}", stops="`turns` is False for the sleeper"),
        "an_earlier_arm": edit(f"if tier:\n    return\nelif customer:\n    {plain}", stops="`tier` is True"),
        "a_new_local": edit(f"GO = 1\nif GO:\n    {plain}", stops="`not GO` cannot be worked out"),
        "an_impure_if": edit(f"if log('$ asked'):\n    {plain}", stops="may have an effect"),
        "an_impure_name": edit("text = await receive(log('$ asked') or GO)", stops="may have an effect"),
        "twins": edit("await receive(GO)\ntext = await receive(GO)", stops="more than one await"),
        "twins_in_a_helper": edit(
            call, helper("await receive(GO)\nreturn await receive(GO)"), stops="more than one"
        ),
        "a_loop_in_a_helper": edit(call, helper("for _ in 'ab':\n    await receive(GO)"), stops="new `for`"),
        "a_changed_argument": edit(
            "text = await next_$(tier)", helper("n += 1\nawait receive(GO)\nreturn n", "n"), stops="needs `n`"
        ),
        "repeated": edit(call, helper(f"await receive(GO)\n{greet}"), stops="made again", also={GREET: ""}),
        "skipped": edit(
            call, helper(f"{reply}\nreturn await receive(GO)"), stops="skipped", also={REPLY: ""}
        ),
        "skipped_by_a_try": edit(
            f"try:\n    {reply}\n    {plain}\nfinally:\n    pass",
            stops="version=2, and have `@skipped_by_a_try.upgrade(from_version=1)` return "
            '`hibernate.Restart(skipped_by_a_try, old["customer"], kwargs={"tier": old["tier"]})`',
            also={REPLY + "    return": "    return"},
        ),
    }
    try_edits(site, edits)


def test_each_of_two_waits_keeps_its_place_when_their_name_becomes_a_constant(site):
    old = """
        @agent
        async def $():
            await receive("first")
            await step("$ between")
            return await receive("first")
    """
    (case,) = put_to_sleep(site, old.replace("$", "main"), "main")
    worker = site.worker()
    case.signal("first", 1)
    eventually(lambda: site.ledger and case.status().state == "hibernated")
    shut_down(worker)
    deploy(site, 'FIRST = "first"\n' + textwrap.dedent(old).replace('"first"', "FIRST").replace("$", "main"))
    site.worker()
    case.signal("first", 2)
    assert (case.result(60), site.ledger) == (2, ["main between"])


OLD = "@agent\nasync def main():\n    return await receive('go')\n"
NEW = """
    @agent
    async def main():
        try:
            signal = await hibernate.receive_any("go", "stop", timeout=%s)
        except TimeoutError:
            return "late"
        die_once("taken")
        return signal.name
"""


def test_a_new_timeout_counts_from_the_first_wake_and_does_not_slide(site):
    (case,) = put_to_sleep(site, OLD, "main")
    deploy(site, NEW % 3600)
    worker, began = site.worker(), time.time()
    case.wake()
    due = eventually(lambda: (status := case.status()).state == "hibernated" and status.wake_at)
    assert began + 3600 <= due.timestamp() <= time.time() + 3601
    assert case.status().waiting_for == ["go", "stop"]
    shut_down(worker)
    site.worker()
    case.wake()
    eventually(lambda: [one.event for one in case.audit()].count("wake_asked") == 2)
    reaches(case, "hibernated")
    assert case.status().wake_at == due


def test_a_new_timeout_fires(site):
    (case,) = put_to_sleep(site, OLD, "main")
    deploy(site, NEW % 0.5)
    site.worker()
    case.wake()
    assert case.result(60) == "late"


def test_a_new_name_is_heard_and_outlives_a_crash(site):
    (case,) = put_to_sleep(site, OLD, "main")
    deploy(site, NEW % None)
    case.signal("stop")
    site.crash()
    site.worker()
    assert case.result(60) == "stop"


ON_THE_JOURNAL = """
    library = {"__name__": "some_library", "receive": receive}
    exec("async def wait(): await receive('end')", library)

    @agent
    async def main():
        value = await receive("go")
        await library["wait"]()
        return value
"""


def test_a_signal_that_old_code_took_is_not_given_in_another_form(site):
    source = textwrap.dedent(ON_THE_JOURNAL)
    (case,) = put_to_sleep(site, source, "main")
    worker = site.worker()
    case.signal("go", (1, 2))
    eventually(lambda: (status := case.status()).state == "hibernated" and status.waiting_for == ["end"])
    shut_down(worker)
    deploy(
        site, source.replace('value = await receive("go")', '_, value = await hibernate.receive_any("go")')
    )
    site.worker()
    case.signal("end")
    assert "already ended that wait" in reaches(case, "needs_attention").reason
