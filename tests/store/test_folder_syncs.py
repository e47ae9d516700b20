"""On macOS only F_FULLFSYNC reaches the disk. These tests give `fcntl` that command on any system."""

import errno
import fcntl
import os
import stat

import pytest

from hibernate.errors import StoreUnavailable
from hibernate.store.objects.folder import FolderStore


@pytest.fixture
def syncs(monkeypatch):
    """Each sync, as its kind and whether it was of a folder. `full` fails with `syncs.error`, if set."""

    class Syncs(list):
        error = None

    def full(descriptor, command):
        assert command == 51
        if seen.error:
            raise OSError(seen.error, os.strerror(seen.error))
        seen.append(("full", stat.S_ISDIR(os.fstat(descriptor).st_mode)))

    seen = Syncs()
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full)
    monkeypatch.setattr(os, "fsync", lambda one: seen.append(("plain", stat.S_ISDIR(os.fstat(one).st_mode))))
    return seen


@pytest.mark.parametrize(("error", "kind"), [(None, "full"), (errno.ENOTSUP, "plain")])
def test_every_sync_is_full_where_the_file_system_can(tmp_path, syncs, error, kind):
    syncs.error, store = error, FolderStore(str(tmp_path))
    store.put("new/key", b"data", replacing=None)
    store.delete_history("new/key")
    assert syncs == [(kind, True), (kind, False), (kind, True), (kind, True)]


def test_a_failed_sync_fails_the_write(tmp_path, syncs):
    syncs.error, store = errno.EIO, FolderStore(str(tmp_path))
    with pytest.raises(StoreUnavailable):
        store.put("key", b"data", replacing=None)
    assert store.get("key") is None
