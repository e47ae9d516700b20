import pytest


@pytest.fixture(autouse=True)
def cold_wakes(site, monkeypatch):
    """Each `sleep` drops the agent, and it wakes from the store alone."""
    monkeypatch.setenv("HIBERNATE_CACHE_SECONDS", "0")
