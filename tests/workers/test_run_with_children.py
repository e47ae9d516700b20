"""`run()` returns when the agent's children have ended too, and no child that needs a person hangs it."""

import pytest

import hibernate
from hibernate import NeedsAttention, agent, escalate, receive, run, sleep, spawn, tool

SENT = []


@pytest.fixture(params=["site", "fakeredis", "hibernate_env"])
def client(request):
    SENT.clear()
    if request.param == "fakeredis":
        request.getfixturevalue("no_redis_on_path")
        return request.getfixturevalue("bare_site").client
    return request.getfixturevalue(request.param).client


@tool
def note_sent(what):
    SENT.append(what)


@agent
async def receipt(depth):
    await sleep(0.1)
    await (spawn(receipt, depth - 1) if depth else note_sent("receipt"))


@agent
async def hears_nothing():
    await receive("never")


@agent
async def asker():
    await note_sent(await escalate("Which?"))


@pytest.mark.parametrize("fails", [False, True])
def test_it_waits_for_children_and_theirs_but_not_for_the_detached(client, fails):
    @agent
    async def order():
        await spawn(receipt, 2)
        await spawn(hears_nothing, id="apart", detached=True)
        if fails:
            raise KeyError

    if fails:
        with pytest.raises(hibernate.AgentFailed):
            run(order)
    else:
        run(order)
    assert SENT == ["receipt"] and client.get("apart").status().state == "hibernated"


@pytest.mark.parametrize("how", ["left", "awaited", "awaited though detached"])
def test_a_child_that_needs_a_person_ends_it_until_it_is_run_again(client, how):
    @agent
    async def middle():
        child = await spawn(asker, id="asker", detached="detached" in how)
        if how == "left":
            await spawn(receipt, 0)
        else:
            await child.result()

    @agent
    async def top():
        child = await spawn(middle)
        if how != "left":
            await child.result()
        return "done"

    for _ in range(2):
        with pytest.raises(NeedsAttention, match=r"^escalated: .*`asker` \('asker'\)"):
            run(top, id="top")
        assert ["receipt"] * (how == "left") == SENT
    case = client.get("asker")
    case.resolve(case.status().pending_calls[0].id, result="answer")
    assert run(top, id="top") == "done" and SENT[-1] == "answer"


def test_a_parent_that_gives_up_on_a_stopped_child_goes_on(client):
    @agent
    async def impatient():
        child = await spawn(asker)
        try:
            await child.result(timeout=0.5)
        except TimeoutError:
            await child.cancel(force=True)
            return "gave up"

    assert run(impatient) == "gave up"


def test_under_test_a_child_that_never_ends_is_an_error(hibernate_env):
    @agent
    async def parent():
        await spawn(hears_nothing)

    with pytest.raises(TimeoutError, match=r"A child .* 'never'"):
        run(parent)


APP = """
@hibernate.tool(effect="idempotent")
def send():
    while not os.path.exists("returned"):
        time.sleep(0.02)
    die_once()
    log("sent")

@hibernate.agent
async def leaf():
    await send()

@hibernate.agent
async def branch():
    await hibernate.spawn(leaf, queue="hibernate")

@hibernate.agent
async def root(child, queue):
    await hibernate.spawn(child, queue=queue)
    pathlib.Path("returned").touch()
"""


def test_run_again_after_a_crash_it_finishes_the_descendants(site):
    site.write(APP.replace("    die_once()", "    time.sleep(0.3)\n    die_once()"))
    script = "import app, hibernate; hibernate.run(app.root, 'branch', None, id='x')"
    assert [site.python("-c", script).returncode for _ in range(2)] == [-9, 0]
    assert site.ledger == ["sent"]


def test_a_child_whose_code_is_elsewhere_is_waited_for_only_if_it_has_a_worker(site):
    @agent
    async def local():
        await spawn("branch", queue="elsewhere")

    site.write(APP)
    for name in ("returned", "death.happened"):
        (site.folder / name).touch()
    with pytest.raises(NeedsAttention, match=r"No worker .* 'branch'"):
        run(local, id="x")
    site.worker("--queue", "elsewhere", "--queue", "hibernate")
    run(local, id="x")
    assert site.ledger == ["sent"]
