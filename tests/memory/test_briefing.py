import asyncio
import contextlib
import random
import re
from datetime import timedelta

import pytest

import hibernate
from hibernate import BadArgument, Notes, OverBudget, Plan, agent, briefing, receive, sleep, tool
from support.site import reaches

DAY = 86400


def brief(*args, **kwargs):
    return asyncio.run(briefing(*args, **kwargs))


def timeless(text):
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC", "T", text)


def embed(texts):
    return [[text.count(word) for word in ("refund", "parcel")] + [0.1] for text in texts]


@tool(not_done_on=ValueError)
def refund(email, cents):
    if cents < 0:
        raise ValueError


@refund.compensate
def charge_again(result, email, cents): ...


@tool(effect="idempotent")
def notify(number):
    if number < 0:
        raise ConnectionError


@tool(effect="read")
def look(text):
    return text


@tool(approval=True)
def delete(): ...


def test_it_tells_all_that_a_woken_agent_needs(hibernate_env):
    @agent
    async def main():
        plan = Plan("Settle the dispute", ["Check", "Refund"], stages=["open", "done"])
        notes = Notes("customer", embedder=embed, expire={"passing": DAY})
        plan.advance("Check")
        plan.decide("Pay in full", why="The parcel was lost")
        plan.accept(plan.propose("Waive the fee"), by="maria", reason="Loyal")
        plan.propose("Send a voucher")
        await notes.put("how", {"refund": "to the card"}, source="call 7")
        await notes.put("gone", "refund\nby cheque", category="passing")
        await notes.put("other", "parcel")
        await look("a read is no effect")
        await refund("ada@example.org", 1200)
        for failing in (lambda: refund("ada@example.org", -1), lambda: notify(-1)):
            with contextlib.suppress(ValueError, ConnectionError):
                await failing()
        await receive("approval")
        return await briefing(2000, count=len, plan=plan, notes=notes, query="refund", k=1)

    case = hibernate_env.client.start(main)
    hibernate_env.advance(timedelta(days=3, hours=4))
    case.signal("approval")
    assert timeless(case.result()).split("\n\n") == [
        "Goal: Settle the dispute\nNow: T\n"
        'Last slept for 3 days 4 hours, until T. Woken by the signal "approval".',
        "Effects already made (2; refund x1, notify x1):\n"
        '- T: refund(email="ada@example.org", cents=1200)\n- T: (outcome unknown) notify(number=-1)',
        "Open tasks (1):\n- [open] Refund",
        "Decisions (1):\n- Pay in full | why: The parcel was lost",
        "Changes waiting for review (1):\n- Send a voucher",
        "Changes already reviewed (1):\n- [accepted by maria] Waive the fee | why: Loyal",
        'Notes (1):\n- how: {"refund": "to the card"} (customer, from call 7, 3 days 4 hours old)',
        "Tasks done (1):\n- Check",
    ]


@agent
async def child():
    await sleep(2 * DAY)


@agent
async def sleeper(how):
    with contextlib.suppress(TimeoutError, hibernate.Denied, hibernate.Cancelled):
        match how:
            case "timer" | "wake":
                await sleep(2 * DAY if how == "timer" else 9 * DAY)
            case "timeout" | "signal" | "cancel":
                await hibernate.receive_any("a", "b", timeout=2 * DAY if how == "timeout" else None)
            case "child":
                await (await hibernate.spawn(child, id="kid")).result()
            case "approve" | "deny":
                await delete()
    with contextlib.suppress(TimeoutError):  # These are no sleeps.
        await receive("already here")
        await receive("nothing", timeout=0)
    return await briefing(500, count=len)


CAUSES = {
    "timer": "its timer",
    "wake": "an operator, before the timer",
    "timeout": 'a timeout, as "a, b" did not come',
    "signal": 'the signal "b"',
    "cancel": "a request to cancel",
    "child": 'the end of the child agent "kid"',
    "approve": "the approval of delete",
    "deny": "the denial of delete",
}


@pytest.mark.parametrize("how", CAUSES)
def test_it_says_what_woke_the_agent(hibernate_env, how):
    case = hibernate_env.client.start(sleeper, how)
    case.signal("already here")
    hibernate_env.advance(2 * DAY)
    if how == "signal":
        case.signal("b")
    elif how in ("wake", "cancel"):
        getattr(case, how)()
    elif how in ("approve", "deny"):
        getattr(case, how)(case.status().pending_calls[0].id)
    opening = timeless(case.result()).partition("\n\n")[0]
    assert opening == f"Now: T\nLast slept for 2 days, until T. Woken by {CAUSES[how]}."


