"""Replay recorded conversations, one agent each, while workers are killed."""

import contextlib
import json
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from hibernate.cli.demo.fleet import Fleet, demo_fleet
from hibernate.cli.demo.ledger import demo_folder, ledger
from hibernate.cli.demo.recordings import Recording, read_recordings
from hibernate.cli.output import print_json, say
from hibernate.client import Handle
from hibernate.model.manifest import ENDED
from hibernate.settings import load_settings

_KILLS = 16  # Spread evenly over the calls that the recordings hold.


@dataclass
class _Replay:
    """One recording, its agent, and the user's messages that are still to be sent."""

    recording: Recording
    agent: Handle[Any]
    unsent: deque[dict[str, Any]]
    problem: str | None = None


def run_conversations(path: Path, as_json: bool) -> bool:
    """Replay the file's conversations, print a report, and tell whether every one ended as recorded."""
    recordings, began = read_recordings(path), time.monotonic()
    with demo_fleet("hibernate.cli.demo.conversation_agent") as fleet:
        replays = [_start(fleet, recording) for recording in recordings]
        calls = sum(turn.source != "signal" for recording in recordings for turn in recording.turns)
        for _ in range(2 if fleet.has_server else 1):
            fleet.start_worker()
        with _killing(fleet, every=max(calls // _KILLS, 2)):
            _converse(fleet, replays)
        made = [(entry["line"], entry["position"]) for entry in ledger("effects").read()]
    expected = {
        (recording.line, position)
        for recording in recordings
        for position, turn in enumerate(recording.turns)
        if turn.source == "write"
    }
    problems = [f"line {replay.recording.line}: {replay.problem}" for replay in replays if replay.problem]
    report = {
        "conversations": len(replays),
        "completed": len(replays) - len(problems),
        "effects": len(made),
        "duplicates": len(made) - len(set(made)),
        "missing": len(expected.difference(made)),
        "kills": fleet.kills,
        "seconds": round(time.monotonic() - began, 1),
    }
    passed = not (problems or report["duplicates"] or report["missing"])
    if as_json:
        print_json({**report, "problems": problems, "ids": [replay.agent.id for replay in replays]})
        return passed
    for problem in problems:
        say((problem, "red"))
    summary = (
        "{completed} of {conversations} conversations ended as recorded, in {seconds} s.\n"
        "Workers killed: {kills}. Effects: {effects}, with {duplicates} duplicates and {missing} missing."
    )
    say((summary.format(**report), "bold green" if passed else "bold red"))
    say("See one, redacted: ", (f"hibernate inspect {replays[0].agent.id}", "bold"))
    return passed


def _start(fleet: Fleet, recording: Recording) -> _Replay:
    (demo_folder() / f"{recording.line}.json").write_text(json.dumps(recording.messages))
    id = f"demo-{fleet.run_id}-{recording.line}"
    agent = fleet.client.start("demo_conversation", recording.line, recording.turns, id=id)
    return _Replay(recording, agent, deque(recording.messages_from("signal")))


def _converse(fleet: Fleet, replays: list[_Replay]) -> None:
    """Play the users until every agent has ended. Each answers when its agent has hibernated."""
    patience = 60 + 5 * load_settings().lease_seconds
    going, last_move, activity = list(replays), time.monotonic(), ledger("activity")
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        bar = progress.add_task("", total=sum(len(replay.unsent) + 1 for replay in replays))
        while going:
            for replay in list(going):
                status = replay.agent.status()
                if status.state == "hibernated" and replay.unsent:
                    replay.agent.signal("message", replay.unsent.popleft())
                elif status.state in (*ENDED, "needs_attention"):
                    going.remove(replay)
                    replay.problem = (
                        _compare(replay)
                        if status.state == "completed"
                        else f"{status.state}: {status.reason}"
                    )
                else:
                    continue
                last_move = time.monotonic()
                progress.update(bar, advance=1, description=f"{fleet.kills} workers killed")
            fleet.check()
            last_move = time.monotonic() if activity.read_new() else last_move
            if time.monotonic() > last_move + patience:
                raise fleet.failure(f"{len(going)} conversations have not moved for {patience:.0f} s.")
            time.sleep(0.05)


def _compare(replay: _Replay) -> str | None:
    """Return what is wrong with a completed agent's result, or None."""
    same = json.dumps(replay.agent.result()) == json.dumps(replay.recording.messages)
    return None if same else "the final history differs from the recording"


@contextlib.contextmanager
def _killing(fleet: Fleet, every: int) -> Iterator[None]:
    """During the block, kill the worker that makes each `every`-th call, or a write shortly before it."""
    stopping = threading.Event()

    def watch() -> None:
        activity, calls = ledger("activity"), set[tuple[int, int]]()
        while not stopping.wait(0.003):
            for entry in activity.read_new():
                calls.add((entry["line"], entry["position"]))  # A read that a kill repeats counts once.
                calls_to_go = (fleet.kills + 1) * every - len(calls)
                is_due = calls_to_go <= (every // 2 if entry["write"] else 0)
                if is_due and entry["pid"] in fleet and fleet.kills < _KILLS:
                    fleet.kill(entry["pid"])
                    fleet.start_worker()

    killer = threading.Thread(target=watch)
    killer.start()
    try:
        yield
    finally:
        stopping.set()
        killer.join()
