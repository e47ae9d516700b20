import asyncio
import contextlib
import signal
import threading
from asyncio import run
from datetime import timedelta

import pytest

import hibernate
from hibernate import Conflict, Notes
from hibernate.testing.harness.polling import eventually
from support.noting import bag_of_words, book_of
from support.site import reaches

TEAM = Notes("team", bag_of_words, expire={"offer": timedelta(days=2)})


class Model:
    """As a real client or model: it cannot be pickled, and its state changes."""

    def __init__(self):
        self.lock, self.calls = threading.Lock(), 0

    def __call__(self, texts):
        return self.encode(texts)

    def encode(self, texts):
        self.calls += 1
        return bag_of_words(texts)


MODEL = Model()
WITH_OWN_MODEL = Notes("team", Model())

APP = """
    from hibernate.storage.notes.transaction import Transaction

    notes, apply = hibernate.Notes("team"), Transaction.apply

    def apply_and_die(change):
        result = apply(change)
        die_once()
        return result

    def freeze_and_apply(change):
        die_once(how=signal.SIGSTOP)
        try:
            return apply(change)
        finally:
            log("tried")

    @hibernate.agent
    async def killed(action):
        Transaction.apply = apply_and_die
        return await (notes.put("k", "mine", if_version=0) if action == "put" else notes.delete("k"))

    @hibernate.agent
    async def frozen():
        Transaction.apply = freeze_and_apply
        return await notes.put("k", "mine")
"""


@hibernate.agent
async def keeper():
    await TEAM.put("offer", "ten percent off", category="offer")
    held = await TEAM.put("pet", {"kind": "dog"})
    await hibernate.sleep(timedelta(days=3))
    found = await TEAM.search("dog", 5)
    return held.source, held.age, [(one.key, one.age) for one in found], await TEAM.get("pet", max_age=60)


def test_an_agent_goes_by_the_virtual_clock_and_is_the_source(hibernate_env):
    days = timedelta(days=3)
    assert hibernate_env.client.start(keeper, id="case-1").result() == ("case-1", days, [("pet", days)], None)


@hibernate.resumable
async def count_up(notes):
    while True:
        note = await notes.get("count")
        try:
            return await notes.put(
                "count", note.value + 1 if note else 1, if_version=note.version if note else 0
            )
        except Conflict:
            continue


@hibernate.agent
async def gatherer():
    made = await asyncio.gather(*(count_up(TEAM) for _ in range(4)), TEAM.put("other", 1))
    return sorted(note.value for note in made[:4])


@pytest.mark.parametrize("when", ["before", "after"])
def test_gathered_writers_with_crashes_count_exactly(hibernate_env, when):
    for _ in range(2):
        hibernate_env.crash("notes.put", when)
    assert hibernate_env.client.start(gatherer).result() == [1, 2, 3, 4]
    assert {note.key: note.version for note in run(TEAM.list())} == {"count": 4, "other": 1}


@hibernate.agent
async def searcher(kind):
    notes = {"object": Notes("team", MODEL), "method": Notes("team", MODEL.encode)}.get(kind, WITH_OWN_MODEL)
    await asyncio.gather(notes.put("pet", "a dog"), notes.put("car", "a van"))
    await hibernate.sleep(1)
    return [match.key for match in await notes.search("dog", 1)]


@pytest.mark.parametrize("kind", ["object", "method", "in a module's Notes"])
def test_a_modules_embedder_is_saved_by_name(hibernate_env, kind):
    hibernate_env.crash("notes.put", "after")
    assert hibernate_env.client.start(searcher, kind).result() == ["pet"]


@hibernate.tool
async def async_tool():
    return [(await TEAM.put("k", number)).version for number in range(2)]


@hibernate.tool
def plain_tool():
    return [run(TEAM.put("k", number)).version for number in range(2)]


@hibernate.agent
async def with_tools():
    return await async_tool(), await plain_tool(), (await TEAM.get("k")).source


def test_tools_use_notes(site):
    assert hibernate.run(with_tools, id="case-1") == ([1, 2], [3, 4], "case-1")


def test_tools_use_notes_in_the_test_environment(hibernate_env):
    assert hibernate_env.client.start(with_tools, id="case-1").result() == ([1, 2], [3, 4], "case-1")


@hibernate.agent
async def with_large_values():
    await TEAM.put("k", [hibernate.Artifact(b"x" * 100_000), hibernate.History(range(500))])
    artifact, history = (await TEAM.get("k")).value
    await hibernate.sleep(1)
    return len(await artifact.load()), await history.load(-1)


def test_histories_and_artifacts_are_copied_into_a_note(hibernate_env):
    case = hibernate_env.client.start(with_large_values)
    assert case.result() == (100_000, [499])
    case.erase()
    assert run(run(TEAM.get("k")).value[1].load(0, 2)) == [0, 1]


failing = []


