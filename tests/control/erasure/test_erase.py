import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import hibernate
from hibernate.control.erasure.erase import begin_removal
from hibernate.errors import StoreUnavailable
from hibernate.storage.packs import Packs
from hibernate.storage.purge import purge_remains
from hibernate.storage.records.subject_index import find_holders
from hibernate.storage.stored_inbox import StoredInbox
from hibernate.testing.harness.polling import eventually
from support import scanning
from support.site import reaches, stop

pytestmark = pytest.mark.quick

EMAIL = "ines.okafor@example.com"
APP = """
    @hibernate.agent
    async def case(data):
        history = hibernate.History([data, *range(100)])
        await hibernate.checkpoint("ready")
        await hibernate.receive("go")
        return "done"

    @hibernate.agent
    async def family(customer_id):
        await hibernate.spawn(case, ["about", customer_id], id="holder")
        await hibernate.spawn(case, "no one", id="bystander")
        await hibernate.receive("go")

    @hibernate.agent
    async def waiter():
        try:
            return await (await hibernate.spawn(case, "x", id="child")).result()
        except hibernate.AgentNotFound:
            return "it is gone"

    @hibernate.agent
    async def supervisor(email):
        while True:
            try:
                await (await hibernate.spawn(case, email)).result()
            except hibernate.AgentNotFound:
                log("again")

    @hibernate.agent
    async def teller(customer_id):
        child = await hibernate.spawn(listener, id="child")
        await child.signal("note", customer_id)
        await hibernate.checkpoint("mailed mia@example.com")
        await asyncio.sleep(60)

    @hibernate.agent
    async def listener():
        note, padding = await hibernate.receive("note"), [f"row {n}" for n in range(2000)]
        await hibernate.sleep(0.1)
        order = {"customer_id": await hibernate.receive("id")}
        await hibernate.receive("go")

    @hibernate.tool
    def refund(email):
        log("refunded")

    @hibernate.agent
    async def freezer(email):
        await hibernate.checkpoint("before")
        die_once(how=signal.SIGSTOP)
        await refund(email)
"""


def sleeper(site, data=EMAIL, id="one"):
    case = site.client.start("case", data, id=id)
    reaches(case, "hibernated")
    return case


def working(site):
    site.write(APP)
    return site.worker()


