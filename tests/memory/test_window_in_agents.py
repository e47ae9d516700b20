"""Summaries are paid for once, whatever happens to the worker."""

import asyncio
import threading
import uuid

import pytest

import hibernate
from hibernate import History, agent, receive, resumable, sleep, tool
from support.site import reaches

ASKED = []


@pytest.fixture(autouse=True)
def nothing_asked():
    ASKED.clear()


def one(entry):
    return 1


def plain(entries):
    ASKED.append(entries[-1])
    return f"up to {entries[-1]}"


as_tool = tool(effect="read", name="as_tool")(plain)


async def through_a_tool(entries):
    return await as_tool(entries)


@resumable
async def helper(entries):
    await sleep(60)
    return await as_tool(entries)


class Unsaveable:
    """As a client or a tokenizer is. It also changes as it works."""

    def __init__(self):
        self.lock, self.calls = threading.Lock(), 0

    def summarize(self, entries):
        self.calls += 1
        return plain(entries)

    def count(self, entry):
        return 1


CLIENT = Unsaveable()
KINDS = {
    "def": (one, plain),
    "tool": (lambda entry: 1, as_tool),
    "async def": (one, through_a_tool),
    "resumable": (one, helper),
    "unsaveable summariser": (one, CLIENT.summarize),
    "unsaveable counter": (CLIENT.count, as_tool),
}


@tool(effect="read")
def model(prompt):
    return prompt


@agent
async def talker(kind, turns):
    history = History()
    for turn in range(turns):
        history.extend(range(turn * 25, turn * 25 + 25))
        prompt = await history.window(10, count=KINDS[kind][0], summarize=KINDS[kind][1])
        await model(prompt)
        await sleep(86400)
        assert await history.window(10, count=KINDS[kind][0], summarize=KINDS[kind][1]) == prompt
    return prompt, len(history)


@pytest.mark.parametrize("kind", KINDS)
def test_wakes_and_crashes_do_not_pay_again(hibernate_env, kind, caplog):
    hibernate_env.crash(model, when="before")
    assert hibernate.run(talker, kind, 2) == (["up to 45", 46, 47, 48, 49], 50)
    assert ASKED == [9, 18, 19, 28, 37, 45]
    assert "journal" not in caplog.text


def test_code_before_a_tools_summary_does_not_run_again(hibernate_env):
    @agent
    async def main():
        history = History(str(uuid.uuid4()) for _ in range(25))
        ASKED.append("began")
        return await history.window(10, count=one, summarize=as_tool)

    hibernate_env.crash(as_tool, when="before")
    hibernate.run(main)
    assert (ASKED.count("began"), len(ASKED)) == (1, 4)


def test_under_gather_and_in_a_tool(hibernate_env):
    @tool(effect="read")
    async def ask(history):
        return await history.window(10, count=one, summarize=plain)

    @agent
    async def main():
        first, second = History(range(12)), History(range(100, 112))
        await asyncio.gather(first.window(10, count=one, summarize=as_tool), sleep(5))
        await ask(second)
        await sleep(5)
        return [(await each.window(10, count=one, summarize=plain))[0] for each in (first, second)]

    assert hibernate.run(main) == ["up to 6", "up to 106"]
    assert ASKED == [6, 106]


@pytest.mark.parametrize("kind", ["def", "tool"])
def test_a_failed_summary_is_asked_for_again_by_a_retry(hibernate_env, kind, monkeypatch):
    class Flaky(list):
        is_down = True

        def append(self, last):
            if last == 18 and self.is_down:
                raise OSError("the model is down")
            super().append(last)

    monkeypatch.setitem(globals(), "ASKED", Flaky())
    case = hibernate_env.client.start(talker, kind, 1)
    with pytest.raises(hibernate.AgentFailed, match=r"SummaryFailed.*the model is down"):
        case.result()
    ASKED.is_down = False
    case.retry()
    assert case.result() == (["up to 19", *range(20, 25)], 25)
    assert ASKED == [9, 18, 19]


