import asyncio
import copy
import dataclasses
import json
import random
import threading

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hibernate
from hibernate import Artifact, History, agent, checkpoint, receive, run, sleep, tool
from hibernate.client.records import read_record
from hibernate.settings import load_settings
from support.saving import Saver

MANUAL = Artifact("a module's constant " * 1000)


@dataclasses.dataclass
class Turn:
    text: str
    attachment: object = None


def noise(seed, size):
    return random.Random(seed).randbytes(size)


bounds = st.none() | st.integers(-1500, 1500)


@settings(derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.tuples(st.sampled_from([1, 63, 64, 1025]), st.sampled_from([0, 0, 9000])), max_size=3),
    st.data(),
)
def test_a_history_slices_as_a_list_does(runs, data):
    history, model = History(), []
    for count, padding in runs:
        entries = [(len(model) + number, "x" * padding) for number in range(count)]
        history.extend(entries)
        model += entries
        saver = Saver()
        saver.save(history)
        history = saver.woken()[1]
    assert len(history) == len(model)
    for start, stop in data.draw(st.lists(st.tuples(bounds, bounds), min_size=3, max_size=6)):
        assert asyncio.run(history.load(start, stop)) == model[start:stop]


def test_a_long_history_costs_a_step_little_and_is_read_only_where_asked():
    saver = Saver()
    saver.save(History(noise(number, 2000) for number in range(5000)))
    saver, history = saver.woken()
    assert not [name for name in saver.chunks.names_read if name.endswith(("segment", "branch"))]
    saver.chunks.names_read.clear()
    assert asyncio.run(history.load(1234, 1236)) == [noise(1234, 2000), noise(1235, 2000)]
    assert len(saver.chunks.names_read) <= 4
    written = 0
    for number in range(100):
        history.append(noise(-number - 1, 2000))
        written += saver.save(history)
    assert written / 100 < 8000


def test_values_are_copied_in_and_out():
    @agent
    async def main():
        entry, array = {"seen": []}, np.zeros(1_000_000)
        history, artifact = History([entry]), Artifact(array)
        for _ in range(2):
            entry["seen"].append(1)
            array += 1
            (await history.load())[0]["seen"].append(2)
            (await artifact.load())[0] = 5
            await sleep(0.01)
        return await history.load(), (await artifact.load()).sum()

    assert run(main) == ([{"seen": []}], 0)


def test_copies_of_a_history_go_their_own_ways_and_aliases_do_not():
    @agent
    async def main():
        history = History(range(100))
        alias, shallow, deep = history, copy.copy(history), copy.deepcopy(history)
        await sleep(0.01)
        for one, value in ((alias, "alias"), (shallow, "shallow"), (deep, "deep")):
            one.extend([value] * 70)
        await sleep(0.01)
        return [set(await one.load(99)) for one in (history, shallow, deep)]

    assert run(main) == [{99, "alias"}, {99, "shallow"}, {99, "deep"}]


def test_they_nest_and_cross_as_arguments_signals_and_results(site):
    @agent
    async def main(given):
        sent = await receive("more")
        inner = History(Turn(str(number), Artifact(number)) for number in range(70))
        outer = History([Turn("large", noise(1, 3_000_000)), Turn("nested", Artifact([inner, given, sent]))])
        await sleep(0.01)
        return outer

    async def opened(outer):
        large, nested = await outer.load()
        inner, given, sent = await nested.attachment.load()
        turn = (await inner.load(3, 4))[0]
        return large.attachment, await turn.attachment.load(), await given.load(), await sent.load(-2)

    site.client.start(main, Artifact(noise(2, 5_000_000)), id="one").signal("more", History(range(100)))
    first = run(main, id="one")
    assert asyncio.run(opened(first)) == (noise(1, 3_000_000), 3, noise(2, 5_000_000), [98, 99])
    # What one agent stored is copied for the next, and so outlives it.
    site.client.start(main, first, id="two").signal("more", first)
    for path in (site.folder / "store/agents" / site.client.get("one")._stored.ref / "packs").iterdir():
        path.unlink()
    _, _, given, sent = asyncio.run(opened(run(main, id="two")))
    assert given[0].attachment == sent[0].attachment == noise(1, 3_000_000)


def test_a_modules_artifact_serves_every_agent(site):
    @agent
    async def main():
        manual = MANUAL
        await sleep(0.01)
        return len(await manual.load())

    assert run(main, id="first") == 20_000
    for path in (site.folder / "store").rglob("packs/*"):
        path.unlink()
    assert run(main) == len(asyncio.run(MANUAL.load())) == 20_000


def test_tools_make_load_and_append_and_the_journal_knows_them_again():
    made = []

    @tool
    def measure(artifact, history):
        made.append(len(asyncio.run(artifact.load())))
        return Artifact(made[-1])

    @tool
    async def note(history):
        history.append(await history.load(-1))

    @agent
    async def main():
        history = History([{"tags": {"a", "b", "c"}}] * 70)
        await note(history)

        async def branch(size):
            found = await measure(Artifact(noise(size, size)), history)
            await sleep(0.05)
            return await found.load()

        return await asyncio.gather(branch(10), branch(3_000_000)), len(history)

    assert run(main) == ([10, 3_000_000], 71)
    assert sorted(made) == [10, 3_000_000]