def erase(site, *arguments):
    done = site.cli("erase", "--json", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refs(listed):
    return {one["ref"] for one in listed}


def left_of(case):
    """The sorts of object that mention it, but for its parent's list."""
    names = [
        name for name in scanning.stored_objects() if case.ref in name and f"children/{case.ref}" not in name
    ]
    return sorted({name.removeprefix(f"agents/{case.ref}/").split("/")[0] for name in names})


def holders(site, value):
    backend = site.client._backend
    return find_holders(backend.store, backend.keys, value)


def test_erasing_can_leave_the_record_alone_and_a_saved_copy_cannot_be_opened(either_site, redis_server):
    site = either_site
    working(site)
    case, other = sleeper(site), sleeper(site, "bob@example.com", "other")
    case.signal("note", "x" * 5000, dedupe_key="key")
    backend, before = site.client._backend, json.loads(site.cli("inspect", "one", "--json").stdout)
    head = backend.agent(case.ref).read_head().head
    saved = {name: data for name, data in scanning.stored_objects().items() if f"{case.ref}/packs" in name}

    assert refs(erase(site, "one", "--yes", "--by", "dpo", "--keep-record")["agents"]) == {case.ref}
    assert left_of(case) == ["audit", "head", "packs"]
    assert not redis_server.client.keys(f"*{case.ref}*")
    after = json.loads(site.cli("inspect", "one", "--json").stdout)
    assert (after["state"], after["stack"]) == ("erased", before["stack"])
    assert [(entry["action"], entry["by"]) for entry in after["audit"]] == [("erase", "dpo")]
    packs = Packs(
        backend.agent(case.ref), backend.agent(case.ref).read_summary_or_tombstone()[0].summary.packs
    )
    assert all(name.endswith(".record") for index in packs.indexes(packs.listed).values() for name in index)

    for name, data in saved.items():
        backend.store.put(name, data, replacing=None)
    with pytest.raises(hibernate.CorruptState, match="key is missing"):
        Packs(backend.agent(case.ref), head.packs).read([head.manifest.snapshot])
    for action in (case.status, case.result, case.cancel, lambda: case.signal("go")):
        with pytest.raises(hibernate.AgentNotFound, match="was erased"):
            action()
    with pytest.raises(hibernate.WrongState, match="was erased"):
        site.client.start("case", "again", id="one")
    assert "was erased" in site.cli("inspect", "one", "--reveal").stderr
    assert site.cli("verify").returncode == 0

    erase(site, case.ref, "--yes", "--everything")
    assert left_of(case) == ["head"]
    assert "was erased" in site.cli("inspect", "one").stderr
    other.signal("go")
    assert other.result(timeout=60) == "done"


@pytest.mark.parametrize("redis_is_wound_back", [False, True])
def test_a_frozen_worker_cannot_revive_it(any_site, redis_server, redis_is_wound_back):
    site, redis = any_site, redis_server.client
    worker, case = working(site), site.client.start("freezer", EMAIL)
    eventually((site.folder / "death.happened").exists)
    dumps = {key: (redis.pttl(key), redis.dump(key)) for key in redis.keys("hibernate:*")}
    case.erase(everything=True)
    for key, (ttl, dump) in dumps.items() if redis_is_wound_back else ():  # The worker has its lease again.
        if dump:
            redis.restore(key, 0 if ttl == -1 else 1000, dump, replace=True)
    worker.send_signal(signal.SIGCONT)
    later = sleeper(site, "x", "later")
    worker.terminate()
    assert worker.wait(timeout=60) == 0
    assert (site.ledger, left_of(case)) == ([], ["head"])
    assert not redis.keys(f"*{case.ref}*")
    assert [handle.id for handle in site.client.list()] == [later.id]


def test_a_subjects_children_go_with_it(any_site):
    site = any_site
    working(site)
    parent, stranger = site.client.start("family", "A-77120"), sleeper(site, {"customer_id": "A-77121"})
    reaches(parent, "hibernated")
    holder, bystander = (site.client.get(id) for id in ("holder", "bystander"))
    for child in (holder, bystander):
        reaches(child, "hibernated")
    assert "A-77120" not in site.cli("inspect", "holder").stdout, "it learns that from its parent"

    before = scanning.stored_objects()
    found = erase(site, "--subject", "A-77120", "--dry-run")
    assert refs(found["agents"]) == {parent.ref, holder.ref, bystander.ref}
    assert scanning.stored_objects() == before

    found = erase(site, "--subject", "A-77120", "--yes")
    assert refs(found["agents"]) == {parent.ref, holder.ref, bystander.ref}
    assert [handle.id for handle in site.client.list()] == [stranger.id]
    assert erase(site, "--subject", "A-77120", "--yes")["agents"] == []


def test_a_subject_is_found_however_it_is_typed_and_wherever_it_is(site):
    client, crowd = site.client, [f"person{number}@example.com" for number in range(500)]
    held = {
        "argument": client.start("case", {"email": EMAIL.upper(), "phone": "(212) 555-0147"}),
        "crowd": client.start("case", [*crowd, EMAIL]),
        "signal": client.start("case", "no one"),
        "another kind": client.start("case", {"name": EMAIL}),
    }
    held["signal"].signal("note", f"from {EMAIL}")
    assert set(holders(site, f" {EMAIL.title()} ")) == {case.ref for case in held.values()}
    assert holders(site, "212.555.0147") == [held["argument"].ref]
    assert holders(site, "person499@example.com") == [held["crowd"].ref]
    assert holders(site, "person500@example.com") == []
    assert len([name for name in scanning.stored_objects() if held["crowd"].ref in name]) < 8

    named = client.start("case", "no one", id="crm 4711")
    assert refs(erase(site, "--subject", "crm 4711", "--dry-run")["agents"]) == {named.ref}
    erase(site, "--subject", EMAIL, "--yes", "--shared", held["crowd"].ref)
    assert [name for name in scanning.stored_objects() if "subjects" in name] == []


@pytest.mark.parametrize(("answer", "is_erased"), [("y\n", True), ("n\n", False), ("\n", False), ("", False)])
def test_it_asks_first(site, answer, is_erased):
    case = site.client.start("case", EMAIL, id=EMAIL)
    done = site.cli("erase", "--subject", EMAIL, input=answer)
    assert f"{case.ref}  ready  case  <EMAIL_1>" in done.stdout
    assert "Erase 1 agent" in done.stderr
    assert (done.returncode, len(site.client.list())) == ((0, 0) if is_erased else (1, 1))


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ((), 2, "either"),
        (("one", "--subject", EMAIL), 2, "either"),
        (("on",), 1, "No agent has the id 'on'"),
        (("0" * 32,), 1, "No agent has the id"),
        (("--subject", " "), 1, "empty"),
        (("--subject", "x" * 2000), 1, "up to 1,000"),
        (("one", "--records"), 2, "either"),
        (("one", "--scan"), 2, "only with"),
        (("one", "--keep-record", "--everything"), 2, "neither"),
        (("--subject", EMAIL, "--confirm", "one"), 2, "take a ref"),
        (("--subject", EMAIL, "--shared", "0" * 32), 1, "not among"),
    ],
)
def test_bad_input_changes_nothing(site, arguments, code, cause):
    site.client.start("case", EMAIL, id="one")
    before, done = site.stored_bytes(), site.cli("erase", "--yes", *arguments)
    assert (done.returncode, site.stored_bytes()) == (code, before)
    assert cause in done.stderr and "Traceback" not in done.stderr


