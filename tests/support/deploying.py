"""Put agents to sleep on old code, deploy new code, and hold `hibernate check` to what a worker then does."""

import json
import textwrap
from typing import NamedTuple

from hibernate.testing.harness.polling import eventually
from support.site import reaches

TOOLS = """
import dataclasses, threading
from hibernate import agent, checkpoint, receive, resumable, sleep, tool

@tool
def step(text):
    log(text)
    return text
"""


class Edit(NamedTuple):
    """Each `$` in the code is the case's name. It defines an agent called `$`, which waits for "go"."""

    old: str
    changes: dict[str, str]
    result: object = None
    stops: str | None = None  # Part of the reason.
    steps: tuple[str, ...] | None = None  # What `step("$ ...")` logged, in all.

    def source(self, name, *, is_new):
        text = textwrap.dedent(self.old)
        for old, new in self.changes.items() if is_new else ():
            assert old in text, (name, old)
            text = text.replace(old, new)
        return text.replace("$", name)


def check(site, *options, modules=("app",)):
    done = site.cli("check", *modules, "--json", *options)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1), done.stderr
    return report


def reasons(report):
    return {ref: group["reason"] for group in report["groups"] for ref in group["refs"]}


def shut_down(worker):
    worker.terminate()
    assert worker.wait(timeout=60) == 0


def put_to_sleep(site, source, *names):
    site.write(TOOLS + textwrap.dedent(source))
    worker, cases = site.worker(), [site.client.start(name, id=name) for name in names]
    for case in cases:
        reaches(case, "hibernated")
    shut_down(worker)
    return cases


def deploy(site, source):
    site.write(TOOLS + textwrap.dedent(source))


def settled(case):
    eventually(lambda: case.status().state in ("completed", "failed", "needs_attention"))
    return case.status()


def agent_files(site, case):
    """Its head and its packs."""
    files = site.stored_bytes().items()
    return {
        path: data for path, data in files if case.ref in path.parts and {"head", "packs"} & {*path.parts}
    }


def try_edits(site, edits, before_waking=lambda: None):
    """All in one deploy, since processes take long to start."""

    def source(is_new):
        return "".join(edit.source(name, is_new=is_new) for name, edit in edits.items())

    cases = dict(zip(edits, put_to_sleep(site, source(False), *edits), strict=True))
    before = {name: agent_files(site, case) for name, case in cases.items()}
    deploy(site, source(True))
    before_waking()
    foretold = reasons(check(site))
    for case in cases.values():
        for call in (calls := case.status().pending_calls):
            case.approve(call.id)
        if not calls:
            case.signal("go", "sent")
    site.worker()
    for name, case in cases.items():
        edit, status = edits[name], settled(case)
        assert foretold[case.ref] == status.reason, name
        if edit.stops:
            assert status.state == "needs_attention", name
            assert status.reason.startswith("code_changed: ") and edit.stops in status.reason, name
            assert agent_files(site, case) == before[name], name
        else:
            assert (name, status.state, status.reason) == (name, "completed", None)
            assert (name, case.result()) == (name, edit.result)
        if edit.steps is not None:
            own = [line.partition(" ")[2] for line in site.ledger if line.startswith(f"{name} ")]
            assert (name, own) == (name, list(edit.steps))
