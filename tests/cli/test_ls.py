"""`ls`, `stats` and `Client.list`: from the index, from the store, and with only the store key."""

import contextlib
import json
import random
import shutil
import threading
import time

import pytest
from typer.testing import CliRunner

import hibernate
from hibernate.cli.app import app
from hibernate.client.listing import Filter, find_refs
from hibernate.scheduler.rebuild import rebuild_if_needed
from hibernate.storage.backend import open_backend, release_of
from hibernate.store.redis.cache import Release
from hibernate.store.redis.index import Card, Query
from hibernate.store.redis.leasing import Leasing
from hibernate.testing.harness.polling import eventually
from support.scanning import in_redis
from support.site import reaches, stop

APP = """
@hibernate.tool(timeout=0.05)
def slow():
    time.sleep(0.3)

@hibernate.tool(effect="read")
async def think():
    log("thinking")
    await asyncio.sleep(600)

@hibernate.agent
async def case(how):
    if how == "fail":
        raise ValueError("no stock for ana@example.com")
    if how == "stop":
        await slow()
    if how == "nap":
        await hibernate.sleep(0.3)
    if how in ("think", "nap"):
        await think()
    if how != "end":
        await hibernate.receive("go", timeout=3600)

@hibernate.agent
async def other():
    await hibernate.receive("go")
"""
STATES = {
    "end": "completed",
    "fail": "failed",
    "stop": "needs_attention",
    "wait": "hibernated",
    "pause": "paused",
    "cancel": "cancelled",
}


def run(*arguments):
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


def ls(*options):
    return json.loads(run("ls", "--json", *options).stdout)


def ids(*options):
    return [row["id"] for row in ls(*options)]


def stats():
    return json.loads(run("stats", "--json").stdout)


@pytest.fixture
def backend(site):
    with contextlib.closing(open_backend()) as backend:
        yield backend


def rebuild(backend):
    rebuild_if_needed(backend, threading.Event())


def populate(site):
    """An agent in each state in which one rests. Gives the worker."""
    site.write(APP)
    worker, cases = site.worker(), {}
    for how in STATES:
        cases[how] = site.client.start("case", how, id=how, tags={"team": "a", "how": how})
        time.sleep(0.002)
    reaches(site.client.start("other", id="ana@example.com", tags={"team": "b"}), "hibernated")
    cases["pause"].pause()
    cases["cancel"].cancel()
    for how, state in STATES.items():
        eventually(lambda: site.client._backend.cache.state(cases[how].ref) == state)  # noqa: B023
    eventually(lambda: stats()["source"] == "index")
    return worker


def check_filters(site):
    ana = site.client.get("ana@example.com").ref
    assert {row["id"]: row["state"] for row in ls()} == {**STATES, ana: "hibernated"}
    assert ids() == [ana, *reversed(STATES)]
    for how, state in STATES.items():
        assert (
            ids("--state", state, "--agent", "case") == ids("--tag", f"how={how}", "--tag", "team=a") == [how]
        )
        assert [one.id for one in site.client.list(state=state, tags={"team": "a"})] == [how]
    assert ids("--agent", "other") == ids("--tag", "team=b") == [ana]
    assert (ids("--reason", "unknown_outcome"), ids("--reason", "no stock")) == (["stop"], ["fail"])
    assert ids("--reason", "ana@") == ids("--agent", "cas") == ids("--tag", "team=c") == []
    assert ids("--older-than", "1h") == ids("--newer-than", "0s") == []
    assert ids("--newer-than", "99999w") == ids("--older-than", "0s") == ids()
    found = stats()
    assert found["states"] == {"ready": 0, "running": 0, **dict.fromkeys(STATES.values(), 1), "hibernated": 2}
    assert {name: sum(counts.values()) for name, counts in found["agents"].items()} == {"case": 6, "other": 1}
    return found["source"]


def test_filters_agree_from_the_index_the_store_and_a_rebuilt_index(any_site, redis_server):
    stop(populate(any_site))
    assert check_filters(any_site) == "index"
    redis_server.client.flushall()
    assert check_filters(any_site) == "store"
    any_site.worker()
    eventually(lambda: stats()["source"] == "index")
    assert check_filters(any_site) == "index"


