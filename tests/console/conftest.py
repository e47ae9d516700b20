import pytest

from support.console import SHOP, Console


@pytest.fixture
def start_console(site):
    site.write(SHOP)
    started = []

    def start(*options):
        started.append(Console(site, *options))
        return started[-1]

    yield start
    for one in started:
        one.close()


@pytest.fixture
def console(site, start_console):
    """A console and a worker."""
    site.worker()
    return start_console()
