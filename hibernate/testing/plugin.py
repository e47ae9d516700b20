"""The pytest plugin, which provides the `hibernate_env` fixture."""

from collections.abc import Iterator

import pytest

from hibernate import testing


@pytest.fixture
def hibernate_env() -> Iterator["testing.Environment"]:
    """A hibernate installation in memory: .client, .run_until_idle(), .advance(), .mock() and .crash()."""
    environment = testing.Environment()  # Only a run that uses the fixture pays for importing it.
    yield environment
    environment.close()


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Fail a test whose planned crash never happened.

    This is reached only if the test has passed. In teardown, it would be an error beside a pass.
    """
    if check := getattr(getattr(item, "funcargs", {}).get("hibernate_env"), "check_crashes", None):
        check()
