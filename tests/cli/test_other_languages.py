"""No command or page shows text in a language that is not covered, whichever detector stored it."""

import json
import os
import re
import shutil

import pytest

from hibernate.testing.harness.polling import eventually
from support.console import Console
from support.golden import GOLDEN, install
from support.site import reaches

APP = GOLDEN / "languages.py"
SETTING, THAI = "HIBERNATE_REDACT_OTHER_LANGUAGES", "<withheld: Thai text>"
ID, HELLO = "case of สมชาย", "สวัสดีครับ ผมชื่อ สมชาย ใจดี"
CUSTOMER = {"ชื่อ": "Somchai Jaidee", "เลขบัตร": "AB7654321", "email": "somchai@example.org"}
# Thai as it is and as JSON escapes it, the values under Thai names, a Chinese name, and a marker's seal.
HIDDEN = re.compile(r"[\u0e00-\u0e7f]|\\u0e[0-7]|[Ss]omchai|AB7654321|张伟|\\u5f20|withheld: [\w ]*#")


def start_agents(site):
    shutil.copy(APP, site.folder / "app.py")
    worker = site.worker()
    for agent, state, arguments, id, tags in [
        ("case", "hibernated", [CUSTOMER], ID, {"who": "คุณ สมชาย ครับ"}),
        ("asker", "hibernated", [], "asker", {}),
        ("breaker", "failed", [], "breaker", {}),
    ]:
        reaches(site.client.start(agent, *arguments, id=id, tags=tags), state)
    return worker


@pytest.fixture(params=["today", "the release", "a worker that showed it"])
def case(request, site, monkeypatch):
    """The main agent, asleep, as one of three detectors has stored it. Today's worker is running."""
    if request.param == "the release":
        install(site, monkeypatch, GOLDEN / "release-1-languages", APP)
    elif request.param != "today":
        monkeypatch.setenv(SETTING, "show")
        worker = start_agents(site)
        assert "สมชาย พอใจ" in output(site, "inspect", ID)
        worker.terminate()
        worker.wait()
        monkeypatch.delenv(SETTING)
    start_agents(site) if request.param == "today" else site.worker()
    return site.client.get(ID)


