"""A backlog of unread signals delays no order, costs no flush, and locks out no signal that is awaited."""

import asyncio
import json
import random

import pytest

import hibernate
from hibernate.control.line import Line
from hibernate.storage.inbox_reader import InboxReader
from hibernate.store.redis.inboxes import Inboxes
from hibernate.testing.harness.polling import eventually
from support.site import reaches, stop

# Each line of `reads` is one read of a message by a worker.
APP = """
from hibernate.store.objects.folder import FolderStore

def counting(read):
    def count(store, key, *args):
        if "/inbox/" in key and (found := read(store, key, *args)):
            with open("reads", "a") as file:
                print(key, file=file)
            return found
        return read(store, key, *args)
    return count

FolderStore.get, FolderStore.get_range = counting(FolderStore.get), counting(FolderStore.get_range)

@hibernate.tool
def send(number):
    log(number)

@hibernate.agent
async def sleeper():
    await hibernate.sleep(86400)
    found = []
    try:
        while True:
            found.append((await hibernate.receive_any("a", "b", timeout=0)).value)
    except TimeoutError:
        return found

@hibernate.agent
async def waiter():
    found = []
    while (value := await hibernate.receive("go")) != "end":
        found.append(value)
        await send(value)
    return found

@hibernate.agent
async def poller():
    while True:
        try:
            return await hibernate.receive("go", timeout=0)
        except TimeoutError:
            log("looked")
            await hibernate.sleep(86400)

@hibernate.agent
async def failing():
    await hibernate.checkpoint("start")
    await hibernate.sleep(86400)
    log(await hibernate.receive("a"))
    raise KeyError
"""


@pytest.fixture(autouse=True)
def _app(site):
    site.write(APP)


class Unloadable:
    """No other process can import it."""


def reads(site):
    path = site.folder / "reads"
    return len(path.read_text().splitlines()) if path.exists() else 0


def put_to_sleep(site, name):
    worker, case = site.worker(), site.client.start(name, id="x")
    reaches(case, "hibernated")
    eventually(lambda: case._cache.state(case.ref) == "hibernated")
    stop(worker)
    return case


def is_read(case):
    return case._stored.read_summary().inbox_seen == case._stored.inbox.count(0)


@pytest.mark.parametrize("loses_redis", [None, "midway", "before the order", "at the end"])
@pytest.mark.parametrize(("order", "state"), [("pause", "paused"), ("cancel", "cancelled")])
def test_an_order_amid_a_backlog_is_reached_in_a_few_reads(site, redis_server, order, state, loses_redis):
    case = put_to_sleep(site, "sleeper")
    for number in range(200):
        if loses_redis == {50: "midway", 100: "before the order"}.get(number, "never"):
            redis_server.client.flushall()
        if number == 100:
            getattr(case, order)()
        case.signal("a", number)
    if loses_redis == "at the end":
        redis_server.client.flushall()
    site.worker()
    eventually(lambda: case._stored.read_summary().state == state)
    assert reads(site) <= (15 if order == "pause" else 40)  # An end names the first 20.
    if order == "cancel":
        assert case.status().unread_signals == 200 and "'a'" in case.status().reason
    else:
        case.resume()
        case.wake()
        assert case.result(timeout=60) == list(range(200))


def test_status_and_the_audit_show_an_order_that_a_backlog_has_buried(site, redis_server):
    case = put_to_sleep(site, "sleeper")
    case.pause()
    for number in range(150):
        case.signal("a", number)
    redis_server.client.flushall()
    case._backend.track(case.ref)
    assert case.status().state == "paused" and case.audit()[-1].event == "paused"


def test_signals_that_were_passed_over_keep_their_order_and_are_read_once(site):
    case, chance = put_to_sleep(site, "sleeper"), random.Random(0)
    site.worker()
    for number in range(120):
        case.signal(chance.choice("ab"), number)
        if number in (3, 40, 45, 90):
            case.resume()
            eventually(lambda: is_read(case))
    case.wake()
    assert case.result(timeout=60) == list(range(120))
    assert reads(site) < 170


def test_a_cancel_interrupts_the_search_of_a_backlog(site):
    site.write(
        APP
        + """
from hibernate.runtime.state.inbox import Inbox
read = Inbox._read

async def slowly(inbox, upcoming):
    item = await read(inbox, upcoming)
    if item.number == 5:
        log("searching")
        while not inbox.has_orders:
            await asyncio.sleep(0.01)
    return item

Inbox._read = slowly
"""
    )
    case = put_to_sleep(site, "waiter")
    for number in range(200):
        case.signal("junk", number)
    site.worker()
    eventually(lambda: site.ledger)
    case.cancel()
    assert reaches(case, "cancelled").unread_signals == 200 and reads(site) < 60


