"""Each checker is shown to fail: a scenario breaks, in the real runtime, the guarantee that it guards."""

import pytest

from hibernate.testing.soak.verdict import TITLES

SCENARIO = """
import random
from datetime import timedelta

from hibernate.testing import Scenario
from hibernate.testing.soak.load.world import listen, look_up, nap, pay

HOUR = timedelta(hours=1)

@hibernate.tool(effect="read")
def fetch(number):
    return hibernate.Artifact(random.Random(number).randbytes(40_000))

@hibernate.agent
async def payer(email, phone):
    customer, total = await look_up(email, phone), 0
    for hour in range(40):
        await fetch(-hour)
        page = await fetch(hour)
        total += await pay(f"{page.size} for {customer['email']}", hour)
        await hibernate.sleep(HOUR)
    return total

@hibernate.agent
async def listener():
    seen = []
    while seen[-1:] != ["last"]:
        seen.append(await hibernate.receive("news"))
    return seen

@hibernate.agent
async def napper():
    for _ in range(4):
        await nap(5 * HOUR)

@hibernate.agent
async def sleeper():
    await hibernate.sleep(7 * HOUR)

def pays(case):
    case.start(payer, case.email, case.phone, id=f"payer-{case.number}")

def listens(case):
    case.start(listener, id="listener")
    for value in [*range(60), "last"]:
        case.wait(HOUR / 2)
        case.signal("news", value)
    case.check_signals(list)

def naps(case):
    case.start(napper, id="napper")

scenario = Scenario([pays, pays, listens, naps, lambda case: case.start(sleeper, id="sleeper")])

def wrap(owner, name):
    def replace(function):
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: function(original, *args, **kwargs))
    return replace
"""

BROKEN_PROMISES = """
import logging
from hibernate.redact.plain import to_plain, with_dicts
from hibernate.redact.redactor import Redactor
from hibernate.runtime.handlers import wait as waits
from hibernate.runtime.handlers.tool_call import ToolCall
from hibernate.storage.stored_agent import StoredAgent
from hibernate.storage.stored_inbox import StoredInbox

@wrap(ToolCall, "_ask")
def never_believes_a_reconcile(ask, call):
    return asyncio.sleep(0)

StoredInbox.post_once = StoredInbox.post

@wrap(waits.WaitHandler, "_begin")
async def cuts_long_timers_short(begin, waiting):
    wait = await begin(waiting)
    if waiting._request.seconds == 5 * 3600:
        wait.until_ms -= 600_000
    return wait

@wrap(ToolCall, "_note")
def logs_arguments(note, call, *args, **kwargs):
    logging.getLogger("hibernate").info("Calling with %s", call._request.args)
    return note(call, *args, **kwargs)

StoredAgent.seal = lambda stored, name, data: bytes(data)
StoredAgent.open = lambda stored, name, sealed: bytes(sealed)

@wrap(Redactor, "record_state")
def leaves_locals_in(record, redactor, once, state, stand_ins):
    if "'total'" in repr(state):
        return with_dicts(to_plain([once, *state], stand_ins))
    return record(redactor, once, state, stand_ins)
"""

LEAKS_AND_LOSSES = """
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.runtime.wake import Wake
from hibernate.store.redis.cache import Cache
from hibernate.store.objects.folder import FolderStore

@wrap(Cache, "release")
def keeps_every_copy(release, cache, grant, rest, **options):
    cache.scripts.redis.append(f"copies:{grant.ref}", os.urandom(20_000))
    return release(cache, grant, rest, **options)

FolderStore.delete = lambda store, key: None

kept = []

@wrap(Wake, "run")
def keeps_every_wake(run, wake):
    kept.append(os.urandom(3_000_000))
    return run(wake)

@wrap(WorkingCopy, "flush")
async def slows_with_age(flush, copy, **options):
    await asyncio.sleep(0.4 * (copy.head.head.generation > 45 and copy.manifest.state == "running"))
    return await flush(copy, **options)

for name in ("release", "track"):
    @wrap(Cache, name)
    def loses_a_timer(method, cache, first, rest, **options):
        is_lost = 6.9 * 3600_000 < (rest.wake_at_ms or 0) - cache.now_ms() < 7.1 * 3600_000
        if is_lost or rest.wake_at_ms and os.path.exists(f"lost-{rest.wake_at_ms}"):
            pathlib.Path(f"lost-{rest.wake_at_ms}").touch()
            rest = rest._replace(wake_at_ms=None)
        return method(cache, first, rest, **options)
"""

OPTIONS = "--scenario", "app:scenario", "--days", str(40 / 24), "--agents", "5", "--store", "folder"


