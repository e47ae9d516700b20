"""Old and new workers serve one queue."""

import pytest

from hibernate.testing.harness.polling import eventually
from support.deploying import agent_files, deploy, put_to_sleep, shut_down
from support.site import reaches

OLD = """
    @resumable
    async def wait():
        await receive("first")
        return await receive("go")

    @agent
    async def main():
        return "old", await wait()
"""
UPGRADE = """
    class OnlyInNewCode: pass

    @{}.upgrade(from_version=1)
    def _(old):
        return old | {{"new": OnlyInNewCode()}}
"""
NEW = OLD.replace('"old"', '"new"')
NEWER = {
    "agent": NEW.replace("@agent", "@agent(version=2)").replace("wait()\n", "wait()\n        new = 0\n")
    + UPGRADE.format("main"),
    "helper": NEW.replace("@resumable", "@resumable(version=2)")
    .replace("return await", "new\n        return await")
    .replace("wait():", "wait(new=None):")
    + UPGRADE.format("wait"),
    "journal": NEW.replace("@agent", "@agent(version=2)").replace(
        'return await receive("go")', 'return (await asyncio.gather(step("new"), receive("go")))[1]'
    )
    + UPGRADE.format("main"),
}


def is_handed_back(case):
    status = case.status()
    assert status.state != "needs_attention", status.reason
    return status.state == "ready" and "saved by version 2" in (status.reason or "")


@pytest.mark.parametrize("newer", NEWER)
def test_an_old_worker_hands_back_what_a_new_one_saved(site, newer):
    (case,) = put_to_sleep(site, OLD, "main")
    deploy(site, NEWER[newer])
    new = site.worker()
    case.signal("first")
    eventually(lambda: case.status().waiting_for == ["go"])
    reaches(case, "hibernated")
    shut_down(new)
    before = agent_files(site, case)

    deploy(site, OLD)
    old = site.worker()
    case.signal("go", 1)
    eventually(lambda: is_handed_back(case))
    assert agent_files(site, case) == before

    deploy(site, NEWER[newer])
    site.worker()
    assert case.result(timeout=120) == ("new", 1)
    assert old.poll() is None and site.ledger == ["new"] * (newer == "journal")


def test_an_old_worker_leaves_a_new_start_and_runs_old_ones(site):
    deploy(site, OLD)
    site.worker()
    deploy(site, NEWER["agent"])
    site.python("-c", "import app, hibernate; hibernate.Client().start(app.main, id='new')")
    eventually(lambda: is_handed_back(site.client.get("new")))
    assert reaches(site.client.start("main"), "hibernated").waiting_for == ["first"]


def test_a_fleet_crosses_a_rolling_deploy(site):
    source = """
        @agent(version={})
        async def main():
            total = {}
            for _ in range(3):
                await receive("go")
                await step(hibernate.now().isoformat() + str(os.getpid()))
            return total
    """
    deploy(site, source.format(1, 5))
    old = site.worker()
    cases = [site.client.start("main") for _ in range(12)]
    for case in cases:
        reaches(case, "hibernated")
    upgrade = "        main.upgrade(from_version=1)(lambda old: old | {'total': old['total'] * 100})\n"
    deploy(site, source.format(2, 500).rstrip(" ") + upgrade)
    site.worker()
    for done in (1, 2):
        for case in cases:
            case.signal("go")
        eventually(lambda done=done: len(site.ledger) == done * len(cases), seconds=180)
    shut_down(old)
    for case in cases:
        case.signal("go")
    assert [case.result(timeout=60) for case in cases] == [500] * len(cases)
    assert len(site.ledger) == 3 * len(cases)