@pytest.mark.parametrize("seed", range(4))
def test_no_order_is_missed_whatever_redis_has_missed(site, redis_server, monkeypatch, seed):
    case, chance, late, orders = site.client.start("sleeper"), random.Random(seed), [], []
    deliver = Inboxes.deliver

    def unreliable(*args, **kwargs):
        if (fate := chance.random()) < 0.1:
            late.append(lambda: deliver(*args, **kwargs))
        return fate < 0.15 or deliver(*args, **kwargs)

    monkeypatch.setattr(Inboxes, "deliver", unreliable)
    for number in range(1, 201):
        if chance.random() < 0.03 * seed:
            case.resume()
            orders.append(number)
        else:
            case.signal("a")
        if late and chance.random() < 0.2:
            late.pop(chance.randrange(len(late)))()
        if chance.random() < 0.01:
            redis_server.client.flushall()
    for first in (1, 77, 150):
        found = InboxReader(case._stored.inbox).find_orders(range(first, 201))
        assert list(found) == [number for number in orders if number >= first]
    case._backend.track(case.ref)


def test_an_order_is_found_among_messages_that_say_nothing_of_the_others(site, monkeypatch):
    """Format 1 has such messages."""
    case = put_to_sleep(site, "sleeper")
    monkeypatch.setattr(Line, "_note", lambda line, view: view.last)
    for number in range(60):
        case.signal("a", number)
        if number == 5:
            case.pause()
    case.wake()
    site.worker()
    eventually(lambda: is_read(case))
    assert reaches(case, "paused")
    case.resume()
    assert case.result(timeout=60) == list(range(60))


def test_no_flush_and_no_later_wake_reads_an_unread_signal_again(site, redis_server):
    site.worker()
    case = site.client.start("waiter", id="x")
    for number in range(12):
        case.signal("later", {"n": number, "email": "ana@example.com"})
    for number in range(6):
        case.signal("go", number)
        eventually(lambda count=number + 1: len(site.ledger) == count)
        eventually(lambda: case._cache.state(case.ref) == "hibernated")
        if number == 2:
            redis_server.client.delete(*redis_server.client.keys("hibernate:*:work:*"), "none")
        if number == 0:
            (site.folder / "reads").write_text("")
    assert not [key for key in (site.folder / "reads").read_text().split() if int(key[-12:]) <= 12]
    shown = json.loads(site.cli("inspect", "x", "--json").stdout)["unread_signals"]
    assert shown == [{"later": {"n": number, "email": "<EMAIL_1>"}} for number in range(10)]


@pytest.mark.parametrize("has_seen_them", [True, False])
@pytest.mark.parametrize("loses_redis", [True, False])
def test_a_full_inbox_takes_the_signal_that_is_awaited(
    site, monkeypatch, redis_server, has_seen_them, loses_redis
):
    monkeypatch.setenv("HIBERNATE_INBOX_LIMIT", "5")
    case = put_to_sleep(site, "waiter")
    for number in range(5):
        case.signal(f"junk {number % 2}", number)
    if has_seen_them:
        worker = site.worker()
        eventually(lambda: is_read(case) and case._cache.state(case.ref) == "hibernated")
        stop(worker)
    if loses_redis:
        redis_server.client.flushall()
    for name in ("junk 0", "new junk"):
        with pytest.raises(hibernate.InboxFull, match="5 unread signals"):
            case.signal(name)
    for value in (0, 1, 2, 3, "end"):
        case.signal("go", value)
    with pytest.raises(hibernate.InboxFull):  # It has a limit of its own.
        case.signal("go", "one too many")
    site.worker()
    assert case.result(timeout=60) == [0, 1, 2, 3]


