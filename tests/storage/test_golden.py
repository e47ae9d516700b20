"""Agents that earlier versions stored open whole, and go on."""

import asyncio
import json

import pytest

import hibernate
from hibernate.model.documents import FORMAT
from hibernate.testing.harness.polling import eventually
from support.golden import GOLDEN, install

pytestmark = pytest.mark.quick


@pytest.mark.cold
@pytest.mark.parametrize("format", range(1, FORMAT + 1))
def test_golden_agents_go_on(site, monkeypatch, format):
    install(site, monkeypatch, GOLDEN / f"format-{format}", GOLDEN / "app.py")
    report = json.loads(site.cli("verify", "--json").stdout)
    assert (report["agents"], report["problems"]) == (11, [])
    record = json.loads(site.cli("inspect", "rich", "--json").stdout)
    assert record["milestones"] == ["first", "latest"] and record["tags"] == {"team": "billing"}
    found = record["stack"][0]["locals"]
    assert (found["order"]["email"], found["history"][1099]) == ("<EMAIL_1>", {"n": 1099})

    site.worker()
    get = site.client.get
    get("rich").signal("go", 1)
    get("journalled").signal("go", 2)
    get("stopped").resolve(get("stopped").status().pending_calls[0].id, result=3)
    results = [get(id).result(timeout=60) for id in ("rich", "journalled", "stopped", "timer", "unstarted")]
    assert results == [(("ines@example.com", 1), "unread"), ["paid 1", 2], 3, "rang", "waited"]
    assert get("rich")._stored.read_head().head.packs[-1].inline  # It has moved to today's layout.
    assert asyncio.run(get("completed").result().load()) == [1]
    assert get("kid").status().state == "paused"
    for value, key in [("again", "key"), ("plain", None)]:
        get("kid").signal("go", value, dedupe_key=key)
    get("kid").resume()
    cron = hibernate.Cron("30 2 * * *", "America/New_York")
    assert get("parent").result(timeout=60) == (("keyed", "plain"), cron)
    assert [rule.hours for rule in site.client.list_nightly()] == ["22:00-06:00"]
    with pytest.raises(hibernate.AgentFailed, match="ValueError: no"):
        get("failed").result()

    booker = get("booker")
    assert booker.status().pending_calls[0].needs_approval
    assert len(booker.rollback("start", compensate=True)) == 10
    eventually(lambda: site.ledger == [f"undid booked {seat}" for seat in reversed(range(10))])
    get("planner").signal("go")
    assert get("planner").result(timeout=60) == ("summary", "planned", 1, "banana")


@pytest.mark.parametrize("format", range(1, FORMAT + 1))
def test_a_golden_export_is_imported(site, monkeypatch, format):
    keys = json.loads((GOLDEN / f"format-{format}/test-keys.json").read_text())
    monkeypatch.setenv("HIBERNATE_TRANSFER_KEY", keys["HIBERNATE_VAULT_KEY"])
    assert site.cli("import", GOLDEN / f"format-{format}/completed.hibernate").returncode == 0
    assert asyncio.run(site.client.get("completed").result().load()) == [1]
