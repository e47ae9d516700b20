"""A soak's worker process: the product's own worker, on the soak's clock, with a witness."""

import functools
import gc
import importlib
import os
import sys
import time
from collections.abc import Mapping

from hibernate.errors import Unavailable
from hibernate.storage.backend import Backend, stand_ins
from hibernate.testing.soak import taps
from hibernate.testing.soak.joining import open_soak_backend
from hibernate.testing.soak.options import DEFAULT_SCENARIO
from hibernate.testing.soak.planning import find_scenario
from hibernate.testing.soak.witness import this_witness
from hibernate.workers.processes import set_up_logging
from hibernate.workers.worker import serve

SCENARIO_VARIABLE = "HIBERNATE_SOAK_SCENARIO"
_CONCURRENCY = 100


def work(
    name: str, group: int, variables: Mapping[str, str], first_on_path: list[str], log_path: str
) -> None:
    os.setpgid(0, group)
    gc.freeze()  # Or each of hundreds of workers would copy the pages that it was forked with.
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:0] = first_on_path
    with open(log_path, "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    sys.stdout = sys.stderr  # Which is not held in a buffer, for a kill to lose.
    set_up_logging()
    backend = join()
    this_witness().has_traps = True
    serve(backend, concurrency=_CONCURRENCY, modules=[f"{__package__}.side_process"], name=name)


def join() -> Backend:
    """Before the scenario is imported, so that any client which that makes reaches the soak."""
    witness = this_witness()
    while not stand_ins:
        try:
            stand_ins.append(open_soak_backend(witness.board, functools.partial(witness.trap, "at_store")))
        except Unavailable:
            time.sleep(0.1)
    scenario = find_scenario(os.environ[SCENARIO_VARIABLE])
    for module in scenario.modules:
        importlib.import_module(module)
    witness.watch(scenario)
    # The default load's agents report their own timers, and await all their children.
    taps.install(watches_waits=os.environ[SCENARIO_VARIABLE] != DEFAULT_SCENARIO)
    return stand_ins[0]
