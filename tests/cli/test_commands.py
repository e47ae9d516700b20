"""The commands that start, steer, follow and repair agents, as an operator runs them."""

import json

import pytest
import typer.main

from hibernate.cli.app import app
from hibernate.errors import BadArgument
from hibernate.json_text import parse_json
from hibernate.testing.harness.polling import eventually
from support.site import reaches, stop

pytestmark = pytest.mark.quick

APP = """
@hibernate.tool(approval=True)
def refund(email, cents):
    log(f"refund {cents}")
    return cents

@hibernate.tool
def book(what):
    log(f"book {what}")

@book.compensate
def unbook(result, what):
    log(f"unbook {what}")

@hibernate.agent
async def echo(*args, **kwargs):
    return args, kwargs, [await hibernate.receive("go") for _ in range(kwargs.get("count", 1))]

@hibernate.agent
async def napper():
    await hibernate.sleep(3600)

@hibernate.agent
async def dispute(email):
    hibernate.emit("note", f"writing to {email} \\x1b[2J[bold]")
    await hibernate.checkpoint(milestone="opened")
    await book("slot")
    try:
        return await refund(email, 500)
    except hibernate.Denied as denied:
        return await hibernate.escalate(f"\\x1b[31m[red]{email}\\nforged line: {denied.reason}")

@hibernate.agent
async def broken():
    assert os.path.exists("fixed"), "unfixed"
"""
EMAIL = "ana@example.com"


def run(site, *arguments):
    done = site.cli(*arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) if "--json" in arguments else done.stdout


def waiting_call(site, id):
    (call,) = site.client.get(id).status().pending_calls
    return call.id


@pytest.fixture
def worker(site):
    site.write(APP)
    return site.worker()


def test_every_command_has_help_and_those_that_print_take_json():
    for name, command in typer.main.get_command(app).commands.items():
        assert command.help, name
        assert name in ("worker", "scheduler", "console") or any(
            "--json" in one.opts for one in command.params
        ), name


def test_start_and_signal(site, worker):
    started = run(site, "start", "echo", "-5", '"é"', "--kwargs", '{"count": 2}', "--id", "a", "--json")
    assert started == {"id": "a", "ref": site.client.get("a").ref}
    for _ in range(2):
        run(site, "signal", "a", "go", '{"ok": true}', "--dedupe-key", "k")
    run(site, "signal", started["ref"], "go")
    assert site.client.get("a").result(timeout=30) == ((-5, "é"), {"count": 2}, [{"ok": True}, None])


def test_files_with_a_bom_crlf_and_blank_lines_read_as_clean_ones(site, worker):
    def saved(name, text):
        (site.folder / name).write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
        return name

    starts = '\n{"id": "a", "kwargs": {"count": 3}}\n  \n{"id": "b", "args": ["x\u2028y"]}\n\n'
    assert run(site, "start", "echo", "--jsonl", saved("starts.jsonl", starts)).split() == ["a", "b"]
    run(site, "signal", "a", "go", "--jsonl", saved("values.jsonl", "1\n\n2"))
    run(site, "signal", "--all", "go", "--file", saved("value.json", '\n{\n "n": 3\n}\n'))
    assert site.client.get("a").result(timeout=30)[2] == [1, 2, {"n": 3}]
    assert site.client.get("b").result(timeout=30) == (("x\u2028y",), {}, [{"n": 3}])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("```json\n1\n```", "Markdown fence"),
        ('{"a": 1 // one\n}', "no comments"),
        ('{"a": 1,\n}', "comma"),
        ("[1, 2, ]", "comma"),
        ('{"a": 1},', "comma"),
        ("[", "no array around"),
        ("{'a': 1}", "double quotes"),
    ],
)
def test_mistyped_json_is_told_its_cause(text, cause):
    with pytest.raises(BadArgument, match=cause):
        parse_json(text, "It")