def failed(verdict, check):
    return [violation for violation in verdict["violations"] if violation["check"] == check]


def test_with_nothing_broken_every_checker_has_evidence_and_passes(bare_site, soak):
    bare_site.write(SCENARIO)
    verdict = soak(*OPTIONS)
    assert verdict["violations"] == []
    assert [name for name in TITLES if not verdict["checks"][name]["examined"]] == []
    assert verdict["outcomes"] == {"completed": 5}


def test_broken_promises_are_each_found_with_the_seed_and_the_trail(bare_site, soak):
    bare_site.write(SCENARIO + BROKEN_PROMISES)
    verdict = soak(*OPTIONS, "--seed", "7")
    doubled = failed(verdict, "effects")[0]
    assert "`pay` took effect 2 times" in doubled["message"]
    assert (doubled["seed"], doubled["run"], doubled["agent"][:5]) == (7, "faults", "payer")
    assert {"kill", "crashed", "effect"} <= {row["event"] for row in doubled["trail"]}
    assert [one["agent"] for one in failed(verdict, "signals")] == ["listener"]
    assert [one["agent"] for one in failed(verdict, "results")] == ["listener"]
    assert {(one["agent"], one["message"][-6:]) for one in failed(verdict, "timers")} == {
        ("napper", "early.")
    }
    places = {one["message"].split(" is in ")[1].split(",")[0] for one in failed(verdict, "personal_data")}
    assert places == {"Redis", "the store", "the workers' log", "the redacted record"}
    assert "took effect 2 times" in (bare_site.folder / "soak-report.html").read_text()
    assert (bare_site.folder / verdict["evidence"] / "faults/workers.log").exists()


def test_what_creeps_and_a_lost_timer_are_each_found(bare_site, soak):
    bare_site.write(SCENARIO + LEAKS_AND_LOSSES)
    verdict = soak(*OPTIONS)
    assert [
        check
        for check in ("redis_memory", "storage", "worker_memory", "step_time")
        if not failed(verdict, check)
    ] == []
    assert {(one["agent"], one["message"][-12:]) for one in failed(verdict, "timers")} == {
        ("sleeper", "never fired.")
    }


FREEZES = """
from hibernate.testing.soak import faults
from hibernate.testing.soak.load.world import send_email

faults._RATES = {"freeze_before_effect": (0, 3)}

@hibernate.agent
async def sender(tool, *args):
    for _ in range(12):
        await tool(*args)
        await hibernate.sleep(3 * HOUR)

scenario = Scenario([lambda case: case.start(sender, %s)])
"""

IGNORES_THE_DEADLINE = """
from hibernate.runtime.handlers.tool_call import ToolCall

@wrap(ToolCall, "_save_intent")
async def may_always_begin(save, call, window):
    await save(call, window)
    return lambda: True
"""

TAKES_SILENCE_FOR_NOT_DONE = """
from hibernate.runtime.handlers.tool_call import ToolCall

ToolCall._find_out = lambda *args: asyncio.sleep(0)
"""


@pytest.mark.parametrize(
    ("call", "breakage"),
    [("pay, 'fee', 5", IGNORES_THE_DEADLINE), ("send_email, 'me', 'hi'", TAKES_SILENCE_FOR_NOT_DONE)],
    ids=["just before the deadline is checked", "as it sends"],
)
@pytest.mark.parametrize("is_broken", [False, True])
def test_a_worker_frozen_before_an_effect_repeats_it_only_if_the_runtime_is_broken(
    bare_site, soak, call, breakage, is_broken
):
    bare_site.write(SCENARIO + FREEZES % call + breakage * is_broken)
    verdict = soak(*OPTIONS, "--agents", "1")
    assert verdict["faults"]["freeze"]
    assert not verdict["kills"]
    found = {
        (one["check"], one["run"], "2 times under the key" in one["message"]) for one in verdict["violations"]
    }
    assert found == ({("effects", "faults", True)} if is_broken else set())


ENDLESS = """
from hibernate.testing.soak import faults

faults._RATES = {"kill_before_effect": (0, 3)}

@hibernate.tool(effect="idempotent")
def report(): ...

@hibernate.agent
async def looper(hours, reports=True):
    while True:
        if reports:
            await report()
        await hibernate.sleep(hours * HOUR)

@hibernate.agent
async def failing():
    raise ValueError("on purpose")

@hibernate.agent
async def parent(is_careless):
    await hibernate.spawn(looper, 7, False, id=f"loop-{is_careless}", tags={"own": "tags"}, detached=True)
    child = await hibernate.spawn(failing, id=f"child-{is_careless}", detached=True)
    if not is_careless:
        await asyncio.gather(child.result(), return_exceptions=True)

@hibernate.agent
async def asker():
    async def ask():
        await hibernate.sleep(HOUR)
        await hibernate.escalate("Which?")

    await asyncio.gather(ask(), hibernate.sleep(2 * HOUR))

def asks(case):
    case.start(asker)
    case.wait(9 * HOUR)
    case.resolve("That.")

scenario = Scenario([
    lambda case: case.start(looper, 4, id="reporter"),
    lambda case: case.start(looper, 6, False, id="idler"),
    lambda case: case.start(parent, False, id="careful"),
    asks,
    lambda case: case.start(parent, True, id="careless"),
], real=[report])
"""

