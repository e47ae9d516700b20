import pytest

from support.tree_tools import LINES, MADE


@pytest.fixture
def start(hibernate_env):
    """Starts an agent, and runs it until it waits."""
    LINES.clear()
    MADE.clear()

    def start(agent, *args):
        case = hibernate_env.client.start(agent, *args)
        hibernate_env.run_until_idle()
        return case

    return start
