"""Requests that come twice, and ids that pass from one agent to the next."""

import re

from hibernate.testing.harness.polling import eventually
from support.console import CUSTOMER, messages_in
from support.site import reaches


def ended_chat(console):
    case = console.start("chat", CUSTOMER, id="x")
    for text in ("Something private.", ""):
        case.signal("message", text)
    reaches(case, "completed")


def reuse(console):
    return console.start("sleeper", id="x", if_ended="new", dedupe_key="again")


def test_a_preview_does_not_stand_for_the_next_agent_with_an_id(console):
    ended_chat(console)
    admin, (pages, csrf) = console.api("admin"), console.logged_in(console.token("operate"))
    plan = admin.post("/erasures", json={"id": "x"}).json()["plan"]
    preview = pages.post("/bulk/preview", data={"csrf": csrf, "action": "cancel", "query": "agent=chat"}).text
    fields = dict(re.findall(r'name="(refs|as_of|nonce)" value="([^"]*)"', preview))
    new = reuse(console)
    assert (
        "a new agent has its id" in pages.post("/bulk", data={"csrf": csrf, "action": "cancel"} | fields).text
    )
    assert admin.post("/erasures", json={"id": "x", "plan": plan}).status_code == 409
    new.wake()
    assert new.result(timeout=60) == "woken"


def test_a_limited_token_sees_nothing_of_an_earlier_agent(console):
    ended_chat(console)
    reuse(console)
    lines = console.api("send", "sleeper").get("/agents/x/events?follow=false").text.splitlines()
    assert [one for one in messages_in(lines) if "id" in one] == []
    events = [one["event"] for one in console.api("view", "sleeper").get("/agents/x/log").json()["entries"]]
    assert events[0] == "started" and "signal" not in events


def test_an_idempotency_key_holds_for_whatever_starts_an_agent(console):
    api, key = console.api("operate", name="desk"), {"Idempotency-Key": "a"}
    starts = [api.post("/agents", json={"agent": "echo"}, headers=key) for _ in range(2)]
    assert [one.status_code for one in starts] == [201, 200] and starts[0].json() == starts[1].json()
    case = console.site.client.get(starts[0].json()["id"])
    api.post(f"/agents/{case.ref}/signals/go")
    eventually(lambda: [one.by for one in case.audit() if one.event in ("started", "signal")] == ["desk"] * 2)
    reaches(case, "hibernated")
    assert len({api.post(f"/agents/{case.ref}/fork", headers=key).json()["ref"] for _ in range(2)}) == 1
    api.post("/schedules", json={"id": "s", "agent": "sleeper", "cron": "0 0 1 1 *", "overlap": "allow"})
    for action in ("trigger", "trigger", "pause"):
        assert api.post(f"/schedules/s/{action}", headers=key).status_code == 202
    holder = console.site.client.get("hibernate.schedule:s")
    eventually(lambda: sum(one.event == "signal" for one in holder.audit()) == 3)
    reaches(holder, "hibernated")
    assert len(api.get("/agents?agent=sleeper").json()["agents"]) == 1


def test_the_inbox_has_the_oldest_questions(console):
    for number in range(4):
        console.start("doubter", CUSTOMER, id=f"q{number}", until="needs_attention")
    assert [one["id"] for one in console.api("view").get("/inbox?limit=2").json()["items"]] == ["q0", "q1"]


def test_a_number_in_an_id_or_a_tag_is_shown_only_to_whoever_gave_it(console):
    case, api = console.start("echo", id="crm:48213907", tags={"crm": "48213907"}), console.api("view")
    pages, _ = console.logged_in(console.token("view"))
    for answer in (
        api.get(f"/agents/{case.ref}"),
        api.get(f"/agents/{case.ref}/record"),
        pages.get(f"/agents/{case.ref}"),
    ):
        assert answer.status_code == 200 and "48213907" not in answer.text
    assert api.get("/agents/crm%3A48213907").json()["id"] == "crm:48213907"


def test_live_events_hide_what_the_agent_has_only_just_learned(site, start_console):
    site.write(
        """
        @hibernate.tool(effect="read")
        async def look_up():
            return {"full_name": "zor" + "ka vin" + "tner"}

        @hibernate.tool(effect="read")
        async def think():
            await asyncio.sleep(600)

        @hibernate.agent
        async def greeter():
            await hibernate.sleep(0.01)
            found = await look_up()
            hibernate.emit("token", f"hello {found['full_name']}, how are you?")
            await think()
        """
    )
    site.worker()
    api, case = start_console().api("view"), site.client.start("greeter")
    with api.stream("GET", f"/agents/{case.ref}/events") as answer:
        assert next(messages_in(answer.iter_lines()))["data"]["value"] == "hello <NAME>, how are you?"
    case.cancel(force=True)