def test_actions_on_a_filter(site, worker):
    eu = [site.client.start("napper", tags={"region": "eu"}) for _ in range(3)]
    us = site.client.start("napper", tags={"region": "us"})
    for case in (*eu, us):
        reaches(case, "hibernated")
    refs, in_eu = {case.ref for case in eu}, ("--tag", "region=eu")

    assert set(run(site, "pause", *in_eu, "--dry-run", "--json")["agents"]) == refs
    assert eu[0].status().state == "hibernated"
    assert set(run(site, "pause", *in_eu, "--until", "2h", "--json")["agents"]) == refs
    assert [reaches(case, "paused").wake_at is not None for case in eu] == [True] * 3
    assert run(site, "resume", "--state", "paused") == "Resumed 3 agents.\n"
    run(site, "wake", *in_eu)
    for case in eu:
        case.result(timeout=30)

    unasked = site.cli("cancel", "--all", input="n\n")
    assert (unasked.returncode, us.status().state) == (1, "hibernated")
    report = run(site, "cancel", "--all", "--yes", "--json")
    assert (report["agents"], set(report["skipped"]), report["failed"]) == ([us.ref], refs, {})
    reaches(us, "cancelled")


def test_status_and_log_show_orders_that_no_worker_has_read(site, worker):
    case = site.client.start("dispute", EMAIL, id="--d")
    reaches(case, "hibernated")
    stop(worker)
    run(site, "signal", "--", "--d", "go", "-1")
    case.approve(waiting_call(site, "--d"))
    case.pause()
    status = run(site, "status", case.ref, "--json")
    assert (status["state"], status["pending_calls"][0]["needs_approval"]) == ("paused", False)
    assert [one["event"] for one in run(site, "log", case.ref, "--last", "2", "--json")] == [
        "approved",
        "paused",
    ]


def test_an_action_that_would_reach_no_worker_is_refused(site, monkeypatch):
    site.client.start("echo", id="a")
    monkeypatch.delenv("HIBERNATE_REDIS_URL")
    done = site.cli("signal", "a", "go")
    assert done.returncode == 1 and "HIBERNATE_REDIS_URL is not set" in done.stderr
    assert not (site.folder / ".hibernate").exists()


def test_retry_by_reason(site, worker):
    case, other = site.client.start("broken"), site.client.start("napper")
    reaches(case, "failed"), reaches(other, "hibernated")
    (site.folder / "fixed").touch()
    assert run(site, "retry", "--reason", "code_changed", "--json")["agents"] == []
    assert run(site, "retry", "--reason", "unfixed", "--json")["agents"] == [case.ref]
    case.result(timeout=30)


def test_a_dispute_from_the_terminal(site, worker, monkeypatch):
    case = site.client.start("dispute", EMAIL, id="d")
    reaches(case, "hibernated")
    (call,) = run(site, "status", "d", "--json")["pending_calls"]
    assert call["needs_approval"] and "<EMAIL_1>" in call["arguments"]
    assert "waits for approve or deny" in run(site, "status", "d")

    assert run(site, "fork", "d", "copy") == "copy\n"
    reaches(site.client.get("copy"), "hibernated")
    run(site, "approve", "copy", waiting_call(site, "copy"), "--by", "lead")
    assert site.client.get("copy").result(timeout=30) == 500

    (effect,) = run(site, "rollback", "d", "opened", "--compensate", "--json")["effects"]
    assert (effect["tool"], effect["compensated"]) == ("book", True)
    eventually(lambda: site.ledger == ["book slot", "refund 500", "unbook slot", "book slot"])
    reaches(case, "hibernated")
    run(site, "deny", "d", waiting_call(site, "d"), "--by", "lead", "--reason", f"ask {EMAIL}")
    reaches(case, "needs_attention")

    assert run(site, "ls", "--reason", "error", "--json") == []
    shown = [run(site, "tail", "d", "--no-follow")]
    assert "writing to <EMAIL>" in shown[0]
    with monkeypatch.context() as patch:
        patch.delenv("HIBERNATE_VAULT_KEY")
        shown += [run(site, command, "d") for command in ("status", "log", "inspect")]
        log = run(site, "log", "d", "--json")
        assert run(site, "inspect", "d", "--full", "--json")["log"] == log
    for text in shown:
        assert "[red]" in text and EMAIL not in text and "\x1b" not in text and "\nforged" not in text
    assert [one["event"] for one in log] == [one.event for one in case.audit()]
    assert [(one["by"], one["reason"]) for one in log if one["event"] == "denied"] == [
        ("lead", "ask <EMAIL_1>")
    ]

    run(site, "resolve", "d", waiting_call(site, "d"), "--result", '"by hand"')
    lines = [json.loads(line) for line in site.cli("tail", "d", "--json", "--reveal").stdout.splitlines()]
    assert EMAIL in lines[0]["value"] and lines[-1]["state"] == "completed"
    assert case.result(timeout=30) == "by hand"
    assert "reveal events" in [one.event for one in case.audit()]


