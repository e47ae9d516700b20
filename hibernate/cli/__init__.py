"""The `hibernate` command."""

from hibernate.cli.app import main

__all__ = ["main"]
