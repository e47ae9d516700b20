"""`hibernate export` and `hibernate import`."""

import typer

commands = typer.Typer()
