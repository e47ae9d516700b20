"""The HTTP API, as a web tier and an operator's script use it."""

import json
import os
import pickle
import re
import socket
import subprocess
import sys
from urllib.parse import quote

import pytest

from hibernate.errors import CorruptState
from hibernate.testing.harness.polling import eventually
from support.console import CUSTOMER, EMAIL, NAME, call_of, messages_in
from support.manual import blocks
from support.servers import require
from support.site import reaches

JSON = {"Content-Type": "application/json"}


def problem(response, status):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    found = response.json()
    assert found["status"] == status and found.keys() >= {"type", "title", "detail"}
    return found


@pytest.mark.quick
def test_a_web_tier_starts_signals_asks_and_reads_real_values(console):
    api = console.api("send")
    start = {"agent": "dispute", "args": [CUSTOMER], "kwargs": {"cents": 50}, "id": "d", "tags": {"a": "b"}}
    first, again = api.post("/agents", json=start), api.post("/agents", json=start)
    assert (first.status_code, again.status_code, first.json()) == (201, 200, again.json())
    assert problem(api.post("/agents", json=start | {"kwargs": {"cents": 9}}), 409)["error"] == "Conflict"
    eventually(lambda: api.get("/agents/d").json()["state"] == "hibernated")
    assert api.get("/agents/d").json().keys() == {"id", "ref", "agent", "state"}
    assert api.get("/agents/d/published").json() == {"to": EMAIL}
    waiting = api.get("/agents/d/result", params={"wait": 0.1})
    assert (waiting.status_code, waiting.json()) == (202, {"state": "hibernated"})
    assert api.post("/agents/d/signals/confirm").status_code == 202
    result = api.get(f"/agents/{first.json()['ref']}/result", params={"wait": 60}).json()
    assert result == {"state": "completed", "result": {"to": EMAIL, "cents": 50}}
    assert problem(api.post("/agents/d/signals/confirm"), 409)["error"] == "AgentFinished"
    assert console.site.ledger == ["refund 50"]

    path = (
        f"/agents/{api.post('/agents', json={'agent': 'counter', 'args': [CUSTOMER]}).json()['id']}/requests"
    )
    replies = [api.post(f"{path}/add", json=2, headers={"Idempotency-Key": key}).json() for key in "aab"]
    assert replies == [{"reply": {"total": total, "by": NAME}} for total in (2, 2, 4)]
    assert f"ValueError: {NAME} may" in problem(api.post(f"{path}/add", json="x"), 422)["detail"]
    assert problem(api.post(f"{path}/other?timeout=0.1"), 504)["error"] == "ResultTimeout"

    console.start("breaker", CUSTOMER, id="b", until="failed")
    assert problem(api.get("/agents/b/result"), 409)["state"] == "failed"
    problem(api.get("/agents/nobody"), 404)


def test_ids_and_values_arrive_exactly_and_a_key_dedupes(console):
    api, value = console.api("send"), {"big": 10**30, "text": "\ud800 é\n", "none": None, "list": [0.1, True]}
    for id in ("a/b/result", "50%2F ?#+&", "日本語/🙂", "..", "a\nb"):
        path = f"/agents/{quote(id, safe='').replace('.', '%2E')}"
        assert api.post("/agents", json={"agent": "echo", "id": id}).json()["id"] == id
        for body, key in ((json.dumps(value), "1"), ('"a repeat"', "1"), ("false", "2")):
            sent = api.post(f"{path}/signals/go", content=body, headers=JSON | {"Idempotency-Key": key})
            assert sent.status_code == 202
        assert console.site.client.get(id).result(timeout=60) == [value, False]
        assert api.get(f"{path}/result").json()["result"] == [value, False]