def test_the_store_key_is_enough_and_redis_holds_nothing_personal(site, own_redis, monkeypatch):
    stop(populate(site))
    site.client.start("Ana Lima's", tags={"owner": "ana@example.com"})
    monkeypatch.delenv("HIBERNATE_VAULT_KEY")
    assert (
        ls("--agent", "other")[0]["redacted_id"] == "<EMAIL_1>"
        and len(ids("--tag", "owner=ana@example.com")) == 1
    )
    assert "ana@" not in run("ls").output + run("ls", "--json").output and stats()["total"] == 8
    assert ls("--agent", "other")[0]["ref"] in run("ls").output
    with pytest.raises(hibernate.MissingKey):
        run("ls", "--reveal")
    assert [word for word in (b"ana@", b"Lima", b"team", b"no stock") if word in in_redis(own_redis)] == []
    own_redis.kill()
    assert (len(ls()), stats()["total"], stats()["queues"]) == (8, 8, None)


def test_ids_and_tags_are_shown_only_by_an_audited_reveal(site):
    hidden = site.client.start("case", id="ana@example.com")
    time.sleep(0.002)
    shown = site.client.start("case", id="crm:88213457", tags={"customer_id": "88213457"})
    for options in ((), ("--json",)):
        output = run("ls", *options).output
        assert "ana@" not in output and "88213457" not in output and "crm:<USER_ID_1>" in output
    (row,) = ls("--reveal", "--by", "auditor", "--limit", "1")
    assert (row["id"], row["tags"]) == ("crm:88213457", {"customer_id": "88213457"})
    reveals = [[entry.by for entry in one.audit() if entry.event == "reveal"] for one in (hidden, shown)]
    assert reveals == [[], ["auditor"]]
    assert "customer_id=88213457" in run("ls", "--reveal").output


@pytest.mark.parametrize(
    ("id", "redacted"),
    [("crm:88213457", "crm:<NUMBER>"), ("cus_42", "<USER_ID_1>"), ("batch-12", None), (None, None)],
)
def test_a_ref_stands_in_for_an_id_that_may_be_a_persons(site, id, redacted):
    case = site.client.start("case", id=id)
    assert [(row["id"], row["redacted_id"]) for row in ls()] == [
        (case.ref if redacted else case.id, redacted)
    ]


def test_every_command_takes_what_ls_prints_for_a_personal_id(site):
    site.write(APP)
    case, worker = site.client.start("other", id="ana@example.com"), site.worker()
    eventually(lambda: site.client._backend.cache.state(case.ref) == "hibernated")  # Its lease is free.
    stop(worker)
    id = run("ls").output.splitlines()[1].split()[0]
    assert ids() == [id]
    for command in (
        *("status ID", "log ID", "inspect ID", "checkpoints ID", "verify ID", "ls --after ID", "fork ID"),
        *(
            "pause ID",
            "export ID file",
            "resume ID",
            "wake ID",
            "signal ID go",
            "cancel ID",
            "erase ID --yes",
        ),
    ):
        assert "ana@" not in run(*command.replace("ID", id).split()).output
    assert id not in ids()


def test_a_nightly_rules_tags_are_shown_only_by_an_audited_reveal(site):
    rule = site.client.add_nightly("22:00-06:00", tz="UTC", tags={"customer_id": "88213457", "team": "a"})
    assert "88213457" not in run("nightly", "list").output + run("nightly", "list", "--json").output
    assert "customer_id=88213457" in run("nightly", "list", "--reveal", "--by", "auditor").output
    shown = run("nightly", "list").output
    assert shown.startswith(rule.id) and "team=a" in shown and "revealed by auditor" in shown


def test_agents_under_way_have_the_state_that_status_gives(site, monkeypatch):
    site.write(APP)
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", "600")
    site.worker()
    cases = {how: site.client.start("case", how, id=how) for how in ("wait", "think", "nap")}
    cases |= {how: site.client.start("case", how, id=how, queue="idle") for how in ("new", "pause")}
    cases["pause"].pause()
    cases["unknown"] = site.client.start("nobody's", id="unknown")
    eventually(lambda: len(site.ledger) == 2 and stats()["source"] == "index")
    eventually(lambda: cases["unknown"].status().reason and cases["wait"].status().state == "hibernated")
    expected = {
        "hibernated": {"wait"},
        "paused": {"pause"},
        "ready": {"new", "unknown"},
        "running": {"think", "nap"},
    }

    def all_agree(state):
        by_status = {how for how, case in cases.items() if case.status().state == state}
        by_client = {one.id for one in site.client.list(state=state)}
        is_counted = stats()["states"][state] == len(expected[state])
        return is_counted and by_status == by_client == set(ids("--state", state)) == expected[state]

    assert all_agree("hibernated") and all_agree("paused")
    # The worker tries the unknown agent again now and then, and for that moment it is running.
    eventually(lambda: all(map(all_agree, expected)))
    eventually(lambda: ids("--reason", "No worker") == ["unknown"])
    monkeypatch.delenv("HIBERNATE_VAULT_KEY")
    eventually(lambda: set(ids("--state", "running")) == expected["running"])


