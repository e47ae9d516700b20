"""Each fault gives one clear error, and the last good snapshot is untouched."""

import os
import socket
import threading
import time
from pathlib import Path

import pytest

import hibernate
from hibernate import Client, agent, run, tool
from hibernate.keys.generation import generate_keys
from hibernate.snapshot import unpickling
from hibernate.storage import hot_chunks
from hibernate.storage.packs import Packs
from hibernate.testing.harness.servers import free_port
from hibernate.workers.descendants import Descendants

# These run in this process, on a real Redis. Each `sleep` drops the agent and rebuilds it from bytes.
pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("site")]

PAID = []


@tool
def pay(*anything):
    PAID.append(anything)


@tool
def stall():
    raise TimeoutError


@agent
async def stalled():
    """Stops, so that a test has a saved agent to tamper with."""
    secret = "kept"
    await stall()
    return secret


@pytest.fixture
def case(site, redis_server, monkeypatch):
    monkeypatch.setattr(hot_chunks, "MOST_BYTES", 0)  # A copy in the head would make up for damage.
    with pytest.raises(hibernate.NeedsAttention):
        run(stalled, id="x")
    case = site.client.get("x")
    case.resolve(case.status().pending_calls[0].id, result=None)
    redis_server.client.flushall()
    return case


def snapshot_place(case):
    head = case._stored.read_head().head
    snapshot, indexes = head.manifest.snapshot, Packs(case._stored, head.packs).indexes(head.packs)
    (pack,) = [pack for pack in head.packs if snapshot in indexes[pack.name]]
    folder, slot = Path("store/agents", case._stored.ref), indexes[pack.name][snapshot]
    if not pack.inline:
        return folder / "packs" / pack.name, slot
    return folder / "head", slot._replace(start=slot.start + (folder / "head").read_bytes().index(pack.data))


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("make", "kind"), [(threading.Lock, "_thread.lock"), (socket.socket, "socket.socket")]
)
def test_a_needed_lock_or_socket_is_named_before_any_effect(site, make, kind):
    @agent
    async def main():
        await hibernate.checkpoint(milestone="good")
        held = make()
        await pay()
        return repr(held)

    PAID.clear()
    with pytest.raises(hibernate.AgentFailed) as caught:
        run(main, id="x")
    assert isinstance(caught.value.__cause__, hibernate.UnsaveableState) and PAID == []
    line = main.__code__.co_firstlineno + 4
    assert f"`held` ({kind}) is still needed after the await at test_bad_input.py:{line}" in str(caught.value)
    assert "@hibernate.resource" in str(caught.value)
    case = site.client.get("x")
    assert [kept.milestones for kept in case.checkpoints()] == [[], ["good"], []]


def test_unsaveable_values_are_named_wherever_they_enter(site):
    @agent
    async def passes():
        box = {"inner": threading.Lock()}
        await pay(box)

    @agent
    async def returns():
        return threading.Lock()

    with pytest.raises(hibernate.AgentFailed, match=r"holding a _thread\.lock.*passed to a tool"):
        run(passes)
    with pytest.raises(hibernate.AgentFailed, match=r"result of `returns` \(_thread\.lock\)"):
        run(returns)
    with pytest.raises(hibernate.UnsaveableState, match="argument 1"):
        site.client.start("any", threading.Lock())
    with pytest.raises(hibernate.UnsaveableState, match="signal 'go'"):
        site.client.start("any").signal("go", threading.Lock())


@pytest.fixture(params=[0, 0.3], ids=["at once", "late"])
def look_timing(request, monkeypatch):
    """When its look at the agents is late, `run` sees the stop before it hears of the error."""
    look = Descendants.look
    monkeypatch.setattr(Descendants, "look", lambda self: time.sleep(request.param) or look(self))


@pytest.mark.parametrize("target", ["snapshot", "head", "key", "inbox/000000000001"])
def test_a_flipped_byte_is_caught_and_mending_it_is_enough(site, case, target, look_timing):
    pack, place = snapshot_place(case)
    path = site.folder / (pack if target == "snapshot" else f"store/agents/{case._stored.ref}/{target}")
    offset = place.start + place.size // 2 if target == "snapshot" else -20
    flip(path, offset)
    before = site.stored_bytes()
    with pytest.raises(hibernate.CorruptState, match="fail authentication"):
        run(stalled, id="x")
    assert site.stored_bytes() == before
    flip(path, offset)
    assert run(stalled, id="x") == "kept"


