"""`erase --subject` finds the person wherever they are, and takes nobody else's data."""

import collections
import json
import secrets
import uuid

import pytest
from typer.testing import CliRunner

import hibernate
from hibernate.cli.app import app
from hibernate.control.erasure import search as subject_search
from hibernate.errors import StoreUnavailable
from hibernate.storage.records.email_index import has_every_email
from hibernate.store.objects.folder import FolderStore
from hibernate.testing.harness.polling import eventually
from support import golden, scanning

EMAIL = "ines.okafor@example.com"
IN_STATE = [
    *("local", "key", "object", "client", "closure", "iterator", "bytes", "deep", "long", "long bytes"),
    *("artifact", "json artifact", "large artifact", "old entry", "large entry", "new entry", "earlier"),
    *("event", "streamed", "journal", "progress", "undo", "exception", "milestone", "result", "failure"),
    *("task's result", "generator", "parked"),
]
APP = r"""
    import dataclasses, json, threading
    from langgraph.graph import START, MessagesState, StateGraph
    from hibernate.contrib.langgraph import HibernateSaver, run_graph

    def planted(who):
        return pathlib.Path(who).read_text()

    @dataclasses.dataclass(slots=True)
    class Box:
        thing: object

    class MailClient:
        def __init__(self, thing):
            self.thing = thing

    @hibernate.tool(effect="read")
    def fetch(who):
        return planted(who)

    @hibernate.tool
    def book(who):
        return planted(who)

    @book.compensate
    def cancel_booking(booking, who):
        pass

    def make(place, text):
        match place:
            case "local": return f"About {text}."
            case "key": return {text: 1}
            case "object": return Box({frozenset([text])})
            case "client": return MailClient(text)
            case "closure": return lambda: text
            case "iterator": return iter(["x", text])
            case "bytes": return f"to={text}".encode()
            case "deep": return json.loads("[" * 80 + json.dumps(text) + "]" * 80)
            case "long": return MailClient(" " * 16380 + text + " ")
            case "long bytes": return (" " * 16380 + text + " ").encode()
            case "artifact": return hibernate.Artifact(f"Contract for {text}")
            case "json artifact": return hibernate.Artifact(json.dumps({"body": f"Hi,\n{text}"}).encode())
            case "large artifact": return hibernate.Artifact(" " * (2**21 - 4) + text + " " * 99)
            case "old entry": return hibernate.History([f"It is {text}", *range(2000)])
            case "large entry": return hibernate.History([MailClient(text + " " * 9000)])
            case "new entry": return hibernate.History([MailClient(text)])
            case "event": hibernate.emit("said", {"about": text})
            case "streamed": [hibernate.emit("token", text[at : at + 3]) for at in range(0, len(text), 3)]

    def keep(who):
        value = planted(who)
        yield
        yield value

    async def keep_waiting(who):
        values = iter([who and planted(who)])
        await hibernate.receive("go")
        return next(values)

    async def drop(who):
        await fetch(who)

    @hibernate.agent
    async def holder(place, who):
        held = make(place, planted(who))
        if place == "earlier":
            held = MailClient(planted(who))
            await hibernate.checkpoint("before")
            held = None
        elif place == "journal":
            with threading.Lock():
                await asyncio.gather(drop(who), hibernate.receive("go"))
        elif place == "task's result":
            await asyncio.gather(fetch(who), hibernate.receive("go"))
        elif place == "generator":
            next(held := keep(who))
        elif place == "parked":
            await asyncio.gather(*(keep_waiting(who * (number == 150)) for number in range(200)))
        elif place == "progress":
            await asyncio.gather(stall(who), hibernate.receive("go"))
        elif place == "undo":
            await book(who)
        elif place == "exception":
            try:
                raise ValueError(planted(who))
            except ValueError:
                await hibernate.receive("go")
                raise
        elif place == "milestone":
            await hibernate.checkpoint(f"told {planted(who)}")
        elif place == "result":
            return planted(who).encode()
        elif place == "failure":
            raise ValueError(planted(who))
        await hibernate.receive("go")
        return held

    @hibernate.tool(effect="read", timeout=600)
    async def stall(who):
        hibernate.current_call().save_progress(planted(who))
        log(f"stalled {who}")
        await asyncio.sleep(600)

    @hibernate.tool(effect="read", timeout=600)
    async def think(who):
        log(f"thinking {who}")
        while not os.path.exists("erased"):
            await asyncio.sleep(0.05)

    @hibernate.tool
    def send(who, value):
        log(f"sent {who}")

    @hibernate.agent
    async def running(who):
        value = await fetch(who)
        await think(who)
        await send(who, value)

    graph = StateGraph(MessagesState).add_node("answer", lambda state: {"messages": [("ai", "Noted")]})
    graph = graph.add_edge(START, "answer").compile(checkpointer=HibernateSaver())

    @hibernate.agent
    async def chat(about, says, thread=None):
        config = {"configurable": {"thread_id": thread}} if thread else None
        await run_graph(graph, {"messages": [planted(says)]}, config)

    @hibernate.agent
    async def scribe(who):
        await hibernate.Notes("team").put(who, f"About {planted(who)}")

    @hibernate.agent
    async def case(value):
        await hibernate.receive("go")
        return value

    @hibernate.agent
    async def family(email):
        await hibernate.spawn(parent, id="child")
        await hibernate.spawn(case, "a newsletter", id="detached", detached=True)
        await hibernate.spawn(holder, "local", "others", id="payroll")
        await hibernate.receive("go")

    @hibernate.agent
    async def parent():
        await hibernate.spawn(case, "owes rent", id="grandchild")
        await hibernate.receive("go")
"""


