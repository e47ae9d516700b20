"""A soak's worker process: the product's own worker, on the soak's clock, with a witness."""

import contextlib
import functools
import gc
import importlib
import os
import sys
import time
from collections.abc import Mapping

from hibernate.errors import Unavailable
from hibernate.runtime.process.hooks import install_hooks
from hibernate.storage.backend import Backend, backend_override, override_backend
from hibernate.testing.soak.backend import open_soak_backend
from hibernate.testing.soak.forking import replace_environment
from hibernate.testing.soak.hooks import SoakHooks
from hibernate.testing.soak.options import DEFAULT_SCENARIO
from hibernate.testing.soak.planning import find_scenario
from hibernate.testing.soak.witness import this_witness
from hibernate.workers.processes import set_up_logging
from hibernate.workers.worker import serve

SCENARIO_VARIABLE = "HIBERNATE_SOAK_SCENARIO"
_CONCURRENCY = 100
_process_lifetime = contextlib.ExitStack()  # It is never closed.


def work(
    name: str, group: int, variables: Mapping[str, str], first_on_path: list[str], log_path: str
) -> None:
    """Run a worker in this newly forked process, until it is stopped or killed."""
    os.setpgid(0, group)
    gc.freeze()  # Or each of hundreds of workers would copy the pages that it was forked with.
    replace_environment(variables)
    sys.path[:0] = first_on_path
    with open(log_path, "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    sys.stdout = sys.stderr  # It has no buffer that a kill could lose.
    set_up_logging()
    backend = join()
    this_witness().has_traps = True
    serve(backend, concurrency=_CONCURRENCY, modules=[f"{__package__}.side_process"], name=name)


def join() -> Backend:
    """Put this process on the soak's backend, import the scenario, and install the witness.

    The backend comes first, so that any client which the scenario makes reaches the soak.
    """
    witness = this_witness()
    while not (backend := backend_override()):
        try:
            opened = open_soak_backend(witness.shared, functools.partial(witness.trap, "at_store"))
            _process_lifetime.enter_context(override_backend(opened))
        except Unavailable:
            time.sleep(0.1)
    scenario = find_scenario(os.environ[SCENARIO_VARIABLE])
    for module in scenario.modules:
        importlib.import_module(module)
    witness.watch(scenario)
    # The default load's agents report their own timers, and await all their children.
    install_hooks(SoakHooks(witness, watches_waits=os.environ[SCENARIO_VARIABLE] != DEFAULT_SCENARIO))
    return backend
