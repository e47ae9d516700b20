import asyncio
import random
import threading
import time

import pytest

import hibernate
from hibernate import Artifact, History, agent, checkpoint, receive, run, sleep, tool
from hibernate.model.manifest import Manifest
from hibernate.model.messages import Message
from hibernate.scheduler.expiry import expire_if_due
from hibernate.snapshot.snapshots import Snapshots
from hibernate.storage import gc as collection
from hibernate.storage import packs
from hibernate.storage.backend import open_backend
from hibernate.storage.verify import verify_agent
from hibernate.store.objects.folder import FolderStore
from hibernate.testing.harness.polling import eventually
from support.site import reaches


def noise(seed, size):
    return random.Random(seed).randbytes(size)


def stored_size(site):
    return sum(len(data) for path, data in site.stored_bytes().items() if path.match("packs/[!.]*"))


def retained_locals(case):
    """Of every snapshot that the store keeps."""
    head = case._stored.read_head().head
    chunks = packs.Packs(case._stored, head.packs)
    for retained in head.retained:
        snapshots = Snapshots()
        manifest = Manifest.from_bytes(bytes(chunks.read([retained.root])[0].data))
        saved = snapshots.read(chunks, manifest.snapshot)
        state = snapshots.load(chunks, saved, snapshots.read_values(chunks, saved), {})
        for frame in getattr(state, "frames", ()):
            yield {name: cell.cell_contents for name, cell in frame.locals.items()}


def test_the_last_snapshots_and_all_milestones_are_kept_whole(site):
    @agent
    async def main():
        for step in range(60):
            file = Artifact(noise(step, 5000))
            await checkpoint(milestone={3: "early", 5: "moved", 9: "moved"}.get(step))
            await sleep(0.001)
        return file

    run(main, id="x")
    case = site.client.get("x")
    kept = case.checkpoints()
    assert [one.milestones for one in kept] == [["early"], ["moved"], *[[]] * 20]
    assert kept == sorted(kept, key=lambda one: (one.number, one.saved_at))
    states = list(retained_locals(case))
    assert [state["step"] for state in states[:2]] == [3, 9]
    for state in states:
        assert asyncio.run(state["file"].load()) == noise(state["step"], 5000)


