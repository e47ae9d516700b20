"""An agent that uses every kind of stored thing, and the check that a fault did it no harm."""

import json
import random

from support.site import reaches

APP = '''
import random

def at(point, round):
    """Tests replace this, to cause a fault there."""

def noise(round):
    return random.Random(round).randbytes(40_000)

@hibernate.tool(effect="read")
async def look_up(round):
    at("in a read", round)
    return f"entry {round} " * 1000

@hibernate.tool
def pay(name, round):
    at("before an effect", round)
    log(f"{name} {round} {hibernate.current_call().key}")
    at("after an effect", round)
    return round

@pay.reconcile
def find(key, name, round):
    return round if f"{name} {round} {key}" in logged() else hibernate.NOT_DONE

@hibernate.agent
async def payroll(name, rounds, pause):
    history, files, notes, heard = hibernate.History(), [], [], []
    for round in range(rounds):
        history.append(await look_up(round))
        files.append(hibernate.Artifact(noise(round)))
        notes.append(f"note {round} " * 100)
        assert await pay(name, round) == round
        at("after a result", round)
        await hibernate.sleep(pause)
        heard.append(await hibernate.receive("next"))
    assert await history.load() == [f"entry {round} " * 1000 for round in range(rounds)]
    assert [await file.load() for file in files] == [noise(round) for round in range(rounds)]
    assert notes == [f"note {round} " * 100 for round in range(rounds)]
    return heard
'''


class Payroll:
    def __init__(self, site, rounds, name="a", pause=0.01):
        self.site, self.rounds, self.name, self.signalled = site, rounds, name, 0
        self.handle = site.client.start("payroll", name, rounds, pause, id=name)

    def signal(self, count=1):
        for _ in range(count):
            self.handle.signal("next", self.signalled)
            self.signalled += 1
        return self

    def waits(self):
        while reaches(self.handle, "hibernated").waiting_for != ["next"]:
            pass

    @property
    def paid(self):
        return [int(line.split()[1]) for line in self.site.ledger if line.split()[0] == self.name]

    def finishes(self):
        """With every signal taken once and in order, and every payment made once."""
        self.signal(self.rounds - self.signalled)
        assert self.handle.result(timeout=120) == list(range(self.rounds))
        assert self.paid == list(range(self.rounds))


def assert_sound(site):
    report = json.loads(site.cli("verify", "--json").stdout)
    assert report["problems"] == [] and report["chunks"]


def now_and_then(chance, seed=0):
    draw = random.Random(seed).random
    return lambda: draw() < chance