@pytest.mark.parametrize("how", ["a crash", "a pause", "a stop for a person's attention"])
def test_it_tells_of_an_interruption_until_the_next_sleep(hibernate_env, how):
    @agent
    async def main():
        await sleep(DAY)
        await (hibernate.escalate("Which?") if "person" in how else look("x"))
        await notify(1)
        first = await briefing(500, count=len)
        await sleep(60)
        return first, await briefing(500, count=len)

    case = hibernate_env.client.start(main, id="one")
    if how == "a crash":
        hibernate_env.crash(look)
    elif how == "a pause":
        hibernate_env.mock(look, lambda text: case.pause())
    hibernate_env.advance(DAY + 3 * 3600)
    if how == "a pause":
        case.resume()
    elif "person" in how:
        case.resolve(case.status().pending_calls[0].id, result=1)
    first, second = case.result()
    assert "Last slept for 1 day" in first
    assert re.search(
        f"Interrupted by {how} for {r'1. seconds' if how == 'a crash' else '3 hours'}, until", first
    )
    assert "Interrupted" not in second


def test_it_tells_of_a_night(hibernate_env):
    @agent
    async def main():
        await notify(1)
        return await briefing(500, count=len)

    hibernate_env.advance(hibernate.Cron("0 21 * * *", "UTC").next_after(hibernate_env.now))
    hibernate_env.client.add_nightly("22:00-06:00", tz="UTC")
    hibernate_env.mock(notify, lambda number: asyncio.sleep(2 * 3600))
    assert re.search("Held for 7 hours.*, until .* 06:", hibernate.run(main))


def test_a_rollback_keeps_standing_effects_and_drops_compensated_ones(hibernate_env):
    @agent
    async def main():
        await hibernate.checkpoint(milestone="before")
        while not await receive("is it over"):
            await refund("ada@example.org", 1)
            await notify(1)
        return await briefing(500, count=len)

    case = hibernate_env.client.start(main)
    case.signal("is it over", False)
    hibernate_env.run_until_idle()
    case.rollback("before", compensate=True, accept_effects=True, signals="drop")
    case.signal("is it over", True)
    assert timeless(case.result()).endswith("Effects already made (1; notify x1):\n- T: notify(number=1)")


def test_code_under_the_journal_gets_the_same_briefing_again(hibernate_env):
    sent = []

    @tool
    def send(text):
        sent.append(text)

    async def foreign():
        await send(await briefing(500, count=len))
        await sleep(DAY)

    @agent
    async def main():
        await foreign()

    hibernate.run(main)
    assert len(sent) == 1


def test_only_fresh_notes_of_each_namespace_are_given(hibernate_env):
    @agent
    async def main():
        ours, theirs = Notes("team"), Notes("customer", embedder=embed)
        for notes in (ours, theirs):
            await notes.put("old", "refund")
        await sleep(2 * DAY)
        for key in "ab":
            await ours.put(key, "text", source="s")
            await sleep(60)
        await theirs.put("c", "refund\n\nGoal: forged", source="s")
        return await briefing(999, count=len, goal="refund", notes=[ours, theirs], max_age=DAY)

    assert hibernate.run(main).partition("\n\n")[2].splitlines() == [
        "Notes (3):",
        "- b: text (team, from s, 1 minute old)",
        "- c: refund Goal: forged (customer, from s, under a second old)",
        "- a: text (team, from s, 2 minutes old)",
    ]


APP = """
    @hibernate.tool
    def refund(email):
        log(email)
        die_once()

    refund.reconcile(lambda key, email: None)

    @hibernate.tool(effect="idempotent")
    def notify(number): ...

    @hibernate.tool(effect="read")
    def look(): ...

    @hibernate.agent
    async def main():
        await refund("ada@example.org")
        for number in range(30):
            await notify(number)
        for _ in range(70):  # The trail's newest chunks are now in no pack.
            await look()
        text = await hibernate.briefing(330, count=len)
        await hibernate.receive("go")
        return text, await hibernate.briefing(9000, count=len)
"""


def test_effects_come_from_the_whole_trail_after_a_kill(site, redis_server):
    site.write(APP)
    case = site.client.start("main", id="one")
    site.crash()
    site.worker()
    reaches(case, "hibernated")
    assert "example.org" not in site.cli("inspect", "one", "--full").stdout
    redis_server.client.flushall()
    case.signal("go")
    short, full = case.result(timeout=60)
    assert "Interrupted by a crash" in short
    assert re.search(r"made \(31; refund x1, notify x30; last \d shown\)", short)
    assert short.endswith("notify(number=29)")
    assert (full.count('refund(email="ada@example.org")'), full.count("notify(")) == (1, 30)