def test_events_stream_and_resume_and_a_history_is_a_list(console):
    case, api = console.start("chat", CUSTOMER, id="c"), console.api("send")
    with api.stream("GET", "/agents/c/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        case.signal("message", EMAIL)
        messages = messages_in(response.iter_lines())
        first = [next(messages), next(messages)]
    case.signal("message", "")
    *rest, end = messages_in(
        api.get("/agents/c/events", headers={"Last-Event-ID": first[1]["id"]}).iter_lines()
    )
    assert "".join(one["data"]["value"] for one in (*first, *rest)) == EMAIL
    assert end == {"event": "end", "data": {"state": "completed"}}
    assert api.get("/agents/c/result").json()["result"][0] == {"role": "user", "content": EMAIL}
    problem(api.get("/agents/c/events", headers={"Last-Event-ID": "soon"}), 422)


def test_bad_requests_are_refused_and_change_nothing(console):
    console.start("echo", id="e")
    api, path, before = console.api("operate"), "/agents/e/signals/go", console.site.stored_bytes()
    for body in (
        "{",
        "NaN",
        "1e999",
        '{"a": 1, "a": 2}',
        "[" * 51 + "]" * 51,
        "[" * 200_000,
        b"\xff",
        "9" * 5000,
    ):
        problem(api.post(path, content=body, headers=JSON), 400)
    problem(api.post(path, content=pickle.dumps([1])), 400)
    problem(api.post(path, data={"a": "b"}), 415)
    problem(api.post(path, content=iter([b" " * 2**19] * 3), headers=JSON), 413)
    for start in (
        [],
        {},
        {"agent": "echo", "arg": []},
        {"agent": "echo", "id": ""},
        {"agent": "hibernate.schedule"},
    ):
        problem(api.post("/agents", json=start), 422)
    for bad in (
        "/agents?state=asleep",
        "/agents?older_than=soon",
        "/agents/%FF",
        "/agents/e/diff?before=1&after=x",
    ):
        problem(api.get(bad), 422)
    problem(api.post("/agents/e/retry"), 409)
    problem(api.get("/nothing"), 404)
    problem(api.put("/agents"), 405)
    with socket.create_connection(("127.0.0.1", console.port)) as connection:  # No body is ever sent.
        connection.sendall(
            b"POST /api/v1/agents HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1048577\r\n\r\n"
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert console.site.stored_bytes() == before


def test_each_action_is_done_under_the_tokens_name(console):
    api = console.api("operate", name="omar")

    def post(case, action, **body):
        response = api.post(f"/agents/{case.ref}/{action}", json=body or None)
        assert response.is_success, response.text
        return response.json()

    approved, denied = (console.start("dispute", CUSTOMER, cents) for cents in (500, 600))
    call = call_of(approved)
    assert [item["kind"] for item in api.get("/inbox").json()["items"]] == ["approval"] * 2
    post(approved, f"calls/{call}/approve", reason="Checked")
    post(denied, f"calls/{call_of(denied)}/deny")
    problem(api.post(f"/agents/{approved.ref}/calls/{call}/deny"), 409)
    assert "denied by omar" in reaches(denied, "failed").reason

    asleep = console.start("sleeper")
    post(asleep, "pause", until="2h")
    assert reaches(asleep, "paused").wake_at
    asleep.signal("stray", 1)
    assert post(asleep, "drop-signals", name="stray")["dropped"] == 1
    post(asleep, "resume")
    post(asleep, "wake")
    assert asleep.result(timeout=60) == "woken"

    broken = console.start("breaker", CUSTOMER, until="failed")
    (console.site.folder / "mended").touch()
    post(broken, "retry")
    assert broken.result(timeout=60) == "mended"
    eventually(lambda: approved.status().waiting_for == ["confirm"])
    post(approved, "cancel")
    reaches(approved, "cancelled")
    assert {one.by for case in (approved, denied, asleep, broken) for one in case.audit()} == {None, "omar"}
    assert console.site.ledger == ["refund 500"]


def test_an_answer_about_one_attempt_does_not_settle_the_next(console):
    case, api = console.start("dispute", CUSTOMER, 13, until="needs_attention"), console.api("operate")
    (item,) = api.get("/inbox").json()["items"]
    path, answer = (
        f"/agents/{case.ref}/calls/{item['call']}/resolve",
        {"not_done": True, "attempt": item["attempt"]},
    )
    assert item["kind"] == "unknown_outcome" and api.post(path, json=answer).status_code == 200
    eventually(lambda: [(one.attempt, one.unknown) for one in case.status().pending_calls] == [(2, True)])
    problem(api.post(path, json=answer), 409)
    assert api.post(path, json={"result": None}).status_code == 200
    eventually(lambda: case.status().waiting_for == ["confirm"])
    assert console.site.ledger == ["refund 13"] * 2


def test_other_stops_do_not_crowd_a_question_out_of_the_inbox(console):
    asking = console.start("doubter", CUSTOMER, until="needs_attention")
    raised = console.start("dispute", CUSTOMER, 14, until="failed")
    for _ in range(3):
        case = console.start("echo")
        console.backend.report(case.ref, CorruptState("It is damaged."))
    found = console.api("view").get("/inbox?limit=2").json()
    assert [item["kind"] for item in found["items"]] == [
        "escalation",
        "unknown_outcome",
        "stopped",
        "stopped",
    ]
    assert [item["ref"] for item in found["items"][:2]] == [asking.ref, raised.ref] and found["more"]


def test_consent_to_a_rollback_or_fork_covers_only_the_effects_that_were_shown(console):
    case, api = console.start("dispute", CUSTOMER, 50), console.api("operate")
    path, number = f"/agents/{case.ref}", next(one.number for one in case.checkpoints() if one.milestones)

    def shown():
        answer = api.get(f"{path}/effects?since={number}").json()  # It is refused while a call is under way.
        return [one["call_id"] for one in answer.get("effects", [])]

    refused = problem(api.post(f"{path}/rollback", json={"to": number}), 409)
    consent = {"accept_effects": True, "shown": shown()}
    assert [one["call_id"] for one in refused["effects"]] == consent["shown"] != []
    case.signal("confirm", "again")
    eventually(lambda: len(shown()) == 2 and case.status().state == "hibernated")
    rollback = {"to": number, "compensate": True, "signals": "drop"}
    for action, body in (("rollback", rollback), ("fork", {"at": number})):
        assert len(problem(api.post(f"{path}/{action}", json=body | consent), 409)["effects"]) == 1
    assert api.post(f"{path}/rollback", json=rollback | {"shown": shown()}).status_code == 200
    eventually(lambda: console.site.ledger == ["refund 50"] * 2 + ["took back 50"] * 2 + ["refund 50"])


def test_lists_page_and_an_action_on_many_takes_refs_alone(console):
    cases, api = [console.start("echo", tags={"n": str(n % 2)}) for n in range(5)], console.api("operate")
    problem(api.post("/agents", json={"agent": "echo", "id": cases[0].ref}), 422)
    impostor = console.start("echo", id=cases[0].ref)
    first = api.get("/agents", params={"tag": "n=0", "limit": 2}).json()
    second = api.get("/agents", params={"tag": "n=0", "after": first["next"]}).json()
    refs = [one["ref"] for one in first["agents"] + second["agents"]]
    assert (refs, second["next"]) == ([case.ref for case in cases[::-2]], None)
    cases[2].cancel()
    reaches(cases[2], "cancelled")
    done = api.post("/bulk", json={"action": "pause", "refs": [*refs, "0" * 32]}).json()
    assert (done["agents"], set(done["skipped"])) == ([refs[0], refs[2]], {refs[1], "0" * 32})
    expected = ["paused", "hibernated", "cancelled", "hibernated", "paused", "hibernated"]
    eventually(lambda: [case.status().state for case in (*cases, impostor)] == expected)


def test_schedules_and_nightly_rules(console):
    api = console.api("operate")
    added = api.post("/schedules", json={"id": "a/b", "agent": "sleeper", "cron": "0 9 1 1 *"}).json()
    assert api.post("/schedules/a%2Fb/trigger").status_code == 202
    eventually(lambda: api.get("/agents?agent=sleeper").json()["agents"])
    problem(api.post(f"/agents/{added['ref']}/signals/command", json=["", ""]), 422)
    assert api.post(f"/schedules/{added['ref']}/pause").status_code == 202
    assert [one["paused"] for one in api.get("/schedules").json()["schedules"]] == [True]
    api.post("/schedules/a%2Fb/remove")
    problem(api.post("/schedules/a%2Fb/resume"), 404)
    rule = api.post("/nightly", json={"hours": "22:00-06:00", "tz": "UTC", "agent": "other"}).json()
    assert api.get("/nightly").json() == {"rules": [rule]}
    assert [api.delete(f"/nightly/{rule['id']}").status_code for _ in range(2)] == [200, 404]


def test_an_erasure_needs_the_plan_of_a_dry_run_that_still_holds(console):
    first, bystander = console.start("dispute", CUSTOMER, 50), console.start("echo")
    api, asked = console.api("admin", name="maria"), {"subject": EMAIL}
    dry = api.post("/erasures", json=asked).json()
    assert dry["dry_run"] and [one["ref"] for one in dry["agents"]] == [first.ref]
    second = console.start("chat", CUSTOMER)
    problem(api.post("/erasures", json=asked | {"plan": dry["plan"]}), 409)
    assert first.status().state == "hibernated"
    done = api.post(
        "/erasures", json=asked | {"plan": api.post("/erasures", json=asked).json()["plan"]}
    ).json()
    assert done["complete"] and {one["ref"] for one in done["agents"]} == {first.ref, second.ref}
    assert "erased by 'maria'" in problem(api.get(f"/agents/{first.ref}"), 404)["detail"]
    assert bystander.status().state == "hibernated"


def test_the_manuals_curl_examples_work(console, monkeypatch):
    require("curl")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    script = "".join(blocks("docs/how-to/use-the-http-api.md", "sh")).replace("8321", str(console.port))
    console.site.write(blocks("docs/how-to/use-the-http-api.md", "python")[0], "tickets")
    console.site.spawn("hibernate", "worker", "tickets")
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and '"detail"' not in done.stdout, done
    assert re.search(
        r'"reply":"open".*data: .*"state":"completed","result":"closed: thanks"', done.stdout, re.S
    )
