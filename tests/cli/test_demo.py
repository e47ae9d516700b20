import json
import sys

import httpx
import pytest

from hibernate import BadArgument
from hibernate.cli.demo.recordings import read_recordings
from hibernate.testing.harness.polling import eventually
from hibernate.testing.harness.servers import free_port
from support.servers import require


def call(id, name):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}}


ROW = {
    "write_calls": ["refund"],
    "messages": [
        {"role": "user", "content": "Refund my café order.\u2028Twice \ud83d."},
        {"role": "assistant", "content": None, "tool_calls": [call("a", "refund"), call("b", "search")]},
        {"role": "tool", "tool_call_id": "b", "content": "[]"},
        {"role": "tool", "tool_call_id": "a", "content": "done"},
        {"role": "assistant", "content": None, "tool_calls": [call("b", "refund")]},
        {"role": "tool", "tool_call_id": "b", "content": "done"},
        {"role": "user", "content": "Thanks."},
        {"role": "user", "content": "Bye."},
    ],
}


def counts(done):
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    return report["completed"], report["effects"], report["duplicates"], report["kills"]


def test_the_dispute_is_refunded_once_across_two_processes(bare_site):
    require("redis-server")
    done = bare_site.cli("demo", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["refunds"], report["kills"]) == (0, 1, 1)
    workers = [event["who"] for event in report["timeline"] if event["step"]]
    assert workers == [workers[0]] * 7 + [workers[-1]] * 5 and workers[0] != workers[-1]


def test_the_dispute_runs_with_no_redis_and_shows_redacted_state(bare_site, no_redis_on_path):
    done = bare_site.cli("demo")
    assert done.returncode == 0
    assert "kill -9" in done.stdout and "shows 1 refund" in done.stdout and "<EMAIL_1>" in done.stdout
    assert "reyes" not in done.stdout.lower()


def test_recorded_airline_conversations_on_redis_and_minio(s3_site, shared_data):
    done = s3_site.cli("demo", "--conversations", shared_data / "airline_dev.jsonl", "--json")
    completed, effects, duplicates, kills = counts(done)
    assert (completed, effects, duplicates) == (54, 53, 0)
    assert kills >= 10
    assert len(s3_site.client.list(state="completed")) == 54, "it used the configured store"


def test_conversations_run_with_no_redis(bare_site, no_redis_on_path):
    (bare_site.folder / "talks.jsonl").write_text(f"{json.dumps(ROW)}\n" * 2)
    completed, effects, duplicates, kills = counts(
        bare_site.cli("demo", "--conversations", "talks.jsonl", "--json")
    )
    assert (completed, effects, duplicates) == (2, 4, 0)
    assert 1 <= kills <= 5


def test_results_are_matched_to_their_calls(tmp_path):
    (tmp_path / "talks").write_text(json.dumps(ROW))
    (recording,) = read_recordings(tmp_path / "talks")
    sources = [turn.source for turn in recording.turns]
    assert sources == ["signal", "model", "read", "write", "model", "write", "signal", "signal"]


def test_a_bom_crlf_and_blank_lines_change_nothing(tmp_path):
    line = json.dumps(ROW).replace("\\u2028", "\u2028")
    (tmp_path / "talks").write_bytes(f"\ufeff{line}\r\n\r\n  \r\n{line}".encode())
    assert [recording.messages for recording in read_recordings(tmp_path / "talks")] == [ROW["messages"]] * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no conversations"),
        (json.dumps(ROW).encode("utf-16"), "not UTF-8"),
        (json.dumps(ROW).encode() + b'\n{"messages": [', "line 2"),
        (json.dumps([ROW]).encode(), "line 1: not an object"),
        (b'{"text": "hello"}', "messages: Field required"),
        (b'{"messages": [{"role": "robot"}]}', "messages.0.role"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=range(7),
)
def test_a_bad_file_names_its_fault(tmp_path, content, message):
    (tmp_path / "talks").write_bytes(content)
    with pytest.raises(BadArgument, match=message):
        read_recordings(tmp_path / "talks")


def test_the_console_demo_has_varied_agents_and_cleans_up(site):
    token, port = site.cli("token", "create", "test", "--role", "view").stdout.strip(), free_port()
    demo = site.spawn(sys.executable, "-m", "hibernate", "demo", "--console", "--port", str(port))
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v1", headers=headers, trust_env=False) as api:

        def is_filled():
            stats = api.get("/stats", timeout=60).json()
            return stats["total"] > 280 and not stats["states"]["ready"] and len(stats["sites"]) > 5

        eventually(is_filled, seconds=180, errors=[httpx.ConnectError])
        kinds = {item["kind"] for item in api.get("/inbox", timeout=60).json()["items"]}
    assert kinds == {"approval", "escalation", "unknown_outcome"}
    demo.terminate()
    assert demo.wait(60) == 0
    assert site.client.schedules() == site.client.list_nightly() == []
