import contextlib

import pytest

from support.redeploying import Deployment


@pytest.fixture
def deployment(hibernate_env, tmp_path):
    with contextlib.closing(Deployment(hibernate_env, tmp_path)) as deployment:
        yield deployment
