import asyncio
import time

import pytest

import hibernate
from hibernate.testing.harness.polling import eventually
from support.site import reaches, stop

APP = """
@hibernate.tool
def note(text):
    log(text)

@hibernate.agent
async def kid(name):
    try:
        answer = await hibernate.receive("go")
    except hibernate.Cancelled:
        await note(f"{name} cancelled")
        raise
    if isinstance(answer, Exception):
        raise answer
    return answer

@hibernate.agent
async def parent():
    child = await hibernate.spawn(kid, "kid", id="kid")
    try:
        result = await child.result()
    except hibernate.AgentFailed as error:
        result = repr(error.__cause__ or error)
    log("woke")
    return result

@hibernate.agent
async def family(name, depth):
    if depth:
        await hibernate.spawn(family, f"{name}.child", depth - 1, id=f"{name}.child")
    await hibernate.spawn(kid, f"{name}.free", id=f"{name}.free", detached=True)
    try:
        await hibernate.sleep(3600)
    finally:
        await hibernate.spawn(kid, f"{name}.late", id=f"{name}.late")

@hibernate.agent
async def double(number):
    await note(number)
    return 2 * number

@hibernate.agent
async def fan_out(count):
    children = [await hibernate.spawn(double, number) for number in range(count)]
    together = await asyncio.gather(*(child.result() for child in children))
    return together, [await child.result() for child in children]
"""


def patched(function, first_time):
    """Makes the worker do something just before its first call of one of hibernate's own functions."""
    module, _, name = function.rpartition(":")
    return f"""{APP}
import {module} as target
real = target.{name}
def stand_in(*args, **kwargs):
    {first_time}
    return real(*args, **kwargs)
target.{name} = stand_in
"""


@pytest.fixture
def site(site):
    site.write(APP)
    return site


def kid_of(site, id="kid"):
    return eventually(lambda: site.client.get(id), errors=[hibernate.AgentNotFound])


HOLD = "while ({}) and not os.path.exists('proceed'): first_time('held'); time.sleep(0.01)"
MOMENTS = {
    "before": (
        "hibernate.storage.stored_agent:StoredAgent.write_head",
        "args[0].ref == os.environ['HELD']",
    ),
    "during": ("hibernate.store.redis.cache:Cache.release", "args[1].ref == os.environ['HELD']"),
    "after": ("hibernate.store.redis.cache:Cache.release", "False"),
}


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("trigger", ["signal", "child's end"])
def test_a_trigger_around_the_hibernating_commit_wakes_once(site, monkeypatch, moment, trigger):
    case = site.client.start("parent") if trigger == "child's end" else site.client.start("kid", "", id="kid")
    function, is_held = MOMENTS[moment]
    if moment == "before":  # The head that says it has hibernated, and not the one with the spawn's intent.
        is_held += " and args[0]._open_summary(args[1][4 : 4 + int.from_bytes(args[1][:4])], b'').waiting_for"
    monkeypatch.setenv("HELD", case.ref)
    site.write(patched(function, HOLD.format(is_held)))
    site.worker()
    if moment == "after":
        reaches(case, "hibernated")
        time.sleep(0.1)
    else:
        eventually((site.folder / "held.happened").exists)
    kid_of(site).signal("go", 7)
    if trigger == "child's end":
        eventually(lambda: list((site.folder / "store/agents" / case.ref).glob("inbox/0*")))
    (site.folder / "proceed").touch()
    assert case.result(timeout=60) == 7
    assert site.ledger == (["woke"] if trigger == "child's end" else [])


@pytest.mark.quick
@pytest.mark.parametrize(
    "function",
    [
        "hibernate.control.start:_create",
        "hibernate.runtime.handlers.children:Child.__init__",
        "hibernate.runtime.unload:post_unless_ended",
    ],
)
def test_a_crash_and_the_loss_of_redis_neither_double_a_child_nor_lose_its_end(site, redis_server, function):
    site.write(patched(function, "die_once()"))
    case = site.client.start("fan_out", 1)
    site.crash()
    redis_server.client.flushall()
    site.worker()
    try:
        assert case.result(timeout=60) == ([0], [0])
    finally:
        assert site.ledger == ["0"] and len(site.client.list(agent="double")) == 1


def test_many_children_report_back(any_site):
    any_site.write(APP)
    any_site.worker()
    doubled = [2 * number for number in range(30)]
    assert any_site.client.start("fan_out", 30, tags={"team": "a"}).result(timeout=120) == (doubled, doubled)
    assert len(any_site.client.list(tags={"team": "a"})) == 31


