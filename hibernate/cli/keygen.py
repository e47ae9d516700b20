"""`hibernate keygen`: print new keys."""

import typer

from hibernate.cli.output import Json, print_json
from hibernate.keys.generation import generate_keys

commands = typer.Typer()


@commands.command()
def keygen(as_json: Json = False) -> None:
    """Print a new store key and vault key. Keep them: nothing stored opens without them."""
    keys = generate_keys()
    if as_json:
        print_json(keys)
    else:
        print("\n".join(f"{name}={value}" for name, value in keys.items()))
