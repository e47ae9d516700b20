"""Agents with Thai and Chinese text, which the release stored readable.

`release-1-languages` has the store and the keys from `make`, run on the package of commit d268d45.
"""

import subprocess
import sys
import time

import hibernate

WORKER = (sys.executable, "-m", "hibernate", "worker", "app")
ID = "case of สมชาย"
CUSTOMER = {"ชื่อ": "Somchai Jaidee", "เลขบัตร": "AB7654321", "email": "somchai@example.org"}
HELLO = "สวัสดีครับ ผมชื่อ สมชาย ใจดี"
CHINESE = "你好，我叫张伟，我的订单还没有到。"  # noqa: RUF001
LETTER = "เรียน สมชาย บัตร 4111 1111 1111 1111 หมดอายุ"


@hibernate.tool
async def send(to, body):
    return f"ส่งถึง สมชาย แล้ว {to}"


@hibernate.tool(approval=True)
async def refund(why, cents):
    return cents


@hibernate.agent
async def case(customer):
    history, notes = hibernate.History(), hibernate.Notes("customers")
    history.append({"role": "user", "content": CHINESE})
    for number in range(70):
        history.append({"role": "user", "content": f"{HELLO} {number}"})
    mood = "สมชาย โกรธ"
    await hibernate.checkpoint("ก่อนส่ง สมชาย")
    for _ in range(10):
        receipt = await send(customer["email"], LETTER)
    await notes.put("ที่อยู่ สมชาย", HELLO)
    mood = "สมชาย พอใจ"
    await hibernate.checkpoint("หลังส่ง สมชาย")
    await hibernate.receive("go")
    briefing = await hibernate.briefing(600, count=lambda text: len(text) / 4)
    await refund(HELLO, 1200)
    return {"briefing": briefing, "mood": mood, "receipt": receipt, "history": history}


@hibernate.agent
async def asker():
    await refund(HELLO, 1200)


@hibernate.agent
async def breaker():
    raise ValueError(HELLO)


def start(client):
    """Start the agents, and return each with the state in which it comes to rest."""
    return [
        (client.start("case", CUSTOMER, id=ID, tags={"who": "คุณ สมชาย ครับ"}), "hibernated"),
        (client.start("asker", id="asker"), "hibernated"),
        (client.start("breaker", id="breaker"), "failed"),
    ]


def make():
    """Write `.hibernate` in this folder, where this file is `app.py`."""
    with hibernate.Client() as client, subprocess.Popen(WORKER) as worker:
        for handle, state in start(client):
            while handle.status().state != state:
                time.sleep(0.1)
        worker.terminate()