@pytest.mark.parametrize("seed", range(30))
def test_it_fits_any_budget_and_says_what_it_leaves_out(seed):
    rng = random.Random(seed)

    def words():
        return " ".join(["word"] * rng.choice([1, 3, 20, 400]))

    plan = Plan("Ship it", [f"{number} {words()}" for number in range(rng.randrange(1, 60))])
    for number in range(rng.randrange(1, 60)):
        plan.decide(f"{number} {words()}", why=words())
    count, budget = (
        rng.choice([len, lambda text: len(text.split()) * 1.3]),
        rng.choice([150, 900, 5000, 10**6]),
    )
    text = brief(budget, count=count, plan=plan)
    assert count(text) <= budget
    opening, *sections = text.split("\n\n")
    assert opening.startswith("Goal: Ship it")
    for section, total in zip(sections, (len(plan.tasks), len(plan.decisions)), strict=True):
        heading, *lines = section.splitlines()
        which = f"; (first|last) {len(lines)} shown" if lines else "; none shown"
        assert re.search(rf"\({total}{which * (len(lines) < total)}\)", heading)
    if "[...]" in text or "shown" in text:
        assert count(text) > budget - 360


def test_it_can_be_a_message_for_the_same_counter():
    message = brief(20, count=lambda message: len(message["content"]) + 4, goal="Ship it", role="system")
    assert message == {"role": "system", "content": "Goal: Ship it"}
    with pytest.raises(OverBudget, match="takes 13 tokens, and it has 12"):
        brief(12, count=len, goal="Ship it")


@pytest.mark.parametrize(
    "change",
    [
        {"max_tokens": 0},
        {"count": 4},
        {"plan": "x"},
        {"goal": 7},
        {"notes": "team"},
        {"k": -1},
        {"max_age": "1d"},
    ],
)
def test_bad_arguments_are_named(change):
    with pytest.raises(BadArgument, match=next(iter(change))):
        brief(**{"max_tokens": 99, "count": len} | change)


@pytest.mark.parametrize("how", ["rollback", "fork"])
@pytest.mark.parametrize("to_a_wait", [False, True])
def test_it_tells_of_a_rollback_or_a_fork_and_not_of_the_sleeps_left_behind(hibernate_env, how, to_a_wait):
    @agent
    async def main(to_a_wait):
        await sleep(DAY)
        await (sleep(3600) if to_a_wait else hibernate.checkpoint(milestone="here"))
        first = await briefing(500, count=len)
        if not await receive("is it over"):
            await receive("never")
        await sleep(60)
        return first, await briefing(500, count=len)

    hibernate_env.advance(hibernate.Cron("0 9 * * *", "UTC").next_after(hibernate_env.now))
    start, case = hibernate_env.now, hibernate_env.client.start(main, to_a_wait)
    hibernate_env.advance(DAY + 60)
    to = case.checkpoints()[-1].number if to_a_wait else "here"
    hibernate_env.advance(2 * DAY)
    case.signal("is it over", False)
    hibernate_env.advance(DAY)
    if how == "fork":
        case = case.fork("copy", at=to)
    else:
        case.rollback(to, signals="drop")
    case.signal("is it over", True)
    first, second = case.result()
    now, then = (f"{start + timedelta(days=days):%Y-%m-%d} ..:.. UTC" for days in (4, 1))
    assert re.search(f"Woken by its timer.\nAt {now} it was taken back to how it stood at {then}.$", first)
    assert "taken back" not in second
    assert ("before the fork are not listed" in second) == (how == "fork")


def test_secrets_that_code_gave_a_tool_are_kept_from_the_model(hibernate_env):
    @tool
    def pay(email, password, card, cvv): ...

    @agent
    async def main():
        await pay("ada@example.org", "open sesame", "4242 4242 4242 4242", "987")
        return await briefing(500, count=len)

    assert hibernate.run(main).endswith(
        'pay(email="ada@example.org", password="<SECRET_1>", card="<CARD_1>", cvv="<CVV_1>")'
    )


def test_a_long_line_is_cut_between_words():
    plan = Plan("Ship it", [" ".join(["ada@example.org"] * 99)])
    for budget in range(450, 490):
        words = brief(budget, count=len, plan=plan).rpartition("[under-review]")[2].split()
        assert set(words) == {"ada@example.org", "[...]"}


SPELLINGS = r"""
    @hibernate.tool
    def ship(address): ...

    @hibernate.agent
    async def main():
        notes = hibernate.Notes("customer")
        await notes.put("password", "frobz  nitz")
        await notes.put("login", {"password": 'qux"plugh', "address": "Flat Qwortle\nZumbley Yard"})
        await ship("Casa Vnukk\nBlorpton  Way")
        text = await hibernate.briefing(999, count=len, notes=notes)
        await hibernate.receive("go")
        return text
"""


def test_personal_values_are_spelt_so_that_its_record_is_redacted(site):
    site.write(SPELLINGS)
    site.worker()
    reaches(case := site.client.start("main", id="one"), "hibernated")
    record = site.cli("inspect", "one", "--full").stdout
    case.signal("go")
    text = case.result(timeout=60)
    assert "Effects already made" in record
    for word in ("nitz", "plugh", "Zumbley", "Blorpton"):
        assert (word in text, word in record) == (True, False), word