def test_a_parent_that_waits_for_an_erased_child_is_woken(site):
    working(site)
    parent = site.client.start("waiter")
    reaches(parent, "hibernated")
    site.client.get("child").erase()
    assert parent.result(timeout=60) == "it is gone"


@pytest.mark.parametrize("damaged", ["head", "key", "packs"])
def test_a_damaged_agent_can_be_erased(site, damaged):
    case = site.client.start("case", EMAIL, id="one")
    for path in site.stored_bytes():
        if f"{case.ref}/{damaged}" in str(path):
            path.write_bytes(b"junk")
    erase(site, "--subject", EMAIL, "--yes")
    assert "key" not in left_of(case) and holders(site, EMAIL) == []


class Failing:
    """A store that fails for good after some writes, as if its process were killed."""

    def __init__(self, store, writes):
        self._store, self._writes = store, writes

    def __getattr__(self, name):
        self._writes -= name in ("put", "delete")
        if self._writes < 0:
            raise StoreUnavailable("cut off")
        return getattr(self._store, name)


def test_an_erasure_that_is_cut_off_anywhere_is_found_and_finished(site):
    worker = working(site)
    cases = [sleeper(site, f"p{number}@example.com", str(number)) for number in range(16)]
    stop(worker)
    backend, whole = site.client._backend, site.client._backend.store
    for writes, case in enumerate(cases):
        backend.store = Failing(whole, writes)
        try:
            case.erase(keep_record=True)
            break
        except StoreUnavailable:
            pass
        finally:
            backend.store = whole
        if holders(site, f"p{writes}@example.com") == []:
            assert not {"key", "inbox"} & set(left_of(case))
        case.erase(keep_record=True)
        assert left_of(case) == ["audit", "head", "packs"]
        assert "<EMAIL_1>" in scanning.under_store_key(site).decode(errors="replace")
        assert "<EMAIL_1>" in site.cli("inspect", case.id).stdout
    assert 8 < writes < len(cases) - 1


@pytest.mark.parametrize("has_key", [True, False])
def test_a_signal_that_lands_after_the_erasure_is_refused_and_deleted(site, monkeypatch, has_key):
    case = site.client.start("case", "no one")
    if has_key:
        case.signal("first")
    post = StoredInbox.post

    def erase_first(*arguments, **options):
        site.client.get(case.id).erase(everything=True)
        return post(*arguments, **options)

    monkeypatch.setattr(StoredInbox, "post", erase_first)
    with pytest.raises(hibernate.AgentNotFound, match="was erased"):
        case.signal("note", EMAIL)
    assert left_of(case) == ["head"]


