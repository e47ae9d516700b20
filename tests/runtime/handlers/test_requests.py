"""`ask` and its replies, published values, and events from now on."""

import asyncio
import contextlib
import json
import random
import threading
import time

import pytest

import hibernate
from hibernate import AgentFinished, RequestFailed, ResultTimeout, agent, publish, receive, receive_request
from hibernate.testing.harness.polling import eventually
from support.leaving import WAYS, leave_at_every_boundary
from support.library import in_library
from support.site import reaches, stop


async def count(place):
    total = 0
    while (request := await receive_request("add")).value is not None:
        if isinstance(request.value, Exception | str):
            await request.fail(request.value)
            continue
        total += request.value
        publish(total=total, place=place)
        await request.reply(total)
    publish(place="ended")
    return total


@agent
async def counter(place="alone"):
    if place == "in a task":
        return (await asyncio.gather(count(place), asyncio.sleep(0.1)))[0]
    return await (count(place) if place == "alone" else in_library(count)(place))


@pytest.mark.parametrize("place", ["alone", "in a task", "on the journal"])
@pytest.mark.parametrize("way", WAYS)
def test_each_request_is_seen_once_and_a_repeat_gives_the_same_reply(start, monkeypatch, way, place):
    leave_at_every_boundary(monkeypatch, way)
    case = start(counter, place)
    assert case.published() == {}
    assert [case.ask("add", 2, dedupe_key="a"), case.ask("add", 3), case.ask("add", 9, dedupe_key="a")] == [
        2,
        5,
        2,
    ]
    assert case.published() == {"total": 5, "place": place}
    with pytest.raises(AgentFinished, match="ended as completed, without a reply"):
        case.ask("add")
    assert (case.result(), case.ask("add", dedupe_key="a")) == (5, 2)
    assert case.published() == {"total": 5, "place": "ended"}
    with pytest.raises(AgentFinished):
        case.ask("add", 1, dedupe_key="b")


def test_an_error_is_raised_in_each_sender(start):
    case = start(counter)
    for _ in range(2):
        with pytest.raises(KeyError, match="order"):
            case.ask("add", KeyError("order"), dedupe_key="a")
    with pytest.raises(RequestFailed, match=r"^No\.$"):
        case.ask("add", "No.")


@agent
async def slow():
    signal, request = await receive("add"), await receive_request("add")
    await hibernate.checkpoint("asked")
    await hibernate.sleep(86400)
    publish(answer=signal)
    replies = [await request.reply(signal), await request.reply("again")]
    await receive("end")
    return replies


def test_a_request_outlasts_its_timeout_and_is_not_taken_for_a_signal(start):
    case = start(slow)
    with pytest.raises(ResultTimeout, match=r"has not replied yet\. Its state is hibernated"):
        case.ask("add", dedupe_key="a")
    case.signal("add", "a signal")
    with pytest.raises(ResultTimeout):
        case.ask("add", timeout=3600, dedupe_key="a")
    assert case.ask("add", dedupe_key="a") == "a signal"
    case.signal("end")
    assert case.result() == [True, False]


def test_a_rollback_or_a_fork_takes_published_values_back_and_changes_no_reply(hibernate_env, start):
    case = start(slow)
    case.signal("add", "first")
    assert case.ask("add", dedupe_key="a") == "first"
    hibernate_env.run_until_idle()
    with pytest.raises(hibernate.EffectsCrossed, match=r"request\.reply"):
        case.rollback("asked")
    copy = case.fork(at="asked", accept_effects=True)
    case.rollback("asked", accept_effects=True)
    for one in (case, copy):
        assert one.published() == {}
        one.signal("end")
    assert [case.result(), copy.result()] == [[False, False]] * 2
    assert copy.published() == {"answer": "first"}


@agent
async def child_replies(request=None):
    if request is None:
        return await (await hibernate.spawn(child_replies, await receive_request("add"))).result()
    return await request.reply()


def test_only_the_agent_that_was_asked_can_reply(start):
    case = start(child_replies)
    with pytest.raises(AgentFinished, match="failed"):
        case.ask("add")
    assert "only that one can reply" in case.status().reason


def test_a_wait_for_a_request_can_time_out(start):
    assert start(impatient).result() == "nobody asked"


@agent
async def impatient():
    with contextlib.suppress(TimeoutError):
        return await receive_request("add", timeout=3600)
    return "nobody asked"


@hibernate.tool(effect="read")
def publishing_tool():
    publish(stage="in a tool")


@agent
async def refused(how):
    publish(items=(items := ["first"]))
    items.append("later")
    try:
        if how == "tool":
            await publishing_tool()
        many = {f"name {number}": 0 for number in range(64)}
        publish(fine=1, **{"lock": {"a": threading.Lock()}, "large": {"a": bytes(2**20)}, "many": many}[how])
    except hibernate.HibernateError as error:
        return type(error).__name__


@pytest.mark.quick
@pytest.mark.parametrize(
    ("how", "error"),
    [
        ("tool", "NotInAgent"),
        ("lock", "UnsaveableState"),
        ("large", "UnsaveableState"),
        ("many", "BadArgument"),
    ],
)
def test_a_publish_copies_its_values_or_is_refused_whole(start, how, error):
    case = start(refused, how)
    assert (case.result(), case.published()) == (error, {"items": ["first"]})


@agent
async def chat():
    while text := await receive("message"):
        hibernate.emit("token", text)


def test_events_from_now_on_begin_at_the_call(hibernate_env, start):
    case = start(chat)
    everything = case.events(after="now")
    case.signal("message", "old")
    hibernate_env.run_until_idle()
    events = case.events(after="now")
    for text in ("new", None):
        case.signal("message", text)
    hibernate_env.run_until_idle()
    assert [[event.value for event in one] for one in (everything, events)] == [["old", "new"], ["new"]]