def erase(*arguments, code=0):
    """In this process, since starting one takes longer than an erasure."""
    done = CliRunner().invoke(app, ["erase", "--json", "--yes", *arguments], catch_exceptions=False)
    assert done.exit_code == code, json.loads(done.stdout) | {"agents": "..."}
    assert ("is not complete" in done.stderr) == bool(code)
    return json.loads(done.stdout)


def refs(listed):
    return {one["ref"] for one in listed}


def objects_of(cases):
    objects = scanning.stored_objects()
    return {name: data for name, data in objects.items() if any(case.ref in name for case in cases)}


def at_rest(site, case):
    stored = site.client._backend.agent(case.ref)
    eventually(lambda: stored.read_summary().state in ("hibernated", "completed", "failed"))
    eventually(lambda: site.client._backend.cache.state(case.ref) not in ("ready", "running"))


def plant(site, who, value):
    """Return an agent for each place, which has the value only there."""
    (site.folder / who).write_text(value)
    start = site.client.start
    cases = {place: start("holder", place, who) for place in IN_STATE}
    cases["argument"] = start("case", value)
    cases["id"] = start("case", None, id=f"crm:{value}")
    cases["tag"] = start("case", None, tags={"for": value})
    cases["signal"], cases["signal's name"] = start("case", None), start("case", None)
    cases["signal"].signal("unread", hibernate.Artifact(value.encode()))
    cases["signal's name"].signal(value)
    cases["order"] = start("case", None)
    cases["thread"], cases["note"] = start("chat", None, who), start("scribe", who)
    cases["unflushed"] = start("running", who)
    eventually(lambda: {f"thinking {who}", f"stalled {who}"} <= set(site.ledger))
    for place in cases.keys() - {"unflushed", "progress"}:
        at_rest(site, cases[place])
    cases["order"].pause(by=value)
    eventually(lambda: site.client._backend.cache.state(cases["order"].ref) == "paused")
    return cases


@pytest.mark.parametrize(("form", "is_scanned"), [("kit.{}@example.com", False), ("zq{}7", True)])
def test_a_planted_value_is_erased_everywhere_and_a_bystander_is_unchanged(
    site, form, is_scanned, redis_server, monkeypatch
):
    pytest.importorskip("langgraph")
    monkeypatch.setenv("HIBERNATE_FLUSH_SECONDS", "600")
    monkeypatch.setenv("HIBERNATE_LEASE_SECONDS", "30")
    site.write(APP)
    site.worker()
    seed = f"x{secrets.token_hex(5)}"
    value, similar = form.format(seed), form.format(f"{seed}0")
    theirs, others = plant(site, "subject", value), plant(site, "bystander", similar)
    before, note = objects_of(others.values()), hibernate.run(read_note, "bystander")

    found = erase("--subject", value)
    assert [place for place, case in theirs.items() if case.ref not in refs(found["agents"])] == []
    assert (len(found["agents"]), found["complete"]) == (len(theirs) + 1, True), "with the thread"
    assert bool(found["searched"]["scanned"]) == is_scanned

    after = objects_of(others.values())
    changed = " ".join(name for name in before | after if before.get(name) != after.get(name))
    assert [place for place, case in others.items() if case.ref in changed] == []
    assert hibernate.run(read_note, "bystander") == note
    assert scanning.matches([value, similar], scanning.all_that_opens(site, redis_server)) == [similar]
    (site.folder / "erased").touch()
    others["unflushed"].result(timeout=60)
    assert [line for line in site.ledger if line.startswith("sent")] == ["sent bystander"]
    assert erase("--subject", value, "--scan")["agents"] == []