def test_another_agents_objects_are_never_unpickled(site, case, monkeypatch):
    with pytest.raises(hibernate.NeedsAttention):
        run(stalled, id="other")
    other = site.client.get("other")
    (pack, place), (other_pack, other_place) = snapshot_place(case), snapshot_place(other)
    mine, theirs = (site.folder / pack).read_bytes(), (site.folder / other_pack).read_bytes()
    stolen = theirs[other_place.start :][: other_place.size]
    (site.folder / pack).write_bytes(mine[: place.start] + stolen + mine[place.start + place.size :])
    monkeypatch.setattr(unpickling.Unpickler, "unpickle", None)
    with pytest.raises(hibernate.CorruptState, match="another agent"):
        run(stalled, id="x")
    assert case.status().state == "needs_attention"
    # Even with the other agent's key, its head does not pass for this one's.
    for name in ("key", "head"):
        source, target = (site.folder / f"store/agents/{owner._stored.ref}/{name}" for owner in (other, case))
        target.write_bytes(source.read_bytes())
    with pytest.raises(hibernate.CorruptState, match="another agent"):
        Client().get("x")


def test_a_damaged_copy_in_redis_gives_way_to_the_store(site, redis_server, caplog):
    with pytest.raises(hibernate.NeedsAttention):
        run(stalled, id="x")
    case = site.client.get("x")
    case.resolve(case.status().pending_calls[0].id, result=None)
    (work,) = redis_server.client.keys("*:work:*")
    for name, value in redis_server.client.hgetall(work).items():
        redis_server.client.hset(work, name, value[:-1] + bytes([value[-1] ^ 1]))
    assert run(stalled, id="x") == "kept"
    assert "fails authentication" in caplog.text


@pytest.mark.parametrize("name", ["HIBERNATE_STORE_KEY", "HIBERNATE_VAULT_KEY"])
@pytest.mark.parametrize(
    ("value", "error"),
    [
        (generate_keys()["HIBERNATE_STORE_KEY"], hibernate.WrongKey),
        ("", hibernate.MissingKey),
        ("abc", hibernate.BadSetting),
    ],
    ids=["wrong", "missing", "malformed"],
)
def test_a_bad_key_is_named(site, case, monkeypatch, name, value, error):
    before, right = site.stored_bytes(), os.environ[name]
    monkeypatch.setenv(name, value)
    with pytest.raises(error, match=name):
        run(stalled, id="x")
    assert site.stored_bytes() == before
    monkeypatch.setenv(name, right)
    assert run(stalled, id="x") == "kept"


def test_an_unknown_id_is_named(site):
    with pytest.raises(hibernate.AgentNotFound, match="'nobody'"):
        site.client.get("nobody")
    done = site.cli("inspect", "nobody")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)


def test_an_unreachable_redis_is_named_without_its_password(site, case, monkeypatch):
    before, port = site.stored_bytes(), free_port()
    monkeypatch.setenv("HIBERNATE_REDIS_URL", f"redis://:hunter2@127.0.0.1:{port}")
    with pytest.raises(hibernate.RedisUnavailable, match=f"{port}.*HIBERNATE_REDIS_URL"):
        run(stalled, id="x")
    site.write("@hibernate.agent\nasync def any(): pass")
    done = site.cli("worker", "app")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "hunter2" not in done.stderr
    assert site.stored_bytes() == before


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("LEASE_SECONDS", "ten"),
        ("LINGER_SECONDS", "-1"),
        ("FLUSH_SECONDS", "nan"),
        ("REDIS_URL", "localhost:6379"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"HIBERNATE_{name}", value)
    with pytest.raises(hibernate.BadSetting, match=name):
        Client()


def test_bad_arguments_are_refused_at_the_call(site):
    for call in (
        lambda: site.client.start(stalled, id=""),
        lambda: site.client.start(stalled, id=7),
        lambda: site.client.start(stalled, id="x" * 2000),
        lambda: site.client.start(stalled, tags={"n": 1}),
        lambda: site.client.start(print),
        lambda: run("undefined"),
        lambda: hibernate.sleep("5"),
        lambda: hibernate.sleep(float("nan")),
        lambda: hibernate.receive(None),
    ):
        with pytest.raises(hibernate.BadArgument):
            call()
    with pytest.raises(TypeError, match="too many positional"):
        site.client.start(stalled, 1)
    assert site.client.list() == []
