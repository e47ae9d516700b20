"""Nothing retries for ever as `ready`: what fails in every wake stops for a person, who has a way on."""

import json

import pytest

import hibernate
from hibernate.testing.harness.polling import eventually
from support.site import reaches

APP = """
from hibernate.runtime import unload, wake

unload._AFTER_ERROR_MS = unload._AFTER_ERROR_MS._replace(first=10)
note_wake = wake.note_wake

def faulty(copy):
    if copy.manifest.agent == "unlucky" and len(logged()) < int(pathlib.Path("errors").read_text()):
        log("raised")
        raise KeyError("ana@example.com")
    note_wake(copy)

wake.note_wake = faulty

@hibernate.agent
async def unlucky():
    while await hibernate.receive("go"):
        pass

@hibernate.agent
async def listener():
    seen = []
    while True:
        try:
            if (value := await hibernate.receive("hook")) == "stop":
                return seen
            seen.append(value)
        except Exception:
            pass
"""


class OnlyHere:
    pass


def test_an_error_that_keeps_coming_back_stops_it_and_one_that_passes_does_not(site):
    site.write(APP)
    (site.folder / "errors").write_text("4")
    site.worker()
    case = site.client.start("unlucky")
    reaches(case, "hibernated")
    (site.folder / "errors").write_text("9")
    case.signal("go")
    reason = reaches(case, "needs_attention").reason
    assert reason.startswith("wake_failed: ") and "KeyError" in reason and "ana@" not in reason + site.output
    assert len(site.ledger) == 9
    case.retry()
    assert case.result(timeout=60) is None


def test_a_signal_that_cannot_be_loaded_or_saved_stops_it_and_can_be_dropped(site):
    site.write(APP + "import sys\nsys.setrecursionlimit(400)")
    site.worker()
    case = site.client.start("listener", id="x")
    with pytest.raises(hibernate.WrongState, match="none to drop"):
        case.retry(drop_signal=True)
    for value in (1, json.loads("[" * 300 + "]" * 300), 2, OnlyHere(), 3, "stop"):
        case.signal("hook", value)
    for _ in range(2):
        assert reaches(case, "needs_attention").reason.startswith("bad_signal: The value of a 'hook' signal")
        case.retry()
    reaches(case, "needs_attention")
    assert site.cli("retry", "x", "--drop-signal").returncode == 0
    eventually(lambda: (case.status().reason or "").startswith("code_changed: "))
    case.retry(drop_signal=True)
    assert case.result(timeout=60) == [1, 2, 3]
    assert [one.details["dropped_signals"] for one in case.audit() if "dropped_signals" in one.details] == [
        [2],
        [4],
    ]