@pytest.mark.quick
@pytest.mark.parametrize(
    ("end", "seen"),
    [
        (lambda kid: kid.signal("go", KeyError("x")), "KeyError('x')"),
        (hibernate.Handle.cancel, "AgentCancelled"),
    ],
)
def test_a_parent_hears_how_its_child_ended(site, end, seen):
    site.worker()
    case = site.client.start("parent")
    assert reaches(case, "hibernated").waiting_for == ["child kid"]
    end(kid_of(site))
    assert case.result(timeout=60).startswith(seen)


@pytest.mark.parametrize("force", [False, True])
def test_cancel_reaches_descendants_but_not_the_detached(site, force):
    site.worker()
    case = site.client.start("family", "top", 2, id="top")
    attached = [case, kid_of(site, "top.child"), kid_of(site, "top.child.child")]
    for one in attached:
        reaches(one, "hibernated")
    case.cancel(force=force)
    for one in attached:
        reaches(one, "cancelled")
    others = site.client.list(agent="kid")
    assert len(others) == (3 if force else 6) and site.ledger == []
    for one in others:
        reaches(one, "hibernated")


def test_a_parent_is_cancelled_though_its_cancel_overtakes_its_signal(site):
    site.write("""
        import time

        from hibernate.runtime.handlers import children

        def send_late(backend, stored, *args, send=children.send_signal):
            log("sending")
            while stored.read_head().manifest.state != "cancelled":
                time.sleep(0.05)
            send(backend, stored, *args)

        children.send_signal = send_late

        @hibernate.agent
        async def kid():
            await hibernate.receive("go")

        @hibernate.agent
        async def parent():
            child = await hibernate.spawn(kid)
            await hibernate.receive("go")
            await child.signal("go")
            await child.result()
    """)
    site.worker()
    case = site.client.start("parent")
    case.signal("go")
    eventually(lambda: site.ledger)
    case.cancel()
    eventually(lambda: case.status().state in ("cancelled", "failed"))
    assert case.status().state == "cancelled"


def test_a_parent_that_is_handed_back_cancels_its_child_once(site):
    worker, case = site.worker(), site.client.start("parent")
    reaches(case, "hibernated")
    stop(worker)
    site.write("@hibernate.agent\nasync def other():\n    pass")
    site.worker()
    case.cancel()
    eventually(lambda: case.status().reason)
    time.sleep(1.5)
    assert len(list((site.folder / "store/agents" / kid_of(site).ref / "inbox").iterdir())) == 1


def test_a_result_with_artifacts_outlives_the_childs_storage(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_EXPIRE_SECONDS", "0")
    site.write("""
        @hibernate.agent
        async def kid(given):
            return hibernate.History([hibernate.Artifact(await given.load() * 2)] * 100)

        @hibernate.agent
        async def parent():
            child = await hibernate.spawn(kid, hibernate.Artifact(b"x" * 50_000), id="kid")
            await hibernate.sleep(2.5)
            history = await child.result()
            await hibernate.receive("go")
            log(len(await (await history.load())[0].load()))
    """)
    site.worker()
    case = site.client.start("parent")
    eventually(lambda: case.status().waiting_for == ["go"])
    for pack in (site.folder / "store/agents" / site.client.get("kid").ref / "packs").iterdir():
        pack.unlink(missing_ok=True)
    case.signal("go")
    assert eventually(lambda: site.ledger) == ["100000"]


@hibernate.agent
async def waiter():
    return await hibernate.receive("go")


@hibernate.agent
async def director():
    first, second, foreign = [await hibernate.spawn(waiter, id=id) for id in ("first", "second", "foreign")]
    with pytest.raises(TimeoutError):
        await first.result(timeout=0.1)
    with pytest.raises(hibernate.WrongState, match="will not hear"):
        await foreign.result()
    with pytest.raises(TypeError, match="too many"):
        await hibernate.spawn(waiter, 1)
    await first.signal("go", "hello")
    await second.cancel()
    with pytest.raises(hibernate.AgentCancelled):
        await second.result()
    return await first.result()


def test_run_attends_children_with_no_worker(site):
    site.client.start(waiter, id="foreign")
    assert hibernate.run(director) == "hello"


def test_run_attends_children_with_no_redis(bare_site, no_redis_on_path):
    bare_site.client.start(waiter, id="foreign")
    assert hibernate.run(director) == "hello"


def test_spawn_needs_an_agent():
    async def main():
        await hibernate.spawn(waiter)

    with pytest.raises(hibernate.NotInAgent, match="Client"):
        asyncio.run(main())


def test_a_sleeping_parent_survives_a_new_worker(site):
    worker, case = site.worker(), site.client.start("parent")
    reaches(case, "hibernated")
    stop(worker)
    case.pause()
    kid_of(site).signal("go", 1)
    site.worker()
    reaches(kid_of(site), "completed")
    time.sleep(0.3)
    assert site.ledger == []
    case.resume()
    assert case.result(timeout=60) == 1
