"""`restart`, an upgrade's `Restart`, and `start(if_ended="new")`."""

import asyncio
import contextlib
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import hibernate
from hibernate import AgentFinished, BadArgument, Conflict, WrongState, agent, tool
from hibernate.testing.harness.polling import eventually
from support.library import in_library
from support.site import reaches, stop

DONE = []


@pytest.fixture(autouse=True)
def _empty():
    DONE.clear()


@tool(effect="idempotent")
async def note(what, seconds=0):
    DONE.append((what, hibernate.current_call().key))
    await asyncio.sleep(seconds)


def done():
    return [what for what, _ in DONE]


@agent
async def child():
    return await hibernate.receive("go")


async def plainly(call):
    await call


async def in_a_task_group(call):
    async with asyncio.TaskGroup() as group:
        group.create_task(hibernate.receive("never"))
        await call


async def with_clean_up(call):
    try:
        await call
    except Exception:
        await note("caught")
    finally:
        await hibernate.sleep(600)


WAYS = {
    "plainly": plainly,
    "in a task group": in_a_task_group,
    "with clean-up": with_clean_up,
    "on the journal": in_library(plainly),
}


@agent
async def counting(way, seen=(), children=()):
    children = [*children, await hibernate.spawn(child)]
    if (value := await hibernate.receive("add")) is None:
        await children[0].signal("go", "from the first")
        return list(seen), len({one.id for one in children}), await children[0].result()
    await note(value)
    if not seen:
        hibernate.publish(first=value)
    return await WAYS[way](hibernate.restart(counting, way, [*seen, value], kwargs={"children": children}))


@pytest.mark.quick
@pytest.mark.parametrize("way", WAYS)
def test_it_keeps_the_inbox_dedupe_keys_published_values_and_children(hibernate_env, start, way):
    case = start(counting, way, id="a")
    case.signal("add", 1, dedupe_key="one")
    case.signal("add", 2)
    hibernate_env.advance(3600)
    case.signal("add", 1, dedupe_key="one")
    assert start(counting, way, id="a").id == "a"
    case.signal("add", None)
    assert case.result() == ([1, 2], 3, "from the first")
    assert case.published() == {"first": 1}
    assert done() == [1, 2] and len({key for _, key in DONE}) == 2


@agent
async def hoarding(history=None):
    if history is not None:
        await hibernate.receive("go")
        return await history.load()
    history = hibernate.History()
    for number in range(200):
        history.append(f"{number} {'x' * 500}")
    hoard = hibernate.Artifact(os.urandom(2_000_000))
    await hibernate.checkpoint("hoarded")
    await hibernate.receive("go")
    return await hibernate.restart(hoarding, history if hoard.size else None)


def test_old_state_is_collected_but_for_what_is_passed_on(hibernate_env, start):
    def stored_bytes():
        store, folder = hibernate_env.client._backend.store, f"agents/{case.ref}/packs"
        return sum(len(store.get(f"{folder}/{name}").data) for name in store.children(folder))

    case = start(hoarding)
    hibernate_env.run_until_idle()
    assert stored_bytes() > 2_000_000
    case.signal("go")
    hibernate_env.run_until_idle()
    assert not any(one.milestones for one in case.checkpoints())
    eventually(lambda: stored_bytes() < 200_000)
    case.signal("go")
    assert len(case.result()) == 200


@agent
async def successor(value):
    await hibernate.receive("go")
    return value


@agent
async def refused(how):
    try:
        if how == "in flight":
            task = asyncio.create_task(note("slow", 5))
            try:
                await hibernate.restart(successor, 1)
            finally:
                await task
        elif how == "in a task":
            await asyncio.gather(hibernate.restart(successor, 1))
        elif how == "wrong arguments":
            await hibernate.restart(successor)
        elif how == "no agent":
            await hibernate.restart(plainly, 1)
        else:
            await hibernate.restart(successor, 1)
    except (WrongState, TypeError, BadArgument) as error:
        return str(error)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("how", "says"),
    [
        ("in flight", "`note` is under way"),
        ("in a task", "main task"),
        ("wrong arguments", "successor(): missing"),
        ("no agent", "under @hibernate.agent"),
    ],
)
def test_a_refusal_is_raised_in_the_agent(start, how, says):
    assert says in start(refused, how).result()


def test_it_may_become_another_agent(hibernate_env, start):
    case = start(refused, "", id="a")
    hibernate_env.run_until_idle()
    assert start(refused, "", id="a").id == "a"
    assert [one.id for one in hibernate_env.client.list(agent="successor")] == ["a"]
    case.signal("go")
    assert case.result() == 1


@agent
async def visit(topic):
    await note(topic)
    hibernate.publish(**{topic: True})
    if await hibernate.receive("end") == "badly":
        raise KeyError
    return topic