@hibernate.agent
async def read_note(key):
    note = await hibernate.Notes("team").get(key)
    return note.version, note.saved_at, len(note.value)


@pytest.mark.parametrize(
    ("typed", "held", "id", "reason"),
    [
        ("202-555-0143", {"phone": "+1 202 555 0143"}, None, "country code"),
        ("+44 7700 900123", ["07700 900123"], None, "country code"),
        ("cus_ab12cd", {"customer_id": "CUS_AB12CD"}, None, "letter case"),
        ("88213457", None, "crm:88213457", "bare number"),
        ("88213457", 88213457, None, "bare number"),
        ("Orla Testwood", {"first_name": "Orla", "last_name": "Testwood"}, None, "name"),
        (EMAIL, None, f"refund-{EMAIL}", "part of its id"),
        (EMAIL, b"%PDF\x00\xff " + EMAIL.encode(), None, "binary"),
    ],
)
def test_a_possible_match_is_erased_only_once_its_ref_is_confirmed(site, typed, held, id, reason):
    case, twin = (site.client.start("case", held, id=id and f"{id}{end}") for end in ("", ":2"))
    before = objects_of([case, twin])
    found = erase("--subject", typed, code=1)
    assert (refs(found["possible"]), found["agents"]) == ({case.ref, twin.ref}, [])
    assert reason in found["possible"][0]["reason"] and objects_of([case, twin]) == before

    found = erase("--subject", typed, "--confirm", case.ref, code=1)
    assert (refs(found["agents"]), refs(found["possible"])) == ({case.ref}, {twin.ref})
    assert refs(erase("--subject", typed, "--confirm", case.ref, "--confirm", twin.ref)["agents"]) == {
        twin.ref
    }


MEMBER = uuid.UUID("7d444840-9dc0-41d1-b245-5ffdce74fad2")
OTHER = uuid.UUID("16fd2706-8baf-433b-82eb-8c7fada847da")


@pytest.mark.parametrize(
    ("typed", "theirs", "crowd"),
    [
        (EMAIL, [EMAIL, {"customer_id": "c1"}], hibernate.Artifact(f"{EMAIL},1\nbob@example.com,2")),
        ("+1 202 555 0143", "+12025550143 or b@example.com", [{"phone": f"+1202555014{n}"} for n in (3, 4)]),
        ("cus_77x91", ["cus_77x91", "ord_55a12"], ["cus_77x91", "cus_9"]),
        (str(MEMBER), MEMBER, [str(MEMBER), str(uuid.UUID(int=2**100))]),
        (str(MEMBER), {"for": {"x": MEMBER}, "about": {"x": OTHER}}, [(MEMBER, 5), (OTHER, 5)]),
        (str(MEMBER), f"{MEMBER},1\n2,{OTHER}", hibernate.Artifact(f"{MEMBER},5\n{OTHER},5\n")),
        ("zq_kvv", [{"x": "zq_kvv", "y": "to_do"}], json.dumps([{"x": "zq_kvv"}, {"x": "bob_ng"}])),
        (
            "88213457",
            hibernate.Artifact({"customer_id": 88213457, "order": 55512345}),
            hibernate.Artifact(json.dumps([{"employee_id": 88213457}, {"employee_id": 12}])),
        ),
    ],
)
def test_an_agent_with_other_people_is_shared_unless_it_is_theirs_by_id_or_tag(site, typed, theirs, crowd):
    start = site.client.start
    own = [
        start("case", theirs),
        start("case", crowd, id=typed),
        start("case", crowd, tags={"user_id": typed}),
    ]
    shared = start("case", crowd)
    before = objects_of([shared])
    found = erase("--subject", typed, code=1)
    assert (refs(found["agents"]), refs(found["shared"])) == ({case.ref for case in own}, {shared.ref})
    assert objects_of([shared]) == before
    assert refs(erase("--subject", typed, "--shared", shared.ref)["agents"]) == {shared.ref}


