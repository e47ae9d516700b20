"""Values of hibernate's that a factory's tool may capture, or that a call may be given.

Run as a script, this prints the digests that stored agents know them by. `format-1/captured.txt` has what the
release printed. Line numbers go into some of them, so add only to the end of this file.
"""

import re

import hibernate
from hibernate.memory import LocalEmbedder
from hibernate.redact import Personal, Rules
from hibernate.snapshot.fingerprint import fingerprint


@hibernate.tool(effect="read")
def look(x, y=1):
    return x


@hibernate.tool(approval=lambda x: True, retries=2, timeout=3)
def pay(x):
    return x


@pay.reconcile
def find(key, x):
    return x


@pay.compensate
def undo(r, x):
    return x


@hibernate.resumable
async def helper(a, b=2):
    for i in a:
        await look(i)
    return b


@hibernate.agent(on_error="retry", version=2)
async def main(a):
    return await helper(a)


@hibernate.agent
async def plain(a):
    return a


@hibernate.resource
def db():
    return 1


class Desk:
    @hibernate.tool
    def stamp(self, x):
        return x


def emb(t):
    return t


CAPTURED = {
    "look": look,
    "pay": pay,
    "helper": helper,
    "main": main,
    "plain": plain,
    "db": db,
    "stamp": Desk().stamp,
    "notes": hibernate.Notes("n", embedder=emb, expire={"a": 5}),
    "cron": hibernate.Cron("0 0 * * *"),
    "window": hibernate.Window("22:00-06:00", "UTC"),
    "plan": hibernate.Plan("g", ["a"]),
    "history": hibernate.History([1]),
    "artifact": hibernate.Artifact(1),
    "signal": hibernate.Signal("a", 1),
    "sleep": hibernate.sleep,
    "spawn": hibernate.spawn,
    "receive": hibernate.receive,
    "emit": hibernate.emit,
    "briefing": hibernate.briefing,
    "run": hibernate.run,
    "nd": hibernate.NOT_DONE,
    "rules": Rules(fields=["a"]),
    "personal": Personal(),
    "emb": LocalEmbedder(),
    "err": hibernate.Denied("a", "b", "c"),
}

PATTERNS = [r"\d", r"[0-9a-f]{32}", r"[A-Za-z]+", r"[A-Z][A-Z0-9_]{0,31}", r"[0-9]{1,18}-[0-9]{1,18}"]


def make(captured):
    @hibernate.tool
    def made():
        return captured

    return made


if __name__ == "__main__":
    for name, value in CAPTURED.items():
        print(name, make(value).entry.address[2])
    for text in PATTERNS:
        print(
            text, fingerprint(re.compile(text), {}), fingerprint(hibernate.Artifact([re.compile(text)]), {})
        )