def come_back(client, topic, key=None, **options):
    return client.start(visit, topic, id="maria", if_ended="new", dedupe_key=key or topic, **options)


def test_each_dedupe_key_starts_at_most_one_agent(hibernate_env):
    client = hibernate_env.client
    for topic in ("a", "b", "c"):
        case = come_back(client, topic)
        case.signal("end")
        case.signal("end", "badly")  # It ends with this one unread.
        come_back(client, topic, f"while {topic} was open")
        assert (case.result(), case.published()) == (topic, {topic: True})
    for topic in ("a", "b", "c"):
        for key in (topic, f"while {topic} was open"):
            assert come_back(client, topic, key).result() == "c"
    assert done() == ["a", "b", "c"] and len({key for _, key in DONE}) == 3


def test_a_start_that_conflicts_can_be_made_once_the_agent_has_ended(hibernate_env):
    case = come_back(hibernate_env.client, "a")
    with pytest.raises(Conflict):
        come_back(hibernate_env.client, "b")
    case.cancel()
    hibernate_env.run_until_idle()
    come_back(hibernate_env.client, "b").signal("end")
    assert case.result() == "b"


def test_it_is_refused_for_an_agent_that_failed_or_was_erased(hibernate_env):
    case = come_back(hibernate_env.client, "a")
    case.signal("end", "badly")
    hibernate_env.run_until_idle()
    with pytest.raises(WrongState, match="has failed"):
        come_back(hibernate_env.client, "b")
    case.erase()
    with pytest.raises(WrongState, match="was erased"):
        come_back(hibernate_env.client, "b")


@tool
def pay(): ...


@agent
async def paying():
    await pay()


def test_it_is_refused_for_an_agent_that_left_a_call_unsettled(hibernate_env, start):
    hibernate_env.crash(pay)
    case = start(paying, id="maria")
    hibernate_env.run_until_idle()
    case.cancel(force=True)
    hibernate_env.run_until_idle()
    with pytest.raises(WrongState, match="may have been taking effect"):
        come_back(hibernate_env.client, "b")


@pytest.mark.parametrize(
    "options", [{"if_ended": "new", "id": "a"}, {"if_ended": "yes"}, {"dedupe_key": "k", "id": "a"}]
)
def test_options_that_do_not_go_together_are_refused(start, options):
    with pytest.raises(BadArgument, match="if_ended"):
        start(visit, "a", **options)


VISITS = """
@hibernate.tool
def greet(topic):
    log(topic)

@hibernate.agent
async def main(topic):
    await greet(topic)
    return await hibernate.receive("end")
"""


def test_a_redelivered_start_races_with_itself_and_outlives_redis(site, own_redis):
    def deliver(topic):
        return site.client.start("main", topic, id="maria", if_ended="new", dedupe_key=topic)

    site.write(VISITS)
    worker, case = site.worker(), deliver("a")
    reaches(case, "hibernated")
    waiting = case._until_ended(None)
    next(waiting)
    case.signal("end", 1)
    case.result(60)
    stop(worker)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(deliver, "bbbb"))
    own_redis.client.flushall()
    with pytest.raises(AgentFinished, match="a new one"):  # It must not give the next agent's result.
        list(waiting)
    assert site.cli("start", "main", '"a"', "--id", "maria", "--if-ended", "new", "--dedupe-key", "a").stdout
    site.worker()
    case.signal("end", 2)
    assert case.result(60) == 2 and site.ledger == ["a", "b"]


ENDLESS = """
@hibernate.tool(effect="idempotent")
def step(number):
    log(f"{number} {hibernate.current_call().key}")

@hibernate.agent
async def main(number=0):
    if number % 2 and first_time(f"top {number}"):
        os.kill(os.getpid(), 9)
    await step(number)
    if number == 3:
        return number
    try:
        await hibernate.restart(main, number + 1)
    finally:
        if number == 2 and first_time("leaving"):
            os.kill(os.getpid(), 9)
"""


def test_kills_on_either_side_of_a_restart_repeat_nothing(site, own_redis):
    site.write(ENDLESS)
    case = site.client.start("main")
    for _ in range(3):
        site.crash()
        own_redis.client.flushall()
    site.worker()
    assert case.result(60) == 3
    steps = [line.split() for line in dict.fromkeys(site.ledger)]
    assert [number for number, _ in steps] == list("0123") and len({key for _, key in steps}) == 4


OLD = """
import asyncio

@hibernate.tool
def greet():
    log("greeted")

async def numbers():
    yield 1
    yield 2

@hibernate.agent
async def main(greets, beside):
    total = 5
    if greets:
        await greet()
    async for number in numbers():
        if beside:
            await asyncio.gather(hibernate.receive("old"), asyncio.sleep(9999))
        await hibernate.receive("old")
    return total
"""
NEW = """
async def numbers():
    yield 0
    for number in range(2):
        yield number

@hibernate.agent(version=2)
async def main(total):
    return total + await hibernate.receive("new")

@main.upgrade(from_version=1)
def move(old):
    return hibernate.Restart(main, old["total"], accept_effects=%s)
"""


