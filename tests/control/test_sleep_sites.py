"""The count of the agents at each await follows them, and comes back after Redis is lost."""

import pytest

from hibernate.client.fleet import Fleet
from hibernate.client.listing import Filter, Search
from hibernate.client.stats import read_stats
from hibernate.testing.harness.polling import eventually
from support.site import reaches

APP = """
    billing = hibernate.Limit("billing", concurrent=1)

    @hibernate.tool(limit=billing)
    def pay():
        wait_for_file("paid")

    @hibernate.agent
    async def payer():
        await pay()

    async def nap():
        await hibernate.sleep(86400)

    @hibernate.agent
    async def main():
        napping = asyncio.create_task(nap())
        await hibernate.receive("first")
        await hibernate.receive(
            "second",
        )
"""
NAP, FIRST = "await hibernate.sleep(86400)", 'await hibernate.receive("first")'
SECOND = 'await hibernate.receive(\n    "second",\n)'


@pytest.mark.parametrize("linger", ["0", "600"])
def test_each_await_has_its_count_and_leads_to_its_agents(site, redis_server, monkeypatch, linger):
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", linger)
    site.write(APP)
    worker, fleet = site.worker(), Fleet.of(site.client._backend)
    cases = [site.client.start("main") for _ in range(5)]
    cases[0].signal("first")
    cases[1].pause()
    reaches(cases[2], "hibernated")
    cases[2].erase()

    def sleepers():
        sites = read_stats(fleet, with_sites=True)["sites"]
        refs = {one["source"]: set(Search(fleet, Filter(site=one["site"])).refs()) for one in sites}
        return {one["source"]: (one["count"], refs[one["source"]]) for one in sites}

    at = {NAP: (0, 3, 4), FIRST: (3, 4), SECOND: (0,)}
    expected = {source: (len(own), {cases[one].ref for one in own}) for source, own in at.items()}
    eventually(lambda: sleepers() == expected)
    worker.terminate()
    worker.wait()
    redis_server.client.flushall()
    assert sleepers() == expected
    site.worker()
    eventually(lambda: read_stats(fleet)["source"] == "index" and sleepers() == expected)


def test_a_state_and_a_rare_name_are_paged_through_their_groups(site):
    site.write(APP)
    site.worker()
    fleet = Fleet.of(site.client._backend)
    eventually(lambda: read_stats(fleet)["source"] == "index")
    refs = [site.client.start("main", queue="unserved").ref for _ in range(300)]
    assert sorted(found := list(Search(fleet, Filter("ready")).refs())) == sorted(refs)
    assert found == list(Search(fleet, Filter()).refs())
    rare = [site.client.start("payer", queue="unserved").ref for _ in range(3)]
    assert sorted(Search(fleet, Filter(agent="payer")).refs()) == sorted(rare)


def test_limits_show_their_calls(site):
    site.write(APP)
    site.worker()
    cases = [site.client.start("payer") for _ in range(3)]
    expected = [{"name": "billing", "allows": "1 at once", "running": 1, "waiting": 2}]
    eventually(lambda: read_stats(Fleet.of(site.client._backend))["limits"] == expected)
    (site.folder / "paid").touch()
    assert [case.result(timeout=60) for case in cases] == [None] * 3
