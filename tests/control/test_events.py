"""Events, and the async client."""

import asyncio
import inspect
import json
import shutil
import sys
import threading
from pathlib import Path

import httpx
import pytest

import hibernate
from hibernate.testing.harness.polling import eventually
from hibernate.testing.harness.servers import free_port
from support.site import reaches

APP = """
@hibernate.tool(effect="read")
def stream(words):
    for word in words:
        hibernate.emit("token", word)

@hibernate.agent
async def talker():
    await stream(["ines@example.com", "b"])
    hibernate.emit("answer", await hibernate.receive("go"))
    return "said"
"""


@pytest.fixture
def site(site):
    site.write(APP)
    return site


def test_events_follow_an_agent_to_its_end_and_resume_from_a_cursor(site, redis_server):
    site.worker()
    case = site.client.start("talker")
    live = case.events()
    first = next(live)
    reaches(case, "hibernated")
    assert [event.value for event in case.events(follow=False)] == ["ines@example.com", "b"]
    (key,) = redis_server.client.keys("hibernate:*:events:*")
    assert b"ines" not in repr(redis_server.client.xrange(key)).encode()
    case.signal("go", {1})
    rest = list(live)
    assert [event[:2] for event in rest] == [("token", "b"), ("answer", {1})]
    assert list(case.events(after=first.cursor)) == rest and list(case.events(rest[-1].cursor)) == []


def test_a_cursor_outlasts_the_loss_of_redis(site, redis_server):
    site.worker()
    case = site.client.start("talker")
    reaches(case, "hibernated")
    *_, last = case.events(follow=False)
    redis_server.client.flushall()
    case.signal("go", 1)
    assert [event.name for event in case.events(last.cursor)] == ["answer"]


def test_bad_events_and_cursors_are_refused(site):
    with pytest.raises(hibernate.BadArgument, match="cursor"):
        site.client.start("talker").events(after="yesterday")
    with pytest.raises(hibernate.UnsaveableState, match=r"'big'.*1 MiB"):
        hibernate.emit("big", bytes(2**20 + 1))
    with pytest.raises(hibernate.UnsaveableState, match="lock"):
        hibernate.emit("odd", threading.Lock())


@pytest.mark.parametrize(("plain", "twin"), [("Client", "AsyncClient"), ("Handle", "AsyncHandle")])
def test_the_async_classes_have_every_method(plain, twin):
    names = {name for name in vars(getattr(hibernate, plain)) if not name.startswith("_")} - {"events"}
    assert all(inspect.iscoroutinefunction(getattr(getattr(hibernate, twin), name)) for name in names)


def test_async_waits_hold_no_thread(site):
    async def main():
        async with hibernate.AsyncClient() as client:
            case = await client.start("talker", id="one", tags={"a": "b"})
            waiting = asyncio.gather(*(case.result(timeout=60) for _ in range(50)))
            with pytest.raises(TimeoutError):
                await case.result(timeout=0.2)
            (same,) = await client.list(tags={"a": "b"})
            await same.signal("go", 1, dedupe_key="k")
            names = [event.name async for event in (await client.get("one")).events()]
            return set(await waiting), names, (await case.status()).state

    site.worker()
    assert asyncio.run(main()) == ({"said"}, ["token", "token", "answer"], "completed")


def test_the_webhook_example(site):
    shutil.copy(Path(__file__).parents[2] / "examples/webhook.py", site.folder / "app.py")
    site.worker()
    port = free_port()
    site.spawn(sys.executable, "-m", "uvicorn", "app:app", "--host", "127.0.0.1", "--port", str(port))
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http:

        def post(event_id, text, ticket="acme/4711"):
            return http.post("/crm", json={"ticket": ticket, "event_id": event_id, "text": text}).status_code

        def read(lines):
            fields = [line.split(": ", 1) for line in lines if line and not line.startswith(":")]
            return [[value for name, value in fields if name == wanted] for wanted in ("data", "id")]

        eventually(lambda: post("e1", "Hello") == 202, errors=[httpx.TransportError])
        with http.stream("GET", "/events/acme/4711") as response:
            lines = response.iter_lines()
            first = next(line for line in lines if line.startswith("data: "))
            assert [post("e1", "Hello"), post("e2", "a\n\nb"), post("e3", "close")] == [202] * 3
            data, ids = read(lines)
        assert [json.loads(one) for one in (first[6:], *data)] == [
            "Reply 1 to: Hello",
            "Reply 2 to: a\n\nb",
            2,
        ]
        resumed = http.get("/events/acme/4711", headers={"Last-Event-ID": ids[-2]})
        assert read(resumed.text.splitlines())[0] == ["2"]
        assert [post("e3", "close"), post("e4", "More"), post("e1", "Hello", ticket="")] == [202, 409, 422]
        assert http.get("/events/unknown").status_code == 404
        assert http.get("/events/acme/4711", headers={"Last-Event-ID": "x"}).status_code == 422
