"""What a signal costs in requests, and when a sender may not take Redis's word."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import hibernate
from hibernate.client import Handle
from hibernate.control.erasure import erase
from hibernate.control.send import keyed_id
from hibernate.storage.stored_inbox import StoredInbox
from hibernate.testing.harness.polling import eventually
from support.site import reaches

APP = """
@hibernate.agent
async def echo():
    while (value := await hibernate.receive("item")) != "end":
        log(str(value)[:20])
"""


@pytest.fixture(autouse=True)
def _app(site):
    site.write(APP)


def fresh(case):
    return Handle(case._backend, case.id)


def requests_in(s3_proxy, action):
    """Return the method and the kind of object of each request about an agent that the action makes."""
    before = len(s3_proxy.requests)
    action()
    paths = ((method, path.split("/agents/")) for method, path, _ in s3_proxy.requests[before:])
    return [(method, parts[1].split("/")[1]) for method, parts in paths if parts[1:]]


def names_in_inbox(case):
    inbox = case._stored.inbox
    return [inbox.read(number).message.name for number in range(1, inbox.count(0) + 1)]


def test_a_signal_costs_its_sender_one_put(site, s3_proxy, redis_server):
    case = site.client.start("echo")
    assert requests_in(s3_proxy, lambda: case.signal("item")) == [("GET", "key"), ("PUT", "inbox")]
    assert requests_in(s3_proxy, lambda: case.signal("item")) == [("PUT", "inbox")]
    keyed = requests_in(s3_proxy, lambda: case.signal("item", dedupe_key="k"))
    assert keyed == [("PUT", "sent"), ("PUT", "inbox")]
    redis_server.client.flushall()
    for _ in range(2):  # The first tells Redis of the agent, and the second vouches for it.
        assert ("GET", "head") in requests_in(s3_proxy, lambda: case.signal("item"))
    assert requests_in(s3_proxy, lambda: case.signal("item")) == [("PUT", "inbox")]


def test_a_sender_reads_the_head_once_for_each_limits_worth_of_signals(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_INBOX_LIMIT", "5")
    site.worker()
    case, reads = site.client.start("echo"), []
    read_summary = case._stored.read_summary
    monkeypatch.setattr(case._stored, "read_summary", lambda: reads.append(1) or read_summary())
    for number in range(12):
        case.signal("item", number)
        eventually(lambda seen=number + 1: read_summary().inbox_seen == seen)
    assert len(reads) == 2


@pytest.mark.parametrize("linger", ["0", "600"])
def test_a_worker_gets_a_short_signal_from_redis(site, s3_proxy, monkeypatch, redis_server, linger):
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", linger)
    monkeypatch.setenv(
        "HIBERNATE_LEASE_SECONDS", "600"
    )  # A renewal may tell of a signal before its mail does.
    site.worker()
    case = site.client.start("echo")

    def send(value):
        count = len(site.ledger)
        reaches(case, "hibernated")
        case.signal("item", value)
        eventually(lambda: len(site.ledger) > count)

    send("first")
    assert ("GET", "inbox") not in requests_in(s3_proxy, lambda: list(map(send, range(5))))
    assert requests_in(s3_proxy, lambda: send(random.randbytes(5000))).count(("GET", "inbox")) == 1
    case.signal("item", "end")
    case.result(timeout=60)
    eventually(lambda: not redis_server.client.keys("hibernate:*:mail:*"))


def test_mail_is_bounded_sealed_and_not_needed(site, redis_server):
    case, redis = site.client.start("echo"), redis_server.client
    for number in range(40):
        case.signal("item", f"secret {number}")
    (key,) = redis.keys("hibernate:*:mail:*")
    mail = redis.lrange(key, 0, -1)
    assert len(mail) == 16 and redis.ttl(key) > 0 and not any(b"secret" in entry for entry in mail)
    redis.lset(key, 0, mail[0][:-1])
    redis.lset(key, 1, mail[1][:3] + mail[2][3:])  # Another message's bytes.
    site.worker()
    eventually(lambda: len(site.ledger) == 40)
    assert site.ledger == [f"secret {number}" for number in range(40)]


def test_an_erasure_takes_the_mail(site, redis_server):
    case = site.client.start("echo")
    case.signal("item", 1)
    fresh(case).erase(everything=True)
    assert not redis_server.client.keys(f"hibernate:*{case.ref}")


def test_a_signal_is_refused_as_soon_as_the_head_has_the_end(site):
    site.write(
        APP
        + """
