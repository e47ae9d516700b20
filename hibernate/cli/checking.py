"""`hibernate check`."""

import typer

commands = typer.Typer()