def test_an_upgrade_moves_any_sleeper_and_needs_consent_for_effects(site):
    site.write(OLD)
    worker = site.worker()
    lone, beside, greeted = (site.client.start("main", *way) for way in ((0, 0), (0, 1), (1, 0)))
    for case in (lone, beside, greeted):
        reaches(case, "hibernated")
    stop(worker)
    site.write(NEW % False)
    report = json.loads(site.cli("check", "app", "--json").stdout)
    (group,) = [group for group in report["groups"] if group["reason"]]
    assert group["refs"] == [greeted.ref] and "could repeat: `greet`" in group["reason"]
    for case in (lone, beside, greeted):
        case.signal("new", 2)
    worker = site.worker()
    assert (lone.result(60), beside.result(60)) == (7, 7)
    reaches(greeted, "needs_attention")
    stop(worker)
    site.write(NEW % True)
    site.worker()
    greeted.retry()
    assert greeted.result(60) == 7 and site.ledger == ["greeted"]


async def restart_after_a_cancel():
    with contextlib.suppress(hibernate.Cancelled):
        await hibernate.receive("never")
    await hibernate.restart(outliving, None)


@agent
async def outliving(is_on_journal):
    if is_on_journal is not None:
        await (in_library(restart_after_a_cancel) if is_on_journal else restart_after_a_cancel)()
    await hibernate.sleep(60)


@pytest.mark.parametrize("is_on_journal", [False, True])
def test_a_cancel_that_was_caught_is_not_raised_again(hibernate_env, start, is_on_journal):
    case = start(outliving, is_on_journal)
    hibernate_env.run_until_idle()
    case.cancel()
    hibernate_env.advance(120)
    assert case.status().state == "completed"


@agent
async def cleaning_up():
    try:
        await hibernate.restart(outliving, None)
    finally:
        await hibernate.sleep(60)


def test_a_cancel_that_comes_during_the_clean_up_is_raised_in_the_new_code(hibernate_env, start):
    case = start(cleaning_up)
    hibernate_env.advance(10)
    case.cancel()
    hibernate_env.advance(200)
    assert case.status().state == "cancelled"


CANCELLED = """
@hibernate.agent
async def main():
    try:
        await hibernate.receive("never")
    finally:
        await hibernate.receive("cleaned")
"""
MOVED = """
@hibernate.tool
def charge():
    log("charged")

@hibernate.agent(version=2)
async def main():
    await charge()

@main.upgrade(from_version=1)
def move(old):
    return hibernate.Restart(main)
"""


@pytest.mark.parametrize("is_raised", [True, False])
def test_an_upgrades_restart_keeps_a_cancel(site, is_raised):
    site.write(CANCELLED)
    worker, case = site.worker(), site.client.start("main")
    reaches(case, "hibernated")
    if is_raised:
        case.cancel()
        eventually(lambda: ((now := case.status()).state, now.waiting_for) == ("hibernated", ["cleaned"]))
    stop(worker)
    site.write(MOVED)
    case.signal("cleaned") if is_raised else case.cancel()
    site.worker()
    reaches(case, "cancelled")
    assert site.ledger == []


@agent
async def leaving():
    while True:
        request = await hibernate.receive_request("ask")
        if request.value == "leave":
            return
        await request.reply(request.value)


def test_a_request_that_an_earlier_agent_took_gets_its_reply_or_an_error(hibernate_env):
    def start(key):
        return hibernate_env.client.start(leaving, id="a", if_ended="new", dedupe_key=key)

    assert start("a").ask("ask", 1, dedupe_key="answered") == 1
    for key in "ab":
        with pytest.raises(AgentFinished):
            start(key).ask("ask", "leave", dedupe_key="unanswered", timeout=60)
    assert start("b").ask("ask", 2, dedupe_key="answered") == 1


@agent
async def taking_one():
    return await hibernate.receive("one")


def test_only_an_unread_signal_can_be_sent_to_the_next_agent(hibernate_env):
    for number in (1, 2):
        case = hibernate_env.client.start(taking_one, id="a", if_ended="new", dedupe_key=str(number))
        for value in (1, 2, 2):
            case.signal("one", value, dedupe_key=str(value))
        assert (case.result(), case.status().unread_signals) == (number, 2 - number)


def test_a_reused_id_goes_to_its_new_queue(site):
    site.write("@hibernate.agent\nasync def main():\n    return os.getpid()\n")
    for queue in ("old", "new"):
        worker = site.worker("--queue", queue)
        assert (
            site.client.start("main", id="a", queue=queue, if_ended="new", dedupe_key=queue).result(60)
            == worker.pid
        )
