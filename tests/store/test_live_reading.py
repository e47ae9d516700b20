"""The privacy tests trust these readers to miss nothing that a worker moves while they look."""

import os
from pathlib import Path

import boto3

from hibernate.store.objects.url import open_store
from support.live_reading import files_under, versions_under


def test_a_file_that_is_renamed_after_the_listing_is_found_under_its_new_name(tmp_path, monkeypatch):
    (tmp_path / "agent").mkdir()
    temporary, head, read = tmp_path / "agent/.writing-head", tmp_path / "agent/head", Path.read_bytes
    temporary.write_bytes(b"new")

    def renamed_first(path):
        if path == temporary:
            temporary.rename(head)
        return read(path)

    monkeypatch.setattr(Path, "read_bytes", renamed_first)
    assert files_under(tmp_path) == {head: b"new"}


def test_an_object_that_is_replaced_after_the_listing_is_found_under_its_new_name(s3_site):
    url = os.environ["HIBERNATE_STORE_URL"]
    store, s3 = open_store(url), boto3.Session().client("s3")
    store.put("packs/old", b"data", replacing=None)

    def compacted_first(**_):
        store.put("packs/new", b"data", replacing=None)
        store.delete("packs/old")

    s3.meta.events.register("before-call.s3.GetObject", compacted_first)
    assert versions_under(s3, url) == [("packs/new", None, b"data")]