def output(site, *arguments):
    done = site.cli(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def as_json(site, *arguments):
    return json.loads(output(site, *arguments, "--json"))


def milestones(site, ref):
    return [str(one["number"]) for one in as_json(site, "checkpoints", ref) if one["milestones"]]


def assert_nothing_shows(site, ref):
    first, last = milestones(site, ref)
    commands = [("ls",), ("stats",), ("notes", "customers"), ("checkpoints", ref), ("diff", ref, first, last)]
    commands += [("inspect", ref, "--at", first), ("erase", "--subject", CUSTOMER["email"], "--dry-run")]
    for id in (ref, "asker", "breaker"):
        commands += [("status", id), ("log", id), ("inspect", id, "--full")]
    for command in commands:
        for shown in (output(site, *command), output(site, *command, "--json")):
            assert not HIDDEN.findall(
                shown.replace(CUSTOMER["email"], "") if "erase" in command else shown
            ), command
    refused = site.cli("fork", ref, "refused", "--at", first)
    assert THAI in refused.stdout + refused.stderr and not HIDDEN.findall(refused.stdout + refused.stderr)


def test_it_is_withheld_and_revealed_before_and_after_a_wake(site, case):
    assert_nothing_shows(site, case.ref)
    shown = as_json(site, "inspect", case.ref, "--full")["stack"][0]["locals"]
    assert (shown["customer"]["email"], shown["number"], shown["mood"]) == ("<EMAIL_1>", 69, THAI)
    assert shown["history"][1:] == [{"role": "user", "content": THAI}] * 70
    assert as_json(site, "status", "breaker")["reason"] == f"ValueError: {THAI}"
    assert as_json(site, "status", "asker")["pending_calls"][0]["arguments"] == f'why="{THAI}", cents=1200'
    changes = as_json(site, "diff", case.ref, *milestones(site, case.ref))["changes"]
    assert {"frame": "case", "path": "mood", "change": "changed", "before": THAI, "after": THAI} in changes
    assert "Several checkpoints" in site.cli("inspect", case.ref, "--at", THAI).stderr

    revealed = as_json(site, "inspect", case.ref, "--full", "--reveal")
    assert (revealed["id"], revealed["milestones"]) == (ID, ["ก่อนส่ง สมชาย", "หลังส่ง สมชาย"])
    assert revealed["stack"][0]["locals"]["customer"] == CUSTOMER and "เรียน สมชาย" in str(revealed["log"])
    earlier = as_json(site, "inspect", case.ref, "--at", "ก่อนส่ง สมชาย", "--reveal")
    assert earlier["stack"][0]["locals"]["mood"] == "สมชาย โกรธ"
    failed = as_json(site, "inspect", "breaker", "--reveal")
    assert failed["reason"] == f"ValueError: {HELLO}" and failed["error"]["args"] == [HELLO]

    case.signal("go")
    eventually(lambda: any(call.needs_approval for call in case.status().pending_calls))
    case.approve(case.status().pending_calls[0].id)
    briefing = case.result(timeout=60)["briefing"]
    assert 'send(to="somchai@example.org", body="เรียน สมชาย บัตร <CARD_1> หมดอายุ")' in briefing
    assert_nothing_shows(site, case.ref)
    result = as_json(site, "inspect", case.ref, "--full", "--reveal")["result"]
    assert result["briefing"] == briefing and result["history"][70]["content"] == f"{HELLO} 69"
    assert not HIDDEN.findall(site.output.rpartition("Worker ready")[2])
    assert as_json(site, "verify")["problems"] == []


def test_no_page_of_the_console_shows_it(site, case):
    console = Console(site)
    pages, _ = console.logged_in(console.token("operate"))
    agents = set(re.findall(r'href="(/agents/\w{32})"', pages.get("/agents").text))
    tabs = {tab for path in agents for tab in re.findall(rf'href="({path}/\w+)"', pages.get(path).text)}
    shown = {path: pages.get(path).text for path in ("/", "/agents", "/inbox", *agents, *tabs)}
    api = console.api("operate")
    for path in ("", "/record", "/log", "/checkpoints", "/published"):
        shown[path] = api.get(f"/agents/{case.ref}{path}").raise_for_status().text
    console.close()
    assert len(agents) == 3 and "withheld: Thai text" in shown[f"/agents/{case.ref}/conversation"]
    assert [path for path, text in shown.items() if HIDDEN.search(text)] == []


def test_a_fork_and_a_kept_record_hide_it_too(site, case):
    fork = case.fork("copy", accept_effects=True)
    reaches(fork, "hibernated")
    assert not HIDDEN.findall(output(site, "inspect", "copy", "--full", "--json"))
    revealed = as_json(site, "inspect", "copy", "--full", "--reveal")["stack"][0]["locals"]
    assert revealed["history"][1]["content"] == f"{HELLO} 0"
    output(site, "erase", "copy", "--keep-record", "--yes")
    kept = output(site, "inspect", fork.ref, "--full", "--json")
    assert THAI in kept and not HIDDEN.findall(kept)
    assert site.cli("inspect", fork.ref, "--reveal").returncode == 1


CHAT = """
    @hibernate.agent
    async def chat():
        while text := await hibernate.receive("message"):
            hibernate.publish(last=text)
            for start in range(0, len(text), 5):
                hibernate.emit("token", text[start : start + 5])
"""


def test_it_is_still_revealed_after_a_move_and_a_change_of_keys(site, start_redis, monkeypatch):
    start_agents(site).terminate()
    output(site, "export", ID, "case.hibernate")
    monkeypatch.setenv("HIBERNATE_TRANSFER_KEY", os.environ["HIBERNATE_VAULT_KEY"])
    monkeypatch.setenv("HIBERNATE_REDIS_URL", start_redis().url)
    monkeypatch.setenv("HIBERNATE_STORE_URL", str(site.folder / "elsewhere"))
    monkeypatch.setenv("HIBERNATE_VAULT_KEY", "1f" * 32)
    monkeypatch.setenv("HIBERNATE_STORE_KEY", "2e" * 32)
    assert not HIDDEN.findall(output(site, "import", "case.hibernate"))
    monkeypatch.setenv("HIBERNATE_VAULT_KEY", f"{'3d' * 32},{'1f' * 32}")
    output(site, "rotate-keys")
    monkeypatch.setenv("HIBERNATE_VAULT_KEY", "3d" * 32)
    assert as_json(site, "inspect", ID, "--reveal")["stack"][0]["locals"]["mood"] == "สมชาย พอใจ"


def test_events_signals_and_published_values(site):
    site.write(CHAT)
    site.worker()
    chat, text = site.client.start("chat", id="chat"), f"{HELLO} {'ครับ' * 40}"
    chat.signal("message", text)
    chat.signal("ชื่อ", "Somchai")
    assert eventually(lambda: as_json(site, "inspect", "chat")["published"]) == {"last": THAI}
    assert as_json(site, "status", "chat")["published"] == {"last": THAI}
    assert THAI in (signals := output(site, "signals", "chat")) and not HIDDEN.findall(signals)
    chat.signal("message", "")
    reaches(chat, "completed")

    def tokens(*options):
        lines = map(json.loads, output(site, "tail", "chat", "--json", *options).splitlines())
        return "".join(line["value"] for line in lines if line.get("event") == "token")

    assert (tokens().strip(), tokens("--reveal")) == (THAI, text)
    assert as_json(site, "inspect", "chat", "--reveal")["published"] == {"last": text}


@pytest.mark.parametrize("subject", ["somchai@example.org", "+66 81 234 5678", "Иван Петров", "สมชาย ใจดี"])
def test_a_person_who_is_only_in_withheld_text_is_found_for_erasure(site, subject):
    site.write(CHAT)
    site.worker()
    chat = site.client.start("chat", id="chat")
    chat.signal("message", f"ติดต่อ {subject} ครับ")
    eventually(lambda: as_json(site, "inspect", "chat")["published"])
    assert subject not in output(site, "inspect", "chat")
    assert chat.ref in output(site, "erase", "--subject", subject, "--dry-run")
    output(site, "erase", "--subject", subject, "--confirm", chat.ref, "--yes")
    assert "erased" in site.cli("status", "chat").stderr


def test_a_setting_that_is_not_valid_is_refused(site, monkeypatch):
    monkeypatch.setenv(SETTING, "hide")
    assert f"{SETTING} is not valid" in site.cli("ls").stderr