def test_variables_of_one_name_in_two_frames_are_no_table_of_people(site):
    site.write("""
        @hibernate.resumable
        async def wait_with(value):
            await hibernate.receive("go")
            return value

        @hibernate.agent
        async def two_frames(value, order):
            await wait_with(order)
            return value
    """)
    site.worker()
    at_rest(site, case := site.client.start("two_frames", str(MEMBER), str(OTHER)))
    assert refs(erase("--subject", str(MEMBER))["agents"]) == {case.ref}


def test_a_nightly_rule_for_their_tag_goes(site):
    tags = [{"customer_id": "4711"}, {"order": "4711"}, {"customer_id": "4712"}]
    theirs, possible, other = (site.client.add_nightly("22:00-06:00", tz="UTC", tags=one) for one in tags)
    found = erase("--subject", "4711", code=1)
    assert [[one["id"] for one in found[part]] for part in ("rules", "possible")] == [
        [theirs.id],
        [possible.id],
    ]
    erase("--subject", "4711", "--confirm", found["possible"][0]["ref"])
    assert site.client.list_nightly() == [other]


def test_an_allowed_email_is_nobody_else(site, monkeypatch):
    site.write("from hibernate.redact import Rules\nrules = Rules(allow=['help@shop.com'])", "allowing")
    monkeypatch.syspath_prepend(site.folder)
    monkeypatch.setenv("HIBERNATE_REDACT_RULES", "allowing:rules")
    case = site.client.start("case", {"from": EMAIL, "to": "Help@shop.com"})
    assert refs(erase("--subject", EMAIL)["agents"]) == {case.ref}


def test_children_and_threads_go_but_detached_and_shared_ones_are_listed(site):
    pytest.importorskip("langgraph")
    site.write(APP)
    (site.folder / "others").write_text("a@example.com and b@example.com")
    (site.folder / "story").write_text("I live at 12 Example Road")
    site.worker()
    client = site.client
    family, chats = client.start("family", EMAIL), [client.start("chat", EMAIL, "story", "any id")]
    for about in (None, EMAIL):
        chats.append(client.start("chat", about, "story", "room"))
        chats[-1].result(timeout=60)
    for case in (family, chats[0]):
        at_rest(site, case)
    at_rest(site, client.get("child"))
    child, grandchild, detached, payroll = map(client.get, ("child", "grandchild", "detached", "payroll"))
    at_rest(site, payroll)

    found = erase("--subject", EMAIL, code=1)
    theirs = {case.ref for case in (family, child, grandchild, chats[0], chats[2])}
    assert [one["id"] for one in found["agents"] if one["ref"] not in theirs] == ["any id"]
    assert theirs < refs(found["agents"]) and refs(found["left"]) == {detached.ref}
    assert {one["id"] for one in found["shared"]} == {"payroll", "room"}

    again = erase("--subject", EMAIL, "--shared", payroll.ref, code=1)
    assert ([one["id"] for one in again["shared"]], refs(again["agents"])) == (["room"], {payroll.ref})
    assert erase("--subject", EMAIL, "--shared", again["shared"][0]["ref"])["complete"]
    assert {handle.id for handle in client.list()} == {"detached", chats[1].id}


def test_an_erasure_by_a_scan_that_is_cut_off_anywhere_is_finished_by_the_next(site, monkeypatch):
    allowed = None

    def failing(method):
        def call(*arguments, **options):
            nonlocal allowed
            if allowed is not None and (allowed := allowed - 1) < 0:
                raise StoreUnavailable("cut off")
            return method(*arguments, **options)

        return call

    for name in ("put", "delete"):
        monkeypatch.setattr(FolderStore, name, failing(getattr(FolderStore, name)))
    for writes in range(100):
        cases = [site.client.start("case", f"cus_{writes}x") for _ in range(2)]
        allowed = writes
        try:
            erase("--subject", f"cus_{writes}x")
            break
        except StoreUnavailable:
            allowed = None
        erase("--subject", f"cus_{writes}x")
        left = {name.split("/")[2] for name in objects_of(cases)}
        assert left - {"subjects"} == {"head", "audit"}, writes  # A list of hashes is the last to go.
    assert 10 < writes < 99


