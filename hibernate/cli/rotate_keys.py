"""`hibernate rotate-keys`. It needs both keys, and neither Redis nor the agents' code."""

import dataclasses
import functools

import typer

from hibernate.cli.output import Json, print_json, say, tracking
from hibernate.control.rotate_keys import Rotation, rotate_keys
from hibernate.keys.generation import STORE_KEY, VAULT_KEY
from hibernate.keys.user_keys import KEY_FILE, OLD_KEYS, UserKeys
from hibernate.settings import Settings, load_settings
from hibernate.store.objects.url import open_store

commands = typer.Typer()

_NOTHING_TO_DO = (
    f"Nothing was changed. To rotate, make new keys with `hibernate keygen`, set {STORE_KEY}, {VAULT_KEY} "
    "or both to NEW,OLD in every process, and run this again."
)
_UNFINISHED = (
    "The rest is under the new keys, but the rotation is not finished. Restore what is damaged from a "
    "backup, or erase those agents or notes, and run this again."
)


@commands.command("rotate-keys")
def rotate_keys_command(as_json: Json = False) -> None:
    """Replace the store key, the vault key or both, while agents run.

    1. Make new keys with `hibernate keygen`.

    2. Set HIBERNATE_STORE_KEY, HIBERNATE_VAULT_KEY or both to NEW,OLD in every worker and client.

    3. Run this with the same settings. If it is stopped, run it again.

    4. Remove the old keys from the settings.

    Where the keys are in .hibernate/keys.json, just run it: it does all four.
    """
    settings, watch = load_settings(), functools.partial(tracking, doing="Rewrapping")
    rotation = rotate_keys(settings, open_store(settings.store_url), watch)
    if as_json:
        facts = dataclasses.asdict(rotation or Rotation(rotated=[], resumed=False))
        print_json({"ok": not facts["damaged"], **facts})
    elif rotation:
        _show(rotation, settings)
    else:
        say(_NOTHING_TO_DO)
    raise typer.Exit(1 if rotation and rotation.damaged else 0)


def _show(rotation: Rotation, settings: Settings) -> None:
    for name in rotation.damaged:
        say((name, "bold red"), " is missing or damaged.")
    if rotation.damaged:
        return say(_UNFINISHED)
    if rotation.rotated:
        done = f"Rotated {' and '.join(rotation.rotated)}."
    elif rotation.resumed:
        done = "Finished an earlier rotation."
    else:
        done = "The store is under the first keys given already."
    counts = {"Agents' keys rewrapped": rotation.agents, "Namespaces of notes resealed": rotation.namespaces}
    say((done, "green"), *(f" {what}: {count:,}." for what, count in counts.items() if count))
    if UserKeys(settings).in_file:
        say(f"The new keys are in {KEY_FILE}. Back it up.")
        say(f"Delete the old ones, {KEY_FILE.parent / OLD_KEYS}*.json, once no backup or store needs them.")
    if any(key and "," in key.get_secret_value() for key in (settings.store_key, settings.vault_key)):
        say("Only the first key of each pair is needed now. Keep the old ones only for older backups.")
    return None
