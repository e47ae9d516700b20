"""`hibernate rotate-keys`, beside real workers."""

import itertools
import json
import os
import signal
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import hibernate
from hibernate.keys.generation import STORE_KEY, VAULT_KEY, generate_keys
from hibernate.keys.user_keys import KEY_FILE
from hibernate.testing.harness.polling import eventually
from support.rotating import BOTH, KeyChange, every_version, opened_by, opens, rotate, the_keys, the_store
from support.servers import require
from support.site import reaches, stop

APP = """
import hibernate.keys.keyring
hibernate.keys.keyring._REREAD_SECONDS = float(os.environ.get("REREAD_SECONDS", 60))

@hibernate.tool
def pay(what):
    log(what)

@hibernate.tool
async def hold():
    log("holding")
    while not os.path.exists("let go"):
        await asyncio.sleep(0.02)
    log("held")

@hibernate.agent
async def waiter():
    flight = "HAT170"
    return flight, await hibernate.receive("go")

@hibernate.agent
async def payer():
    count = 0
    while not os.path.exists("enough"):
        await pay(f"payment {count}")
        count += 1
        await hibernate.sleep(0.05)
    return count

@hibernate.agent
async def child():
    return "born"

@hibernate.agent
async def parent():
    async def have_child():
        await hibernate.receive("go")
        return await (await hibernate.spawn(child)).result()

    return (await asyncio.gather(hold(), have_child()))[1]

if __name__ == "__main__":
    hibernate.run(waiter, id="x")
"""
DIE_AT_THE_TENTH = """
import itertools, os, hibernate.cli, hibernate.control.rotate_keys as rotation
count, rewrap = itertools.count(1), rotation.rewrap_key
rotation.rewrap_key = lambda *args: os.kill(os.getpid(), 9) if next(count) == 10 else rewrap(*args)
hibernate.cli.main()
"""


def wake_all(cases):
    for case in cases:
        case.signal("go", 1)
    assert all(case.result(timeout=90) == ("HAT170", 1) for case in cases)


def summary_opens(ring, ref):
    head = the_store().get(f"agents/{ref}/head").data
    return opens(ring, head[4 : 4 + int.from_bytes(head[:4])], f"{ref}/summary")


def test_agents_sleep_run_and_start_through_two_rotations_at_once(any_site, monkeypatch):
    site = any_site
    site.write(APP)
    hibernate.Client().close()
    old, change = the_keys(), KeyChange(monkeypatch).give_both()
    worker, payer, sleeper = site.worker(), site.client.start("payer"), site.client.start("waiter")
    reaches(sleeper, "hibernated")
    started, enough = [], threading.Event()

    def keep_starting():
        while not enough.wait(0.1):
            started.append(site.client.start("waiter").id)

    with ThreadPoolExecutor(3) as threads:
        starting = threads.submit(keep_starting)
        try:
            runs = list(threads.map(lambda _: site.cli("rotate-keys", "--json"), range(2)))
            counts = len(started), len(site.ledger)
            eventually(lambda: len(started) > counts[0] + 1 and len(site.ledger) > counts[1] + 1)
        finally:
            enough.set()
        starting.result()
    assert [json.loads(run.stdout)["ok"] for run in runs] == [True, True]
    (site.folder / "enough").touch()
    assert site.ledger[: payer.result(timeout=60)] == site.ledger == list(dict.fromkeys(site.ledger))
    assert worker.poll() is None and "WARNING" not in site.output and "ERROR" not in site.output
    stop(worker)

    assert not opened_by(old.vault.known, every_version())
    assert summary_opens(old.store.known, sleeper.ref) and not summary_opens(old.store.known, payer.ref)
    change.give_old()
    refused = site.cli("inspect", sleeper.id)
    assert refused.returncode == 1 and refused.stderr.startswith("WrongKey: This store's keys were rotated")
    change.give_new()
    monkeypatch.delenv(VAULT_KEY)
    assert "HAT170" in site.cli("inspect", sleeper.id).stdout
    change.give_new()
    site.worker()
    with hibernate.Client() as client:
        wake_all([client.get(id) for id in (sleeper.id, *started)])
    assert site.cli("verify").returncode == 0
    said = site.output + refused.stderr + "".join(run.stdout + run.stderr for run in runs)
    assert not any(key in said for key in (*change.old.values(), *change.new.values()))


def test_killed_in_the_middle_it_is_finished_by_running_it_again(any_site, monkeypatch):
    site = any_site
    site.write(APP)
    cases = sorted((site.client.start("waiter") for _ in range(12)), key=lambda case: case.ref)
    old, change = the_keys(), KeyChange(monkeypatch).give_both()
    rotation = site.python("-c", DIE_AT_THE_TENTH, "rotate-keys")
    change.give_new()
    assert rotation.returncode == -signal.SIGKILL and the_keys().installation.rotating
    site.worker()
    with hibernate.Client() as client:
        wake_all([client.get(case.id) for case in (cases[0], cases[-1])])
        done = site.cli("rotate-keys")
        assert done.stdout == "Finished an earlier rotation. Agents' keys rewrapped: 12.\n"
        wake_all([client.get(case.id) for case in cases[1:-1]])
    assert not opened_by(old.vault.known, [one for one in every_version() if one[0].endswith("key")])


