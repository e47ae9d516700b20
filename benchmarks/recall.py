"""Searching and writing notes, on a folder and on MinIO.

The embedder takes no time to speak of: it draws 384 numbers from the text's checksum.
"""

import asyncio
import multiprocessing
import statistics
import time
import zlib
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy

from benchmarks.arena import Arena
from benchmarks.measures import Rows
from hibernate import Notes
from hibernate.memory.note_access import Access
from hibernate.memory.note_values import to_entry
from hibernate.memory.recall import embed_notes
from hibernate.storage.notes.edit import Edit
from hibernate.storage.notes.writes import Writer

FEW, MANY, DIMENSION, ROUNDS = 10, 10_000, 384, 50


def embedder(texts: list[str]) -> Any:
    return [numpy.random.default_rng(zlib.crc32(text.encode())).normal(size=DIMENSION) for text in texts]


def text_of(number: int) -> str:
    return f"Paper {number} reports that a smaller batch helped on the second data set, but not on the first."


async def fill(count: int) -> None:
    """Write a namespace of `count` notes, with the edits of that many puts in one write."""
    access = await Access.to(namespace := f"{count} notes")
    entries = [
        to_entry(access.namespace, namespace, f"k{n}", text_of(n), "bench", None, ()) for n in range(count)
    ]
    vectors = await embed_notes(embedder, entries)

    def put_all(edit: Edit) -> None:
        for entry, vector in zip(entries, vectors.values(), strict=True):
            Writer(access.namespace, None, None, access.now_ms).put(
                edit, namespace, entry._replace(vector=vector), None, edit.head
            )

    await access.change(put_all)


async def milliseconds(call: Callable[[], Awaitable[object]]) -> float:
    began = time.perf_counter()
    await call()
    return (time.perf_counter() - began) * 1000


def first_call(method: str) -> float:
    """Time a first search or put, in a new process that has opened the store, as a worker has."""

    async def measure() -> float:
        await Notes("another", embedder).search("opens the store")
        notes = Notes(f"{MANY} notes", embedder)
        return await milliseconds(
            lambda: notes.search("first") if method == "search" else notes.put("k1", "new")
        )

    return asyncio.run(measure())


def write(number: int) -> None:
    asyncio.run(Notes(f"{MANY} notes", embedder).put(f"other {number}", text_of(number)))


async def measure() -> dict[str, list[float]]:
    def new_process() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    few, many = (Notes(f"{count} notes", embedder) for count in (FEW, MANY))
    for count in (FEW, MANY):
        await fill(count)
    found: dict[str, list[float]] = {}

    async def add(row: str, call: Callable[..., Awaitable[object]], *args: Any) -> None:
        found.setdefault(row, []).append(await milliseconds(lambda: call(*args)))

    assert [match.key for match in await many.search(f"k7: {text_of(7)}", 1)] == ["k7"]
    for number in range(ROUNDS):
        await add("search, warm", many.search, f"question {number}")
    with new_process() as other:
        for number in range(ROUNDS):
            other.submit(write, number).result()
            await add("search, after another process's put", many.search, f"question {number}")
            assert (await many.search(f"other {number}: {text_of(number)}", 1))[0].key == f"other {number}"
    for number in range(4 * ROUNDS):  # In turns, so that a busy machine slows both alike.
        await add(f"put, {FEW} notes", few.put, f"k{number % FEW}", text_of(number))
        await add(f"put, {MANY:,} notes", many.put, f"k{number * 37}", text_of(number))
    for method in ("search", "put") * 3:
        with new_process() as other:
            found.setdefault(f"{method}, a process's first", []).append(
                other.submit(first_call, method).result()
            )
    return found


def recall(arena: Arena, scale: int) -> Rows:
    return {
        f"{row}, {store}, ms": {"hibernate": statistics.median(times)}
        for store in arena.each_store("recall")
        for row, times in asyncio.run(measure()).items()
    }