from hibernate.store.redis.cache import Cache
release = Cache.release
Cache.release = lambda cache, grant, rest, **options: (
    time.sleep(600) if rest.state == "completed" else release(cache, grant, rest, **options)
)
"""
    )
    site.worker()
    case = site.client.start("echo")
    case.signal("item", "end")
    reaches(case, "completed")
    assert case._cache.state(case.ref) == "running"
    with pytest.raises(hibernate.AgentFinished):
        case.signal("item", 1)


def test_a_signal_is_refused_after_an_erasure_that_never_reached_redis(site, monkeypatch):
    case = site.client.start("echo")
    case.signal("item", 1)
    monkeypatch.setattr(type(case._cache), "forget", lambda cache, ref: None)
    erase.begin_removal(case._backend, case.ref, "nothing", None)
    assert case._cache.state(case.ref) == "ready"
    with pytest.raises(hibernate.AgentNotFound):
        case.signal("item", 2)


def test_a_redis_that_comes_back_with_older_data_is_not_believed(site, own_redis):
    case = site.client.start("echo")
    case.signal("item", 1)
    old = {
        key: own_redis.client.dump(key) for key in own_redis.client.keys(f"hibernate:*:control:{case.ref}")
    }
    fresh(case).erase(everything=True)
    own_redis.kill()
    own_redis.start()
    for key, data in old.items():
        own_redis.client.restore(key, 0, data)
    with pytest.raises(hibernate.AgentNotFound):
        case.signal("item", 2)
    assert not list(site.folder.glob("store/agents/*/inbox/*"))
    case._cache.forget(case.ref)


def test_a_person_is_not_indexed_under_an_erased_agent_whatever_redis_says(site, redis_server):
    case, redis = site.client.start("echo"), redis_server.client
    case.signal("item", 1)
    (key,) = redis.keys("hibernate:*:control:*")
    old = redis.dump(key)
    fresh(case).erase(everything=True)
    redis.restore(key, 0, old)
    with pytest.raises(hibernate.AgentNotFound):
        case.signal("item", "ana@example.com")
    assert not list(site.folder.glob("store/subjects/*/*"))
    case._cache.forget(case.ref)


def test_a_sender_that_read_the_head_before_a_shut_cannot_vouch(site, redis_server, monkeypatch):
    case = site.client.start("echo")
    inboxes, post = case._cache.inboxes, StoredInbox.post
    redis_server.client.hdel(*redis_server.client.keys("hibernate:*:control:*"), "open")
    with monkeypatch.context() as patch:
        patch.setattr(StoredInbox, "post", lambda *a, **k: inboxes.shut(case.ref) or post(*a, **k))
        case.signal("item", 1)
    assert not inboxes.look(case.ref).is_open
    site.worker()
    eventually(lambda: inboxes.look(case.ref).token)  # The release has lifted it.
    case.signal("item", 2)
    assert inboxes.look(case.ref).is_open


@pytest.mark.parametrize("kind", ["keyed", "plain", "cancel"])
def test_a_slow_sender_is_not_starved_by_a_stream(site, monkeypatch, kind):
    """Each of its writes is held until the stream has taken that number, or has stopped to wait for it."""
    monkeypatch.setattr("hibernate.control.line._FIRST_TURN_MS", 600_000)
    monkeypatch.setattr("hibernate.control.line._LONGEST_TURN_MS", 600_000)
    case, done, tries = site.client.start("echo"), threading.Event(), []
    write, inboxes = StoredInbox._write_message, case._cache.inboxes

    def slowly(inbox, number, message, *args, **kwargs):
        if message.name != "tick":
            tries.append(number)
            assert len(tries) < 5
            eventually(lambda: (view := inboxes.look(case.ref)).last >= number or view.ahead > 1)
        return write(inbox, number, message, *args, **kwargs)

    def stream():
        while not done.is_set():
            case.signal("tick")

    monkeypatch.setattr(StoredInbox, "_write_message", slowly)
    with ThreadPoolExecutor(1) as threads:
        streaming = threads.submit(stream)
        try:
            if kind == "cancel":
                case.cancel()
            else:
                case.signal("payment", dedupe_key="k" if kind == "keyed" else None)
        finally:
            done.set()
        streaming.result()
    assert len(tries) > 1 and sum(name != "tick" for name in names_in_inbox(case)) == 1
    assert inboxes.look(case.ref).ahead == 0


def test_a_sender_that_dies_in_line_holds_it_for_one_turn(site):
    case = site.client.start("echo")
    case._cache.inboxes.look(case.ref, "dead", turn_ms=300)
    case.signal("item")
    assert names_in_inbox(case) == ["item"]


def test_racing_senders_of_each_key_add_it_once_while_redis_is_emptied(site, redis_server):
    case = site.client.start("echo")

    def send(number):
        if number % 25 == 0:
            redis_server.client.flushall()
        case.signal(f"name {number // 4}", dedupe_key="k")

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(send, range(160)))
    assert sorted(names_in_inbox(case)) == sorted(f"name {number}" for number in range(40))
    site.worker()
    reaches(case, "hibernated")


def test_a_dedupe_key_costs_the_same_however_many_messages_have_passed(site, s3_proxy, monkeypatch):
    case, costs = site.client.start("echo"), []
    for key, others in [("a", 2), ("b", 40)]:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(StoredInbox, "_write_message", lambda *args, **kwargs: 1 / 0)
            case.signal("cut off", dedupe_key=key)
        for _ in range(others):
            case.signal("other")
        sends = itertools.repeat(lambda key=key: case.signal("cut off", dedupe_key=key), 2)
        costs.append([len(requests_in(s3_proxy, send)) for send in sends])
    assert costs[0] == costs[1] and names_in_inbox(case).count("cut off") == 2


@pytest.mark.parametrize("was_written", [True, False])
def test_a_marker_of_format_1_still_leads_to_its_signal(site, was_written):
    case = site.client.start("echo")
    stored, id = case._stored, keyed_id(case._stored, "keyed", "k")
    for number in range(9):
        is_keyed = number == 6 and was_written
        case.signal("keyed" if is_keyed else "other", dedupe_key="k" if is_keyed else None)
    stored.store.delete(f"{stored.folder}/sent/{id}")
    stored.store.put(f"{stored.folder}/sent/{id}", stored.seal(f"sent/{id}", b"1"), replacing=None)
    assert bool(stored.inbox.find_posted(id)) == was_written
    for _ in range(2):
        case.signal("keyed", dedupe_key="k")
    assert names_in_inbox(case).count("keyed") == 1
    assert stored.inbox.find_posted(id).number == (7 if was_written else 10)
