"""What the commands, the scheduler and other processes do with a thread."""

import json
import os
import re
import threading

import pytest

import hibernate
from hibernate.errors import CorruptState
from hibernate.keys.generation import generate_keys
from hibernate.scheduler.expiry import expire_if_due
from hibernate.scheduler.rebuild import rebuild_if_needed
from hibernate.storage.backend import open_backend
from support import scanning

pytest.importorskip("langgraph")

from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, MessagesState, StateGraph

from hibernate.contrib.langgraph import HibernateSaver

ADA, PHONE, CARD = "ada@example.com", "+1 415 555 0132", "4111 1111 1111 1111"


def on(thread, **more):
    return {"configurable": {"thread_id": thread, **more}}


def chat(thread, text, saver=None, **more):
    builder = StateGraph(MessagesState).add_node("reply", lambda state: {"messages": [("ai", "Noted.")]})
    graph = builder.add_edge(START, "reply").compile(checkpointer=saver or HibernateSaver())
    return [message.text for message in graph.invoke({"messages": [text]}, on(thread, **more))["messages"]]


def cli(site, *arguments):
    done = site.cli(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_inspect_shows_a_thread_and_its_metadata_redacted_with_the_store_key_alone(
    site, redis_server, monkeypatch
):
    for turn in range(20):
        chat("t1", f"Turn {turn}: I am {ADA}. {'Filler text. ' * 200}", phone=PHONE)
    everything = scanning.in_store() + scanning.in_redis(redis_server) + scanning.under_store_key(site)
    assert scanning.matches([ADA, PHONE], everything) == []
    assert scanning.matches([ADA, PHONE], scanning.under_agents_keys(site)) == [ADA, PHONE]
    assert ADA in cli(site, "inspect", "t1", "--reveal", "--full")
    monkeypatch.delenv("HIBERNATE_VAULT_KEY")
    assert "LangGraph thread t1: stored" in cli(site, "inspect", "t1")
    entries = json.dumps(json.loads(cli(site, "inspect", "t1", "--json"))["entries"])
    assert all(f"Turn {turn}: I am <EMAIL_1>" in entries for turn in range(20))
    assert '"phone": "<PHONE_1>"' in entries


def test_a_threads_text_in_another_language_is_withheld_until_it_is_revealed(site):
    texts = [f"ผมชื่อสมชาย {turn} {'ครับ' * 900}" for turn in range(5)]
    for text in texts:
        chat("t1", text)
    assert scanning.matches(["สมชาย"], scanning.under_store_key(site)) == []
    shown, revealed = (json.loads(cli(site, "inspect", "t1", "--json", *more)) for more in ([], ["--reveal"]))
    assert "'<withheld: Thai text>'" in str(shown["entries"]) and "สมชาย" not in str(shown)
    assert all(repr(text) in str(revealed["entries"]) for text in texts)


def test_erasing_a_subject_destroys_their_threads_and_a_running_graph_cannot_bring_one_back(either_site):
    saver = HibernateSaver()
    chat("hers", f"I am {ADA}. {'Filler text. ' * 4000}", saver)
    chat(ADA, "Hello.")
    chat("his", "I am bob@example.com.")
    erased = json.loads(cli(either_site, "erase", "--subject", ADA, "--yes", "--keep-record", "--json"))[
        "agents"
    ]
    assert sorted(one["id"] for one in erased) == ["<EMAIL_1>", "hers"]
    with pytest.raises(hibernate.WrongState, match="was erased"):
        saver.put(on("hers"), empty_checkpoint(), {"email": ADA}, {})
    assert [saver.get(on(thread)) is None for thread in ("hers", ADA, "his")] == [True, True, False]
    assert sum("/key" in name for name in scanning.stored_objects()) == 1
    assert "I am <EMAIL_1>" in cli(either_site, "inspect", "hers")
    saver.delete_thread("hers")
    assert chat("hers", "Again.") == ["Again.", "Noted."]
    cli(either_site, "erase", "hers", "--everything", "--yes")
    assert b"Filler" not in scanning.under_store_key(either_site)
    assert saver.get(on("hers")) is None


def test_a_deleted_thread_leaves_only_tombstones_and_its_id_can_be_used_again(site):
    old = HibernateSaver()
    for turn in range(6):
        assert chat("t", f"{turn} {ADA}", old if turn % 3 == 0 else None) == [f"{turn} {ADA}", "Noted."]
        HibernateSaver().delete_thread("t")
    assert {name.rpartition("/")[2] for name in scanning.stored_objects()} == {
        "installation",
        "claim",
        "head",
    }
    assert "No agent has the id" in site.cli("inspect", "t").stderr


def test_a_thread_outlives_a_rotation_and_verify_finds_its_damage(site, monkeypatch):
    said = chat("t", "Filler text. " * 4000)
    new = generate_keys()
    for name, key in new.items():
        monkeypatch.setenv(name, f"{key},{os.environ[name]}")
    cli(site, "rotate-keys")
    for name, key in new.items():
        monkeypatch.setenv(name, key)
    assert chat("t", "More.") == [*said, "More.", "Noted."]
    assert "All sound" in cli(site, "verify", "t")
    for path in site.stored_bytes():
        if path.parent.name == "packs":
            path.write_bytes(b"\0" * 20 + path.read_bytes()[20:])
    assert "fail authentication" in site.cli("verify").stdout
    with pytest.raises(CorruptState):
        HibernateSaver().get(on("t"))
    HibernateSaver().delete_thread("t")
    assert "All sound" in cli(site, "verify")


def test_a_thread_whose_head_is_lost_does_not_begin_again(site):
    chat("t", "Filler text. " * 4000)
    next(path for path in site.stored_bytes() if path.name == "head").unlink()
    with pytest.raises(CorruptState, match="head is missing"):
        chat("t", "Hello?")


def test_a_thread_is_never_taken_for_an_agent(site, redis_server, monkeypatch):
    chat("t", "Hello.")
    site.write("@hibernate.agent\nasync def main(): pass")
    monkeypatch.setenv("HIBERNATE_EXPIRE_SECONDS", "0")
    monkeypatch.setenv("HIBERNATE_TRANSFER_KEY", generate_keys()["HIBERNATE_VAULT_KEY"])
    before, backend = site.stored_bytes(), open_backend()
    assert site.client.list() == []  # From the store, as Redis has no index yet.
    cli(site, "check", "app")
    rebuild_if_needed(backend, threading.Event())
    expire_if_due(backend, threading.Event())
    assert site.client.list() == [] and not redis_server.client.keys("*control*")
    for command in (["status", "t"], ["signal", "t", "go"], ["fork", "t"], ["export", "t", "file"]):
        done = site.cli(*command)
        assert done.returncode and "is not an agent" in " ".join((done.stdout + done.stderr).split())
    assert site.stored_bytes() == before


def test_a_kind_that_may_not_be_kept_is_not_kept_even_sealed(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_REDACT_DROP", "CARD")
    chat("t", f"My card is {CARD}.", card=CARD)
    assert re.fullmatch(r"My card is <CARD_\d+>\.", chat("t", "Thanks.")[0])
    assert scanning.matches([CARD], scanning.under_agents_keys(site) + scanning.under_store_key(site)) == []


def test_processes_that_write_and_prune_one_thread_at_once_lose_no_write(any_site):
    any_site.write(
        """
        import random
        from langgraph.checkpoint.base import empty_checkpoint
        from hibernate.contrib.langgraph import HibernateSaver

        for writer in range(3):
            if os.fork() == 0:
                saver = HibernateSaver()
                for number in range(25):
                    config = {"configurable": {"thread_id": "t", "checkpoint_ns": f"{writer} {number}"}}
                    saver.put(config, empty_checkpoint(), {}, {})
                    config = saver.put(config, empty_checkpoint(), {}, {})
                    saver.put_writes(config, [("noise", random.randbytes(12000))], "task")
                    if number % 10 == 9:
                        saver.prune(["t"])
                os._exit(0)
        assert [os.wait()[1] for _ in range(3)] == [0, 0, 0]
        """
    )
    any_site.client.list()
    assert (done := any_site.python("app.py")).returncode == 0, done.stderr
    written = [one.config["configurable"] for one in HibernateSaver().list(on("t")) if one.pending_writes]
    assert len({one["checkpoint_ns"] for one in written}) == len(written) == 75
    assert "All sound" in cli(any_site, "verify")


@pytest.mark.parametrize("has_redis", [True, False])
def test_it_works_with_no_settings(bare_site, request, has_redis):
    if not has_redis:
        request.getfixturevalue("no_redis_on_path")
    chat("t", "Hello.", saver := HibernateSaver())
    saver.close()
    assert "Hello." in cli(bare_site, "inspect", "t")
