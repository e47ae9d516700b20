"""Moving an agent between installations that share nothing but a transfer key."""

import contextlib
import json
import os
import random
import secrets
import signal
import time
import tracemalloc
import uuid
from pathlib import Path

import pytest
from redis import Redis

import hibernate
from hibernate.client.export import export_agent
from hibernate.client.import_agent import import_agent
from hibernate.control.send import post
from hibernate.errors import BadExport
from hibernate.keys.generation import generate_keys
from hibernate.settings import load_settings
from hibernate.storage.records.subject_index import find_holders
from hibernate.testing.harness.polling import eventually
from support import scanning
from support.site import Site, reaches, stop

APP = """
    @hibernate.tool
    def refund(who):
        log(f"refund {who}")
        if who == "fatal":
            die_once()

    @hibernate.agent
    async def case(email):
        history = hibernate.History({"n": n, "email": email} for n in range(1100))
        scan = hibernate.Artifact(email.encode() * 1000)
        await hibernate.checkpoint(milestone="opened")
        await refund("first")
        await hibernate.receive("go")
        await refund("second")
        notes = []
        while True:
            try:
                notes.append(await hibernate.receive("note", timeout=0))
            except TimeoutError:
                return await history.load(3, 4), len(await scan.load()), notes

    @hibernate.agent
    async def simple(who, seconds=None):
        await (hibernate.sleep(seconds) if seconds else hibernate.receive("go"))
        await refund(who)
        return who

    @hibernate.agent
    async def branching(who):
        await asyncio.gather(refund(who), hibernate.receive("go"))
        return who

    @hibernate.agent
    async def fails():
        assert not first_time("failure")
        await refund("late")

    @hibernate.tool
    def hang():
        raise TimeoutError

    @hibernate.agent
    async def unsure():
        await hang()

    @hibernate.agent
    async def busy():
        log("busy")
        await asyncio.to_thread(time.sleep, 600)

    @hibernate.agent
    async def parent():
        child = await hibernate.spawn(simple, "kid", id="kid")
        return await child.result()
"""
KILLED_IMPORT = """
import os, signal, sys
from hibernate.cli.app import main
from hibernate.store.objects.folder import FolderStore

left, put = int(sys.argv.pop()), FolderStore.put

def dying(*args, **kwargs):
    global left
    etag, left = put(*args, **kwargs), left - 1
    if not left:
        os.kill(os.getpid(), signal.SIGKILL)
    return etag

FolderStore.put = dying
main()
"""


class Elsewhere(Site):
    """Another installation, whose settings hold inside `with`. Its workers write to the same ledger."""

    def __init__(self, folder, redis):
        super().__init__(folder)
        self.settings = {
            **generate_keys(),
            "HIBERNATE_REDIS_URL": redis.url,
            "HIBERNATE_STORE_URL": str(folder / "other-store"),
        }

    def __enter__(self):
        self._patch = pytest.MonkeyPatch()
        for name, value in self.settings.items():
            self._patch.setenv(name, value)

    def __exit__(self, *error):
        self._patch.undo()


@pytest.fixture
def there(site, start_redis, monkeypatch):
    monkeypatch.setenv("HIBERNATE_TRANSFER_KEY", secrets.token_hex(32))
    site.write(APP)
    with contextlib.closing(Elsewhere(site.folder, start_redis())) as other:
        yield other


def succeeds(site, *arguments):
    done = site.cli(*arguments)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout) if "--json" in arguments else done.stdout


