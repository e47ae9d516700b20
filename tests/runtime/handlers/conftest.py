import pytest


@pytest.fixture
def settle(hibernate_env):
    """Lets a day pass, which outlasts every grace and back-off, and gives the agent's status."""

    def settle(case):
        hibernate_env.advance(86400)
        return case.status()

    return settle


@pytest.fixture
def start(hibernate_env):
    return hibernate_env.client.start
