"""What came with format 2 opens whole, and goes on. `golden/make_features.py` says how it was stored."""

import json
import sys
from datetime import UTC, datetime

import pytest

import hibernate
from hibernate.testing.harness.polling import eventually
from support.deploying import check, reasons
from support.golden import GOLDEN, assert_sound, install, keys_of, since_format_2
from support.site import reaches

pytestmark = since_format_2

IS_AS_MADE = sys.version_info[:2] == (3, 11)
THAI = "สวัสดีครับ ผมชื่อสมชาย ใจดี ขอคืนเงินค่ากาต้มน้ำ"
CHINESE = {"name": "王小明", "address": "北京市朝阳区建国路88号3号楼1201室"}


@pytest.fixture
def get(site, monkeypatch, format):
    install(site, monkeypatch, GOLDEN / f"format-{format}/features", GOLDEN / "features.py")
    return site.client.get


def finish(case):
    case.signal("go", "went")
    return result(case)


def result(case):
    eventually(lambda: case.status().state in ("completed", "failed", "needs_attention"), 120)
    assert case.status().state == "completed", case.status().reason
    return case.result()


def record(site, id, *options):
    return json.loads(site.cli("inspect", id, "--json", *options).stdout)


def logged(site, *words):
    return [line for line in site.ledger if any(word in line for word in words)]


@pytest.mark.quick
def test_every_agent_is_sound_and_would_wake(site, get):
    assert_sound(site)
    found = reasons(check(site, "--deep"))
    assert {ref for ref in found if found[ref]} == (set() if IS_AS_MADE else {get("in_callback").ref})
    assert len(found) >= 25


def test_requests_replies_and_published_values(site, get):
    till = get("till")
    assert till.published() == {"total": 12, "owner": "ada@example.com"}
    assert till.ask("add", {"cents": 12}, timeout=60, dedupe_key="answered") == 12
    with pytest.raises(ValueError, match="Only add"):
        till.ask("add", {"cents": -1}, timeout=60, dedupe_key="failed")
    site.worker()
    assert till.ask("add", {"cents": 30}, timeout=60, dedupe_key="unread") == 42
    with pytest.raises(hibernate.RequestFailed):
        till.ask("add", {"cents": "many"}, timeout=60)
    till.ask("add", {"cents": 0}, timeout=60)
    assert till.ask("total", timeout=60, dedupe_key="held") == 42


def test_an_export_with_replies(site, monkeypatch, format):
    folder = GOLDEN / f"format-{format}/features"
    monkeypatch.setenv("HIBERNATE_TRANSFER_KEY", keys_of(folder)["HIBERNATE_VAULT_KEY"])
    (site.folder / "app.py").write_text((GOLDEN / "features.py").read_text())
    assert site.cli("import", folder / "till.hibernate").returncode == 0
    till = site.client.get("till")
    till.resume()
    site.worker()
    assert till.ask("add", {"cents": 12}, timeout=60, dedupe_key="answered") == 12
    assert till.ask("add", {"cents": 1}, timeout=60) == 13


def test_a_restart_and_a_reused_id(site, get):
    site.worker()
    assert get("restarted").published() == {"life": 1}
    assert finish(site.client.start("first_life", id="restarted")) == ("carried", "went", "second life")
    assert logged(site, "life") == ["paid second life"]
    assert finish(get("reused")) == "new"
    for agent, key in [("echo", "old"), ("holds", "new")]:
        assert site.client.start(agent, key, id="reused", if_ended="new", dedupe_key=key).result(0) == "new"


def test_schedules(site, get):
    site.worker()
    client = site.client
    paused, yearly = eventually(lambda: len(found := client.schedules()) == 2 and found)
    assert (paused.cron, paused.tz, paused.paused) == ("0 9 * * 1", "Europe/Paris", True)
    assert [one.reason for one in paused.last_skipped] == ["overlap"]
    assert finish(get(paused.last_agent_id)) == "fired"
    client.resume_schedule("paused")
    client.trigger_schedule("paused")
    eventually(lambda: client.schedules()[0].last_agent_id != paused.last_agent_id)
    assert finish(get(client.schedules()[0].last_agent_id)) == "fired"

    # Its trigger was unread, and it makes up each new year since.
    eventually(lambda: client.schedules()[1].last_at and client.schedules()[1].next_at > datetime.now(UTC))
    yearly = client.schedules()[1]
    assert (yearly.next_at.month, yearly.next_at.day, yearly.problem) == (1, 1, None)
    assert result(get(yearly.last_agent_id)) == (((1, 2),), {"to": "sales"})


