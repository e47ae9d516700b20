import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from hibernate import BadSetting, StoreUnavailable
from hibernate.store.interface import open_store


@pytest.fixture
def store(any_site):
    return open_store(os.environ["HIBERNATE_STORE_URL"])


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


def test_a_store_that_cannot_be_used_says_why(s3_site, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreUnavailable, match="Not a directory"):
        open_store(str(tmp_path / "file")).get("head")
    with pytest.raises(StoreUnavailable, match="NoSuchBucket"):
        open_store("s3://absent").get("head")
    with pytest.raises(BadSetting, match="s3://bucket/prefix"):
        open_store("gs://bucket")
