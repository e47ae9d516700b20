"""The demo's ledgers, which its workers find through an environment variable."""

import os
from pathlib import Path
from typing import Any

from hibernate.testing.harness.ledger import Ledger

FOLDER_VARIABLE = "HIBERNATE_DEMO_FOLDER"


def demo_folder() -> Path:
    return Path(os.environ[FOLDER_VARIABLE])


def ledger(name: str) -> Ledger:
    return Ledger(demo_folder() / name)


def record(name: str, /, **entry: Any) -> None:
    """Append an entry to the ledger with this name, along with this process's pid."""
    ledger(name).append(**entry, pid=os.getpid())


def has_key(name: str, key: str) -> bool:
    """Tell whether the ledger with this name has an entry with this idempotency key."""
    return any(entry["key"] == key for entry in ledger(name).read())
