"""A plain helper that a sleeper waits in, in any of its tasks, is edited by the same rules as an agent."""

import importlib
import sys
import textwrap

import pytest

import hibernate
from support.redeploying import LEDGER, TOOLS, edited

pytestmark = pytest.mark.quick

HELPER = """
async def helper(name):
    greeting = "Hello"
    answer = await receive("go")
    return await send(f"{greeting} {name} {answer}")
"""
CALLERS = {
    "awaited": "return await helper('ada')",
    "in a task": "return (await asyncio.gather(helper('ada'), look()))[0]",
    "in a generator": "return ''.join([text async for text in texts()])",
}
GENERATOR = """
async def texts():
    yield await helper('ada')
"""
UPGRADE = """
@helper.upgrade(from_version=1)
def signed(old):
    return old | {"signature": "Shop"}
"""
NEW_LOCAL = {'"Hello"\n': '"Hello"\n    signature = "Shop"\n', "{answer}": "{answer} {signature}"}


@pytest.fixture(params=CALLERS)
def source(request, deployment):
    source = f"{TOOLS}{HELPER}{GENERATOR}\n@agent\nasync def main():\n    {CALLERS[request.param]}\n"
    deployment.start(source)
    return source


@pytest.mark.parametrize(
    ("changes", "result"),
    [
        ({"{answer}": "{answer}!"}, "Hello ada sent!"),
        ({"async def helper": "@resumable\nasync def helper"}, "Hello ada sent"),
        (
            {"def helper": "def greet", "async def texts": "helper = greet\n\nasync def texts"},
            "Hello ada sent",
        ),
    ],
)
def test_an_edit_that_fits_wakes(deployment, source, changes, result):
    deployment.deploy(edited(source, changes))
    assert (deployment.wake(), deployment.case.result(), LEDGER) == (None, result, [result])


@pytest.mark.parametrize(
    ("changes", "named"),
    [(NEW_LOCAL, "signature"), ({'await receive("go")': "1"}, "receive"), ({"helper": "other"}, "helper")],
)
def test_an_edit_that_does_not_fit_stops_as_check_foretells(deployment, source, changes, named):
    deployment.deploy(edited(source, changes))
    reason = deployment.wake()
    assert reason.startswith("code_changed") and named in reason and LEDGER == []


def test_a_helper_that_had_no_version_is_upgraded_from_1(deployment, source):
    versioned = {"async def helper": "@resumable(version=2)\nasync def helper"}
    deployment.deploy(edited(source, NEW_LOCAL | versioned) + UPGRADE)
    assert (deployment.wake(), deployment.case.result()) == (None, "Hello ada sent Shop")


def test_the_version_of_a_tasks_helper_is_not_taken_for_the_agents(deployment):
    source = (
        f"{TOOLS}\n@resumable(version=3){HELPER}\n@agent\nasync def main():\n    {CALLERS['in a task']}\n"
    )
    deployment.start(source)
    assert (deployment.wake(), deployment.case.result()) == (None, "Hello ada sent")


@pytest.mark.parametrize("is_late", [False, True])
def test_a_file_that_a_deploy_replaced_is_never_run_in_place_of_the_imported_one(deployment, is_late):
    source = "@agent\nasync def main():\n    await receive('start')\n    return await other.hi()\n"
    other = "async def hi():\n    await receive('go')\n    return 'imported'\n"
    shop = deployment.deploy(f"import other\n{source}", other=other)
    case = deployment.environment.client.start(shop.main)
    if is_late:
        deployment.environment.run_until_idle()
    with open(shop.other.__file__, "r+") as file:
        text = file.read().replace("imported", "deployed")
        file.seek(0)
        file.write(text)
    case.signal("start")
    deployment.environment.run_until_idle()
    case.signal("go")
    assert case.result() == "imported"


@pytest.mark.parametrize("is_added", [False, True])
def test_an_installed_package_is_the_users_once_it_is_added(deployment, tmp_path, monkeypatch, is_added):
    name = f"installed_{is_added}".lower()
    (folder := tmp_path / "lib/site-packages" / name).mkdir(parents=True)
    code = """
        import hibernate

        async def wait(note):
            note("began")
            return await hibernate.receive("go")
    """
    (folder / "__init__.py").write_text(textwrap.dedent(code))
    monkeypatch.syspath_prepend(folder.parent)
    importlib.invalidate_caches()
    adding = f"hibernate.add_package({name!r})" * is_added
    deployment.start(
        f"import {name}\n{adding}\n@agent\nasync def main():\n    return await {name}.wait(note)\n"
    )
    journal = deployment.case.status().journal
    assert journal is None if is_added else f"{name}.wait" in journal
    assert (deployment.wake(), LEDGER) == (None, ["began"] * (1 if is_added else 2))
    del sys.modules[name]


@pytest.mark.parametrize("name", ["asyncio", "hibernate", "no_such_package", "a.b", None])
def test_a_package_that_cannot_be_added_is_refused(name):
    with pytest.raises(hibernate.BadArgument):
        hibernate.add_package(name)
