"""What the release stored opens in the console, and so do frameworks' threads and damaged agents."""

import json
import re

import pytest

from support.golden import GOLDEN, install, since_format_2


@pytest.mark.parametrize(
    ("format", "folder"),
    [(1, ""), (1, "branches"), (1, "langgraph"), (1, "adk"), (2, "features"), (2, "logs")],
)
def test_every_page_of_a_released_store_opens(site, monkeypatch, start_console, format, folder):
    install(site, monkeypatch, GOLDEN / f"format-{format}" / folder, GOLDEN / "app.py")
    console = start_console()
    pages, _ = console.logged_in(console.token("operate"))
    agents = set(re.findall(r'href="(/agents/\w{32})"', pages.get("/agents").text))
    tabs = {tab for path in agents for tab in re.findall(rf'href="({path}/\w+)"', pages.get(path).text)}
    assert agents and {pages.get(path).status_code for path in ("/", "/inbox", *agents, *tabs)} == {200}
    if folder == "langgraph":
        assert any("Please refund order" in pages.get(f"{path}/conversation").text for path in agents)


@since_format_2
def test_stored_tokens_keep_their_roles_and_revocations(site, monkeypatch, start_console, format):
    install(site, monkeypatch, folder := GOLDEN / f"format-{format}/features", GOLDEN / "features.py")
    console, tokens = start_console(), json.loads((folder / "test-tokens.json").read_text())

    def read(name, path):
        return console.http(tokens[name]).get(f"/api/v1/agents/{path}")

    assert read("web", "till/published").json()["owner"] == "ada@example.com"
    assert read("maria", "till/published").json()["owner"] == "<EMAIL_1>"
    assert (read("web", "letter").status_code, read("former", "till").status_code) == (403, 401)


def test_a_damaged_agent_says_why_and_can_still_be_cancelled(console):
    case = console.start("echo")
    console.site.damage_chunks(case)
    pages, csrf = console.logged_in(console.token("operate"))
    response = pages.get(f"/agents/{case.ref}")
    assert response.status_code == 200 and "fail authentication" in response.text
    assert pages.get(f"/agents/{case.ref}/actions").status_code == 200
    assert pages.post(f"/agents/{case.ref}/orders/cancel", data={"csrf": csrf, "force": 1}).status_code == 303
