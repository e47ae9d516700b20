"""`inspect` and `checkpoints`, with the store key alone."""

import contextlib
import json
import os
import pty
import re
import subprocess
import sys

import pytest

import hibernate
from hibernate.cli.record_view import show_record
from hibernate.client.records import read_record
from hibernate.settings import load_settings
from hibernate.storage.packs import Packs
from hibernate.testing.harness.polling import eventually
from support.site import reaches, stop

APP = """
    @hibernate.tool
    def refund(invoice, cents):
        log(hibernate.current_call().key)
        die_once()

    @hibernate.resumable
    async def ask(question):
        return await hibernate.receive("go", timeout=3600)

    @hibernate.agent
    async def case(email):
        history, total = hibernate.History(), 1
        await hibernate.checkpoint(milestone="opened")
        history.extend({"n": n, "email": email} for n in range(1500))
        files = {"the scan": hibernate.Artifact(os.urandom(300_000)), "log": hibernate.Artifact("ab" * 10**5)}
        total, essay, plain = 2, "word " * 1000 + "end", [1, 2]
        await ask("sure?")
        await refund("in_1", 1200)

    @hibernate.agent
    async def hostile(text):
        held = {text: hibernate.History([text]), "photo " + text: hibernate.Artifact(b"x")}
        await hibernate.checkpoint(milestone=text)
        await hibernate.receive(text)
        raise ValueError(text)
"""
HOSTILE = "a\nFORGED\rFORGED\u2028FORGED\x1b[2J\x9b\u202e[bold]b[/bold] :smile: " + " " * 90 + "FORGED \ud800"


@pytest.fixture
def sleeper(site):
    site.write(APP)
    worker = site.worker()
    case = site.client.start("case", "ada@x.org", id="one", tags={"team": "billing"})
    reaches(case, "hibernated")
    stop(worker)
    return case


def shown(site, *arguments):
    done = site.cli(*arguments)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout) if "--json" in arguments else done.stdout


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "COLUMNS": "70", "TERM": "xterm"}
    command, output = [sys.executable, "-m", "hibernate", *arguments], b""
    with subprocess.Popen(command, stdout=theirs, env=environment) as process:
        os.close(theirs)
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as screen:
            while data := screen.read(65536):
                output += data
    assert process.returncode == 0
    return re.sub(r"\x1b\[[\d;]*m", "", output.decode()).replace("\r\n", "\n")


