"""Revealing, and the user's own rules, through real workers and the command line."""

import json
import re
from pathlib import Path

import pytest

from hibernate.redact.redactor import Redactor
from hibernate.testing.harness.polling import eventually
from support import scanning
from support.site import reaches

APP = """
    @hibernate.agent
    async def case(notes):
        await hibernate.receive("go")
        return notes
"""
RULES = """
    from hibernate.redact import Rules

    def picky(text):
        if "poison" in text:
            raise ValueError(text)
        return []

    rules = Rules(fields=["locker"], patterns={"BADGE": r"B-\\d{4}"}, allow=["help@x.org"], detectors=[picky])
"""
START = "import hibernate, json, sys; hibernate.Client().start('case', json.loads(sys.argv[1]), id='one')"


def inspect(site, *options):
    done = site.cli("inspect", "one", "--json", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def notes_in(record):
    return record["stack"][0]["locals"]["notes"]


def test_revealing_needs_the_vault_key_and_is_audited(site, monkeypatch):
    site.write(APP)
    site.worker()
    notes = ["ada@x.org", "who is <EMAIL_1>?"]
    case = site.client.start("case", notes, id="one")
    reaches(case, "hibernated")
    assert notes_in(inspect(site)) == ["<EMAIL_1>", "who is <~EMAIL_1>?"]
    assert notes_in(inspect(site, "--reveal", "--by", "support-desk")) == notes
    assert "ada@x.org" in site.cli("inspect", case.ref, "--reveal").stdout

    monkeypatch.delenv("HIBERNATE_VAULT_KEY")
    refused = site.cli("inspect", "one", "--reveal")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert refused.stderr.startswith("MissingKey: HIBERNATE_VAULT_KEY")
    audit = inspect(site)["audit"]
    assert [entry["action"] for entry in audit] == ["reveal", "reveal"]
    assert audit[0]["by"] == "support-desk"
    assert "reveal by support-desk" in site.cli("inspect", "one").stdout


def test_nothing_is_revealed_if_the_audit_cannot_be_written(site):
    case = site.client.start("case", "ada@x.org", id="one")
    (site.folder / "store" / "agents" / case.ref / "audit").write_text("in the way")
    refused = site.cli("inspect", "one", "--reveal")
    assert (refused.returncode, refused.stdout) == (1, "")


def test_a_workers_note_is_not_revealed_with_the_agents_vault(site):
    site.write(APP)
    site.worker()
    case = site.client.start("agent of bob@x.org", "ada@x.org", id="one")
    eventually(lambda: case.status().reason)
    assert "'agent of <EMAIL>'" in inspect(site, "--reveal")["reason"]


def test_the_users_rules_apply_and_a_failing_detector_loses_nothing(site, monkeypatch):
    site.write(APP)
    site.write(RULES, "privacy")
    client = site.client
    monkeypatch.setenv("HIBERNATE_REDACT_RULES", "privacy:rules")
    notes = {"locker": 77, "text": "B-1234 wrote to help@x.org", "odd": "poison for tuesday"}
    assert site.python("-c", START, json.dumps(notes)).returncode == 0
    site.worker()
    monkeypatch.delenv("HIBERNATE_REDACT_RULES")
    reaches(client.get("one"), "hibernated")

    failure, record = "the detector `picky` raised ValueError", inspect(site)
    assert notes_in(record) == {
        "locker": "<PERSONAL_1>",
        "text": "<BADGE_1> wrote to help@x.org",
        "odd": f"<withheld: {failure}>",
    }
    assert record["withheld"] == [failure]
    assert f"values are withheld: {failure}" in site.cli("inspect", "one").stdout
    assert failure in site.output
    assert scanning.matches(["tuesday"], scanning.under_store_key(site) + site.output.encode()) == []
    client.get("one").signal("go")
    assert client.get("one").result(timeout=60) == notes


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("RULES", "bad:rules", "The pattern for BADGE cannot be used"),
        ("RULES", "absent:rules", "cannot be imported"),
        ("RULES", "app:case", "must name a hibernate.redact.Rules"),
        ("RULES", "app.py", "must be module:name"),
        ("DROP", "CVV,CARDS", "'CARDS', which is not a kind"),
    ],
)
def test_a_bad_setting_is_refused_at_start_up(site, monkeypatch, name, value, cause):
    site.write(APP)
    site.write("rules = hibernate.redact.Rules(patterns={'BADGE': '(B-'})", "bad")
    monkeypatch.setenv(f"HIBERNATE_REDACT_{name}", value)
    refused = site.cli("worker", "app")
    assert refused.returncode == 1
    assert cause in refused.stderr and len(refused.stderr.splitlines()) == 1
    assert cause in site.python("-c", START, "1").stderr
    assert not (site.folder / "store").exists()


def test_a_bare_argument_is_not_recorded_until_its_parameter_is_known(site):
    site.client.start("case", "asthma", 737, "ada@x.org", {"ward": "B"}, id="one")
    assert list(inspect(site)["arguments"].values()) == ["<str>", "<int>", "<EMAIL_1>", {"ward": "B"}]


def test_the_manuals_examples_work():
    page = (Path(__file__).parents[2] / "docs/how-to/add-redaction-rules.md").read_text()
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        if "Presidio" not in example:  # tests/manual runs that one.
            exec(example, names)
    value = [names["Visit"]("B", "gout"), {"visitorBadge": 7}, "Rex has locker 12, says help@example.com"]
    assert Redactor(rules=names["rules"]).record(value) == [
        {"__type__": "Visit", "ward": "B", "diagnosis": "<HEALTH_1>"},
        {"visitorBadge": "<BADGE_1>"},
        "<PET_1> has locker <LOCKER_1>, says help@example.com",
    ]
