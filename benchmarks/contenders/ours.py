"""A worker, and beside it the client that starts or wakes its one agent."""

import threading
import time

import hibernate
from benchmarks.contenders.pacing import JOB, PACER
from hibernate.storage.backend import open_backend
from hibernate.workers.worker import serve

asleep = threading.Event()


@hibernate.tool(effect="once" if JOB.work == "once" else "read")
async def fetch(number: int) -> object:
    item = PACER.item(number)
    return hibernate.Artifact(item) if JOB.work == "artifacts" else item


@hibernate.tool(effect="read")
async def reply_to(messages: list[object]) -> object:
    return PACER.item(len(messages))


async def load_all(items: hibernate.History[object] | list[hibernate.Artifact[bytes]]) -> None:
    loaded = (
        await items.load() if isinstance(items, hibernate.History) else [await one.load() for one in items]
    )
    assert len(loaded) == len(items) >= JOB.steps


@hibernate.agent
async def collector() -> None:
    items = hibernate.History() if JOB.work in ("history", "once") else []
    while True:
        if not PACER.after(len(items)):
            asleep.set()
            await hibernate.receive("go")
            if JOB.loads_all:
                await load_all(items)
        # Passing the list is the dearer case: the tool might change it, so it is saved twice.
        items.append(await (reply_to(items) if JOB.option == "passed" else fetch(len(items))))


def drive() -> None:
    client = hibernate.Client()
    time.sleep(1)  # For the worker to be listening.
    handle = client.get(JOB.id) if JOB.resumes else client.start(collector, id=JOB.id)
    if JOB.resumes:
        PACER.start_stopwatch()
        handle.signal("go")
    asleep.wait()
    since = time.perf_counter()
    while handle.status().state != "hibernated":
        time.sleep(0.02)
    PACER.report([time.perf_counter() - since])


def main() -> None:
    threading.Thread(target=drive, daemon=True).start()
    serve(open_backend(), concurrency=1)


if __name__ == "__main__":
    main()