def test_it_shows_everything_without_the_code_or_the_vault_key(site, sleeper, monkeypatch):
    source = (site.folder / "app.py").read_text().splitlines()
    (site.folder / "app.py").unlink()
    monkeypatch.delenv("HIBERNATE_VAULT_KEY")
    record = shown(site, "inspect", sleeper.ref, "--full", "--json")
    assert [source[frame["line"] - 1].strip()[:16] for frame in record["stack"]] == [
        'await ask("sure?',
        "return await hib",
    ]
    assert record["stack"][0]["locals"]["history"] == [{"n": n, "email": "<EMAIL_1>"} for n in range(1500)]
    assert record["histories"] == [{"frame": "case", "path": "history", "length": 1500}]
    assert [(one["path"], one["type"], one["bytes"] // 1000) for one in record["artifacts"]] == [
        ('files["the scan"]', "bytes", 300),
        ("files.log", "str", 200),
    ]

    text, full = shown(site, "inspect", "one"), shown(site, "inspect", "one", "--full")
    assert f"case  app.py:{record['stack'][0]['line']}  await ask('sure?')" in text
    assert re.search("waiting for: +go", text) and 'question = "sure?"' in text
    assert re.findall(r'\[(\d+)\] = {"n": \1,', text) == [str(n) for n in range(1495, 1500)]
    assert re.findall(r'\[(\d+)\] = {"n": \1,', full) == [str(n) for n in range(1500)]
    assert "(5,003 characters)" in text and "word end" not in text and "--full shows all" in text
    assert "word end" in full and "--full shows all" not in full


def test_sizes_are_those_of_each_tier(site, sleeper, redis_server, monkeypatch):
    sizes = shown(site, "inspect", "one", "--json")["sizes"]
    redis, store = sizes["redis"], sizes["store"]
    (key,) = redis_server.client.keys(f"*:work:{sleeper.ref}")
    fields = redis_server.client.hgetall(key)  # With `commit`, if the worker was killed before it let go.
    chunks = [data for name, data in fields.items() if name not in (b"commit", b"manifest")]
    assert (redis["stored_bytes"], redis["unflushed_bytes"]) == (sum(map(len, chunks)), 0)
    assert 0 < redis["stored_bytes"] < redis["plain_bytes"]
    listed = site.client._backend.agent(sleeper.ref).read_summary().packs
    on_disk = sum(len(data) for path, data in site.stored_bytes().items() if path.parent.name == "packs")
    assert store["stored_bytes"] == on_disk - sum(pack.index_size for pack in listed)
    assert sum(part["stored_bytes"] for part in store["parts"].values()) == store["stored_bytes"]
    artifacts = store["parts"]["artifacts"]
    assert (artifacts["plain_bytes"] // 10_000, artifacts["stored_bytes"] // 10_000) == (50, 30)

    monkeypatch.delenv("HIBERNATE_REDIS_URL")
    assert shown(site, "inspect", "one", "--json")["sizes"] == {"redis": None, "store": store}
    assert re.search("Redis +not reached", shown(site, "inspect", "one"))


def test_the_short_form_reads_only_the_end_of_a_history(site, sleeper, monkeypatch):
    names, read = [], Packs.read
    monkeypatch.setattr(Packs, "read", lambda self, some: names.extend(some) or read(self, some))
    history = read_record(load_settings(), "one", newest=40)["stack"][0]["locals"]["history"]
    assert ([entry["n"] for entry in history], history.length) == (list(range(1460, 1500)), 1500)
    assert sum(name.endswith("segment.record") for name in names) == 1
    assert all(name.endswith(".record") for name in names)


def test_an_earlier_checkpoint_goes_by_number_or_milestone(site, sleeper, monkeypatch):
    listed = shown(site, "checkpoints", sleeper.ref, "--json")
    assert [(one["number"], one["milestones"]) for one in listed] == [
        (one.number, one.milestones) for one in sleeper.checkpoints()
    ]
    assert [one["latest"] for one in listed] == [False] * (len(listed) - 1) + [True]
    (opened,) = (one for one in listed if one["milestones"])
    record = shown(site, "inspect", "one", "--at", "opened", "--json")
    assert record == shown(site, "inspect", "one", "--at", str(opened["number"]), "--json")
    assert record["checkpoint"] == opened
    assert record["stack"][0]["locals"] == {"email": "<EMAIL_1>", "history": [], "total": 1}
    text = shown(site, "inspect", "one", "--at", "opened", "--reveal")
    assert "ada@x.org" in text and "hibernated now" in text and "an earlier one, opened" in text

    stored = site.client._backend.agent(sleeper.ref)
    current, summary = stored.read_head(), stored.read_summary()
    summary.checkpoints[listed.index(opened)].abandoned = True
    stored.write_head(stored.seal_head(summary, current.head), replacing=current.etag)
    assert re.search(r"abandoned +app\.py:\d+ +opened\n", shown(site, "checkpoints", "one"))


def test_a_pending_call_has_its_key(site, sleeper):
    sleeper.signal("go")
    site.crash()
    (key,) = site.ledger
    text = shown(site, "inspect", "one")
    assert re.search(f"refund  once, attempt 1, id \\w+, key {key}\n", text) and "cents = 1200" in text


def test_it_says_which_signals_it_cannot_show(site, sleeper):
    worker = site.worker()
    for number in range(12):
        sleeper.signal("note", number)
    eventually(lambda: read_record(load_settings(), "one")["inbox"]["unread"] == 12)
    stop(worker)
    sleeper.signal("late", "bob@x.org")
    text = shown(site, "inspect", "one")
    assert "note = 9" in text and "and 2 that the record does not show" in text
    assert "1 signal or order that no worker has looked at" in text and "need the vault key" in text
    revealed = shown(site, "inspect", "one", "--reveal")
    assert "signal late" in revealed and "bob@x.org" not in revealed


def test_stored_text_forges_no_line_escape_or_markup(site):
    site.write(APP)
    site.worker()
    case = site.client.start("hostile", HOSTILE, id=HOSTILE, tags={HOSTILE: HOSTILE})
    reaches(case, "hibernated")
    texts = [shown(site, "inspect", case.ref, "--reveal", "--by", HOSTILE[:-1])]
    case.signal(HOSTILE)
    reaches(case, "failed")
    last = str(case.checkpoints()[-1].number)
    for arguments in (["inspect"], ["inspect", "--full"], ["checkpoints"], ["diff", "1", last]):
        command = arguments[0], case.ref, *arguments[1:]
        texts += [shown(site, *command), on_a_terminal(*command)]
    texts += [shown(site, "erase", case.ref, "--dry-run"), site.cli("inspect", case.ref, "--at", "x").stderr]
    for text in texts:
        assert "[bold]b[/bold]" in text and ":smile:" in text
        assert text.replace("\n", "").isprintable()
        assert not re.search("^ {0,2}FORGED", text, re.MULTILINE)


def test_a_field_that_it_does_not_know_is_still_shown(site, sleeper, capsys):
    call = {"id": "c", "tool": "pay", "effect": "once", "key": "k", "attempt": 0, "arguments": {}, "odd": 7}
    show_record(read_record(load_settings(), "one") | {"novel": {"a": 1}, "pending_calls": [call]})
    text = capsys.readouterr().out
    assert 'novel = {"a": 1}' in text and "(odd) = 7" in text


def test_histories_within_entries_are_only_counted_in_the_short_form(site):
    @hibernate.agent
    async def main():
        history = hibernate.History()
        for _ in range(200):
            history.append({"so far": history})
        await hibernate.checkpoint()

    hibernate.run(main, id="x")
    assert '[199] = {"so far": "<History of 199 entries>"}' in shown(site, "inspect", "x")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["inspect", "one", "--at", "opend"], "no checkpoint 'opend'. These are kept: 1."),
        (["inspect", "one", "--at", "", "--reveal"], "no checkpoint ''"),
        (["diff", "one", "1", "99"], "no checkpoint '99'"),
        (["diff", "on\ne", "1", "2"], r"No agent has the id 'on\ne'"),
        (["checkpoints", "0" * 32], "No agent has the id"),
        (["export", "two", "file"], "No agent has the id 'two'"),
    ],
)
def test_a_mistyped_id_or_checkpoint_is_one_line(site, arguments, cause):
    site.client.start("case", "ada@x.org", id="one").signal("go")
    before, done = site.stored_bytes(), site.cli(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr
    assert site.stored_bytes() == before and not (site.folder / "file").exists()