def test_storage_stays_bounded_for_an_agent_that_runs_on(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_KEEP_SNAPSHOTS", "3")
    sizes, counts = [], []

    @tool(effect="read")
    def look():
        sizes.append(stored_size(site))
        counts.append(len(list((site.folder / "store").rglob("packs/*"))))

    @agent
    async def main():
        once_needed, window = Artifact(noise(-1, 5_000_000)), []
        for step in range(150):
            window = [*window[-4:], Artifact(noise(step, 20_000)), noise(1000 + step, 20_000)]
            once_needed = once_needed if step < 15 else None
            await sleep(0.001)
            await look()

    run(main)
    assert sizes[10] > 5_000_000 and max(sizes[50:]) < 35 * 40_000 and max(counts) <= 25


def test_a_slow_agents_garbage_goes_within_days(hibernate_env):
    @agent
    async def main():
        for day in range(30):
            paper = Artifact(noise(day, 500_000 if day == 0 else 12_000))
            await sleep(86400)
        await receive("never")
        return paper

    case = hibernate_env.client.start(main)
    hibernate_env.advance(31 * 86400)
    head = case._stored.read_head().head
    assert head.spills < collection.SPILLS_PER_COLLECTION and head.generation < 100
    assert sum(pack.size for pack in head.packs) < 500_000


@pytest.mark.parametrize("seed", range(3))
def test_any_run_of_changes_survives_wakes_and_collections(site, monkeypatch, seed):
    """With packs so small that there are many, and collections that see only the newest few."""
    monkeypatch.setenv("HIBERNATE_KEEP_SNAPSHOTS", "3")
    monkeypatch.setenv("HIBERNATE_CACHE_SECONDS", str(seed % 2 * 60))
    for module in (packs, collection):
        monkeypatch.setattr(module, "PACK_BYTES", 60_000)
    monkeypatch.setattr(collection, "_NEWEST_PACKS", 6)

    @tool
    def echo(value):
        return value

    @agent
    async def main():
        draw, history, sizes, held = random.Random(seed), History(), [], {}
        for step in range(90):
            size = draw.choice([10, 1000, 20_000, 70_000])
            match draw.randrange(5):
                case 0:
                    held[step, size] = Artifact(noise(step, size))
                case 1:
                    held[step, size] = await echo(noise(step, size))
                case 2:
                    history.append(Artifact(noise(step, size)) if step % 2 else noise(step, size))
                    sizes.append((step, size))
                case 3 if held:
                    del held[draw.choice(list(held))]
                case 4:
                    (held[step, size], _) = await asyncio.gather(
                        echo(Artifact(noise(step, size))), sleep(0.001)
                    )
            await draw.choice(
                [lambda: sleep(0.001), checkpoint, lambda: checkpoint(f"m{draw.randrange(3)}")]
            )()

    async def check(state):
        entries = zip(state["sizes"], await state["history"].load(), strict=True)
        for (step, size), value in [*state["held"].items(), *entries]:
            assert (await value.load() if isinstance(value, Artifact) else value) == noise(step, size)

    run(main, id="x")
    case = site.client.get("x")
    states = list(retained_locals(case))
    assert len(states) >= 3 and len(case._stored.read_head().head.packs) > 6
    for state in states:
        asyncio.run(check(state))
    assert verify_agent(case._stored).problems == []


def test_a_long_signal_is_cut_to_a_stub_once_taken_and_its_sender_still_knows_it(site):
    @agent
    async def main():
        return len(await receive("taken"))

    case = site.client.start(main, id="x")
    case.signal("never taken", noise(0, 100_000))
    case.signal("taken", noise(1, 100_000))
    assert run(main, id="x") == 100_000
    stored = case._stored
    assert [len(stored.inbox.read(number).value) > 0 for number in (1, 2)] == [True, False]
    for message, number in [(stored.inbox.read(2).message, 2), (Message(kind="signal", name="another"), 3)]:
        assert stored.inbox.post(message, b"sent", after=1, after_loss=stored.inbox.count).number == number


WAITER = """
@hibernate.agent
async def waiter():
    return await hibernate.receive("go")
"""


def test_ended_agents_expire_only_if_asked_and_their_ids_stay_taken(any_site, redis_server, monkeypatch):
    any_site.write(WAITER)
    monkeypatch.setenv("HIBERNATE_CACHE_SECONDS", "600")
    any_site.worker()
    ended, asleep = (any_site.client.start("waiter", id=id) for id in ("ended", "asleep"))
    reaches(ended, "hibernated")
    (control,) = redis_server.client.keys(f"*:control:{ended._stored.ref}")
    stale = redis_server.client.dump(control)
    ended.signal("go", 1)
    assert ended.result(timeout=60) == 1
    time.sleep(1.5)
    assert ended.result(timeout=0) == 1
    monkeypatch.setenv("HIBERNATE_EXPIRE_SECONDS", "1")
    any_site.worker()
    stored = ended._stored
    eventually(lambda: getattr(stored.read_summary_or_tombstone()[0], "emptied", False))
    assert [list(stored.store.children(f"{stored.folder}/{part}")) for part in ("packs", "inbox")] == [[], []]
    assert stored.store.get(f"{stored.folder}/key") is None and not redis_server.client.keys(f"*{stored.ref}")
    redis_server.client.restore(control, 0, stale)  # As a stale replica would have it.
    redis_server.client.delete(*redis_server.client.keys("*:due"))
    eventually(lambda: not redis_server.client.exists(control))
    for call in (ended.status, ended.result, lambda: ended.signal("go")):
        with pytest.raises(hibernate.AgentNotFound, match="expired"):
            call()
    with pytest.raises(hibernate.WrongState, match="expired"):
        any_site.client.start("waiter", id="ended")
    assert "expired" in any_site.cli("inspect", "ended").stderr
    assert [handle.id for handle in any_site.client.list()] == ["asleep"]
    assert reaches(asleep, "hibernated") and any_site.cli("verify").returncode == 0


def test_an_outage_during_a_scan_for_expiry_is_logged_once(site, monkeypatch, caplog):
    def is_down(store, key):
        raise hibernate.StoreUnavailable("It is down.")

    for number in range(5):
        site.client.start("waiter", id=f"agent-{number}")
    monkeypatch.setenv("HIBERNATE_EXPIRE_SECONDS", "1")
    backend = open_backend()
    monkeypatch.setattr(FolderStore, "get", is_down)
    expire_if_due(backend, threading.Event())
    assert [record.hibernate_event for record in caplog.records] == ["expiry_failed"]
