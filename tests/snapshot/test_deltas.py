"""Successive snapshots come back exactly, and each writes about what changed."""

import copy
import dataclasses
import enum
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hibernate.snapshot.compression import compress
from hibernate.snapshot.revisions import Revisions
from hibernate.snapshot.sealing import Key
from hibernate.snapshot.values import BLOCK_BYTES, SHORTEST
from support.saving import MemoryChunks, Saver

SIZES = [0, SHORTEST - 1, SHORTEST, 3000, BLOCK_BYTES, BLOCK_BYTES + 1, 3 * BLOCK_BYTES]


class Status(enum.Enum):
    OPEN = 1


@dataclasses.dataclass
class Row:
    id: int
    name: str
    status: Status = Status.OPEN
    kind: str = "text/plain"


def text(seed, size=2000):
    return random.Random(seed).randbytes(size // 2).hex()


def make(kind, size, seed):
    data = random.Random(seed).randbytes(size)
    if kind == "str":
        return data.decode("latin-1").replace("a", "\ud800").replace("b", "\U0001f600")
    return {"bytes": bytes, "bytearray": bytearray, "ints": list}[kind](data)


changes = st.tuples(
    st.sampled_from(["set", "set", "delete", "alias", "grow", "poke", "wake", "abandon"]),
    st.sampled_from("abcd"),
    st.builds(
        make,
        st.sampled_from(["str", "bytes", "bytearray", "ints"]),
        st.sampled_from(SIZES),
        st.integers(0, 2),
    ),
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(changes, min_size=10, max_size=40))
def test_any_run_of_changes_comes_back_exactly(changes):
    saver, state = Saver(), {}
    for change, name, value in changes:
        if change == "set":
            state[name] = copy.copy(value)
        elif change == "delete":
            state.pop(name, None)
        elif change == "alias" and name in state:
            state["alias"] = state[name]
        elif change == "grow" and name in state:
            state[name] += state[name][:300]
        elif change == "poke" and isinstance(state.get(name), bytearray | list) and state[name]:
            state[name][len(state[name]) // 2] ^= 1
        elif change == "abandon":
            saver.snapshots.draft(value, {})
        saver.save(state)
        other, woken = saver.woken()
        assert woken == state and list(map(type, woken.values())) == list(map(type, state.values()))
        for name in state if isinstance(state.get("alias"), bytearray | list) else ():
            assert (woken[name] is woken["alias"]) == (state[name] is state["alias"])
        if change == "wake":
            saver, state = other, woken


def append_message(state, step):
    state["messages"].append({"role": "user", "content": text(10**6 + step)})


def change_the_first_message(state, step):
    state["messages"][0] = {"role": "system", "content": text(10**6 + step), "extra": [[step]] * (step % 3)}


def slide_the_window(state, step):
    append_message(state, step)
    del state["messages"][0]


def set_a_key(state, step):
    state["index"][f"new {step}"] = step


def grow_the_string(state, step):
    state["log"] += text(10**6 + step)


def set_an_element(state, step):
    state["matrix"][step * 7, 3] = step


@pytest.mark.slow
@pytest.mark.parametrize("wakes", [False, True], ids=["in one wake", "waking often"])
@pytest.mark.parametrize(
    "change",
    [append_message, change_the_first_message, slide_the_window, set_a_key, grow_the_string, set_an_element],
)
def test_bytes_written_follow_the_change(change, wakes):
    saver = Saver()
    state = {
        "messages": [{"role": "user", "content": text(number)} for number in range(1000)],
        "records": [{"id": number * 7919, "name": text(number, 12)} for number in range(4000)],
        "objects": [Row(number, text(number, 12)) for number in range(4000)],
        "index": {text(number, 16): number for number in range(4000)},
        "log": text(0, 2_000_000),
        "matrix": np.random.default_rng(0).random((1000, 250)),
    }
    assert saver.save(state) > 3_500_000
    written = 0
    for step in range(1, 33):
        change(state, step)
        written += saver.save(state)
        if wakes and step % 4 == 0:
            saver, state = saver.woken()
    assert written / 32 < (32_000 if change in (grow_the_string, set_an_element) else 8000)
    woken = saver.woken()[1]
    assert np.array_equal(woken.pop("matrix"), state.pop("matrix")) and woken == state


def test_a_state_that_keeps_changing_needs_few_chunks_and_little_that_is_dead():
    saver, kept = Saver(), []
    for step in range(600):
        kept.append(text(step))
        saver.save([kept, [text((step + 1) * 1000 + number) for number in range(10)]])
    needed = saver.needed()
    assert len(needed) < 100 and sum(map(len, needed.values())) < 3.5 * 2000 * len(kept)


@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(np.arange(30_000.0).reshape(100, 300)),
        np.arange(60_000)[::2],
        np.frombuffer(bytes(range(256)) * 200, dtype="u2"),
        np.zeros((3, 20_000), dtype=[("x", "f4"), ("t", "M8[s]")]),
    ],
    ids=["fortran", "strided", "read-only", "structured"],
)
def test_large_arrays_keep_their_layout(array):
    saver = Saver()
    saver.save([array, array, array.copy()])
    one, alias, twin = saver.woken()[1]
    assert one is alias and not np.shares_memory(one, twin) and np.array_equal(one, array)
    assert (one.dtype, one.flags.writeable) == (array.dtype, array.flags.writeable)
    assert one.flags.f_contiguous or not array.flags.f_contiguous


def test_every_revision_loads_from_a_short_chain():
    chunks, revisions, data = MemoryChunks(), Revisions("snapshot"), random.Random(0).randbytes(20_000)
    for number in range(600):
        data = data[7:] + b"%07d" % number
        name = revisions.add(chunks, data)
        chunks.names_read.clear()
        reloaded = Revisions("snapshot")
        assert reloaded.load(chunks, name) == data and len(chunks.names_read) <= 22
        revisions = reloaded if number % 5 == 0 else revisions
    assert chunks.bytes_written < 2 * 20_000 + 600 * 500


def test_data_that_will_not_compress_is_sealed_as_it_is():
    key, noise, prose = Key.generate(), random.Random(0).randbytes(2**20), b"the same words " * 70_000
    assert compress(noise) is None and len(key.seal(noise, "x")) == len(noise) + 29
    assert len(key.seal(prose, "x")) < 1000
    assert [key.open(key.seal(data, "x"), "x") for data in (noise, prose, b"")] == [noise, prose, b""]
