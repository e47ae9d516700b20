"""Give a test's processes new keys, and look at what the old ones still open."""

import functools
import os

from hibernate.control.rotate_keys import rotate_keys
from hibernate.errors import CorruptState
from hibernate.keys.generation import STORE_KEY, VAULT_KEY, generate_keys
from hibernate.keys.keyring import check_keys, open_with_any
from hibernate.settings import load_settings
from hibernate.store.objects.url import open_store
from support.live_reading import files_under, versions_under

BOTH = (STORE_KEY, VAULT_KEY)


class KeyChange:
    """Sets the environment. What a process or a client was started with, it keeps."""

    def __init__(self, monkeypatch, names=BOTH):
        self._monkeypatch = monkeypatch
        self.old = {name: os.environ[name] for name in names}
        self.new = {name: generate_keys()[name] for name in names}

    def give_old(self):
        self._give(self.old)

    def give_both(self):
        self._give({name: f"{self.new[name]},{self.old[name]}" for name in self.new})
        return self

    def give_new(self):
        self._give(self.new)

    def _give(self, keys):
        for name, value in keys.items():
            self._monkeypatch.setenv(name, value)


class Meddled:
    """A store that calls `before(method, key)` and `after(method, key)` around each request."""

    def __init__(self, store, before=lambda *_: None, after=lambda *_: None):
        self._store, self._before, self._after = store, before, after

    def __getattr__(self, method):
        def request(key, *args, **kwargs):
            self._before(method, key)
            answer = getattr(self._store, method)(key, *args, **kwargs)
            self._after(method, key)
            return answer

        return request


def once_at(method, ending, action):
    """For `Meddled`. Its `happened` shows that the test reached the race."""

    def hook(this_method, key):
        if this_method == method and key.endswith(ending) and not hook.happened:
            hook.happened = True
            action()

    hook.happened = False
    return hook


_open_once = functools.cache(open_store)  # Making an S3 client is slow. Each test has a URL of its own.


def the_store():
    return _open_once(load_settings().store_url)


def the_keys():
    return check_keys(load_settings(), the_store())


def rotate(store=None):
    return rotate_keys(load_settings(), store or the_store())


def every_version():
    """Pairs of a name and bytes: with a bucket's old versions, or the files of a folder's killed writers."""
    url = load_settings().store_url
    if url.startswith("s3://"):
        yield from ((name, data) for name, _, data in versions_under(the_store()._s3, url))
        return
    for path, data in files_under(url).items():
        target = path.name.removeprefix(".writing-").partition(".")[0]
        yield os.path.relpath(path.with_name(target), url), data


def opened_by(ring, versions):
    """The names of the wrapped keys and nightly rules that these wrapping keys open."""
    return [name for name, data in versions if opens(ring, data, name.removeprefix("agents/"))]


def opens(ring, sealed, place):
    try:
        open_with_any(ring, sealed, place)
    except CorruptState:
        return False
    return True
