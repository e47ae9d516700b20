"""Planted personal data is in no answer to a role below admin, in no URL, and in no log."""

import html
import re
from urllib.parse import quote

import pytest

from hibernate.testing.harness.polling import eventually
from support.console import CUSTOMER, EMAIL, NAME, PHONE, PLANTED, call_of, messages_in
from support.site import reaches

READS = ("", "/result", "/published", "/events?follow=false", "/record", "/log", "/signals", "/children")
READS += ("/checkpoints", "/effects?since=1", "/diff?before=1&after=2", "/diff?before=1&after=none")


def plant(console):
    """Return agents in every state, with the person in ids, tags, values, names, errors and reasons."""
    client, tags = console.site.client, {"customer": EMAIL}

    def start(agent, *args, until="hibernated"):
        return console.start(agent, CUSTOMER, *args, id=f"{agent}{args}:{EMAIL}", tags=tags, until=until)

    cases = {
        "asking": start("dispute", 500),
        "denied": start("dispute", 600),
        "paid": start("dispute", 50),
        "done": start("dispute", 60),
        "unknown": start("dispute", 13, until="needs_attention"),
        "escalated": start("doubter", until="needs_attention"),
        "failed": start("breaker", until="failed"),
        **{name: start(name) for name in ("chat", "counter", "parent")},
    }
    cases["denied"].deny(call_of(cases["denied"]), reason=f"{NAME} was paid already")
    cases["done"].signal("confirm", NAME)
    cases["chat"].signal("message", f"Write to {EMAIL} or call {PHONE}, and ask for {NAME}.")
    cases["paid"].signal(f"for {NAME}", {"note": NAME})
    client.schedule(f"for {EMAIL}", "chat", CUSTOMER, cron="0 9 1 1 *", tags=tags)
    client.add_nightly("22:00-22:01", tz="UTC", agent="other", tags=tags)
    for name, state in {"denied": "failed", "done": "completed", "chat": "hibernated"}.items():
        reaches(cases[name], state)
    return cases


def assert_clean(response):
    text = f"{response.headers} {response.text}".lower()
    assert response.status_code != 500 and not [one for one in PLANTED if one in text], (response.url, text)
    return response


@pytest.mark.quick
def test_no_role_below_admin_is_given_personal_data(console):
    cases, tokens = plant(console), {role: console.token(role) for role in ("view", "approve", "operate")}
    for role, token in tokens.items():
        api, (pages, csrf) = console.http(token, "/api/v1"), console.logged_in(token)
        for path in (
            "/agents",
            "/stats",
            "/inbox",
            "/schedules",
            "/nightly",
            f"/agents?tag=customer={EMAIL}",
        ):
            assert assert_clean(api.get(path)).status_code == 200
        for case in cases.values():
            for part in READS:
                assert_clean(api.get(f"/agents/{quote(case.id, safe='')}{part}"))
        assert_clean(api.get(f"/agents/{EMAIL}"))
        filtered = pages.post("/filter", data={"csrf": csrf, "tag": f"customer={EMAIL}"}).headers["location"]
        found = assert_clean(pages.post("/find", data={"csrf": csrf, "id": cases["chat"].id}))
        assert found.headers["location"] == f"/agents/{cases['chat'].ref}"
        assert assert_clean(pages.get(filtered)).text.count('<td class="id">') == len(cases) + 1  # A child.

        # The highest of the three follows every link. The others see the same pages, with less on them.
        seen, unseen = set(), {"/", *(f"/agents/{case.ref}" for case in cases.values())}
        while unseen:
            seen.add(path := unseen.pop())
            links = re.findall(r'href="([/?][^"]*)"', assert_clean(pages.get(path)).text)
            links = {path.partition("?")[0] * link.startswith("?") + html.unescape(link) for link in links}
            unseen |= {link for link in links - seen if role == "operate" or link.count("/") == 1}
        assert len(seen) > (100 if role == "operate" else 20)

    def post(name, action, body=None):
        return assert_clean(api.post(f"/agents/{cases[name].ref}/{action}", json=body))

    assert post("counter", "requests/add", 1).json() == {"reply": {"total": 1, "by": "<NAME>"}}
    assert post("counter", "requests/add", "x").status_code == 422
    assert post("escalated", "requests/add?timeout=0").status_code == 504
    assert post("paid", "rollback", {"to": 9999}).status_code == 422
    assert post("paid", "rollback", {"to": 1}).status_code == 409
    assert post("paid", "fork", {"id": f"copy:{EMAIL}"}).status_code == 201
    for start in ({"args": [CUSTOMER, 1]}, {"tags": {EMAIL: 1}}, {EMAIL: 1}):
        assert assert_clean(
            api.post("/agents", json={"agent": "dispute", "id": cases["paid"].id} | start)
        ).is_error
    assert_clean(api.post("/bulk", json={"action": "retry", "refs": [case.ref for case in cases.values()]}))

    log = "\n".join(line for line in console.site.output.splitlines() if re.search(r" (GET|POST) ", line))
    hidden = (*PLANTED, *tokens.values(), *(case.ref for case in cases.values()))
    assert "GET /api/v1/agents/{id}/record 200" in log and not [one for one in hidden if one in log]
    assert not [one for one in PLANTED if one in console.site.output.lower()]


def test_a_value_that_is_streamed_in_pieces_is_redacted_joined(console):
    case, api = console.start("chat", {"full_name": "Ada"}, id="c"), console.api("view")
    with api.stream("GET", "/agents/c/events") as response:
        messages = messages_in(response.iter_lines())
        case.signal("message", f"Write to {EMAIL[:10]}")
        first = [next(messages) for _ in range(4)]  # The stream pauses in the middle of the address.
        case.signal("message", f"{EMAIL[10:]} today")
        eventually(lambda: len(list(case.events(follow=False))) == 9)
        case.signal("message", "")
        *rest, _ = messages
    assert "".join(one["data"]["value"] for one in first + rest) == "Write to <withheld> today"
    *resumed, _ = messages_in(
        api.get("/agents/c/events", headers={"Last-Event-ID": first[2]["id"]}).iter_lines()
    )
    assert "".join(one["data"]["value"] for one in resumed) == " today"
    lines = console.site.cli("tail", "c").stdout.splitlines()
    assert "".join(line.removeprefix("token ").strip('"') for line in lines[:-1]) == "Write to <EMAIL> today"
