"""The public interface is frozen. `interface.txt` lists it: add lines there, and remove or change none."""

import ast
import dataclasses
import inspect
from pathlib import Path

import pytest

import hibernate
from hibernate.api.agents import Agent
from hibernate.api.tools import CurrentCall, Tool
from hibernate.client import AuditEntry, Checkpoint, NightlyRule, OpenInterrupt, PendingCall, Status
from hibernate.control.events import Event
from hibernate.memory.note_values import Match, Note
from hibernate.memory.plan import Decision, Proposal, Task
from hibernate.redact.spans import Span
from hibernate.runtime.handlers.children import Child
from hibernate.storage.records.effects import MadeEffect
from support.manual import COMMANDS, PUBLIC_MODULES, flags, public_module

PINNED = Path(__file__).with_name("interface.txt")
PARTS = [*PUBLIC_MODULES, "returned", "commands"]

# Not exported, but users are given their instances.
RETURNED = [
    *(Agent, Tool, CurrentCall, Child, Event, Span),
    *(AuditEntry, Checkpoint, MadeEffect, NightlyRule, OpenInterrupt, PendingCall, Status),
    *(Decision, Match, Note, Proposal, Task),
]
# For other rooms and for frameworks. The manual does not describe them.
INTERNAL = {
    "Agent": "closure entry is_adopted is_ours kind on_error program set_up stand_for upgrades version",
    "AuditEntry": "as_json",
    "Cancelled": "number",
    "CodeChanged": "code",
    "CorruptState": "code",
    "HibernateDurability": "defer_loading description engine_spec id",
    "Rules": "allowed_ranges kind_of_field kinds match_patterns run_detectors",
    "Tool": "approval compensator effect entry function not_done_on places reconciler retries "
    "signature stand_for timeout",
    "UnreadableState": "code",
    "Window": "spans",
}


def signature(function):
    """Without annotations, or defaults whose text differs from one process to the next."""

    def bare(one):
        is_plain = one.default is one.empty or isinstance(one.default, str | int | float | tuple | None)
        return one.replace(annotation=one.empty, default=one.default if is_plain else ...)

    found = [bare(one) for one in inspect.signature(function).parameters.values() if one.name != "self"]
    return str(inspect.Signature(found)).replace("Ellipsis", "...")


def member(name, value):
    if not inspect.isroutine(value):
        return name
    return f"{name}{signature(value)}{' async' if inspect.iscoroutinefunction(value) else ''}"


def attributes(kind):
    """Those that its methods set on an instance."""
    nodes = [node for node in ast.walk(ast.parse(inspect.getsource(kind))) if isinstance(node, ast.Attribute)]
    return {one.attr for one in nodes if isinstance(one.ctx, ast.Store) and ast.unparse(one.value) == "self"}


def members(kind):
    """Not those that a framework's base class defines, since they are the framework's to change."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("hibernate")]
    theirs = {name for base in kind.__mro__ if base not in ours for name in vars(base)}
    names = {name for base in ours for name in (*vars(base), *attributes(base))} - theirs
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    names -= set(INTERNAL.get(kind.__name__, "").split())
    public = sorted(name for name in names if not name.startswith("_"))
    return [f"    {member(name, getattr(kind, name, None))}" for name in public]


def describe(name, value):
    if not inspect.isclass(value):
        return [member(name, value)]
    if issubclass(value, BaseException):
        return [f"{name} is {', '.join(base.__name__ for base in value.__bases__)}", *members(value)]
    is_given = value in (hibernate.Handle, hibernate.AsyncHandle)
    return [name + ("" if is_given else signature(value)), *members(value)]


def exports(module):
    lines = []
    for name in sorted(module.__all__):
        value = getattr(module, name)
        is_repeated = module is not hibernate and getattr(hibernate, name, None) is value
        lines += [name] if is_repeated else describe(name, value)
    return lines


def usage(name, command):
    words = ["hibernate", name]
    for argument in [one for one in command.params if one.param_type_name == "argument"]:
        word = argument.name.upper() + ("..." if argument.nargs < 0 else "")
        words.append(word if argument.required else f"[{word}]")
    return " ".join([*words, *sorted(flags(command))])


def lines_of(part):
    if part == "returned":
        return [line for kind in RETURNED for line in (kind.__name__, *members(kind))]
    if part == "commands":
        return [usage(*pair) for pair in sorted(COMMANDS.items())]
    return exports(public_module(part))


@pytest.mark.parametrize("part", PARTS)
def test_it_is_as_pinned(part):
    pinned = dict(text.split("\n", 1) for text in PINNED.read_text().split("# ")[1:])
    assert list(pinned) == PARTS
    assert lines_of(part) == pinned[part].strip().splitlines()


def test_the_async_client_and_handle_offer_the_same_calls():
    def calls(kind):
        return {line.removesuffix(" async") for line in members(kind)}

    assert calls(hibernate.AsyncClient) == calls(hibernate.Client)
    assert calls(hibernate.AsyncHandle) == calls(hibernate.Handle)


if __name__ == "__main__":  # With PYTHONPATH=tests, after adding to the interface.
    PINNED.write_text("\n".join("\n".join([f"# {part}", *lines_of(part), ""]) for part in PARTS))