def test_the_log_shows_a_crash_and_each_attempt(site):
    site.write("""
        @hibernate.tool(effect="idempotent")
        def send():
            die_once()

        @hibernate.agent
        async def main():
            await send()
    """)
    case = site.client.start("main", id="x")
    site.crash()
    site.worker()
    case.result(timeout=30)
    log = run(site, "log", "x", "--json")
    assert [one["event"] for one in log if one["event"] != "woken"] == [
        *("started", "attempt", "crashed", "attempt", "returned", "completed")
    ]
    assert len({one["key"] for one in log if "key" in one}) == 1


def test_bad_input_gets_one_line_and_changes_nothing(site, worker):
    case = site.client.start("dispute", EMAIL, id="d")
    reaches(case, "hibernated")
    stop(worker)
    (site.folder / "bad.jsonl").write_text('{"id": "a"}\n\n{"id": "b",}\n')
    (site.folder / "typo.jsonl").write_text('{"id": "a"}\n{"id": "b", "arg": [1]}\n')
    (site.folder / "twice.jsonl").write_text('{"id": "a"}\n{"id": "a", "args": [1]}\n')
    (site.folder / "wide.json").write_text("{}", encoding="utf-16")
    before = site.stored_bytes()
    for arguments, cause in {
        ("status", "dd"): "No agent has the id 'dd'",
        ("log", "dd"): "No agent",
        ("tail", "dd"): "No agent",
        ("pause", "d", "dd"): "No agent",
        ("signal", "d", "go", "yes"): "double quotes",
        ("signal", "d", "go", "NaN"): "not a JSON number",
        ("signal", "d", "go", '{"a": 1, "a": 2}'): "appears twice",
        ("signal", "d", "go", "--file", "absent.json"): "No such file",
        ("signal", "d", "go", "--file", "wide.json"): "not UTF-8",
        ("start", "echo", "--jsonl", "bad.jsonl"): "Line 3 of bad.jsonl",
        ("start", "echo", "--jsonl", "typo.jsonl"): "`arg`",
        ("start", "echo", "--kwargs", "[]"): "`kwargs`",
        ("retry", "d"): "this one is hibernated",
        ("approve", "d", "typo"): "No call 'typo'",
        ("resolve", "d", "typo", "--result", "1"): "No call 'typo'",
        ("rollback", "d", "opened"): "crosses 1 effect",
        ("rollback", "d", "999"): "999",
        ("fork", "d", "d"): "Another agent",
        ("pause", "d", "--until", "2020-01-01T00:00Z"): "in the past",
        ("start", "echo", "--jsonl", "twice.jsonl"): "Two different lines",
        ("pause", "d", "--until", "soon"): "A duration",
        ("pause", "d", "--until", "2030-01-01"): "zone",
        ("cancel", "--agent", "", "--yes"): "empty",
        ("wake", "--state", "asleep"): "A state is",
    }.items():
        done = site.cli(*arguments)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), (arguments, done.stderr)
        assert cause in done.stderr, arguments
    for line in ("cancel", "cancel d --all", "signal d", "signal d -h", "start -h", "approve d"):
        assert site.cli(*line.split()).returncode == 2, line
    assert site.stored_bytes() == before
