"""Keep the names that the journal's fingerprints were made with, so a rename leaves them unchanged."""

import contextlib
import functools
import hashlib
import json
import operator
from enum import Enum
from typing import Any

from hibernate.api.registry import find_definition, identity_of
from hibernate.api.tools import Tool
from hibernate.model.manifest import Manifest
from hibernate.snapshot import stored_names
from hibernate.snapshot.fingerprint import full_name
from hibernate.snapshot.modules import is_top_level


class Aliases:
    """Gives each tool, class, function and enum member the name that the journal first knew it by.

    The manifest lists those names: a tool's address, a class or a function as `module:name`, and an enum's
    member as `module:name.MEMBER=DIGEST`. With each it notes whether a wake has to find it.
    """

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest

    def of_tool(self, tool: Tool[..., Any]) -> object:
        """Return what stands for the tool in a fingerprint."""
        if not tool.entry.holds(tool):
            return tool.entry.identity
        is_needed = tool.effect != "read" and is_top_level(tool)  # The replay itself may make any other.
        address = self._recorded_name(tool, json.dumps(tool.entry.address), is_needed=is_needed)
        return identity_of(*json.loads(address))

    def of_definition(self, definition: Any) -> str:
        """Return what stands for a class or a function in a fingerprint."""
        name = full_name(definition)
        is_unlisted = name.startswith(("builtins:", "hibernate.")) or "<" in name
        return name if is_unlisted else self._recorded_name(definition, name)

    def of_member(self, member: Enum, digest: bytes) -> bytes:
        """Return the digest that stands for an enum's member, given the one of its present value.

        A deploy may renumber an enum, and its members must then neither lose their slots nor swap them.
        """
        enum, names = full_name(type(member)), self._manifest.journal_names
        if "<" in enum or not member._name_:
            return digest
        is_new = id(member) not in self._known and f"{enum}.{member._name_}={digest.hex()}" not in names
        if is_new and any(name.endswith(f"={digest.hex()}") for name in names):  # Another had its value.
            digest = hashlib.blake2b(digest + ascii(member._name_).encode(), digest_size=16).digest()
        recorded = self._recorded_name(member, f"{enum}.{member._name_}={digest.hex()}")
        return bytes.fromhex(recorded.rpartition("=")[2])

    def clear(self) -> None:
        """Forget all names. This is done whenever the journal is cleared."""
        self._manifest.journal_names = {}
        vars(self).pop("_known", None)

    def _recorded_name(self, definition: object, present: str, *, is_needed: bool = False) -> str:
        """Return the name that the manifest has for the definition, recording `present` if it has none."""
        _, name = self._known.setdefault(id(definition), (definition, present))
        if name not in self._manifest.journal_names:
            self._manifest.journal_names = self._manifest.journal_names | {name: is_needed}
        return name

    @functools.cached_property
    def _known(self) -> dict[int, tuple[object, str]]:
        """The definitions that the manifest's names lead to today, each with its name, by id."""
        known: dict[int, tuple[object, str]] = {}
        for name in self._manifest.journal_names:
            with contextlib.suppress(Exception):  # If a replay misses what is gone, it has drifted.
                found = _find(name)
                known.setdefault(id(found), (found, name))
        return known


def refuse_if_tools_are_gone(manifest: Manifest) -> None:
    """Raise `CodeChanged` if a tool with effects in the journal is gone, as no replay could call it."""
    for name, is_needed in manifest.journal_names.items():
        if is_needed:
            _find(name)


def _find(name: str) -> object:
    """Return the definition that one of the manifest's names leads to."""
    if name.startswith("["):
        return find_definition(*json.loads(name))
    module, _, qualname = name.partition(":")
    if "=" in qualname:
        enum, _, members = qualname.rpartition("=")[0].rpartition(".")
        kind = _find(f"{module}:{enum}")
        return functools.reduce(operator.or_, (getattr(kind, member) for member in members.split("|")))
    return stored_names.find(module, qualname)