@pytest.mark.parametrize("name", BOTH)
def test_a_worker_without_the_new_key_hands_its_agent_back_and_stops(site, monkeypatch, name):
    site.write(APP)
    stale = site.worker()
    change = KeyChange(monkeypatch, [name]).give_both()
    assert rotate().rotated == [name]
    change.give_new()
    case = site.client.start("waiter")
    assert stale.wait(timeout=60) == 1
    assert site.output.splitlines()[-1].startswith(f"WrongKey: This store's keys were rotated, and {name}")
    assert case.status().state == "ready" and "Traceback" not in site.output
    site.worker()
    wake_all([case])


def test_a_spawn_on_such_a_worker_waits_for_another_and_cuts_off_no_effect(site, monkeypatch):
    site.write(APP)
    stale, case = site.worker(), site.client.start("parent")
    eventually(lambda: site.ledger)
    change = KeyChange(monkeypatch).give_both()
    rotate()
    change.give_new()
    with hibernate.Client() as client:
        client.get(case.id).signal("go")
        eventually(lambda: len(list(the_store().children("agents"))) == 2)
        with pytest.raises(hibernate.ResultTimeout):
            client.get(case.id).result(timeout=1)
        (site.folder / "let go").touch()
        assert stale.wait(timeout=60) == 1
        site.worker()
        assert client.get(case.id).result(timeout=60) == "born"
    assert site.ledger == ["holding", "held"]


def test_idle_processes_without_the_new_key_stop_too(site, monkeypatch):
    site.write(APP)
    monkeypatch.setenv("REREAD_SECONDS", "0.2")
    monkeypatch.setenv("HIBERNATE_QUEUE", "local")
    local = site.spawn(sys.executable, "-B", "app.py")
    reaches(eventually(lambda: site.client.get("x"), errors=[hibernate.AgentNotFound]), "hibernated")
    pool = site.worker("--processes", "2", "--queue", "other")
    scheduler = site.spawn(sys.executable, "-Bc", "import app, hibernate.cli as c; c.main()", "scheduler")
    eventually(lambda: "Scheduler ready" in site.output)
    KeyChange(monkeypatch).give_both()
    rotate()
    assert [process.wait(timeout=60) for process in (local, pool, scheduler)] == [1, 1, 1]
    assert "Starting another" not in site.output


def test_the_embedded_default_makes_its_own_keys_and_processes_follow(bare_site):
    require("redis-server")
    site = bare_site
    site.write(APP)
    worker, cases, seen = site.worker(), [site.client.start("waiter")], [json.loads(KEY_FILE.read_text())]
    for _ in range(2):
        done = site.cli("rotate-keys")
        assert done.stdout.startswith(f"Rotated {STORE_KEY} and {VAULT_KEY}."), done.stderr
        seen.append(json.loads(KEY_FILE.read_text()))
        cases.append(site.client.start("waiter"))
    wake_all(cases)
    keys = set(itertools.chain.from_iterable(one.values() for one in seen))
    assert len(keys) == 6 and {len(key) for key in keys} == {64}
    assert worker.poll() is None and stat.S_IMODE(KEY_FILE.stat().st_mode) == 0o600


def test_with_nothing_to_rotate_it_changes_nothing_and_says_why(site, monkeypatch):
    done = site.cli("rotate-keys")
    assert done.returncode == 1 and done.stderr.startswith("BadSetting: There is nothing in the store")
    assert not os.path.exists("store")
    site.client.start("waiter")
    before, done = site.stored_bytes(), site.cli("rotate-keys")
    assert done.returncode == 0 and done.stdout.startswith("Nothing was changed. To rotate, make new keys")
    monkeypatch.setenv(STORE_KEY, f"{os.environ[STORE_KEY]},abc")
    done = site.cli("rotate-keys")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert site.stored_bytes() == before


def test_another_store_that_shared_the_key_file_is_not_lost(bare_site, monkeypatch):
    start = "import hibernate; hibernate.Client().start('case', id='one')"
    assert bare_site.python("-c", start).returncode == 0
    monkeypatch.setenv("HIBERNATE_STORE_URL", "staging")
    assert bare_site.python("-c", start).returncode == 0
    assert "old-keys-" in bare_site.cli("rotate-keys").stdout
    monkeypatch.delenv("HIBERNATE_STORE_URL")
    (old,) = (bare_site.folder / ".hibernate").glob("old-keys-*.json")
    for name, key in json.loads(old.read_text()).items():
        monkeypatch.setenv(name, key)
    assert bare_site.cli("verify", "one").returncode == 0


def test_the_wrong_order_and_a_key_from_the_other_side_are_refused(site, monkeypatch):
    site.client.start("case")
    store_key, vault_key, new = os.environ[STORE_KEY], os.environ[VAULT_KEY], generate_keys()
    for store, vault, cause in (
        (f"{new[STORE_KEY]},{store_key}", f"{vault_key},{new[VAULT_KEY]}", "Write it as NEW,OLD"),
        (f"{new[STORE_KEY]},{store_key}", vault_key, None),
        (new[STORE_KEY], f"{store_key},{vault_key}", "has had before"),
    ):
        monkeypatch.setenv(STORE_KEY, store)
        monkeypatch.setenv(VAULT_KEY, vault)
        before, done = site.stored_bytes(), site.cli("rotate-keys")
        assert (cause in done.stderr and site.stored_bytes() == before) if cause else done.returncode == 0


def test_a_spawn_waits_while_the_installation_is_missing(site):
    site.write("""
        @hibernate.agent
        async def child():
            return "born"

        @hibernate.agent
        async def parent():
            os.rename("store/installation", "away")
            return await (await hibernate.spawn(child)).result()
    """)
    site.worker()
    case = site.client.start("parent")
    eventually(lambda: "`installation` object is gone" in site.output)
    os.rename("away", "store/installation")
    assert case.result(timeout=60) == "born"