@pytest.mark.parametrize("source", ["index", "store"])
def test_pages_hold_each_agent_once(site, backend, monkeypatch, source):
    monkeypatch.setattr("hibernate.store.redis.index._FIRST_WINDOW", 2)
    monkeypatch.setattr(type(backend.cache), "now_ms", lambda _: 10**12)  # All start at one moment.
    for number in range(11):
        site.client.start("case", id=str(number), tags={"odd": str(number % 2)})
    if source == "index":
        rebuild(backend)
    everything = ls("--limit", "0", "--tag", "odd=0")
    assert sorted(int(row["id"]) for row in everything) == [0, 2, 4, 6, 8, 10]
    for key in ("cursor", "id", "ref"):
        first = ls("--limit", "4", "--tag", "odd=0")
        assert first + ls("--limit", "4", "--tag", "odd=0", "--after", first[-1][key]) == everything
    assert f"--after {ls()[9]['cursor']}" in run("ls", "--limit", "10").stderr
    assert (run("ls", "--limit", "11").stderr, stats()["source"]) == ("", source)


def test_a_search_goes_on_in_the_store_if_redis_is_emptied_under_it(site, backend, monkeypatch):
    monkeypatch.setattr("hibernate.store.redis.index._FIRST_WINDOW", 2)
    refs = [site.client.start("case").ref for _ in range(9)]
    rebuild(backend)
    found = find_refs(backend, Filter(state="ready"))
    first = next(found)
    backend.redis.flushall()
    assert sorted([first, *found]) == sorted(refs)


@pytest.mark.parametrize("key", ["listed", "places", "counts", "due"])
def test_an_index_that_lost_one_key_is_built_again(site, backend, key):
    for _ in range(3):
        site.client.start("case")
    rebuild(backend)
    backend.redis.delete(backend.cache.scripts.prefix + key)
    assert len(ls()) == stats()["total"] == 3
    rebuild(backend)
    assert (len(ls()), stats()["states"]["ready"], stats()["source"]) == (3, 3, "index")


def test_any_tags_are_found_and_each_takes_little_memory(site, backend):
    chance = random.Random(6)
    tags = [{f"k{n}": chance.choice("ab") for n in range(chance.randrange(24))} for _ in range(30)]
    refs = [site.client.start("case", tags=some).ref for some in tags]
    rebuild(backend)
    for _ in range(40):
        wanted = {f"k{n}": chance.choice("ab") for n in chance.sample(range(24), chance.randrange(3))}
        matches = {ref for ref, some in zip(refs, tags, strict=True) if wanted.items() <= some.items()}
        assert set(find_refs(backend, Filter(tags=wanted))) == matches
    assert max(map(len, backend.redis.zrange(backend.cache.scripts.prefix + "listed", 0, -1))) < 90 + 18 * 23


def test_the_index_alone_rules_out_agents_with_many_tags(site, backend):
    filler = {f"k{n}": "x" for n in range(100)}
    refs = [site.client.start("case", tags=filler | {"z": str(n)}).ref for n in range(5)]
    rebuild(backend)
    for tags, found in [({"z": "3"}, refs[3:4]), *(({name: "y"}, []) for name in filler)]:
        entries = backend.cache.index.search(
            Query(tag_digests=backend.keys.tag_digests(tags)), backend.cache.identity()
        )
        assert [entry.ref for entry in entries] == found


def test_a_search_goes_on_after_a_window_that_long_entries_cut_short(site, backend):
    rebuild(backend)
    filler = [f"{n:016x}" for n in range(500)]
    for n in range(700):
        card = Card(n, "name", b"", [*filler, f"f{n % 7}".ljust(16, "0")])
        backend.cache.track(f"{n:032x}", Release("completed"), queue="q", inbox=0, enqueue=False, card=card)
    found = backend.cache.index.search(Query(tag_digests=["f3".ljust(16, "0")]), backend.cache.identity())
    assert [entry.started_at_ms for entry in found] == list(range(3, 700, 7))[::-1]