def flaky(texts):
    if failing:
        raise ConnectionError("down")
    failing.append(True)
    return bag_of_words(texts)


@hibernate.agent
async def with_flaky_embedder():
    return (await Notes("team", flaky).put("k", "v")).version


def test_an_embedder_that_fails_after_a_crash_does_not_hide_the_put(hibernate_env):
    hibernate_env.crash("notes.put", "after")
    assert hibernate_env.client.start(with_flaky_embedder).result() == 1


@hibernate.agent
async def busy():
    for number in range(40):
        await TEAM.put("k", number)


def test_receipts_do_not_pile_up(site):
    hibernate.run(busy)
    assert 0 < len(book_of("team").read_head().head.receipts) <= 16


@pytest.mark.parametrize("action", ["put", "delete"])
def test_a_killed_write_is_not_made_again_whatever_came_since(any_site, redis_server, action):
    site, notes = any_site, Notes("team")
    site.write(APP)
    if action == "delete":
        run(notes.put("k", "old"))
    case = site.client.start("killed", action)
    site.crash()
    assert [note.value for note in run(notes.list())] == (["mine"] if action == "put" else [])
    for number in range(35):  # Past two clear-outs of receipts.
        latest = run(notes.put("k", number))
    redis_server.client.flushall()
    site.worker()
    result = case.result(timeout=60)
    assert (result.value, result.version) == ("mine", 1) if action == "put" else result is True
    assert run(notes.list()) == [latest]


def test_a_frozen_worker_does_not_put_again_once_the_agent_has_gone_on(site):
    site.write(APP)
    first, case, notes = site.worker(), site.client.start("frozen"), Notes("team")
    eventually((site.folder / "death.happened").exists)
    site.worker()
    reaches(case, "completed")
    for number in range(20):
        latest = run(notes.put("k", number))
    assert not book_of("team").read_head().head.receipts
    first.send_signal(signal.SIGCONT)
    eventually(lambda: site.ledger == ["tried"])
    assert run(notes.list()) == [latest]


@hibernate.agent
async def undecided():
    await hibernate.checkpoint("before")
    await TEAM.put("k", 1)
    await hibernate.receive("go")


def test_a_put_is_an_effect_for_a_rollback(hibernate_env):
    case = hibernate_env.client.start(undecided)
    hibernate_env.run_until_idle()
    with pytest.raises(hibernate.EffectsCrossed, match=r"notes\.put"):
        case.rollback("before")


def broken(texts):
    raise ConnectionError("down")


@hibernate.agent
async def refused():
    await TEAM.put("k", 1)
    await hibernate.checkpoint("before")
    with contextlib.suppress(Conflict):
        await TEAM.put("k", 2, if_version=0)
    with contextlib.suppress(Conflict):
        await TEAM.delete("k", if_version=7)
    for embedder in (broken, lambda texts: bag_of_words(texts, 8)):
        with contextlib.suppress(hibernate.EmbedderFailed):
            await Notes("team", embedder).put("k", 3)
    await pay()


@hibernate.tool(effect="idempotent")
def pay():
    raise Conflict("Halfway through.")


def test_a_write_that_was_refused_is_no_effect_for_a_rollback(hibernate_env):
    case = hibernate_env.client.start(refused)
    hibernate_env.run_until_idle()
    with pytest.raises(hibernate.EffectsCrossed) as crossed:
        case.rollback("before")
    assert [effect.tool for effect in crossed.value.effects] == ["pay"]
    assert run(TEAM.get("k")).version == 1


COUNTERS = """
    import random
    from hibernate.store.objects.folder import FolderStore

    notes, put = hibernate.Notes("team"), FolderStore.put

    def deadly_put(store, key, *args, **kwargs):
        etag = put(store, key, *args, **kwargs)
        if key.startswith("notes/") and (random.random() < 0.08 or first_time("death")):
            os.kill(os.getpid(), signal.SIGKILL)
        return etag

    FolderStore.put = deadly_put

    @hibernate.agent
    async def counter():
        made = []
        while len(made) < 6:
            note = await notes.get("count")
            value, version = (note.value, note.version) if note else (0, 0)
            try:
                made.append((await notes.put("count", value + 1, if_version=version)).value)
            except hibernate.Conflict:
                pass
        return made
"""


def test_racing_agents_count_exactly_while_their_workers_are_killed(site):
    site.write(COUNTERS)
    cases, workers = [site.client.start("counter") for _ in range(4)], [site.worker(), site.worker()]

    def keep_working():
        workers[:] = [worker if worker.poll() is None else site.worker() for worker in workers]
        for case in cases:
            if case.status().state == "needs_attention":  # After several crashes in a row.
                case.retry()
        return all(case.status().state == "completed" for case in cases)

    eventually(keep_working, seconds=200)
    assert sorted(value for case in cases for value in case.result()) == list(range(1, 25))
    assert (run(Notes("team").get("count")).value, len(site.processes) > 2) == (24, True)