def test_a_full_inbox_takes_the_signal_that_is_polled_for(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_INBOX_LIMIT", "5")
    case = put_to_sleep(site, "poller")
    for number in range(5):
        case.signal("junk", number)
    case.wake()
    site.worker()
    eventually(lambda: len(site.ledger) == 2)
    reaches(case, "hibernated")
    case.signal("go", "yes")
    case.wake()
    assert case.result(timeout=60) == "yes"


@pytest.mark.parametrize("has_worker", [True, False])
def test_signals_are_listed_and_dropped(site, monkeypatch, has_worker):
    monkeypatch.setenv("HIBERNATE_INBOX_LIMIT", "30")
    case = put_to_sleep(site, "sleeper")
    if has_worker:
        site.worker()
    for number in range(30):
        case.signal("ab"[number % 2], number)
        if number in (3, 25):  # A worker then knows the names of the first few, and passes over the next.
            case.resume()
            eventually(lambda: not has_worker or is_read(case))
    assert [(one.name, one.value) for one in case.signals(limit=3)] == [("a", 0), ("b", 1), ("a", 2)]
    assert [one.value for one in case.signals("b", limit=None)] == list(range(1, 30, 2))
    with pytest.raises(hibernate.InboxFull):
        case.signal("b", "refused")
    assert case.drop_signals("b", by="maria", reason="A loop sent them") == 15
    case.signal("b", "later")
    numbers = [one.number for one in case.signals() if one.value in (0, 10, 28)]
    assert case.drop_signals(numbers=[*numbers, 999]) == 3
    assert case.drop_signals(numbers=numbers) == case.drop_signals("other") == 0
    left = [*(number for number in range(0, 30, 2) if number not in (0, 10, 28)), "later"]
    assert [one.value for one in case.signals()] == left
    case.wake()
    site.worker()
    assert case.result(timeout=60) == left and case.status().unread_signals == 0
    first, second = (entry for entry in case.audit() if entry.event == "signals_dropped")
    assert (first.by, first.details["reason"]) == ("maria", "A loop sent them")
    assert (first.details["count"], second.details["count"]) == (15, 3)


def test_a_rollback_delivers_again_neither_a_dropped_signal_nor_an_unread_one(site):
    case = put_to_sleep(site, "failing")
    for number in range(30):
        case.signal("a", number)
    case.drop_signals(numbers=range(1, 6))
    case.wake()
    site.worker()
    assert reaches(case, "failed").unread_signals == 24 and site.ledger == ["5"]
    assert case.drop_signals(numbers=[30]) == 1 and case.status().unread_signals == 23
    case.rollback("start", signals="redeliver")
    reaches(case, "hibernated")
    assert [one.value for one in case.signals()] == list(range(5, 29))


def test_the_commands_redact_unless_they_reveal(site):
    case = site.client.start("sleeper", id="x")
    case.signal("for ana@example.com", {"card": "4111 1111 1111 1111"})
    case.signal("cvv", "123")
    case.signal("long", random.randbytes(100_000))
    case.signal("own", Unloadable())
    shown = site.cli("signals", "x", "--limit", "3").stdout
    assert (
        "for <EMAIL>" in shown and "<CARD>" in shown and "<a signal of 100," in shown and "are more" in shown
    )
    assert not any(text in shown for text in ("ana@", "4111", "123"))
    assert not [entry for entry in case.audit() if entry.event.startswith("reveal")]
    found = json.loads(
        site.cli("signals", "x", "--name", "cvv", "--reveal", "--by", "maria", "--json").stdout
    )
    assert found == {"signals": [{"number": 2, "name": "cvv", "value": "123"}], "more": False}
    assert [one.by for one in case.audit() if one.event == "reveal signals"] == ["maria"]
    assert "cannot be loaded here" in site.cli("signals", "x", "--name", "own").stdout
    assert site.cli("drop-signals", "x").returncode == 2
    assert site.cli("drop-signals", "x", "--number", "1", "--number", "3").stdout == "Dropped 2 signals.\n"
    assert json.loads(site.cli("drop-signals", "x", "--everything", "--json").stdout)["dropped"] == 2
    assert "no unread signals" in site.cli("signals", "x").stdout
    assert "signals_dropped" in site.cli("log", "x").stdout


def test_an_async_handle_lists_and_drops(site):
    async def main():
        async with hibernate.AsyncClient() as client:
            case = await client.start("sleeper")
            await case.signal("a", 1)
            return await case.signals(), await case.drop_signals("a"), await case.signals()

    assert asyncio.run(main()) == ([hibernate.client.UnreadSignal(1, "a", 1)], 1, [])


@pytest.mark.parametrize(
    "call",
    [
        lambda case: case.drop_signals(),
        lambda case: case.drop_signals("a", everything=True),
        lambda case: case.drop_signals(numbers="12"),
        lambda case: case.drop_signals(numbers=1),
        lambda case: case.drop_signals(""),
        lambda case: case.signals(limit=0),
        lambda case: case.signals(5),
    ],
)
def test_bad_arguments_are_refused(site, call):
    with pytest.raises(hibernate.BadArgument):
        call(site.client.start("sleeper"))
