"""The entry point. It imports a command's module only when that command runs or shows its own help."""

import importlib
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_group

from hibernate.cli.command_list import COMMANDS, PANELS
from hibernate.cli.first_process import leave_pid_1
from hibernate.cli.output import print_error
from hibernate.errors import HibernateError
from hibernate.interrupts import raise_on_ctrl_c


def _import_commands_of(name: str) -> typer.Typer:
    commands: typer.Typer = importlib.import_module(f"hibernate.cli.{COMMANDS[name].module}").commands
    return commands


class _LazyCommands(Mapping[str, Any]):
    """The commands by name. Looking one up imports its module."""

    def __getitem__(self, name: str) -> Any:
        return get_group(_import_commands_of(name)).commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(COMMANDS)

    def __len__(self) -> int:
        return len(COMMANDS)


class _LazyGroup(TyperGroup):
    commands: Any

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.commands = _LazyCommands()

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Print the help from the listed summaries, since typer would look up every command."""
        self.commands = {
            name: TyperCommand(name, help=summary, rich_help_panel=title)
            for title, panel in PANELS.items()
            for name, _, summary in panel
        }
        try:
            super().format_help(ctx, formatter)
        finally:
            self.commands = _LazyCommands()


app = typer.Typer(
    cls=_LazyGroup,
    callback=lambda: None,  # Without a callback or registered commands, typer makes no group.
    help="Async agents that sleep for weeks, survive crashes and wake on the same line.",
    epilog="Exit codes: 0 done, 1 an error or a failed check, 2 wrong usage, 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print locals, which may be personal.
)


def main() -> None:
    """Run the command that `sys.argv` names, and exit with its code."""
    leave_pid_1()
    if name := next((word for word in sys.argv[1:] if word in COMMANDS), None):
        # First, so that a file in the current folder, such as redis.py, cannot replace a library.
        _import_commands_of(name)
        sys.path.insert(0, os.getcwd())  # For agents' modules, and HIBERNATE_REDACT_RULES.
    try:
        raise_on_ctrl_c()
        app()
    except KeyboardInterrupt:  # Typer handles it only once it has built the group.
        sys.exit(130)
    except HibernateError as error:
        print_error(error)
        sys.exit(1)
