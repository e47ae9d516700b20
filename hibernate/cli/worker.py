"""`hibernate worker` and `hibernate scheduler`."""

import contextlib
import inspect
import pkgutil
from typing import Annotated, Any

import typer

from hibernate.api.agents import Helper
from hibernate.api.boundaries import check_queue
from hibernate.api.registry import check_agents
from hibernate.api.tools import Tool
from hibernate.cli.modules import import_argument
from hibernate.control.preflight import refuse_if_unsafe
from hibernate.errors import BadArgument, HibernateError
from hibernate.scheduler import schedule_until_stopped
from hibernate.settings import load_settings
from hibernate.snapshot.redaction_policy import policy
from hibernate.storage.backend import open_backend, require_redis_server
from hibernate.workers.health import Health, serving_health
from hibernate.workers.pool import serve_in_processes
from hibernate.workers.processes import set_up_logging
from hibernate.workers.worker import serve

commands = typer.Typer()

OnAttention = Annotated[
    str | None,
    typer.Option(
        metavar="MODULE:FUNCTION",
        help="Call function(handle, status), at least once, when an agent comes to needs_attention, fails, "
        "or ends with unread signals.",
    ),
]


@commands.command()
def worker(
    modules: Annotated[
        list[str], typer.Argument(help="Modules that define agents, from the current folder.")
    ],
    concurrency: Annotated[int, typer.Option(min=1, help="How many agents run at once in a process.")] = 100,
    processes: Annotated[
        int, typer.Option(min=1, max=256, help="How many processes to run. Use one for each core.")
    ] = 1,
    queue: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A queue to serve, in place of HIBERNATE_QUEUE. Repeat for more."),
    ] = None,
    on_attention: OnAttention = None,
    health_port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, metavar="N", help="Serve /livez, /readyz and /metrics on this port."),
    ] = None,
    health_host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Their address. In a container, give 0.0.0.0.")
    ] = "127.0.0.1",
    in_process: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Run agents until SIGTERM or Ctrl-C."""
    settings = load_settings()
    if not in_process:  # The demo passes --in-process to show a crash on a machine with no Redis.
        require_redis_server(settings)
    queues = list(dict.fromkeys(map(check_queue, queue or [settings.queue])))
    names = list(map(import_argument, modules))
    hook = _check_hook(on_attention)
    policy()
    if not check_agents():
        raise BadArgument(
            f"There is no @hibernate.agent in {', '.join(modules)}. Name the module that has them."
        )
    set_up_logging()
    options: dict[str, Any] = {"concurrency": concurrency, "queues": queues, "modules": names}
    with contextlib.ExitStack() as lifetime:
        health = Health(processes if health_port else 0)
        if health_port:  # First, since opening the servers can take a while.
            lifetime.enter_context(serving_health(health, health_host, health_port))
        backend = health.backend = open_backend(settings, refuse_if_unsafe)
        lifetime.callback(backend.close)
        if processes == 1:
            serve(backend, **options, on_attention=hook, pulse=next(iter(health.pulses), None))
        else:
            serve_in_processes(processes, **options, on_attention=hook, pulses=health.pulses)


@commands.command()
def scheduler(on_attention: OnAttention = None) -> None:
    """Run timers, take back lost leases and rebuild Redis, for a fleet of stock RQ workers."""
    settings = load_settings()
    require_redis_server(settings)
    hook = _check_hook(on_attention)
    set_up_logging()
    with contextlib.closing(open_backend(settings, refuse_if_unsafe)) as backend:
        schedule_until_stopped(backend, hook)


def _check_hook(argument: str | None) -> str | None:
    """Import and check the `--on-attention` hook, and return a name that other processes can import."""
    if argument is None:
        return None
    module, _, path = argument.partition(":")
    if not (module and all(part.isidentifier() for part in path.split("."))):
        raise BadArgument(f"--on-attention takes MODULE:FUNCTION, as in alerts:page, not {argument!r:.80}.")
    try:
        name = f"{import_argument(module)}:{path}"
    except HibernateError:
        raise
    except Exception as error:
        raise BadArgument(
            f"--on-attention cannot import {module!r}: {error!r:.300}. Fix that module."
        ) from None
    try:
        hook = pkgutil.resolve_name(name)
    except (AttributeError, ValueError):
        raise BadArgument(f"--on-attention finds no {path!r} in {module!r}. Check the spelling.") from None
    if not _is_valid_hook(hook):
        raise BadArgument(
            f"--on-attention needs a plain def or async def (handle, status), and {name} is not one."
        )
    return name


def _is_valid_hook(hook: Any) -> bool:
    """Tell whether the hook is a plain function that can be called with a handle and a status."""
    if (
        isinstance(hook, Helper | Tool)
        or inspect.isgeneratorfunction(hook)
        or inspect.isasyncgenfunction(hook)
    ):
        return False
    try:
        inspect.signature(hook).bind("handle", "status")
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # It has no signature to check.
    return True
