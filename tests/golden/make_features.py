"""Store the agents of `features.py`, and every kind of object that an installation has beside its agents."""

import contextlib
import json
from pathlib import Path

from making import HERE, command, installation, reaches, waits_for, working

from hibernate.testing.harness.polling import eventually

THAI = "สวัสดีครับ ผมชื่อสมชาย ใจดี ขอคืนเงินค่ากาต้มน้ำ"
CHINESE = {"name": "王小明", "address": "北京市朝阳区建国路88号3号楼1201室"}


def make_features(target):
    with installation(HERE / "features.py", target) as client:
        with working(HIBERNATE_REDACT_DROP="CVV"):
            waits_for(client.start("cardholder", id="cardholder"), "go")
        with working("--on-attention", "app:page"):
            for store in (_sleepers, _requests, _lives, _schedules, _repairs, _signals, _erasures):
                store(client)
            eventually(lambda: {"paged escalated", "paged wirer", "paged deaf"} <= set(_ledger()))
        command("export", "till", target / "till.hibernate", "--copy")
        _tokens(target)
        client.add_nightly("22:00-06:00", tz="UTC", tags={"owner": "ada@example.com"})
        command("nightly", "list", "--reveal", "--by", "maria")
        command("inspect", "letter", "--reveal", "--by", "maria")
        with working(HIBERNATE_FLUSH_SECONDS="1") as worker:
            _unfinished(client)
            worker.kill()
        # No worker has seen these.
        client.trigger_schedule("yearly")
        _leave_request(client.get("till"), "add", {"cents": 30}, "unread")


def _ledger():
    return Path("ledger").read_text().splitlines()


def _leave_request(case, name, value, key):
    with contextlib.suppress(TimeoutError):
        case.ask(name, value, timeout=0.1, dedupe_key=key)


def _sleepers(client):
    for name in ("tree", "in_twins", "in_callback", "late_failure", "crowd", "replayer", "keeper", "clerk"):
        waits_for(client.start(name, id=name), "go")
    waits_for(client.start("letter", THAI, CHINESE, id="letter"), "go")
    # More subjects than get a pointer each, and enough text for the record's readings to be kept.
    payroll = [f"Pay person{number}@example.com on the first day of each month." * 3 for number in range(20)]
    waits_for(client.start("holds", payroll, id="payroll"), "go")
    waits_for(client.start("refunder", False, id="patient"), "approval")
    eventually(lambda: "told patient 0" in _ledger())


def _requests(client):
    till = client.start("till", id="till")
    _leave_request(till, "total", None, "held")
    assert till.ask("add", {"cents": 12}, timeout=60, dedupe_key="answered") == 12
    with contextlib.suppress(ValueError):
        till.ask("add", {"cents": -1}, timeout=60, dedupe_key="failed")


def _lives(client):
    waits_for(client.start("first_life", id="restarted"), "go")
    client.start("echo", "old", id="reused", if_ended="new", dedupe_key="old").result(timeout=60)
    waits_for(client.start("holds", "new", id="reused", if_ended="new", dedupe_key="new"), "go")


def _schedules(client):
    client.schedule("yearly", "echo", (1, 2), kwargs={"to": "sales"}, cron="0 0 1 1 *", overlap="allow")
    client.schedule("paused", "holds", "fired", cron="0 9 * * 1", tz="Europe/Paris", catch_up=3600)
    client.pause_schedule("paused")
    for _ in range(2):  # The second overlaps the first.
        client.trigger_schedule("paused")
    eventually(lambda: client.schedules()[0].skipped)
    waits_for(client.get(client.schedules()[0].last_agent_id), "go")


def _repairs(client):
    reaches(client.start("asks_a_person", id="escalated"), "needs_attention")
    reaches(client.start("wirer", id="wirer"), "failed")
    answered = reaches(client.start("asks_a_person", id="answered"), "needs_attention")
    answered.pause()
    answered.resolve(answered.status().pending_calls[0].id, result="acct_7", by="maria")
    reaches(answered, "paused")

    traveller = client.start("traveller", id="traveller")
    traveller.signal("city", "Oslo")
    waits_for(traveller, "go")
    waits_for(traveller.fork("forked", at="start", accept_effects=True), "city")
    traveller.rollback("start", accept_effects=True, signals="drop", by="maria", reason="wrong city")
    waits_for(traveller, "city")


def _signals(client):
    reader = client.start("reader", "long", "go", "kept", id="reader")
    for name, value in [("long", "x" * 5000), ("kept", "dropped"), ("kept", "shown")]:
        reader.signal(name, value)
    waits_for(reader, "go").drop_signals(numbers=[2], by="maria")
    deaf = client.start("holds", "done", id="deaf")
    for name in ("ignored", "go"):
        deaf.signal(name)
    reaches(deaf, "completed")


def _erasures(client):
    for id, keep_record in [("erased", False), ("recorded", True)]:
        case = waits_for(client.start("holds", "gone@example.com", id=id), "go")
        case.erase(keep_record=keep_record, by="maria")


def _tokens(target):
    options = {
        "web": ("--role", "send", "--agent", "till"),
        "maria": ("--role", "view", "--expires", "36000d"),
        "former": ("--role", "admin"),
    }
    tokens = {name: command("token", "create", name, *options[name]).strip() for name in options}
    command("token", "revoke", "former")
    (target / "test-tokens.json").write_text(json.dumps(tokens, indent=2) + "\n")


def _unfinished(client):
    """The last four have timers that come due soon."""
    cut_off = client.start("customer", "cut off", id="cut off")
    _stores_only_its_call(cut_off, after="paid cut off first")
    waits_for(client.start("customer", "in line", id="in line"), "limit")
    waits_for(client.start("shipper", id="shipper"), "retry")
    waits_for(client.start("napper", id="napper"), "never")
    waits_for(client.start("noter", id="noter"), "go")
    _stores_only_its_call(client.start("refunder", True, id="hurried"), after="told hurried 0")


def _stores_only_its_call(case, after):
    """Wait until the store has the outcome of the inner effect that logs this line."""
    eventually(lambda: after in _ledger())
    eventually(lambda: len(case._stored.read_head().manifest.calls) == 1)
