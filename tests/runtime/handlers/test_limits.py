"""`Limit`: rates and places that all workers share."""

import asyncio
import itertools
import logging

import pytest

import hibernate
from hibernate import BadArgument, Limit, agent, tool
from hibernate.testing.harness.polling import eventually
from support.library import in_library
from support.site import reaches, stop

CALLS = []  # Each one's name, start and end.


@pytest.fixture(autouse=True)
def _empty():
    CALLS.clear()


async def work(name, seconds=0, tenant="a"):
    CALLS.append(call := [name, hibernate.now().timestamp(), None])
    await asyncio.sleep(seconds)
    call[2] = hibernate.now().timestamp()
    return name


THREE_A_MINUTE, TWO = Limit("three a minute", rate="3/min"), Limit("two", concurrent=2)
TOOLS = {
    effect: tool(work, name=effect, effect=effect, limit=THREE_A_MINUTE)
    for effect in ("read", "idempotent", "once")
}
TOOLS["two"] = tool(work, name="two", limit=TWO)
TOOLS["tenants"] = tool(work, name="tenants", limit=Limit("tenants", rate="1/h", key=lambda tenant: tenant))


async def alone(call):
    return await call


async def in_a_task(call):
    return (await asyncio.gather(call, asyncio.sleep(0)))[0]


WAYS = {"alone": alone, "in a task": in_a_task, "on the journal": in_library(alone)}


@agent
async def calling(name, *args, way="alone", patience=None):
    try:
        if patience is None:
            return await WAYS[way](TOOLS[name](*args))
        async with asyncio.timeout(patience):
            return await TOOLS[name](*args)
    except Exception as error:
        return type(error).__name__


def line_up(env, name, arguments, **kwargs):
    cases = []
    for args in arguments:
        cases.append(env.client.start(calling, name, *args, kwargs=kwargs))
        env.run_until_idle()
    return cases


def starts():
    return [round(start - CALLS[0][1]) for _, start, _ in CALLS]


def most_at_once(calls):
    return max(sum(start <= moment < end for *_, start, end in calls) for *_, moment, _ in calls)


@pytest.mark.quick
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("effect", ["read", "idempotent", "once"])
def test_waiters_hibernate_and_go_in_order(hibernate_env, effect, way):
    cases = line_up(hibernate_env, effect, [[number] for number in range(7)], way=way)
    status = cases[-1].status()
    assert (status.state, status.waiting_for) == ("hibernated", [f"limit {status.pending_calls[0].id}"])
    assert [case.result() for case in cases] == list(range(7))
    assert starts() == [0, 0, 0, 60, 60, 60, 120]
    assert [sorted(name for name, *_ in CALLS[first : first + 3]) for first in (3, 6)] == [[3, 4, 5], [6]]


def test_the_window_slides(hibernate_env):
    for pause in (50, 5, 0, 0, 0, 0):
        line_up(hibernate_env, "read", [[0]])
        hibernate_env.advance(pause)
    hibernate_env.advance(120)
    assert starts() == [0, 50, 55, 60, 110, 115]


@agent
async def gathering(name, count, seconds):
    return await asyncio.gather(*(TOOLS[name](number, seconds) for number in range(count)))


def test_gathered_calls_and_other_agents_share_the_places(hibernate_env):
    cases = [hibernate_env.client.start(gathering, "two", 4, 30) for _ in range(2)]
    assert [case.result() for case in cases] == [[0, 1, 2, 3]] * 2
    assert most_at_once(CALLS) == 2 and starts() == [0, 0, 30, 30, 60, 60, 90, 90]


