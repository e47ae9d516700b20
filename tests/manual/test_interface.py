"""The public interface is frozen. `interface.txt` lists it: add lines there, and remove or change none."""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import hibernate
from hibernate.client import AuditEntry, Checkpoint, NightlyRule, PendingCall, Status
from hibernate.memory.note_values import Match, Note
from hibernate.memory.plan import Decision, Proposal, Task
from hibernate.redact.spans import Span
from hibernate.runtime.agents import Agent
from hibernate.runtime.children import Child
from hibernate.runtime.events import Event
from hibernate.runtime.storage.effects import MadeEffect
from hibernate.runtime.tools import Tool
from support.manual import COMMANDS, PUBLIC_MODULES, flags

PINNED = Path(__file__).with_name("interface.txt")

# Not exported, but users are given their instances.
RETURNED = [
    *(Agent, Tool, CALL, Child, Event, Span),
    *(AuditEntry, Checkpoint, MadeEffect, NightlyRule, PendingCall, Status),
    *(Decision, Match, Note, Proposal, Task),
]
# Other rooms use these, and the manual does not describe them.
INTERNAL = {
    "AuditEntry": {"as_json"},
    "Cancelled": {"number"},
    "Rules": {"allowed_ranges", "kind_of_field", "match_patterns", "run_detectors"},
    "Tool": {"approval", "compensator", "effect", "entry", "function", "places", "reconciler", "retries"}
    | {"signature", "timeout"},
    "Window": {"spans"},
}


def signature(function):
    """Without annotations or addresses, which differ from one Python to the next."""
    found = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for one in found.parameters.values() if one.name != "self"]
    return re.sub(r"<[^<>]*>", "...", str(inspect.Signature(bare)))


def member(name, value):
    if not inspect.isroutine(value):
        return name
    return f"{name}{signature(value)}{' async' if inspect.iscoroutinefunction(value) else ''}"


def members(kind):
    """Not those that a framework's base class defines, since they are the framework's to change."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("hibernate")]
    theirs = {name for base in kind.__mro__ if base not in ours for name in vars(base)}
    names = {name for base in ours for name in vars(base)} - theirs
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    public = sorted(name for name in names - INTERNAL.get(kind.__name__, set()) if not name.startswith("_"))
    return [f"    {member(name, getattr(kind, name, None))}" for name in public]


def describe(name, value):
    if not inspect.isclass(value):
        return [member(name, value)]
    if issubclass(value, BaseException):
        return [f"{name} is {', '.join(base.__name__ for base in value.__bases__)}", *members(value)]
    is_given = value in (hibernate.Handle, hibernate.AsyncHandle)
    return [name + ("" if is_given else signature(value)), *members(value)]


def interface():
    lines, seen = [], set()
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in sorted(module.__all__):
            value, full_name = getattr(module, name), f"{module.__name__}.{name}"
            lines += [full_name] if id(value) in seen else describe(full_name, value)
            seen.add(id(value))
    for kind in RETURNED:
        lines += [f"a returned {kind.__name__}", *members(kind)]
    for name, command in sorted(COMMANDS.items()):
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        shown = [one.name.upper() + ("..." if one.nargs < 0 else "") for one in arguments]
        shown = [text if one.required else f"[{text}]" for text, one in zip(shown, arguments, strict=True)]
        lines.append(" ".join(["$ hibernate", name, *shown, *sorted(flags(command))]))
    return lines


def test_names_signatures_commands_and_flags_are_as_pinned():
    assert interface() == PINNED.read_text().splitlines()


def test_the_async_client_and_handle_offer_the_same_calls():
    def calls(kind):
        return {line.removesuffix(" async") for line in members(kind)}

    assert calls(hibernate.AsyncClient) == calls(hibernate.Client)
    assert calls(hibernate.AsyncHandle) - {"    id", "    ref"} == calls(hibernate.Handle)


if __name__ == "__main__":  # With PYTHONPATH=tests, after adding to the interface.
    PINNED.write_text("\n".join(interface()) + "\n")