def test_an_artifact_that_only_a_live_object_holds_survives_collections(monkeypatch):
    monkeypatch.setenv("HIBERNATE_KEEP_SNAPSHOTS", "1")

    @agent
    async def main():
        artifact = Artifact(noise(0, 100_000))
        await checkpoint(milestone="step")
        vars(main)["held"] = artifact
        del artifact
        for _ in range(25):
            await checkpoint(milestone="step")
        artifact = vars(main).pop("held")
        await sleep(0.01)
        return await artifact.load()

    assert run(main) == noise(0, 100_000)


def test_what_cannot_be_saved_is_refused_at_once_and_changes_nothing():
    history = History([1])
    with pytest.raises(hibernate.UnsaveableState, match=r"history entry \(_thread.lock\)"):
        history.extend([2, threading.Lock()])
    with pytest.raises(hibernate.UnsaveableState, match=r"artifact's value \(dict, holding a _thread.lock\)"):
        Artifact({"lock": threading.Lock()})
    with pytest.raises(TypeError, match=r"await history\.load"):
        list(history)
    with pytest.raises(hibernate.BadArgument, match="whole numbers"):
        asyncio.run(history.load("1"))
    assert asyncio.run(history.load()) == [1]


def test_a_damaged_artifact_stops_the_agent_until_it_is_restored(site):
    @agent
    async def main(artifact):
        await sleep(0.01)
        try:
            return await artifact.load()
        except Exception:
            return "carried on without it"

    case = site.client.start(main, Artifact(noise(0, 100_000)), id="x")
    (pack,) = (site.folder / "store").rglob("packs/*")
    whole = pack.read_bytes()
    pack.write_bytes(whole[:50_000] + bytes([whole[50_000] ^ 1]) + whole[50_001:])
    with pytest.raises(hibernate.NeedsAttention, match="fail authentication"):
        run(main, id="x")
    pack.write_bytes(whole)
    case.retry()
    assert run(main, id="x") == noise(0, 100_000)


def test_the_record_has_the_whole_history_redacted_and_artifacts_by_size(site):
    @agent
    async def main():
        history, photo = History(), Artifact(noise(0, 1000))
        for batch in range(3):
            history.extend({"n": batch * 500 + n, "email": "ines@example.com"} for n in range(500))
            await sleep(0.01)
        history.append(History(["write to ines@example.com"] * 70))
        history.extend([None] * 70)
        return photo.size

    size = run(main, id="x")
    found = json.loads(site.cli("inspect", "x", "--json").stdout)["stack"][0]["locals"]
    expected = [{"n": n, "email": "<EMAIL_1>"} for n in range(1500)]
    assert found["history"] == [*expected, ["write to <EMAIL_1>"] * 70, *[None] * 70]
    assert found["photo"] == f"<Artifact of bytes: {size} bytes>"


def test_a_historys_field_says_what_its_old_entries_are_too(site):
    @agent
    async def main():
        first_name = History(f"Quux{'abcdefghij'[n % 10] * (n // 10 + 1)}" for n in range(70))
        logins = History([{"password": History(f"hunter{n}" for n in range(1100))}, *[None] * 70])
        await checkpoint()
        return len(first_name) + len(logins)

    run(main, id="x")
    shown = site.cli("inspect", "x", "--json").stdout
    assert "<SECRET_1100>" in shown and "<NAME_70>" in shown
    assert "hunter" not in shown and "Quux" not in shown


def test_entries_that_hold_their_own_history_are_shown_in_bounded_space(site):
    @agent
    async def main():
        history = History()
        for number in range(60):
            history.append({"number": number, "context": history})
        await checkpoint()

    run(main, id="x")
    record = read_record(load_settings(), "x")
    assert [entry["number"] for entry in record["stack"][0]["locals"]["history"]] == list(range(60))
    assert len(json.dumps(record)) < 20_000_000


@pytest.mark.parametrize("count", [3, 5000])
@pytest.mark.parametrize("wrap", [Artifact, lambda rows: History([rows])], ids=["artifact", "history"])
def test_the_journal_knows_a_value_again_whichever_equal_strings_are_one_object(wrap, count):
    uploads = []

    @tool
    def upload(held):
        uploads.append(1)

    @agent
    async def main():
        rows = json.loads(json.dumps([{"n": n, "footer": "small print " * 30} for n in range(count)]))
        await checkpoint()

        async def branch():
            await upload(wrap(rows))
            await sleep(0.05)

        await asyncio.gather(branch())

    run(main)
    assert uploads == [1]


def test_copying_a_local_classs_instance_leaves_the_class_alone():
    @agent
    async def main():
        rate = 1

        class Item:
            def price(self):
                return 100 * rate

        history = History([Item()])
        await checkpoint(milestone="recorded")
        await sleep(0.01)
        (copied,) = await history.load()
        rate = 3
        return Item().price(), copied.price()

    assert run(main) == (300, 300)