def test_gathered_calls_go_in_their_order(start):
    assert start(gathering, "once", 8, 0).result() == list(range(8))
    assert starts() == [0, 0, 0, 60, 60, 60, 120, 120]
    assert [name // 3 for name, *_ in CALLS] == [0, 0, 0, 1, 1, 1, 2, 2]


def test_one_tenants_backlog_holds_up_no_other(hibernate_env):
    line_up(hibernate_env, "tenants", [["a1", 0, "a"], ["a2", 0, "a"], ["a3"], ["b1", 0, "b"]])
    assert [name for name, *_ in CALLS] == ["a1", "b1"]
    hibernate_env.advance(3 * 3600)
    assert starts() == [0, 0, 3600, 7200]


def test_a_key_that_is_no_text_fails_the_call_before_it_begins(start):
    assert start(calling, "tenants", "a", 0, None).result() == "BadArgument" and not CALLS


@pytest.mark.parametrize("order", ["cancel", "pause", "erase"])
def test_a_waiter_that_cannot_go_on_wastes_no_turn(hibernate_env, order):
    _, second, third = line_up(hibernate_env, "tenants", [[1], [2], [3]])
    getattr(second, order)()
    assert third.result() == 3 and starts() == [0, 3600]


def test_a_paused_waiter_gets_its_place_back(hibernate_env):
    _, second, *_, last = line_up(hibernate_env, "tenants", [[1], [2], [3], [4]])
    second.pause(4000)
    last.result()
    assert [name for name, *_ in CALLS] == [1, 3, 2, 4]


@pytest.mark.parametrize("effect", ["read", "idempotent", "once"])
def test_a_timeout_ends_the_wait(hibernate_env, effect):
    *_, late = line_up(hibernate_env, effect, [[0]] * 4, patience=10)
    assert late.result() == "TimeoutError"
    hibernate_env.advance(600)
    assert len(CALLS) == 3


@tool(effect="read", limit=Limit("attempts", rate="1/min"), retries=2)
async def flaky():
    await work("flaky")
    if len(CALLS) < 3:
        raise ConnectionError


@agent
async def retrying():
    await flaky()


def test_each_attempt_needs_a_turn(start):
    start(retrying).result()
    assert starts() == [0, 60, 120]


@tool
async def outer(name):
    return [await TOOLS[name](number) for number in range(4)]


@tool(limit=TWO)
async def greedy():
    await TOOLS["two"](0)


@agent
async def nesting(name):
    try:
        return await (outer(name) if name else greedy())
    except BadArgument as error:
        return str(error)


@pytest.mark.parametrize("effect", ["read", "once"])
def test_a_call_inside_a_tool_counts(start, effect):
    assert start(nesting, effect).result() == [0, 1, 2, 3] and starts() == [0, 0, 0, 60]


def test_a_call_that_could_wait_for_its_own_place_is_refused(start):
    assert "its own place" in start(nesting, None).result() and not CALLS


def test_definitions_that_disagree_are_reported_and_both_hold(hibernate_env, caplog, monkeypatch):
    with caplog.at_level(logging.WARNING, "hibernate"):
        limits = Limit("twice", rate="2/s"), Limit("twice", rate="3/min")
    assert "2/1s and as 3/60s" in caplog.text
    monkeypatch.setitem(TOOLS, "twice", tool(work, name="twice", limit=limits[0]))
    hibernate_env.client.start(gathering, "twice", 4, 0).result()
    assert starts() == [0, 0, 1, 60]


def test_a_definition_without_a_key_holds_beside_one_with_a_key(hibernate_env, monkeypatch):
    limits = Limit("split", rate="1/s", key=lambda name: name), Limit("split", rate="1/s")
    monkeypatch.setitem(TOOLS, "split", tool(work, name="split", limit=limits[0]))
    hibernate_env.client.start(gathering, "split", 3, 0).result()
    assert starts() == [0, 1, 2]


@pytest.mark.parametrize(
    ("make", "named"),
    [
        *(
            (lambda rate=rate: Limit("a", rate=rate), f"not {rate!r}")
            for rate in ("5", "0/s", "5/0s", "1.5/s", "5/fortnight", "5/2h", 5, "-1/s")
        ),
        (lambda: Limit("a"), "needs rate="),
        (lambda: Limit("", rate="5/s"), "0 characters"),
        (lambda: Limit("a", concurrent=0), "not 0"),
        (lambda: Limit("a", concurrent="2"), "not '2'"),
        (lambda: Limit("a", concurrent=1, key="tenant"), "not 'tenant'"),
        (lambda: tool(work, limit="5/s"), "not '5/s'"),
        (lambda: tool(work, limit=Limit("b", concurrent=1, key=lambda one, two: 1)), "must take the tool's"),
    ],
)
def test_a_malformed_value_is_refused_where_it_is_written(make, named):
    with pytest.raises(BadArgument, match=named):
        make()


APP = """
import asyncio

@hibernate.tool(effect="idempotent", limit=hibernate.Limit("provider", %s))
async def call(number, seconds):
    began = time.time()
    log(f"began {number} {began}")
    await asyncio.sleep(seconds if first_time(f"call {number}") else 0)
    log(f"ended {number} {began} {time.time()}")

@hibernate.agent
async def main(number, seconds=0):
    await call(number, seconds)
"""


def begun(site):
    return [float(line.split()[2]) for line in site.ledger if line.startswith("began")]


def test_a_rate_holds_over_workers_through_a_kill_and_an_emptied_redis(site, own_redis):
    site.write(APP % 'rate="4/s"')
    cases = [site.client.start("main", number) for number in range(30)]
    workers = [site.worker(), site.worker()]
    eventually(lambda: len(begun(site)) >= 6)
    workers[0].kill()
    eventually(lambda: len(begun(site)) >= 14)
    own_redis.client.flushall()
    for case in cases:
        case.result(120)
    times = sorted(begun(site))
    assert min(later - earlier for earlier, later in zip(times, times[4:], strict=False)) >= 1


def test_a_dead_workers_place_comes_back_and_sleepers_keep_their_order_without_redis(site, own_redis):
    site.write(APP % "concurrent=1")
    worker, cases = site.worker(), [site.client.start("main", 0, 3600)]
    eventually(lambda: begun(site))
    for number in range(1, 5):
        cases.append(site.client.start("main", number, 0.05))
        reaches(cases[-1], "hibernated")
    worker.kill()
    own_redis.client.flushall()
    site.worker()
    for case in cases:
        case.result(120)
    ended = [list(map(float, line.split()[1:])) for line in site.ledger if line.startswith("ended")]
    assert most_at_once(ended) == 1 and len(ended) == 5


def test_the_stricter_of_two_workers_definitions_holds(site):
    site.write(APP % 'rate="1/s"')
    strict = site.worker()
    site.client.start("main", 0).result(60)
    site.write(APP % 'rate="100/s"')
    site.worker("--queue", "loose")
    for case in [site.client.start("main", number, queue="loose") for number in range(1, 4)]:
        case.result(60)
    assert all(later - earlier >= 1 for earlier, later in itertools.pairwise(begun(site)))
    stop(strict)


CHANGED_IN_LINE = """
LIMIT = hibernate.Limit("l", concurrent=1)

@hibernate.tool(limit=LIMIT)
async def hog():
    log("hogging")
    while not os.path.exists("free"):
        await asyncio.sleep(0.05)

@hibernate.tool(approval=True, limit=LIMIT)
def refund(order):
    log(f"paid {order['cents']}")

@hibernate.agent
async def hogging():
    await hog()

async def edit(order):
    order["cents"] = await hibernate.receive("edit")
    open("edited", "w").close()

@hibernate.agent
async def main():
    order = {"cents": 5}
    try:
        await asyncio.gather(refund(order), edit(order))
    except hibernate.BadArgument:
        return "refused"
"""


@pytest.mark.parametrize("linger", ["0", "30"])
def test_an_approved_call_whose_arguments_change_in_the_line_is_not_made(site, monkeypatch, linger):
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", linger)
    site.write(CHANGED_IN_LINE)
    site.worker()
    site.client.start("hogging")
    eventually(lambda: site.ledger)
    case = site.client.start("main")
    case.approve(eventually(site.client.approvals)[0].call_id)
    eventually(lambda: any(name.startswith("limit") for name in case.status().waiting_for))
    case.signal("edit", 500000)
    eventually((site.folder / "edited").exists)
    (site.folder / "free").touch()
    assert (case.result(60), site.ledger) == ("refused", ["hogging"])


INSIDE = """
@hibernate.tool(effect="read", limit=hibernate.Limit("rate", rate="1/3s"))
async def look(): ...

@hibernate.tool
async def looking():
    await look()
    await look()
    log("done")

@looking.reconcile
def was_done(key):
    return None if "done" in logged() else hibernate.NOT_DONE

@hibernate.tool(effect="read", limit=hibernate.Limit("places", concurrent=1))
def fetch():
    log("began")
    time.sleep(1)
    log("ended")

@hibernate.tool(effect="read")
async def impatient():
    task = asyncio.create_task(fetch())
    while not logged():
        await asyncio.sleep(0.02)
    task.cancel()
    await fetch()

@hibernate.agent
async def main(name):
    await {"looking": looking, "impatient": impatient}[name]()
"""


def test_a_read_inside_an_effect_gets_its_turn_after_redis_is_emptied(site, own_redis, monkeypatch):
    monkeypatch.setenv("HIBERNATE_LEASE_SECONDS", "2")
    site.write(INSIDE)
    site.worker()
    case = site.client.start("main", "looking")
    eventually(lambda: own_redis.client.keys("*limit-line*") or site.ledger)
    own_redis.client.flushall()
    case.result(90)
    assert site.ledger == ["done"]


def test_a_cancelled_read_inside_a_tool_keeps_its_place_while_its_thread_runs(site):
    site.write(INSIDE)
    site.worker()
    site.client.start("main", "impatient").result(60)
    assert site.ledger == ["began", "ended"] * 2


KEYED = """
@hibernate.tool(effect="read", limit=hibernate.Limit("l", rate="1/2s", key=%s))
async def call(tenant):
    log(time.time())

@hibernate.agent
async def main(*tenants):
    for tenant in tenants:
        await call(tenant)
"""


def test_a_key_is_ignored_while_another_worker_has_the_limit_without_one(site):
    site.write(KEYED % "None")
    site.worker("--queue", "old")
    site.client.start("main", "a", queue="old").result(60)
    site.write(KEYED % "lambda tenant: tenant")
    site.worker("--queue", "new")
    site.client.start("main", "b", "c", queue="new").result(60)
    first, second, third = map(float, site.ledger)
    assert min(second - first, third - second) > 1.9


def test_a_key_is_ignored_while_the_process_has_the_limit_without_one(start, caplog):
    _whole, each = Limit("mixed", rate="1/min"), Limit("mixed", rate="1/min", key=lambda tenant: tenant)
    keyed = tool(work, name="mixed", effect="read", limit=each)

    @agent
    async def mixing():
        await keyed("a", tenant="a")
        await keyed("b", tenant="b")

    start(mixing).result()
    assert CALLS[1][1] - CALLS[0][1] >= 60 and "1/60s for each key" in caplog.text
