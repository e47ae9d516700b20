"""What every store must do. SEAWEEDFS=1 runs it on SeaweedFS too."""

import os
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hibernate import BadSetting, StoreUnavailable
from hibernate.control.preflight import check_store
from hibernate.store.objects import folder
from hibernate.store.objects.url import open_store
from support import servers


@pytest.fixture(scope="module")
def seaweedfs_environment(tmp_path_factory):
    with servers.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as environment:
        yield environment


@pytest.fixture(params=["folder", "minio", *(["seaweedfs"] if os.environ.get("SEAWEEDFS") else [])])
def store(request, tmp_path, monkeypatch):
    if request.param == "folder":
        return open_store(str(tmp_path / "store"))
    for name, value in request.getfixturevalue(f"{request.param}_environment").items():
        monkeypatch.setenv(name, value)
    return open_store(f"s3://tests/{secrets.token_hex(4)}")


def test_writes_are_conditional(store):
    first = store.put("a/head", b"one", replacing=None)
    assert store.put("a/head", b"two", replacing=None) is None
    second = store.put("a/head", b"two", replacing=first)
    assert store.put("a/head", b"three", replacing=first) is None
    assert store.get("a/head") == (b"two", second)


def test_a_write_whose_reply_was_lost_succeeds_when_sent_again(store):
    first = store.put("head", b"one", replacing=None)
    assert store.put("head", b"one", replacing=None) == first
    assert store.put("head", b"two", replacing=first) == store.put("head", b"two", replacing=first) != None  # noqa: E711


def test_racing_writes_have_one_winner(store):
    etag = None
    with ThreadPoolExecutor(6) as threads:
        for round in range(10):
            racers = [
                threads.submit(store.put, "head", f"{round} {n}".encode(), replacing=etag) for n in range(6)
            ]
            (etag,) = [racer.result() for racer in racers if racer.result()]


def test_ranges_listing_and_deleting(store):
    for key in ("in/1", "in/2", "in/3/deep", "inside/4"):
        store.put(key, b"abcdef", replacing=None)
    assert [store.get_range("in/1", start, 3) for start in (1, 5, 9)] == [b"bcd", b"f", b""]
    assert list(store.children("in", after="1")) == ["2", "3"]
    store.delete("in/2")
    store.delete("in/2")
    assert (store.get("in/2"), store.get_range("in/2", 0, 1), list(store.children("none"))) == (
        None,
        None,
        [],
    )


def test_the_doctors_probe_passes_and_leaves_nothing(store):
    assert check_store(store, racers=4, rounds=2).status == "ok"
    assert list(store.children("probes")) == []


def test_a_listing_goes_past_a_thousand_names_in_order(store):
    names = [f"{number:04x}" for number in range(1100)]
    keys = [f"many/{name}/head" if int(name, 16) % 2 else f"many/{name}" for name in names]
    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(lambda key: store.put(key, b"x", replacing=None), keys))
    assert list(store.children("many")) == names
    assert list(store.children("many", after=names[49])) == names[50:]


def test_large_and_empty_objects_come_back_whole(store):
    data = secrets.token_bytes(10 * 2**20)
    assert store.put("large", data, replacing=None) and store.put("empty", b"", replacing=None)
    assert (store.get("large").data, store.get("empty").data) == (data, b"")
    assert store.get_range("large", 2**23 - 1, 2**20) == data[2**23 - 1 :][: 2**20]


def test_a_reader_never_sees_half_a_write(store):
    def write():
        etag = None
        for letter in b"abcdefgh":
            etag = store.put("head", bytes([letter]) * 300_000, replacing=etag)

    with ThreadPoolExecutor(1) as thread:
        writing, seen = thread.submit(write), set()
        while not writing.done() or not seen:
            if found := store.get("head"):
                seen.add((len(found.data), len(set(found.data))))
        writing.result()
    assert seen == {(300_000, 1)}


def test_a_killed_writers_temporary_file_goes_in_time(tmp_path):
    (tmp_path / "packs").mkdir()
    for name in (".writing-old", ".writing-new"):
        (tmp_path / "packs" / name).touch()
    os.utime(tmp_path / "packs/.writing-old", (0, 0))
    assert list(open_store(str(tmp_path)).children("packs")) == []
    assert os.listdir(tmp_path / "packs") == [".writing-new"]


def test_a_writer_whose_temporary_file_is_taken_for_history_still_writes(tmp_path, monkeypatch):
    store, lock = open_store(str(tmp_path)), folder._lock_or_mark
    cleans = iter([lambda: store.delete_history("a/key")])
    monkeypatch.setattr(folder, "_lock_or_mark", lambda descriptor: (next(cleans, int)(), lock(descriptor)))
    assert store.put("a/key", b"one", replacing=None) and not store.put("a/key", b"two", replacing=None)
    assert store.get("a/key").data == b"one" and os.listdir(tmp_path / "a") == ["key"]


@pytest.mark.parametrize("frozen_in", ["get", "replace"])
def test_a_writer_that_is_frozen_with_the_lock_neither_holds_up_nor_undoes_the_next(
    tmp_path, monkeypatch, frozen_in
):
    monkeypatch.setattr(folder, "_LOCK_TIMEOUT_SECONDS", 0.01)
    store, owner = open_store(str(tmp_path)), folder.FolderStore if frozen_in == "get" else os
    first, original, successors = store.put("a/key", b"first", replacing=None), getattr(owner, frozen_in), []

    def freeze(*args, **kwargs):
        monkeypatch.setattr(owner, frozen_in, original)
        seen = original(*args, **kwargs) if frozen_in == "get" else None
        successors.append(store.put("a/key", b"successor", replacing=first))
        return seen or original(*args, **kwargs)

    monkeypatch.setattr(owner, frozen_in, freeze)
    assert store.put("a/key", b"frozen", replacing=first) is None
    assert store.get("a/key") == (b"successor", successors[0]) and list(store.children("a")) == ["key"]


def test_writers_that_never_wait_for_the_lock_lose_no_update(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_LOCK_TIMEOUT_SECONDS", -1)
    monkeypatch.setattr(folder, "_MARKED_TIMEOUT_SECONDS", -1)
    store, get = open_store(str(tmp_path)), folder.FolderStore.get
    store.put("count", b"0", replacing=None)
    monkeypatch.setattr(folder.FolderStore, "get", lambda *args: (get(*args), time.sleep(0.0002))[0])

    def add(_):
        while True:
            seen = store.get("count")
            data = f"{int(seen.data.split()[0]) + 1} {secrets.token_hex(8)}".encode()
            if store.put("count", data, replacing=seen.etag):
                return

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(add, range(150)))
    assert store.get("count").data.split()[0] == b"150" and (tmp_path / ".contended").exists()


def test_a_store_that_cannot_be_used_says_why(s3_site, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreUnavailable, match="Not a directory"):
        open_store(str(tmp_path / "file")).get("head")
    with pytest.raises(StoreUnavailable, match="NoSuchBucket"):
        open_store("s3://absent").get("head")
    with pytest.raises(BadSetting, match="s3://bucket/prefix"):
        open_store("gs://bucket")