def test_ended_agents_outlast_their_control_and_can_be_revived_or_erased(site, backend, monkeypatch):
    site.write(APP)
    monkeypatch.setenv("HIBERNATE_CACHE_SECONDS", "0")
    worker, case = site.worker(), site.client.start("case", "fail", id="x")
    eventually(lambda: backend.cache.state(case.ref) is None and stats()["source"] == "index")
    stop(worker)
    assert list(find_refs(backend, Filter(state="failed"))) == [case.ref]
    grant = Leasing(backend.cache.scripts, "operator", 60_000).borrow(case.ref, queue="hibernate", inbox=0)
    stored = backend.agent(case.ref)
    current, summary = stored.read_head(), stored.read_summary()
    summary.state = current.manifest.state = "ready"
    stored.write_head(stored.seal_head(summary, current.head), replacing=current.etag)
    backend.cache.release(grant, release_of(current.manifest))
    assert (ids("--state", "ready"), list(find_refs(backend, Filter(state="failed")))) == (["x"], [])
    case.erase()
    assert (ls(), stats()["total"], stats()["agents"]) == ([], 0, {})


def test_stats_shows_queues_late_timers_and_workers(site):
    site.write("""
        @hibernate.agent
        async def nap(seconds):
            await hibernate.receive("go")
            await hibernate.sleep(seconds)
    """)
    worker = site.worker("--concurrency", "7")
    naps = [site.client.start("nap", seconds) for seconds in (3, 3600)]
    for nap in naps:
        nap.signal("go")
    eventually(lambda: stats()["timers"]["waiting"] == 2)
    (process,) = stats()["workers"]
    assert (process["pid"], process["queues"], process["concurrency"]) == (worker.pid, ["hibernate"], 7)
    stop(worker)
    site.client.start("nap", 1, queue="other")
    eventually(lambda: stats()["timers"]["overdue"] == 1 and not stats()["workers"])
    site.client._backend.cache.enqueue_due(limit=10)  # With a job on offer, it is still late.
    found = stats()
    assert found["timers"]["overdue"] == 1 and found["redis"]["used_bytes"] > 0
    assert {name: (queue["depth"], queue["workers"]) for name, queue in found["queues"].items()} == {
        "hibernate": (1, 0),
        "other": (1, 0),
    }
    assert found["queues"]["other"]["longest_wait_seconds"] > 0 and "2 set, 1 overdue" in run("stats").output


def test_stored_text_stays_text(site):
    nasty = "\x1b[2J[bold]a\nforged\r\u202e\ud800"
    site.client.start(nasty, id=nasty)
    assert [(row["id"], row["agent"]) for row in ls("--agent", nasty, "--reveal")] == [(nasty, nasty)]
    shown = run("ls", "--reveal").output
    assert len(shown.splitlines()) == 2 and shown.count(r"\x1b[2J[bold]a\nforged\r\u202e\ud800") == 2
    assert "\x1b" not in run("stats").output and "\nforged" not in run("stats").output


def test_a_new_folder_has_no_agents_and_stays_empty(bare_site):
    assert (ls(), stats()["total"], list(bare_site.folder.iterdir())) == ([], 0, [])


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ("--state asleep", "hibernated"),
        ("--tag a", "KEY=VALUE"),
        ("--older-than 3", "7d"),
        ("--after x", "'x'"),
    ],
)
def test_a_bad_filter_is_one_line(site, options, word):
    site.client.start("case")
    done = site.cli("ls", *options.split())
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1) and word in done.stderr


def test_a_scan_reports_what_no_wake_has_met(site, backend):
    stop(populate(site))
    gone, damaged = site.client.get("wait").ref, site.client.get("end").ref
    (site.folder / "store/agents" / damaged / "head").write_bytes(b"")
    assert ids("--state", "needs_attention") == ["stop"]
    assert ids("--state", "needs_attention", "--scan") == ["stop", None]
    shutil.rmtree(site.folder / "store/agents" / gone)
    rows = {row["ref"]: (row["agent"], row["state"]) for row in ls()}
    assert rows[gone] == rows[damaged] == ("case", "needs_attention")
    assert [one.id for one in site.client.list(state="needs_attention")] == [gone, "stop", damaged]
    assert [row["ref"] for row in ls("--reason", "corrupt", "--tag", "how=wait")] == [gone]