def test_an_erased_agents_record_expires_like_an_ended_one(site, monkeypatch):
    case = site.client.start("case", EMAIL)
    case.erase(keep_record=True)
    monkeypatch.setenv("HIBERNATE_EXPIRE_SECONDS", "1")
    working(site)
    eventually(lambda: left_of(case) == ["head"])


@pytest.mark.parametrize("how", [("boss", "--children"), ("--subject", EMAIL)])
def test_a_parent_cannot_start_its_erased_child_again(site, how):
    working(site)
    reaches(site.client.start("supervisor", EMAIL, id="boss"), "hibernated")
    assert len(erase(site, *how, "--yes")["agents"]) == 2
    assert (site.client.list(), site.ledger, holders(site, EMAIL)) == ([], [], [])


def test_children_can_be_erased_after_their_parent_also_if_damaged(site):
    worker, parent = working(site), site.client.start("family", "A-77120", id="parent")
    reaches(parent, "hibernated")
    stop(worker)
    children = [site.client.get(id) for id in ("holder", "bystander")]
    (site.folder / "store" / "agents" / children[0].ref / "head").write_bytes(b"junk")
    assert refs(erase(site, "parent", "--yes")["left"]) == {child.ref for child in children}
    erase(site, "parent", "--children", "--everything", "--yes")
    assert [left_of(child) for child in children] == [["head"]] * 2


def test_a_parent_is_woken_even_if_the_eraser_dies_before_telling_it(site):
    working(site)
    parent = site.client.start("waiter")
    reaches(parent, "hibernated")
    child = site.client.get("child")
    reaches(child, "hibernated")
    begin_removal(site.client._backend, child.ref, "nothing", None)
    purge_remains(child._stored)  # As a sender that was too late would.
    child.erase()
    assert parent.result(timeout=60) == "it is gone"


def test_erasers_may_race(site):
    cases = [site.client.start("case", EMAIL) for _ in range(20)]
    with ThreadPoolExecutor(2) as threads:
        list(
            threads.map(lambda case: case.erase(keep_record=True), [case for case in cases for _ in range(2)])
        )
    assert {tuple(left_of(case)) for case in cases} == {("audit", "head", "packs")}
    assert scanning.under_store_key(site).count(b'"argument 1":"<EMAIL_1>"') >= len(cases)


def test_earlier_records_go(site):
    working(site)
    case = site.client.start("listener")
    case.signal("note", "zq81kvv3")
    eventually(lambda: case.status().waiting_for == ["id"] and case.status().state == "hibernated")
    case.signal("id", "zq81kvv3")
    eventually(lambda: case.status().waiting_for == ["go"] and case.status().state == "hibernated")
    assert b"zq81kvv3" in scanning.under_store_key(site), "it was recognised only later"
    case.erase(keep_record=True)
    assert b"row 1999" in scanning.under_store_key(site)
    assert b"zq81kvv3" not in scanning.under_store_key(site)


def test_signals_from_a_parent_milestones_and_tags_are_indexed(site):
    working(site)
    parent = site.client.start("teller", "kk77qz", tags={"customer_id": "Acme Ltd"})
    eventually(lambda: holders(site, "mia@example.com") == [parent.ref])
    child = site.client.get("child")
    eventually(lambda: child.status().waiting_for == ["id"] and child.status().state == "hibernated")
    assert holders(site, "kk77qz") == holders(site, "Acme Ltd") == sorted([parent.ref, child.ref])
    assert "kk77qz" not in site.cli("inspect", "child").stdout


@pytest.mark.parametrize(
    ("held", "typed", "is_found"),
    [
        ({"iban": "GB82 WEST 1234 5698 7654 32"}, "gb82west12345698765432", True),
        ({"phone": "030/12345678"}, "030 12345678", True),
        ({"url": "/a?to=ada%2Bx%40example.com"}, "ada+x@example.com", True),
        ({"user_id": "u-1-23456789"}, "u-12-3456789", False),
        ({"user_id": "-1001234567"}, "1001234567", False),
        ({"user_id": "cus_aB1"}, "cus_Ab1", False),
    ],
)
def test_punctuation_counts_only_in_an_id(site, held, typed, is_found):
    case = site.client.start("case", held)
    assert holders(site, typed) == [case.ref] * is_found