def test_calls_that_were_cut_off_or_wait_for_a_limit_or_a_retry(site, get):
    assert get("in line").status().waiting_for[0].startswith("limit ")
    assert get("shipper").status().waiting_for[0].startswith("retry ")
    site.worker()
    for name in ("cut off", "in line"):
        assert result(get(name)) == (f"{name} first", f"{name} second")
    assert logged(site, "cut off") == ["paid cut off second"]
    assert result(get("shipper")) == (2, True)


def test_approvals_with_deadlines(site, get):
    assert get("hurried").status().pending_calls[0].needs_approval
    site.worker()
    assert result(get("hurried")) == "timeout"
    (request,) = eventually(site.client.approvals)
    assert (request.agent_id, request.arguments) == ("patient", {"cents": 4900})
    assert (request.deadline - request.asked_at).days == 99 * 365
    get("patient").approve(request.call_id)
    assert result(get("patient")) == 4900 and not logged(site, "told")


def test_repairs(site, get):
    site.worker("--on-attention", "app:page")
    get("answered").resume()
    assert result(get("answered")) == "acct_7"

    wirer = get("wirer")
    with pytest.raises(hibernate.WrongState):
        wirer.retry()
    wirer.resolve(wirer.status().pending_calls[0].id, result=hibernate.NOT_DONE)
    wirer.retry()
    assert result(wirer) == ["fee", "wired"] and logged(site, "fee", "wired") == ["wired"]

    assert any(one.abandoned for one in get("traveller").checkpoints())
    assert ("maria", "wrong city") in [
        (one.by, one.details.get("reason")) for one in get("traveller").audit()
    ]
    for id in ("traveller", "forked"):
        get(id).signal("city", "Rome")
        assert finish(get(id)) == ("Rome", "went")

    reaches(site.client.start("asks_a_person", id="new"), "needs_attention")
    eventually(lambda: "paged new" in site.ledger)
    assert not logged(site, "paged escalated", "paged deaf")


def test_signals_that_are_unread_or_dropped(site, get):
    assert get("deaf").status().unread_signals == 1 and "ignored" in get("deaf").status().reason
    assert [(one.name, one.value) for one in get("reader").signals()] == [("kept", "shown")]
    site.worker()
    assert finish(get("reader")) == ["x" * 5000, "went", "shown"]


def test_a_long_trail(site, get):
    assert len(get("clerk").audit()) > 256
    assert "149" in site.cli("log", "clerk", "--last", "10").stdout
    site.worker()
    assert "Effects already made (150" in finish(get("clerk"))


@pytest.mark.quick
def test_tasks_locks_and_generators(site, get):
    assert "consumer" in [task["name"] for task in record(site, "tree")["tasks"]]
    assert [get(id).status().journal for id in ("tree", "crowd", "in_twins")] == [None] * 3
    site.worker()
    assert finish(get("tree")) == (
        ["a", "b", "c"],
        [[1, 2], True, True, "notified", None],
        [0, "x", "y", 1, 4, 9, 16],
        "LookupError('early')",
    )
    expected = ["ended consumer", "paid y", "closed payments", "paid exit", "left block"]
    assert logged(site, "paid x", *expected) == expected
    assert finish(get("crowd")) == list(range(200))
    assert finish(get("in_twins")) == 7
    if IS_AS_MADE:
        assert finish(get("in_callback")) == "called back"


def test_a_task_that_a_calls_error_has_ended(site, get):
    site.worker()
    get("late_failure").signal("go")
    assert "ConnectionRefusedError" in reaches(get("late_failure"), "failed").reason
    get("late_failure").retry()
    assert result(get("late_failure")) == ("before flaky", "mended") and not logged(site, "flaky")


def test_timers_and_notes_that_come_due(site, get):
    assert get("napper").status().waiting_for == ["never"]
    site.worker()
    assert result(get("napper")) == ["rested", "gave up"]
    assert result(get("hurried")) == "timeout"  # So the note, which was put earlier, has lapsed.
    assert finish(get("noter")) == [("kept", "GOLD", "noter")]


