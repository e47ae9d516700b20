import json

import psutil
import pytest

from hibernate.testing.harness.polling import eventually
from support.servers import require


@pytest.fixture
def soak(bare_site):
    """Runs the command in an empty folder. Afterwards, none of its processes may be left."""
    require("redis-server")

    def run(*options):
        done = bare_site.cli("soak", "--json", *options)
        assert done.stdout, done.stderr
        verdict = json.loads(done.stdout)
        assert done.returncode == (1 if verdict["violations"] else 0), done.stderr
        return verdict

    yield run

    def is_left(process):
        return (process.info["cwd"] or "").startswith(str(bare_site.folder)) and process != psutil.Process()

    others = {process.pid for process in psutil.Process().children()}  # Such as the run's shared servers.
    eventually(
        lambda: not any(is_left(one) and one.pid not in others for one in psutil.process_iter(["cwd"])), 20
    )
