"""`Approval`: deadlines, notices and reminders, and the list of all calls that wait."""

import asyncio
import json
from datetime import timedelta

import pytest

import hibernate
from hibernate import Approval, BadArgument, Conflict, Denied, agent, tool
from hibernate.testing.harness.polling import eventually
from support.library import in_library
from support.site import reaches, stop

HOUR = 3600
NOTICES, PAID, ERRORS = [], [], []


@pytest.fixture(autouse=True)
def _empty():
    for each in (NOTICES, PAID, ERRORS):
        each.clear()


@tool(effect="idempotent")
def tell(request):
    NOTICES.append((request, hibernate.current_call().key, hibernate.now()))
    if ERRORS:
        raise ERRORS.pop()


@tool(approval=Approval(when=lambda cents: cents > 100, timeout=10 * HOUR, remind=4 * HOUR, notify=tell))
def refund(cents):
    PAID.append(cents)
    return "paid"


async def alone(call):
    return await call


async def beside_a_timer(call):
    async def tick():
        for _ in range(12):
            await hibernate.sleep(HOUR)

    ticking = asyncio.create_task(tick())
    try:
        return await call
    finally:
        ticking.cancel()


WAYS = {"alone": alone, "beside a timer": beside_a_timer, "on the journal": in_library(alone)}


@agent
async def refunding(cents=500, way="alone"):
    try:
        return await WAYS[way](refund(cents))
    except Denied as denial:
        return f"denied by {denial.by}"


def hours_of_notices():
    return [(request.reminder, (at - request.asked_at) / timedelta(hours=1)) for request, _, at in NOTICES]


@pytest.mark.quick
@pytest.mark.parametrize("way", WAYS)
def test_no_answer_means_a_notice_two_reminders_and_a_denial(hibernate_env, start, way):
    began, case = hibernate_env.now, start(refunding, 500, way)
    assert case.result() == "denied by timeout" and not PAID
    assert hibernate_env.now - began == timedelta(hours=10)
    assert hours_of_notices() == [(0, 0), (1, 4), (2, 8)]
    assert len({key for _, key, _ in NOTICES}) == 3
    request = NOTICES[0][0]
    assert (request.agent_id, request.tool, request.arguments) == (case.id, "refund", {"cents": 500})
    assert request.deadline == hibernate_env.now


@pytest.mark.parametrize("way", WAYS)
def test_an_answer_ends_the_reminders(hibernate_env, start, way):
    case = start(refunding, 500, way)
    hibernate_env.advance(5 * HOUR)
    assert case.status().state == "hibernated"
    case.approve(NOTICES[0][0].call_id)
    assert (case.result(), PAID, len(NOTICES)) == ("paid", [500], 2)


def test_a_call_that_needs_no_approval_sends_no_notice(start):
    assert start(refunding, 5).result() == "paid" and not NOTICES


def test_an_approval_after_the_deadline_is_refused_though_no_worker_has_seen_that(hibernate_env, start):
    case = start(refunding)
    hibernate_env.run_until_idle()
    case.pause()
    hibernate_env.advance(11 * HOUR)
    with pytest.raises(Conflict, match="denied by timeout"):
        case.approve(NOTICES[0][0].call_id)
    case.resume()
    assert case.result() == "denied by timeout" and len(NOTICES) == 1


def test_an_approval_in_time_stands_though_it_is_read_late(hibernate_env, start):
    case = start(refunding)
    hibernate_env.run_until_idle()
    case.pause()
    case.approve(NOTICES[0][0].call_id)
    hibernate_env.advance(11 * HOUR)
    case.resume()
    assert case.result() == "paid"


def test_only_the_last_overdue_reminder_is_sent(hibernate_env, start):
    case = start(refunding)
    hibernate_env.run_until_idle()
    case.pause(9 * HOUR)
    case.result()
    assert hours_of_notices() == [(0, 0), (2, 9)]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_notice_that_a_crash_cuts_off_is_sent_under_the_same_key(hibernate_env, start, when, way):
    hibernate_env.crash(tell, when)
    start(refunding, 500, way).result()
    assert [request.reminder for request, *_ in NOTICES] == [0] * (when == "after") + [0, 1, 2]
    assert len({key for _, key, _ in NOTICES}) == 3


def test_a_notice_that_fails_leaves_the_request_open(hibernate_env, start):
    ERRORS.append(ConnectionError())
    case = start(refunding)
    hibernate_env.advance(5 * HOUR)
    (call,) = case.status().pending_calls
    assert call.deadline == NOTICES[0][0].deadline
    case.approve(call.id)
    assert case.result() == "paid" and len(NOTICES) == 2


def test_the_inbox_is_oldest_first_and_drops_what_is_answered(hibernate_env, start):
    cases = []
    for cents in (101, 102, 5, 103, 104):
        cases.append(start(refunding, cents))
        hibernate_env.advance(60)
    client = hibernate_env.client
    waiting = client.approvals()
    assert [one.arguments["cents"] for one in waiting] == [101, 102, 103, 104]
    assert client.approvals(2) == waiting[:2]
    client.get(waiting[0].agent_id).approve(waiting[0].call_id)
    assert client.approvals() == waiting[1:]
    cases[1].cancel()
    cases[3].erase()
    hibernate_env.run_until_idle()
    assert client.approvals() == waiting[3:]


