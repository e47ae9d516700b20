"""Rename something across a project, a file at a time. Nothing is written until a person has reviewed it all.

    hibernate worker coding_agent
    hibernate start rename '"my_project"' '"old_name"' '"new_name"' --id rename-1
    hibernate inspect rename-1
    hibernate signal rename-1 review '{"number": 1, "ok": true, "by": "maria"}'

Requests for review appear in the project's `.reviews` folder. Kill the worker whenever you like.
"""

import difflib
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import hibernate


class Edit(NamedTuple):
    before: str
    after: str


def read(path: Path) -> str:
    return path.read_bytes().decode(errors="surrogateescape")


def write(path: Path, text: str) -> None:
    """All of it or nothing, whenever the worker dies."""
    draft = path.with_name(f".{path.name}.{hibernate.current_call().key}")
    draft.write_bytes(text.encode(errors="surrogateescape"))
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)


@hibernate.tool(effect="read")
def find_files(project: str, name: str) -> list[str]:
    files = (path for path in Path(project).rglob("*.py") if re.search(rf"\b{re.escape(name)}\b", read(path)))
    return sorted(str(path.relative_to(project)) for path in files)


@hibernate.tool(effect="read")
def draft_edit(project: str, file: str, old: str, new: str) -> Edit:
    before = read(Path(project, file))
    return Edit(before, re.sub(rf"\b{re.escape(old)}\b", lambda _: new, before))  # Ask a model here.


@hibernate.tool(effect="idempotent")
def ask_for_review(project: str, number: int, file: str, edit: Edit) -> None:
    before, after = (text.splitlines(keepends=True) for text in edit)
    diff = difflib.unified_diff(before, after, file, file)
    Path(project, ".reviews").mkdir(exist_ok=True)
    write(Path(project, ".reviews", f"{number}.diff"), "".join(diff))


@hibernate.tool(effect="idempotent")
def apply(project: str, file: str, edit: Edit) -> bool:
    """False if someone has changed the file since the edit was drafted."""
    if is_as_reviewed := read(Path(project, file)) in edit:
        write(Path(project, file), edit.after)
    return is_as_reviewed


async def take_review(plan: hibernate.Plan) -> None:
    review = await hibernate.receive("review")
    try:
        verdict = {True: plan.accept, False: plan.reject}[review["ok"]]
        verdict(review["number"], by=review.get("by"), reason=review.get("reason"))
    except (hibernate.BadArgument, KeyError, TypeError) as error:  # A slip must not lose the other reviews.
        hibernate.emit("review refused", repr(error))


@hibernate.agent
async def rename(project: str, old: str, new: str) -> list[str]:
    files = await find_files(project, old)
    plan = hibernate.Plan(f"Rename {old} to {new}", files, moves=[("ready-for-review", "in-progress")])
    for task in plan.tasks:
        plan.move(task, "planned")
    written = []
    while plan.open:
        staged = {}
        for task in plan.open:
            plan.move(task, "in-progress")
            staged[task] = plan.propose(task.title, await draft_edit(project, task.title, old, new))
            plan.move(task, "ready-for-review")
        for proposal in plan.pending:
            await ask_for_review(project, proposal.number, proposal.title, proposal.change)
        while plan.pending:
            await take_review(plan)
        for task, proposal in staged.items():
            if proposal.status == "rejected":
                plan.decide(f"Leave {task.title} as it is", why=f"Rejected: {proposal.reason or 'no reason'}")
            elif await apply(project, task.title, proposal.change):
                written.append(task.title)
            else:
                plan.decide(f"Draft {task.title} again", why="It changed while the edit was under review")
                continue
            plan.move(task, "completed")
    return written
