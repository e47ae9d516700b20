"""A tally agrees with the whole trail, and spares a briefing from reading it."""

import itertools
import random
import re
from collections import Counter
from types import SimpleNamespace

import pytest

from hibernate.model.audit import TallyMark
from hibernate.model.head import Head, Pack
from hibernate.model.manifest import Call, Manifest, Version
from hibernate.storage.chunk_set import ChunkSet
from hibernate.storage.gc import SPILLS_PER_COLLECTION, collect
from hibernate.storage.records import effect_tally
from hibernate.storage.records.effects import effects_in
from hibernate.storage.records.trail import extended, read_own_audit_events
from hibernate.testing.harness.polling import eventually
from support.site import stop


class Life:
    """Makes the trail and the open calls of an agent that nests, retries and compensates calls at random."""

    def __init__(self, seed, chunks):
        self.chance, self.chunks, self.ids, self.undoable = random.Random(seed), chunks, itertools.count(), []
        self.manifest = Manifest(
            id="", agent="", module="", queue="", tags={}, version=Version("", 0), snapshot=""
        )
        self.undoes = {}

    def note(self, event, call, **details):
        details |= {"call": call.id, "tool": call.tool, "attempt": call.attempt, "within": call.within}
        details |= {"effect": call.effect, "key": call.key, "undoes": self.undoes.get(call.id)}
        self.manifest.trail = extended(self.manifest.trail, self.chunks, 1, event, **details)

    def step(self):
        chance, calls = self.chance, self.manifest.calls
        if len(calls) < chance.randrange(1, 6):
            tool, id = chance.choice(["a", "b", "c", "notes.put"]), str(next(self.ids))
            call = Call(id=id, tool=tool, effect=chance.choice(["once", "idempotent"]), key=id, attempt=1)
            outers = [one for one in calls.values() if one.tool != "notes.put"]
            if outers and chance.random() < 0.3:
                outer = chance.choice(outers)
                call.within = outer.id
                if outer.inner_since is None:
                    outer.inner_since = self.manifest.trail.length
            elif self.undoable and tool != "notes.put" and chance.random() < 0.1:
                self.undoes[id] = self.undoable.pop(chance.choice([-1, -1, -1, 0]))
            calls[id] = call
            self.note("attempt", call)
            return
        outers = {call.within for call in calls.values()}
        ending = [call for call in calls.values() if call.id not in outers]
        call = ending[-1] if chance.random() < 0.9 else chance.choice(ending)  # So some stay open for long.
        event = chance.choice(["returned"] * 6 + ["raised", "found_not_done", "attempt_failed"])
        has_undo = event == "returned" and call.id not in self.undoes and chance.random() < 0.5
        self.note(event, call, undo="undo" * has_undo, not_done=chance.random() < 0.5 or None)
        self.undoable += [call.id] * has_undo
        if event in ("returned", "raised"):
            del calls[call.id]


@pytest.mark.parametrize("seed", range(5))
def test_a_tally_says_what_the_whole_trail_does(monkeypatch, seed):
    for name, value in {"MOST_LISTED": 5, "_MOST_KEPT": 7, "_EVENTS_PER_TALLY": 8}.items():
        monkeypatch.setattr(effect_tally, name, value)
    chunks = ChunkSet(None, [], "lease")
    life, mark, has_counted = Life(seed, chunks), TallyMark(), False
    for _ in range(150):
        head = Head(manifest=life.manifest.clone(), generation=1, packs=[], retained=[], vault="", tally=mark)
        for _ in range(life.chance.randrange(1, 9)):
            life.step()
        trail = life.manifest.trail
        tally = effect_tally.read_tally(chunks, mark, trail)
        whole = [one for one in effects_in(read_own_audit_events(chunks, trail)) if one.tool != "notes.put"]
        assert tally.counts() == Counter(effect.tool for effect in whole)
        assert tally.effects()[-5:] == whole[-5:]
        mark = effect_tally.next_tally(chunks, chunks, head, life.manifest)
        has_counted |= bool(tally.older)
    assert has_counted


APP = """
from hibernate.storage.stored_agent import StoredAgent
open_chunk = StoredAgent.open_chunk

def noting(stored, name, sealed):
    if name.endswith("trail"):
        log("trail chunk")
    return open_chunk(stored, name, sealed)

StoredAgent.open_chunk = noting

@hibernate.tool(effect="idempotent")
def notify(number): ...

@hibernate.tool(effect="read")
def look(): ...

@hibernate.agent
async def main():
    for number in range(330):
        await notify(number)
    for _ in range(1500):
        await look()
    await hibernate.receive("go")
    return await hibernate.briefing(10**6, count=len)
"""


def test_an_old_agents_first_briefing_reads_only_the_end_of_its_trail(site, redis_server):
    site.write(APP)
    worker, case = site.worker(), site.client.start("main")
    eventually(lambda: case._cache.state(case.ref) == "hibernated", seconds=300)
    stop(worker)
    assert case._stored.read_summary().trail.length > 100 * 16
    redis_server.client.flushall()
    (site.folder / "ledger").write_text("")
    case.signal("go")
    site.worker()
    text = case.result(timeout=60)
    assert "(330; notify x330; last 200 shown)" in text
    assert re.findall(r"number=(\d+)", text) == [str(number) for number in range(130, 330)]
    assert len(site.ledger) <= 40


def test_most_collections_read_no_long_index_of_an_old_trail():
    sizes, seen = [500_000] * 4 + [2000] * 10, []
    listed = [Pack(name=str(n), last=n, size=1, index_size=size) for n, size in enumerate(sizes)]
    packs = SimpleNamespace(indexes=lambda some: seen.append(len(some)) or {pack.name: {} for pack in some})
    for count in (1, 2, 3, 4, 16):
        collect(packs, listed, [], 1, count * SPILLS_PER_COLLECTION)
    assert seen == [10, 10, 10, 11, 14]