def test_the_async_handle(hibernate_env):
    async def main():
        async with hibernate.AsyncClient() as client:
            case = await client.start(counter)
            return sorted(
                await asyncio.gather(*(case.ask("add", 1) for _ in range(3)))
            ), await case.published()

    assert asyncio.run(main()) == ([1, 2, 3], {"total": 3, "place": "alone"})


APP = """
import random

KIT = "kit.marlowe@example.org"

class Refused(Exception):
    pass

@hibernate.tool(effect="read")
async def draw():
    return random.getrandbits(48)

@hibernate.agent
async def dealer():
    dealt = []
    while (request := await hibernate.receive_request("deal")).value:
        dealt.append(await draw())
        hibernate.publish(dealt=dealt)
        await request.reply(dealt[-1])
    await request.reply()
    return dealt

@hibernate.agent
async def desk():
    hibernate.publish(stage="review", customer={"email": "ada.byron@example.com"}, text="word " * 100)
    await (await hibernate.receive_request("cvv")).reply("Write to " + KIT)
    for _ in range(40):  # Until no checkpoint has the reply.
        await hibernate.checkpoint("step")
    await (await hibernate.receive_request("refund")).fail(Refused("Not for ada.byron@example.com."))
    await hibernate.receive("end")

@hibernate.agent
async def busy():
    hibernate.publish(stage="saved")
    await draw()
    hibernate.publish(stage="not at a boundary yet")
    log("published")
    time.sleep(600)
"""


def test_a_reply_that_was_returned_is_what_the_agent_remembers_through_kills_and_lost_redis(site, own_redis):
    site.write(APP)
    chance, worker, case, replies = random.Random(1), site.worker(), site.client.start("dealer"), []
    for number in range(6):
        with contextlib.suppress(ResultTimeout):
            case.ask("deal", True, timeout=chance.choice([0, 0.01, 0.03]), dedupe_key=str(number))
        if number % 2:
            replies.append(case.ask("deal", True, timeout=60, dedupe_key=str(number)))
        stop(worker)
        own_redis.client.flushall()
        worker = site.worker()
        if not number % 2:
            replies.append(case.ask("deal", True, timeout=60, dedupe_key=str(number)))
    reaches(case, "hibernated")
    stop(worker)
    own_redis.client.flushall()
    assert case.published() == {"dealt": replies}
    site.worker()
    assert (case.ask("deal", timeout=60), case.result(60)) == (None, replies)


def test_published_values_are_those_of_the_last_boundary(site):
    site.write(APP)
    site.worker()
    case = site.client.start("busy")
    eventually(lambda: site.ledger)
    time.sleep(0.1)
    assert case.published() == {"stage": "saved"}


def test_a_sender_finds_its_reply_if_redis_loses_the_notice(site):
    site.write(
        APP + "from hibernate.store.redis.inboxes import Inboxes\nInboxes.announce_reply = lambda *_: None"
    )
    site.worker()
    assert site.client.start("dealer").ask("deal", True, timeout=600)


def test_commands_redact_and_erasure_finds_a_reply(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_KEEP_SNAPSHOTS", "1")
    site.write(APP)
    case = site.client.start("desk", id="desk-1")
    waiting = site.cli("ask", "desk-1", "cvv", '"737"', "--timeout", "0s", "--dedupe-key", "a")
    assert waiting.returncode == 1 and "Is a worker running?" in waiting.stderr
    assert json.loads(site.cli("signals", "desk-1", "--json").stdout)["signals"][0]["value"] != "737"
    site.worker()
    ask = "ask", "desk-1", "cvv", "--dedupe-key", "a", "--timeout", "60s"
    assert site.cli(*ask).stdout == '"Write to <EMAIL>"\n'
    assert json.loads(site.cli(*ask, "--reveal", "--json").stdout)["reply"].endswith(
        "kit.marlowe@example.org"
    )
    failed = site.cli("ask", "desk-1", "refund", "--timeout", "60s")
    assert failed.returncode == 1 and "Refused: Not for <EMAIL>" in failed.stderr
    reaches(case, "hibernated")
    for command in (["status", "desk-1"], ["ls"], ["inspect", "desk-1"]):
        text, fields = site.cli(*command).stdout, json.loads(site.cli(*command, "--json").stdout)
        published = (fields[0] if command == ["ls"] else fields)["published"]
        assert published["stage"] == "review" and published["customer"] == {"email": "<EMAIL_2>"}
        assert "review" in text and "ada.byron" not in text
    assert b"kit.marlowe" not in b"".join(
        path.read_bytes() for path in site.folder.glob("store/**/replies/*")
    )
    assert site.cli("verify").returncode == 0
    found = site.cli("erase", "--subject", "kit.marlowe@example.org", "--dry-run", "--json")
    assert case.ref in found.stdout
    case.erase()
    assert not list(site.folder.glob("store/**/replies/*"))


def test_replies_and_published_values_move_with_an_export(site, start_redis, monkeypatch, tmp_path):
    site.write(APP)
    worker, case = site.worker(), site.client.start("dealer", id="moving")
    reply = case.ask("deal", True, timeout=60, dedupe_key="a")
    reaches(case, "hibernated")
    assert site.cli("export", "moving", "file").returncode == 0
    stop(worker)
    monkeypatch.setenv("HIBERNATE_STORE_URL", str(tmp_path / "another"))
    monkeypatch.setenv("HIBERNATE_REDIS_URL", start_redis().url)
    assert site.cli("import", "file").returncode == 0
    with hibernate.Client() as client:
        moved = client.get("moving")
        assert (moved.published(), moved.ask("deal", dedupe_key="a", timeout=0)) == (
            {"dealt": [reply]},
            reply,
        )
