import contextlib

import pytest

from hibernate.runtime import registry
from support.redeploying import Deployment


@pytest.fixture
def deployment(hibernate_env, tmp_path, monkeypatch):
    # An earlier test's agent of this name would be taken for this one, moved.
    monkeypatch.delitem(registry._definitions, "agent main", raising=False)
    with contextlib.closing(Deployment(hibernate_env, tmp_path)) as deployment:
        yield deployment
