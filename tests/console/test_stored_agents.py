"""What the release stored opens in the console, and so do frameworks' threads and damaged agents."""

import re

import pytest

from support.golden import GOLDEN, install


@pytest.mark.parametrize("folder", ["", "branches", "langgraph", "adk"])
def test_every_page_of_a_released_store_opens(site, monkeypatch, start_console, folder):
    install(site, monkeypatch, GOLDEN / "format-1" / folder, GOLDEN / "app.py")
    console = start_console()
    pages, _ = console.logged_in(console.token("operate"))
    agents = set(re.findall(r'href="(/agents/\w{32})"', pages.get("/agents").text))
    tabs = {tab for path in agents for tab in re.findall(rf'href="({path}/\w+)"', pages.get(path).text)}
    assert agents and {pages.get(path).status_code for path in ("/", "/inbox", *agents, *tabs)} == {200}
    if folder == "langgraph":
        assert any("Please refund order" in pages.get(f"{path}/conversation").text for path in agents)


def test_a_damaged_agent_says_why_and_can_still_be_cancelled(console):
    case = console.start("echo")
    console.site.damage_chunks(case)
    pages, csrf = console.logged_in(console.token("operate"))
    response = pages.get(f"/agents/{case.ref}")
    assert response.status_code == 200 and "fail authentication" in response.text
    assert pages.get(f"/agents/{case.ref}/actions").status_code == 200
    assert pages.post(f"/agents/{case.ref}/orders/cancel", data={"csrf": csrf, "force": 1}).status_code == 303