def refused(site, cause, *arguments):
    before, files, done = scanning.stored_objects(), set(site.folder.iterdir()), site.cli(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    assert cause in done.stderr
    assert (scanning.stored_objects(), set(site.folder.iterdir())) == (before, files)


def export(site, id, progress=lambda *_: None):
    options = {"copy": False, "replace": False, "by": None, "progress": progress}
    return export_agent(site.client._backend, id, Path(id), **options)


def import_(name, progress=lambda *_: None):
    return import_agent(load_settings(), Path(name), by=None, progress=progress)


def holders(site, value):
    return find_holders(site.client._backend.store, site.client._backend.keys, value)


@pytest.mark.parametrize("linger", ["0", "600"])
def test_an_agent_moves_from_a_folder_to_minio_and_goes_on_only_there(
    site, there, minio_environment, monkeypatch, linger
):
    there.settings |= {**minio_environment, "HIBERNATE_STORE_URL": f"s3://tests/{secrets.token_hex(4)}"}
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", linger)
    monkeypatch.setenv("HIBERNATE_FLUSH_SECONDS", "2")
    site.worker()
    case = site.client.start("case", "ada@x.org", id="ada@x.org", tags={"team": "billing"})
    reaches(case, "hibernated")
    case.signal("note", "first", dedupe_key="a")
    eventually(lambda: site.client._backend.agent(case.ref).read_summary().unread == 1)
    reaches(case, "hibernated")
    before = succeeds(site, "inspect", case.id, "--reveal", "--by", "desk", "--json")
    checkpoints = case.checkpoints()

    assert succeeds(site, "export", case.ref, "file", "--by", "ops", "--json")["paused"] == "original"
    secrets_kept = ["ada@x.org", "billing", "opened", "refund", case.ref]
    assert scanning.matches(secrets_kept, Path("file").read_bytes()) == []
    assert Path("file").stat().st_mode & 0o777 == 0o600
    with pytest.raises(hibernate.WrongState, match="was exported"):
        case.signal("go")

    with there:
        ref = succeeds(there, "import", "file", "--by", "ops", "--json")["ref"]
        moved = there.client.get(case.id)
        assert moved.ref == ref != case.ref and moved.status().state == "hibernated"
        assert moved.checkpoints() == checkpoints and succeeds(there, "verify", ref, "--json")["ok"]
        after = succeeds(there, "inspect", case.id, "--reveal", "--by", "desk", "--json")
        assert (after["stack"], after["unread_signals"]) == (before["stack"], [{"note": "first"}])
        assert [(one["action"], one["by"]) for one in after["audit"]][:3] == [
            ("reveal", "desk"),
            ("export", "ops"),
            ("import", "ops"),
        ]
        assert succeeds(there, "inspect", ref, "--at", "opened", "--json")["histories"][0]["length"] == 1100
        backend = there.client._backend
        assert backend.agent(ref).read_summary().tag_digests == backend.keys.tag_digests({"team": "billing"})
        for key in "ab":
            moved.signal("note", key, dedupe_key=key)
        there.worker()
        moved.signal("go")
        assert moved.result(timeout=60) == ([{"n": 3, "email": "ada@x.org"}], 9000, ["first", "b"])
        assert scanning.matches(["ada@x.org"], scanning.in_store() + scanning.under_store_key(there)) == []
    assert site.ledger == ["refund first", "refund second"] and case.status().state == "paused"


def test_no_routine_command_lets_an_exported_original_go_on(site, there):
    site.worker()
    sleeper, failed = site.client.start("simple", "ada", 8, id="one"), site.client.start("fails", id="two")
    reaches(sleeper, "hibernated"), reaches(failed, "failed")
    export(site, "one"), export(site, "two")
    for command in ("pause --all --until 1s", "resume --all", "wake --all", "retry --all"):
        succeeds(site, *command.split())
    with pytest.raises(hibernate.WrongState, match="was exported"):
        failed.rollback(1)
    time.sleep(5)
    assert site.ledger == []
    assert len(succeeds(site, "ls", "--reason", "exported", "--json")) == 2

    succeeds(site, "resume", "one", "two")
    failed.retry()
    assert (sleeper.result(timeout=60), failed.result(timeout=60)) == ("ada", None)


def test_it_wakes_on_its_timer(site, there):
    worker = site.worker()
    case = site.client.start("simple", "ada", 6, id="one")
    wake_at = reaches(case, "hibernated").wake_at
    stop(worker)
    export(site, "one")
    with there:
        import_("one")
        assert there.client.get("one").status().wake_at == wake_at
        there.worker()
        assert there.client.get("one").result(timeout=60) == "ada"


def test_a_copy_arrives_paused_and_the_original_goes_on(site, there):
    case = site.client.start("simple", "ada", id="one")
    case.signal("go")
    assert "arrives paused" in succeeds(site, "export", "one", "file", "--copy")
    site.worker()
    assert case.result(timeout=60) == "ada"
    with there:
        assert "hibernate resume" in succeeds(there, "import", "file")
        there.worker()
        copy = there.client.get("one")
        eventually(lambda: there.client._backend.agent(copy.ref).read_summary().state == "paused")
        assert site.ledger == ["refund ada"]
        copy.resume()
        assert copy.result(timeout=60) == "ada"


def test_subjects_are_found_there_even_in_signals_that_nobody_has_read(site, there):
    case, member = site.client.start("simple", "ada@x.org", id="one", tags={"user_id": "u7"}), uuid.uuid4()
    case.signal("note", "please write to Bob@x.org today")
    case.signal("note", {"customer_id": 77120, "phone": "+1 (415) 555-0132", "user_id": member})
    case.signal("note", [f"reader{n}@x.org" for n in range(40)])
    case.signal("note", hibernate.Artifact(b"cc: eve@x.org"))
    values = ["ada@x.org", "u7", "bob@x.org", "77120", "+14155550132", str(member), "reader39@x.org"]
    values.append("eve@x.org")
    assert [holders(site, value) for value in values] == [[case.ref]] * len(values)
    assert export(site, "one").unindexed == 0
    with there:
        ref = import_("one").ref
        assert [holders(there, value) for value in [*values, "note"]] == [[ref]] * len(values) + [[]]
        succeeds(there, "erase", "--subject", "bob@x.org", "--yes", "--everything", "--shared", ref)
        assert sorted(scanning.stored_objects()) == [f"agents/{ref}/head", "claim", "installation"]
        refused(there, "was erased here", "import", "one")


@pytest.mark.parametrize("order", ["both asleep", "child ends first there", "child ends here"])
def test_a_family_moves_one_by_one(site, there, order):
    worker = site.worker()
    parent = site.client.start("parent", id="parent")
    reaches(parent, "hibernated")
    kid = site.client.get("kid")
    reaches(kid, "hibernated")
    assert export(site, "parent").children == [kid.ref]
    if order == "child ends here":
        kid.signal("go")
        kid.result(timeout=60)
        eventually(lambda: not site.client._backend.agent(kid.ref).read_summary().pinned)
    assert export(site, "kid").parent == parent.ref
    stop(worker)
    with there:
        there.worker()
        if order == "child ends first there":
            assert import_("kid").missing_parent
            there.client.get("kid").signal("go")
            ended = there.client.get("kid")
            ended.result(timeout=60)
            eventually(lambda: not there.client._backend.agent(ended.ref).read_summary().pinned)
            import_("parent")
        else:
            assert import_("parent").missing_children == [import_("kid").ref]
        if order == "both asleep":
            there.client.get("kid").signal("go")
        assert there.client.get("parent").result(timeout=60) == "kid"
        assert len(succeeds(there, "erase", "parent", "--children", "--dry-run", "--json")["agents"]) == 2
    assert site.ledger == ["refund kid"]


def test_one_that_runs_or_may_be_taking_effect_is_refused(site, there):
    case = site.client.start("simple", "fatal", id="one")
    case.signal("go")
    site.crash()
    refused(site, "of `refund` may be taking effect. Let a worker finish", "export", "one", "file")
    site.worker()
    reaches(case, "needs_attention")
    refused(site, "Resolve it", "export", "one", "file")
    site.client.start("busy", id="two")
    eventually(lambda: "busy" in site.ledger)
    refused(site, "is running", "export", "two", "file")


def test_one_whose_call_awaits_a_person_is_refused_as_by_a_fork_until_it_is_cancelled(site, there):
    site.worker()
    case = site.client.start("unsure", id="one")
    assert "unknown_outcome" in reaches(case, "needs_attention").reason
    refused(site, "Resolve it", "export", "one", "file")
    refused(site, "resolve it", "fork", "one", "two")
    case.cancel(force=True)
    eventually(lambda: site.cli("export", "one", "file").returncode == 0)
    assert case.status().state == "cancelled"


@pytest.mark.parametrize("when", ["Exporting", "pausing"])
def test_one_that_wakes_meanwhile_leaves_no_file(site, there, monkeypatch, when):
    site.worker()
    case = site.client.start("simple", "ada", id="one")
    reaches(case, "hibernated")

    def wake(doing, *_):
        if doing == when and not site.ledger:
            case.signal("go")
            case.result(timeout=60)

    if when == "pausing":
        monkeypatch.setattr("hibernate.client.export.post", lambda *_: wake(when))
    with pytest.raises(hibernate.WrongState, match="The agent woke"):
        export(site, "one", wake)
    assert not list(site.folder.glob("one*"))


@pytest.mark.parametrize("linger", ["0", "600"])
@pytest.mark.parametrize("name", ["simple", "branching"])
def test_obeying_the_pause_is_not_taken_for_waking(site, there, monkeypatch, linger, name):
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", linger)
    site.worker()
    case = site.client.start(name, "ada", id="one")
    reaches(case, "hibernated")

    def post_and_wait(backend, stored, pause):
        post(backend, stored, pause)
        eventually(lambda: stored.read_summary().state == "paused")

    monkeypatch.setattr("hibernate.client.export.post", post_and_wait)
    export(site, "one")
    with there:
        import_("one")
        there.worker()
        there.client.get("one").signal("go")
        assert there.client.get("one").result(timeout=60) == "ada"
    assert site.ledger == ["refund ada"]


def test_a_signal_sent_during_the_export_goes_along_and_a_later_one_leaves_no_gap(site, there):
    case = site.client.start("case", "ada@x.org", id="one")
    case.signal("note", 1)

    def send(doing, done, total):
        if doing == "Exporting its inbox":  # The first time is before the pause, and the second after it.
            case.signal("note", done + 1, dedupe_key=str(done + 1))

    export(site, "one", send)
    with there:
        import_("one")
        moved = there.client.get("one")
        for number in (2, 3):
            moved.signal("note", number, dedupe_key=str(number))
        moved.signal("go")
        there.worker()
        assert moved.result(timeout=60)[2] == [1, 2, 3]


def test_no_file_is_replaced_unasked_and_a_failed_export_pauses_nothing(site, there):
    site.client.start("simple", "ada", id="one")
    Path("file").write_text("precious")
    refused(site, "exists already. Choose another name, or pass --force", "export", "one", "file")
    refused(site, "exists already", "export", "one", ".", "--force")
    refused(site, "No such file or directory", "export", "one", "absent/file")
    refused(site, "too long", "export", "one", "x" * 300)
    assert Path("file").read_text() == "precious"
    succeeds(site, "export", "one", "file", "--force")
    refused(site, "exists here already", "import", "file")


def test_a_foreign_file_or_key_is_one_line(site, there, monkeypatch):
    site.client.start("simple", "ada", id="one")
    export(site, "one")
    whole = Path("one").read_bytes()
    files = {
        b"": "is empty",
        b'{"id": "one"}': "is not a file from `hibernate export`",
        whole.replace(b"export 2", b"export 3"): "is in format 3",
        whole.replace(b"\n", b"\r\n"): "copied as text",
        whole[:-1]: "is cut short",
    }
    with there:
        for data, cause in files.items():
            Path("file").write_bytes(data)
            refused(there, cause, "import", "file")
        refused(there, "No such file", "import", "absent")
        refused(there, "is a folder", "import", ".")
        for key, cause in {
            "": "does not open with HIBERNATE_VAULT_KEY",
            "ab" * 32: "does not open with HIBERNATE_TRANSFER_KEY",
            "hunter2": "must be 64 hexadecimal digits",
            there.settings["HIBERNATE_STORE_KEY"]: "must differ from HIBERNATE_STORE_KEY",
        }.items():
            monkeypatch.setenv("HIBERNATE_TRANSFER_KEY", key)
            refused(there, cause, "import", "one")


def test_with_no_transfer_key_the_vault_key_seals_it(site, there, monkeypatch):
    monkeypatch.delenv("HIBERNATE_TRANSFER_KEY")
    site.client.start("simple", "ada", id="one")
    assert export(site, "one").sealed_under == "HIBERNATE_VAULT_KEY"
    there.settings["HIBERNATE_TRANSFER_KEY"] = os.environ["HIBERNATE_VAULT_KEY"]
    with there:
        assert import_("one").state == "ready"


def test_any_damage_is_found_before_anything_is_written(site, there):
    site.client.start("simple", "ada", id="one").signal("go")
    export(site, "one")
    whole, chance = Path("one").read_bytes(), random.Random(6)
    starts = [len(b"hibernate export 2\n") + 48]
    while starts[-1] < len(whole):
        starts.append(starts[-1] + 4 + int.from_bytes(whole[starts[-1] :][:4]))
    damaged = [whole + b"\n", whole * 2, *(whole[:start] for start in starts[:-1])]
    for one, two, three in zip(starts, starts[1:], starts[2:], strict=False):
        damaged += [
            whole[:one] + whole[two:],
            whole[:one] + whole[two:three] + whole[one:two] + whole[three:],
        ]
    for at in [*range(starts[0] + 4), *chance.sample(range(len(whole)), 100)]:
        damaged += [whole[:at], whole[:at] + bytes([whole[at] ^ 1 << chance.randrange(8)]) + whole[at + 1 :]]
    with there:
        for data in damaged:
            Path("file").write_bytes(data)
            with pytest.raises(BadExport):
                import_("file")
    assert not Path("other-store").exists()


def test_an_import_killed_after_any_write_can_be_run_again(site, there):
    site.client.start("simple", "ada@x.org", id="one").signal("go", dedupe_key="key")
    export(site, "one")
    for writes in range(3, 100):  # The first two set the store up.
        there.settings["HIBERNATE_STORE_URL"] = str(site.folder / f"store-{writes}")
        Redis.from_url(there.settings["HIBERNATE_REDIS_URL"]).flushall()
        with there, contextlib.ExitStack() as stack:
            killed = there.python("-c", KILLED_IMPORT, "import", "one", str(writes))
            if killed.returncode == 0:
                break
            assert killed.returncode == -signal.SIGKILL
            client = stack.enter_context(hibernate.Client())
            if writes == 4:
                with pytest.raises(hibernate.WrongState, match="being imported"):
                    client.start("simple", "bob", id="one")
                assert "import has not finished" in there.cli("verify").stdout
            stored = client._backend.agent(import_("one").ref)
            assert list(stored.store.children(f"{stored.folder}/packs")) == [
                pack.name for pack in stored.read_summary().packs
            ]
            assert (client._backend.cache.state(stored.ref), stored.inbox.count(0)) == ("ready", 1)
            with pytest.raises(hibernate.WrongState, match="exists here already"):
                import_("one")
    assert writes > 10


def test_an_agent_started_after_an_import_died_is_not_taken_for_it(site, there):
    site.client.start("simple", "ada", id="one")
    export(site, "one")
    with there:
        assert there.python("-c", KILLED_IMPORT, "import", "one", "3").returncode == -signal.SIGKILL
        there.client.start("simple", "bob", id="one")
        assert "exists here already" in there.cli("import", "one").stderr
        succeeds(there, "verify")


def test_a_large_agent_is_streamed(site, there):
    size, steps = 120 * 2**20, []
    site.client.start("simple", hibernate.Artifact(os.urandom(size)), id="one")
    tracemalloc.start()
    try:
        export(site, "one", lambda *step: steps.append(step))
        with there:
            import_("one", lambda *step: steps.append(step))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size / 2
    assert {doing for doing, done, total in steps if done == total > size} == {
        "Exporting",
        "Checking",
        "Importing",
    }
    with there:
        assert succeeds(there, "verify", "--json")["bytes"] > size
