"""`hibernate ls` and `hibernate stats`."""

import typer

commands = typer.Typer()
