"""Deploy one version of a module after another in this process, under a sleeper in `hibernate_env`."""

import itertools
import sys
import textwrap

from hibernate.api import registry
from hibernate.client.check import Checker, Scope
from hibernate.client.fleet import Fleet
from support.stepping import load_module

LEDGER = []
HEADER = """
import asyncio, dataclasses, functools, logging, threading
import hibernate
from hibernate import agent, checkpoint, receive, resumable, tool
from support.redeploying import LEDGER
note = LEDGER.append
"""
TOOLS = """
@tool
async def send(text=""):
    note(text)
    return text

@tool
async def charge(text="fee"):
    note(text)

@tool(effect="read")
async def look():
    return 7
"""


class Deployment:
    """The module is `shop`, and its agent is `main`."""

    def __init__(self, environment, folder):
        self.environment, self._folder, self._numbers = environment, folder, itertools.count()
        self._modules = set()
        LEDGER.clear()

    def deploy(self, source, **others):
        """As in a new process, nothing is left of the code before."""
        self.close()
        (folder := self._folder / str(next(self._numbers))).mkdir()
        for name, text in (others | {"shop": source}).items():
            self._modules.add(name)
            module = load_module(folder, HEADER + textwrap.dedent(text), name)
        return module

    def start(self, source, *args, **others):
        self.case = self.environment.client.start(self.deploy(source, **others).main, *args)
        self.environment.run_until_idle()
        assert self.case.status().state == "hibernated", self.case.status().reason

    def check(self):
        """Why `hibernate check` says that the agent would not wake."""
        checker = Checker(Fleet.of(self.environment.client._backend), Scope())
        ((_, verdict),) = checker.verdicts([self.case.ref])
        return verdict.reason

    def wake(self):
        """Why it stopped, which `check` has to foretell, or None."""
        foretold, case = self.check(), self.case
        if case.status().state == "needs_attention":
            case.retry()
        elif calls := case.status().pending_calls:
            case.approve(calls[0].id)
        else:
            case.signal("go", "sent")
        self.environment.run_until_idle()
        assert case.status().reason == foretold
        return foretold

    def close(self):
        for name in self._modules:
            sys.modules.pop(name, None)
            for key, homes in [*registry._definitions.items()]:
                if homes.pop(name, None) and not homes:
                    del registry._definitions[key]


def edited(source, changes):
    source = textwrap.dedent(source)
    for old, new in changes.items():
        assert old in source, old
        source = source.replace(old, new)
    return source
