import asyncio
import re
from datetime import timedelta
from pathlib import Path

import pytest

import hibernate
from hibernate.testing.memory_store import MemoryStore

DOCS = Path(__file__).parents[2] / "docs/how-to/test-an-agent.md"


@hibernate.agent
async def sleeper(days):
    await hibernate.sleep(timedelta(days=days))
    return hibernate.now()


@pytest.fixture
def run_pytest(bare_site, no_redis_on_path, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)

    def run(**files):
        for name, source in files.items():
            (bare_site.folder / f"{name}.py").write_text(source)
        done = bare_site.python("-m", "pytest", "-q", "-p", "no:cacheprovider")
        return done.stdout + done.stderr

    return run


def test_the_examples_pass_with_no_server_and_touch_neither_the_folder_nor_production(
    run_pytest, bare_site, monkeypatch
):
    monkeypatch.setenv("HIBERNATE_STORE_URL", str(bare_site.folder / "production"))
    monkeypatch.setenv("HIBERNATE_REDIS_URL", f"unix://{bare_site.folder}/production.socket")
    files = dict(re.findall(r"```python\n# (\w+)\.py\n(.*?)```", DOCS.read_text(), re.DOTALL))
    assert "2 passed in" in (output := run_pytest(**files)), output
    assert sorted(path.stem for path in bare_site.folder.iterdir()) == sorted(files)


def test_tests_are_isolated_and_a_crash_that_never_happened_fails_only_a_passing_test(run_pytest):
    source = """
import hibernate

@hibernate.tool
def pay(): return "real"

@hibernate.agent
async def payer(): return await pay()

def test_forgetful(hibernate_env):
    hibernate_env.mock(pay, lambda: "mocked")
    hibernate_env.advance(10**8)
    assert hibernate_env.client.start(payer, id="same").result() == "mocked"
    hibernate_env.crash(pay)

def test_wrong(hibernate_env):
    hibernate_env.crash(pay)
    assert 1 == 2

def test_next(hibernate_env):
    assert hibernate_env.client.list() == []
    assert hibernate_env.now.timestamp() <= __import__("time").time()
    assert hibernate_env.client.start(payer, id="same").result() == "real"
"""
    output = run_pytest(test_three=source)
    assert "2 failed, 1 passed in" in output, output
    forgetful, wrong = output.partition("short test summary")[0].split("_ test_wrong _")
    assert "The crash after `pay` never happened" in forgetful and "never happened" not in wrong


def test_the_code_under_test_reaches_the_fixture(bare_site, hibernate_env):
    start = hibernate_env.now
    with hibernate.Client() as client:
        client.start(sleeper, 1, id="mine")
    assert hibernate.run(sleeper, 2) == start + timedelta(days=2)
    assert hibernate_env.client.get("mine").result(0) == start + timedelta(days=1)
    hibernate_env.client.get("mine").erase()
    assert len(hibernate_env.client.list()) == 1
    assert not list(bare_site.folder.iterdir())


def test_three_weeks_with_three_calls_a_day(hibernate_env):
    @hibernate.tool(effect="read")
    async def look(day):
        return {"day": day}

    @hibernate.tool(effect="idempotent")
    async def note(day):
        return day

    @hibernate.tool
    def send(day):
        return day

    @hibernate.agent
    async def daily():
        seen = []
        for day in range(21):
            await hibernate.sleep(timedelta(days=1))
            seen.append(await send(await note((await look(day))["day"])))
        return seen

    handle = hibernate_env.client.start(daily)
    hibernate_env.advance(timedelta(weeks=3))
    assert handle.result(0) == list(range(21))


def test_it_works_in_an_async_test(hibernate_env):
    async def test():
        start = hibernate.now()
        async with hibernate.AsyncClient() as client:
            handles = [await client.start(sleeper, days) for days in (1, 2, 3)]
            hibernate_env.advance(timedelta(days=1))
            assert (await handles[0].status()).state == "completed"
            return [(at - start).days for at in await asyncio.gather(*(one.result() for one in handles))]

    assert asyncio.run(test()) == [1, 2, 3]


def test_the_memory_store_lists_and_forgets_as_a_bucket_does():
    store = MemoryStore()
    first = store.put("a/b/1", b"one", replacing=None)
    assert store.put("a/b/1", b"one", replacing=None) == first
    assert store.put("a/b/1", b"two", replacing=None) is store.put("a/x", b"", replacing=first) is None
    store.put("a/c/1", b"two", replacing=None)
    store.put("a/c/2", b"two", replacing=None)
    assert (list(store.children("a")), list(store.children("a/c", after="1"))) == (["b", "c"], ["2"])
    store.delete("a/b/1")
    store.delete("a/c/1")
    assert list(store.children("a")) == ["c"]