def test_a_cancel_is_not_a_failed_summary(hibernate_env):
    case = hibernate_env.client.start(talker, "resumable", 1)
    hibernate_env.run_until_idle()
    case.cancel()
    hibernate_env.run_until_idle()
    assert case.status().state == "cancelled"


def test_a_fork_has_the_summary(hibernate_env):
    @agent
    async def main():
        history = History(range(25))
        await history.window(10, count=one, summarize=lambda entries: plain(entries) + " long" * 20_000)
        await receive("go")
        return (await history.window(10, count=one, summarize=plain))[0][:8]

    case = hibernate_env.client.start(main)
    hibernate_env.run_until_idle()
    copy = case.fork("copy")
    case.erase()
    copy.signal("go")
    assert (copy.result(), ASKED) == ("up to 19", [9, 18, 19])


APP = """
    def plain(entries):
        if entries[-1].startswith("18"):
            die_once("in the summariser")
        log(entries[-1][:2].strip())
        return "Written by grace@example.org"

    summariser = {}

    @hibernate.agent
    async def main():
        history = hibernate.History(f"{{n}} from ada@example.org" for n in range(25))
        first = await history.window(10, count=lambda entry: 1, summarize=summariser)
        die_once("after the window")
        await hibernate.receive("go")
        return first == await history.window(10, count=lambda entry: 1, summarize=summariser), first[0]
"""


@pytest.mark.parametrize("summariser", ["plain", "hibernate.tool(plain, effect='read')"])
def test_killed_workers_and_an_emptied_redis_do_not_pay_again(site, redis_server, summariser):
    site.write(APP.format(summariser))
    case = site.client.start("main", id="one")
    site.crash()
    site.crash()
    site.worker()
    reaches(case, "hibernated")
    assert "example.org" not in site.cli("inspect", "one", "--full").stdout
    assert not any(b"example.org" in data for data in site.stored_bytes().values())
    redis_server.client.flushall()
    case.signal("go")
    assert case.result(timeout=60) == (True, "Written by grace@example.org")
    assert site.ledger == ["9", "18", "19"]


class Changing(Unsaveable):
    def summarize(self, entries):
        entries.append("Summarise this.")
        return super().summarize(entries[:-1])


CHANGING = Changing()
ANSWERS = []


@pytest.mark.parametrize("client", ["CLIENT", "CHANGING"])
def test_the_journal_knows_a_plain_summariser_by_its_entries_alone(hibernate_env, client):
    async def foreign():
        prompt = await History(range(12)).window(10, count=one, summarize=globals()[client].summarize)
        await sleep(86400)
        return prompt

    @agent
    async def main():
        return await foreign()

    assert (hibernate.run(main)[0], ASKED) == ("up to 6", [6])


@pytest.mark.parametrize("kind", ["def", "tool", "resumable", "unsaveable counter"])
def test_an_empty_summary_is_asked_for_again_by_each_retry(hibernate_env, kind, monkeypatch):
    ANSWERS[:] = ["", " ", "good"]
    hibernate_env.mock(as_tool, lambda entries: ANSWERS.pop(0))
    if kind == "def":
        monkeypatch.setitem(KINDS, kind, (one, lambda entries: ANSWERS.pop(0)))

    @agent
    async def main(kind):
        return await History(range(12)).window(10, count=KINDS[kind][0], summarize=KINDS[kind][1])

    case = hibernate_env.client.start(main, kind)
    for left in (2, 1):
        with pytest.raises(hibernate.AgentFailed, match=r"SummaryFailed.*gave nothing"):
            case.result()
        assert len(ANSWERS) == left
        case.retry()
    assert case.result()[0] == "good"


def test_an_empty_summary_in_a_tool_costs_one_call_an_attempt(hibernate_env):
    @tool(effect="read", retries=2)
    async def ask():
        await History(range(12)).window(10, count=one, summarize=lambda entries: ASKED.append(1))

    @agent
    async def main():
        await ask()

    with pytest.raises(hibernate.AgentFailed, match="gave nothing"):
        hibernate_env.client.start(main).result()
    assert len(ASKED) == 3
