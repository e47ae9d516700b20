import pytest


@pytest.fixture(autouse=True)
def on_real_redis(site):
    """These run in this process. Each `sleep` drops the agent and rebuilds it from bytes."""