LOSES_EFFECTS_AND_TIME = """
from hibernate.runtime.handlers import wait as waits
from hibernate.model.outcome import Outcome
from hibernate.runtime.handlers.tool_call import ToolCall

@wrap(ToolCall, "_earlier_outcome")
async def takes_an_intent_for_an_effect(earlier, call):
    return Outcome() if call._call.begin_by_ms and call._call.tool == "report" else await earlier(call)

@wrap(waits.WaitHandler, "_begin")
async def misplaces_timers(begin, waiting):
    wait, id = await begin(waiting), waiting._context.copy.manifest.id
    if id == "idler" and os.environ["HIBERNATE_SOAK_FOLDER"].endswith("faults"):
        wait.until_ms += 30 * 86_400_000
    if id == "loop-False":
        wait.until_ms -= 600_000
    return wait
"""


def test_endless_loops_and_a_failure_that_a_parent_handles_pass(bare_site, soak):
    bare_site.write(SCENARIO + ENDLESS)
    verdict = soak(*OPTIONS, "--agents", "4")
    assert verdict["violations"] == []
    assert verdict["kills"]


def test_an_endless_loop_that_loses_effects_or_time_and_a_child_that_fails_unseen_are_found(bare_site, soak):
    bare_site.write(SCENARIO + ENDLESS + LOSES_EFFECTS_AND_TIME)
    found = {(one["check"], one["agent"]): one["message"] for one in soak(*OPTIONS)["violations"]}
    assert "times in as many sleeps" in found.pop(("effects", "reporter"))
    assert "days it did nothing" in found.pop(("stuck", "idler"))
    assert "early" in found.pop(("timers", "careful"))
    assert "child-True failed, and no parent asked" in found.pop(("results", "careless"))
    assert found == {}


SLOW_TO_TAKE_JOBS = """
from hibernate.store.redis.queue import WakeQueues
from hibernate.testing.soak import faults

faults._RATES = {}

@wrap(WakeQueues, "pop")
def comes_back_late(pop, queues):
    while not queues._redis.exists(*queues._keys):
        time.sleep(0.02)
    time.sleep(2)
    return pop(queues)

@hibernate.agent
async def parent():
    await (await hibernate.spawn(sleeper, queue="elsewhere")).result()

scenario = Scenario([lambda case: case.start(parent)])
"""


def test_no_time_is_skipped_while_a_job_waits_for_a_worker_whatever_its_queue(bare_site, soak):
    bare_site.write(SCENARIO + SLOW_TO_TAKE_JOBS)
    verdict = soak(*OPTIONS, "--agents", "1")
    assert (verdict["violations"], verdict["checks"]["timers"]["examined"]) == ([], 2)


def test_a_deploy_that_strands_a_sleeper_leaves_it_stuck_and_an_agent_that_fails_is_named(bare_site, soak):
    source = """
    from hibernate.testing import Scenario
    from agents import careless, waiter

    def waits(case):
        case.start(waiter, id="waiter")
        case.wait(0.9 * case.span)
        case.signal("go")

    scenario = Scenario([waits, lambda case: case.start(careless, id="careless")], deploy="next")
    """
    agents = """
    @hibernate.agent
    async def waiter():
        return await hibernate.receive("go")

    @hibernate.agent
    async def careless():
        return 1 / 0
    """
    bare_site.write(source)
    bare_site.write(agents, "agents")
    (bare_site.folder / "next").mkdir()
    bare_site.write(agents.replace('"go"', '"start"'), "next/agents")
    done = bare_site.cli(
        "soak", "--scenario", "app:scenario", "--days", "1", "--agents", "2", "--store", "folder"
    )
    assert done.returncode == 1
    assert "FAIL  No agent stuck: 2 violations" in done.stdout
    assert "stuck, waiter: It was left needs_attention" in done.stdout
    assert "code_changed" in done.stdout
    assert "results, careless, with no faults: It failed: ZeroDivisionError" in done.stdout
    assert "The trail of careless" in done.stdout
    assert "Failed with seed 1" in done.stdout
