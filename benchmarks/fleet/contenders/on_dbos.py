"""A DBOS workflow in `recv`, woken by LISTEN/NOTIFY. It stays in the worker's memory while it waits.

It is synchronous, with a thread for each sleeper: an async one is no faster.
"""

import os
import threading

import sqlalchemy
from dbos import DBOS, DBOSClient, SendMessage

from benchmarks.fleet.marking import mark

_CONNECTIONS = 4  # With the default of 20, its threads only get in each other's way.


def _engine() -> sqlalchemy.Engine:
    """Make an engine that does not ping the server before each transaction, as DBOS's own does."""
    url = sqlalchemy.make_url(os.environ["BENCH_SERVER"]).set(drivername="postgresql+psycopg")
    return sqlalchemy.create_engine(url, pool_size=_CONNECTIONS, max_overflow=0, pool_timeout=300)


@DBOS.step()
def step(number: int) -> int:
    mark("stepped", number)
    return number


@DBOS.workflow(name="sleeper")
def sleeper(number: int) -> None:
    while DBOS.recv("go", timeout_seconds=30 * 86400):
        mark("woke", number)
        step(number)


class Client:
    senders = _CONNECTIONS

    def __init__(self) -> None:
        self._client = DBOSClient(system_database_engine=_engine())

    def start(self, number: int) -> None:
        options = {"workflow_name": "sleeper", "queue_name": "starts", "workflow_id": f"agent-{number}"}
        self._client.enqueue(options, number)

    def send(self, number: int) -> None:
        self._client.send(f"agent-{number}", "go", "go")

    def send_bulk(self, numbers: list[int]) -> None:
        self._client.send_bulk([SendMessage(f"agent-{number}", "go", "go") for number in numbers])

    def is_at_rest(self, number: int) -> bool:
        """Tell whether a `recv` is open. It records a sleep when it begins, and itself when it ends."""
        names = [one["function_name"] for one in self._client.list_workflow_steps(f"agent-{number}")]
        return names.count("DBOS.sleep") > names.count("DBOS.recv")


if __name__ == "__main__":
    config = {"name": "bench", "log_level": "ERROR", "enable_otlp": False}
    DBOS(
        config={
            **config,
            "system_database_url": os.environ["BENCH_SERVER"],
            "system_database_engine": _engine(),
        }
    )
    DBOS.launch()
    DBOS.register_queue("starts")
    mark("ready")
    threading.Event().wait()
