"""`hibernate worker` and `hibernate scheduler`."""

import contextlib
from typing import Annotated

import typer

from hibernate.cli.importing import import_argument
from hibernate.errors import BadArgument
from hibernate.runtime.backend import open_backend, require_redis_server
from hibernate.runtime.boundaries import check_queue
from hibernate.runtime.fitness import refuse_if_unsafe
from hibernate.runtime.privacy import policy
from hibernate.runtime.registry import check_agents
from hibernate.scheduler import schedule_until_stopped
from hibernate.settings import load_settings
from hibernate.workers import serve
from hibernate.workers.pool import serve_in_processes
from hibernate.workers.processes import set_up_logging

commands = typer.Typer()


@commands.command()
def worker(
    modules: Annotated[
        list[str], typer.Argument(help="Modules that define agents, from the current folder.")
    ],
    concurrency: Annotated[int, typer.Option(min=1, help="How many agents run at once in a process.")] = 100,
    processes: Annotated[
        int, typer.Option(min=1, max=256, help="How many processes: one for each core.")
    ] = 1,
    queue: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Serve this, not HIBERNATE_QUEUE. Repeat for more."),
    ] = None,
    in_process: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Run agents until SIGTERM or Ctrl-C."""
    settings = load_settings()
    if not in_process:  # The demo's way to show a crash on a machine with no Redis.
        require_redis_server(settings)
    queues = list(dict.fromkeys(map(check_queue, queue or [settings.queue])))
    names = list(map(import_argument, modules))
    policy()
    if not check_agents():
        raise BadArgument(
            f"There is no @hibernate.agent in {', '.join(modules)}. Name the module that has them."
        )
    set_up_logging()
    with contextlib.closing(open_backend(settings)) as backend:
        refuse_if_unsafe(backend)
        if processes == 1:
            serve(backend, concurrency=concurrency, queues=queues, modules=names)
        else:
            serve_in_processes(processes, concurrency=concurrency, queues=queues, modules=names)


@commands.command()
def scheduler() -> None:
    """Run timers, take back lost leases and rebuild Redis, for a fleet of stock RQ workers."""
    settings = load_settings()
    require_redis_server(settings)
    set_up_logging()
    with contextlib.closing(open_backend(settings)) as backend:
        refuse_if_unsafe(backend)
        schedule_until_stopped(backend)