def test_a_journal_with_a_time_and_a_changed_argument(site, get):
    assert "PROCESS_LOCK" in get("replayer").status().journal
    site.worker()
    assert finish(get("replayer")) == ([1], 2, True) and not logged(site, "took")


def test_values(site, get):
    site.worker()
    assert finish(get("keeper")) == {
        "resource": {"made_by_maker": False},
        "module's": "open",
        "context": ("acme", None, "0.333"),
        "array": [0, 1, 9, 3, 4, 5],
        "subclass": ("Tally", {"a": 2, "b": 1}, "letters"),
        "point": True,
        "iterator": [("b", 2)],
        "enums": True,
        "error": ("FileNotFoundError(2, 'gone')", "KeyError('cause')"),
    }
    card = finish(get("cardholder"))
    assert card["cvv"].startswith("<CVV_") and card["brand"] == "visa"


def test_text_in_other_scripts_is_revealed_exactly(site, get):
    revealed = record(site, "letter", "--reveal")["stack"][0]["locals"]
    assert revealed == {"message": THAI, "customer": CHINESE}
    shown = record(site, "letter")["stack"][0]["locals"]
    assert shown["message"] == "<withheld: Thai text>"
    assert shown["customer"] == {"name": "<NAME_1>", "address": "<ADDRESS_1>"}
    site.worker()
    assert finish(get("letter")) == (THAI, CHINESE)


def test_audits_tombstones_and_the_index_of_subjects(site, get):
    assert "maria" in site.cli("inspect", "letter").stdout
    assert "maria" in site.cli("nightly", "list").stdout
    assert [rule.tags for rule in site.client.list_nightly()] == [{"owner": "ada@example.com"}]
    for id in ("erased", "recorded"):
        with pytest.raises(hibernate.WrongState):
            site.client.start("holds", id=id)
    kept = record(site, "recorded")
    assert (kept["state"], kept["stack"][0]["locals"]) == ("erased", {"value": "<EMAIL_1>"})
    for subject, id in [("person19@example.com", "payroll"), ("ada@example.com", "till")]:
        assert get(id).ref in site.cli("erase", "--subject", subject, "--dry-run", "--json").stdout


def test_workspaces(site, monkeypatch, format):
    """This is one test, since a workspace has the same path wherever it wakes."""
    folder = GOLDEN / f"format-{format}/workspaces"
    install(site, monkeypatch, folder, GOLDEN / "workspaces.py")
    assert_sound(site)
    case = site.client.get("analyst")
    assert {"large.bin", "note.txt", "many/99.txt"} <= {str(file.path) for file in case.files()}
    assert case.ref in site.cli("erase", "--subject", "ada@example.com", "--dry-run", "--json").stdout
    fork = case.fork("fork", at="one", accept_effects=True)
    site.worker()
    for one in (case, fork):
        assert finish(one) == {
            "texts": ("one two went", "noted"),
            "many": [f"file {number}" for number in range(100)],
            "large": True,
            "script": (0o750, 1_700_000_000, 2),
            "others": ("run.sh", True, True),
        }


def test_an_export_with_workspaces(site, monkeypatch, format):
    folder = GOLDEN / f"format-{format}/workspaces"
    monkeypatch.setenv("HIBERNATE_TRANSFER_KEY", keys_of(folder)["HIBERNATE_VAULT_KEY"])
    assert site.cli("import", folder / "analyst.hibernate").returncode == 0
    case = site.client.get("analyst")
    (report,) = (file for file in case.files() if str(file.path) == "report.txt")
    copied = case.copy_files(site.folder / "copy", workspace=report.workspace)
    assert (copied / "report.txt").read_text() == "one two "


def test_a_store_that_began_in_format_1_and_has_new_keys(site, monkeypatch, format):
    install(site, monkeypatch, GOLDEN / f"format-{format}/upgraded", GOLDEN / "effects.py")
    assert_sound(site)
    assert site.client.get("failed").status().state == "failed"
    case = site.client.get("timed")
    case.resume()
    case.signal("go")
    site.worker()
    assert "drifted" in reaches(case, "needs_attention").reason  # As it would have in format 1's folder.
    case.retry()
    assert result(case) == 3 and not logged(site, "fee")
