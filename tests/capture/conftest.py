import contextlib

import pytest

from hibernate.api import registry
from support.redeploying import Deployment


@pytest.fixture
def deployment(hibernate_env, tmp_path, monkeypatch, request):
    # Another test's agent or tool of the same name would be taken for one of these, moved.
    own = ("hibernate.", "support.", request.module.__name__)
    for key, homes in [*registry._definitions.items()]:
        if not any(module.startswith(own) for module in homes):
            monkeypatch.delitem(registry._definitions, key)
    with contextlib.closing(Deployment(hibernate_env, tmp_path)) as deployment:
        yield deployment