@tool(effect="read")
def look(request): ...


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Approval(timeout="2d"), "not '2d'"),
        (lambda: Approval(timeout=-5), "not -5"),
        (lambda: Approval(remind=60), "needs notify="),
        (lambda: Approval(remind=0.1, notify=tell), "not 0.1"),
        (lambda: Approval(when="always"), "not 'always'"),
        (lambda: tool(alone, approval=Approval(notify=print)), "must be a @tool"),
        (lambda: tool(alone, approval=Approval(notify=look)), "is an effect"),
        (lambda: tool(alone, approval=Approval(notify=tool(lambda: None))), "one ApprovalRequest"),
        (lambda: tool(alone, approval=Approval(when=lambda one, two: True)), "must take the tool's"),
    ],
)
def test_a_malformed_value_is_refused_where_it_is_written(make, named):
    with pytest.raises(BadArgument, match=named):
        make()


APP = """
@hibernate.tool
def tell(request):
    log(f"notice {request.reminder}")
    if first_time("tell"):
        os.kill(os.getpid(), 9)

@tell.reconcile
def was_told(key, request):
    return None

@hibernate.tool(approval=hibernate.Approval(timeout=3600, notify=tell))
def refund(email):
    log("paid")

@hibernate.agent
async def main(asks=True):
    await (refund("maria.lopez@example.com") if asks else hibernate.receive("never"))
"""


def test_the_inbox_outlives_a_kill_and_redis_and_reads_no_other_agent(site, own_redis):
    site.write(APP)
    case = site.client.start("main", id="a")
    site.crash()
    own_redis.client.flushall()
    worker, other = site.worker(), site.client.start("main", False)
    eventually(lambda: "found_done" in [entry.event for entry in case.audit()])
    reaches(case, "hibernated")
    reaches(other, "hibernated")
    stop(worker)
    own_redis.client.flushall()
    (scanned,) = json.loads(site.cli("ls", "--approvals", "--json").stdout)
    assert (scanned["id"], scanned["tool"]) == ("a", "refund") and "maria" not in scanned["arguments"]
    worker, cache = site.worker(), site.client._backend.cache
    eventually(lambda: cache.index.is_whole(cache.identity()))
    stop(worker)
    (head := site.folder / "store" / "agents" / other.ref / "head").rename(aside := site.folder / "aside")
    assert scanned["call"] in site.cli("ls", "--approvals").stdout
    assert cache.state(other.ref) == "hibernated"  # Reading it would have reported its lost head.
    aside.rename(head)
    assert site.cli("approve", "a", scanned["call"]).returncode == 0
    site.worker()
    case.result(60)
    assert site.ledger == ["notice 0", "paid"] and site.client.approvals() == []


@tool(effect="idempotent", retries=hibernate.Retry(8, delay=1000, jitter=0, max_delay=1000))
async def tell_in_vain(request):
    NOTICES.append(hibernate.current_call().key)
    raise ConnectionError


@tool
async def tell_with_no_reply(request):
    NOTICES.append(request.reminder)
    raise TimeoutError


@tool
async def tell_slowly(request):
    await asyncio.sleep(20)


ASKING = {
    notify: tool(
        lambda: "paid",
        name=notify.__name__ + " first",
        effect=effect,
        approval=Approval(timeout=HOUR, notify=notify),
    )
    for notify, effect in [(tell_in_vain, "once"), (tell_with_no_reply, "once"), (tell_slowly, "read")]
}


async def ask_with(notify, patience):
    try:
        async with asyncio.timeout(patience):
            return await ASKING[notify]()
    except (Denied, TimeoutError) as error:
        return type(error).__name__


@agent
async def asking(notify, way="alone", patience=None):
    if way == "in a task":
        answer, _ = await asyncio.gather(ask_with(notify, patience), hibernate.sleep(1500))
    else:
        answer = await (ask_with if way == "alone" else in_library(ask_with))(notify, patience)
    hibernate.publish(answer=answer)
    await hibernate.receive("end")


@pytest.mark.parametrize("way", ["alone", "in a task", "on the journal"])
def test_the_deadline_holds_while_a_notice_is_retried(hibernate_env, start, way):
    case = start(asking, tell_in_vain, way)
    hibernate_env.advance(HOUR + 5)
    assert case.published() == {"answer": "Denied"} and not case.status().pending_calls
    assert len(NOTICES) == 4 and len(set(NOTICES)) == 1


@pytest.mark.parametrize("order", ["approve", "cancel"])
def test_an_order_ends_a_notices_retries(hibernate_env, start, order):
    case = start(asking, tell_in_vain)
    hibernate_env.advance(10)
    assert case.status().state == "hibernated"
    case.approve(hibernate_env.client.approvals()[0].call_id) if order == "approve" else case.cancel()
    hibernate_env.advance(10)
    assert (
        case.published() == {"answer": "paid"} if order == "approve" else case.status().state == "cancelled"
    )
    hibernate_env.advance(HOUR)
    assert len(NOTICES) == 1 and not case.status().pending_calls


def test_a_notice_whose_outcome_is_unknown_is_not_repeated_and_the_deadline_holds(
    hibernate_env, start, caplog
):
    case = start(asking, tell_with_no_reply)
    hibernate_env.advance(HOUR + 5)
    assert (case.published(), NOTICES) == ({"answer": "Denied"}, [0])
    assert "could not send a notice" in caplog.text


def test_a_timeout_lets_a_notice_end(hibernate_env, start):
    case = start(asking, tell_slowly, "alone", 10)
    hibernate_env.advance(60)
    assert case.published() == {"answer": "TimeoutError"}
    assert ("returned", "tell_slowly") in [(one.event, one.details.get("tool")) for one in case.audit()]


def test_a_notice_cannot_have_a_limit():
    notify = tool(lambda request: None, name="limited notice", limit=hibernate.Limit("notices", rate="1/s"))
    with pytest.raises(BadArgument, match="cannot have a limit"):
        tool(lambda: None, name="never defined", approval=Approval(notify=notify))
