"""`hibernate console`: serve the web console and the HTTP API."""

import contextlib
import importlib.util
from typing import Annotated

import typer

from hibernate.api.boundaries import to_seconds
from hibernate.cli.modules import import_argument
from hibernate.cli.targets import NO_WORKER_HERE, reaches_no_worker
from hibernate.console.addresses import Address
from hibernate.errors import BadSetting, MissingExtra
from hibernate.settings import load_settings
from hibernate.snapshot.redaction_policy import policy
from hibernate.storage.backend import open_backend, require_redis_server
from hibernate.text import to_duration
from hibernate.workers.processes import set_up_logging

commands = typer.Typer()

LOGIN_LASTS = "8h"
Port = Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The console's port.")]


@commands.command()
def console(
    modules: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODULE]...", help="Modules with the classes of agents' replies and results."
        ),
    ] = None,
    port: Port = Address.port,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = Address.host,
    public_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where browsers reach it, which sets the allowed Host.")
    ] = None,
    login_expires: Annotated[
        str, typer.Option(metavar="AGE", help="How long a login lasts, such as 30m.")
    ] = LOGIN_LASTS,
) -> None:
    """Serve the web console and the HTTP API. Needs both keys."""
    require_extra()
    address, settings = Address(host, port, public_url), load_settings()
    require_redis_server(settings)
    if reaches_no_worker(settings):
        raise BadSetting(f"{NO_WORKER_HERE} Set it, or run this in the workers' folder.")
    for module in modules or ():
        import_argument(module)
    run_console(address, login_expires)


def require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise MissingExtra("The console needs its extra. In hibernate's folder: pip install '.[console]'")


def run_console(address: Address, login_expires: str = LOGIN_LASTS) -> None:
    from hibernate.console.app import serve  # It needs the extra.

    login_seconds = to_seconds(to_duration(login_expires), "--login-expires")
    policy()
    set_up_logging()
    with contextlib.closing(open_backend()) as backend:
        serve(
            backend, address, login_seconds, lambda link: print(f"Log in once, as admin: {link}", flush=True)
        )