def test_by_default_nothing_is_readable_and_kept_records_can_be_removed(site, redis_server):
    story = "my hiv test came back positive"
    cases = [
        site.client.start("case", {"email": f"p{n}@example.com", "said": f"{story} {n}"}) for n in range(3)
    ]
    erase("--subject", "p0@example.com", "--by", "dpo")
    erase("--subject", "p1@example.com", "--keep-record")
    stories = [f"{story} {n}" for n in range(3)]
    assert scanning.matches(stories, scanning.all_that_opens(site, redis_server)) == stories[1:]
    assert b'"by":"dpo"' in scanning.all_that_opens(site, redis_server)
    assert (
        refs(erase("--records", "--dry-run")["agents"])
        == refs(erase("--records")["agents"])
        == {cases[1].ref}
    )
    assert scanning.matches(stories, scanning.all_that_opens(site, redis_server)) == stories[2:]
    assert erase("--records")["agents"] == []


def test_a_scan_finds_what_detection_missed_in_a_kept_record(site):
    case = site.client.start("case", ["about zq81kvv3"])
    case.erase(keep_record=True)
    assert refs(erase("--subject", "zq81kvv3")["agents"]) == {case.ref}
    assert b"zq81kvv3" not in scanning.under_store_key(site)


def test_a_scan_that_meets_damage_does_not_say_that_nothing_was_found(site):
    case = site.client.start("case", "zq81kvv3")
    site.damage_chunks(case)
    done = site.cli("erase", "--subject", "zq81kvv3", "--yes")
    assert (done.returncode, "Nothing found" in done.stdout) == (1, False)
    assert f"{case.ref}" in done.stdout and "damaged" in done.stdout
    case.erase()
    done = site.cli("erase", "--subject", "zq81kvv3", "--yes")
    assert done.returncode == 0 and "Searched all the state of 1 agent" in done.stdout
    assert "Nothing found" in done.stdout


def test_a_search_runs_nothing_that_a_pickle_names(site):
    hostile = b"\x80\x05cos\nmkdir\n(S'ran'\ntRS'cus_77x91'\n\x86."
    case = site.client.start("case", hostile)
    assert refs(erase("--subject", "cus_77x91")["agents"]) == {case.ref}
    assert not (site.folder / "ran").exists()


def test_a_fork_is_found_by_what_its_source_kept_in_an_artifact(site):
    source = site.client.start("case", hibernate.Artifact(EMAIL))
    assert refs(erase("--subject", EMAIL, "--dry-run")["agents"]) == {source.ref}
    fork = source.fork()
    assert refs(erase("--subject", EMAIL)["agents"]) == {source.ref, fork.ref}


def test_the_requests_of_a_search_by_the_index_do_not_grow_with_the_fleet(site, monkeypatch):
    requests, counts = collections.Counter(), []

    def counting(name, method):
        return lambda *arguments, **options: requests.update([name]) or method(*arguments, **options)

    for name in ("get_range", "children"):
        monkeypatch.setattr(FolderStore, name, counting(name, getattr(FolderStore, name)))
    site.client.start("case", EMAIL)
    for more in (1, 30):
        for number in range(more):
            site.client.start("case", f"p{number}@example.com")
        requests.clear()
        assert len(erase("--subject", EMAIL, "--dry-run")["agents"]) == 1
        counts.append(dict(requests))
    assert counts[0] == counts[1]


def test_a_store_of_format_1_is_scanned_until_it_has_been_indexed_again(site, monkeypatch):
    golden.install(site, monkeypatch, golden.GOLDEN / "format-1", golden.GOLDEN / "app.py")
    backend = site.client._backend
    with monkeypatch.context() as as_format_1:
        as_format_1.setattr("hibernate.storage.records.record.Recorder.find_emails", lambda *_: [])
        cases = [site.client.start("case", hibernate.Artifact(f"p{n}@example.com")) for n in range(3)]

    monkeypatch.setattr(subject_search, "_QUIET_MS", 10**15)  # The older version may still be running.
    found = erase("--subject", "p0@example.com")
    assert (refs(found["agents"]), found["unsearched"]) == ({cases[0].ref}, [])
    monkeypatch.setattr(subject_search, "_QUIET_MS", -(10**15))
    assert erase("--subject", "p1@example.com", "--dry-run")["searched"]["scanned"]
    assert not has_every_email(backend.store, backend.keys)
    assert erase("--subject", "p1@example.com")["searched"]["scanned"]
    found = erase("--subject", "p2@example.com")
    assert (refs(found["agents"]), found["searched"]["scanned"]) == ({cases[2].ref}, None)
