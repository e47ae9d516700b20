"""The forms and views that the browser's tests do not reach."""

from html import unescape

import pytest

from hibernate.errors import AgentFailed
from hibernate.testing.harness.polling import eventually
from support.console import CUSTOMER, call_of
from support.site import reaches


def test_a_call_is_made_again_once_and_then_said_to_have_failed(console):
    case = console.start("dispute", CUSTOMER, 13, until="needs_attention")
    pages, csrf = console.logged_in(console.token("operate"))
    path = f"/agents/{case.ref}/calls/{call_of(case)}/resolve"

    def answer(kind, attempt, value=""):
        fields = {"csrf": csrf, "answer": kind, "attempt": attempt, "value": value}
        return pages.post(path, data=fields).status_code

    assert answer("not_done", 1) == 303
    eventually(lambda: 'name="attempt" value="2"' in pages.get(f"/agents/{case.ref}").text)
    assert [answer("not_done", 1), answer("error", 2), answer("error", 2, "Declined")] == [409, 422, 303]
    with pytest.raises(AgentFailed, match="Declined"):
        case.result(timeout=60)
    assert console.site.ledger.count("refund 13") == 2


def test_one_unread_signal_is_dropped(console):
    case = console.start("sleeper")
    for value in ("first", "second"):
        case.signal("note", value)
    first, _ = eventually(lambda: len(found := case.signals()) == 2 and found)
    pages, csrf = console.logged_in(console.token("operate"))
    assert f'name="numbers" value="[{first.number}]"' in pages.get(f"/agents/{case.ref}").text
    fields = {"csrf": csrf, "numbers": f"[{first.number}]"}
    assert pages.post(f"/agents/{case.ref}/drop-signals", data=fields).status_code == 303
    eventually(lambda: [one.value for one in case.signals()] == ["second"])


def test_a_timeline_shows_failed_attempts_and_folds_routine_calls(site, start_console):
    console = start_console()
    site.write("""
        @hibernate.tool(effect="read", retries=1)
        async def fetch(number):
            if number == 20 and hibernate.current_call().attempt == 1:
                raise ConnectionError("no route")
            return number

        @hibernate.agent
        async def main():
            for number in range(21):
                await fetch(number)
    """)
    site.worker()
    reaches(case := site.client.start("main"), "completed")
    pages, _ = console.logged_in(console.token("view"))
    eventually(lambda: "2 attempts" in pages.get(f"/agents/{case.ref}/timeline").text)
    text = unescape(pages.get(f"/agents/{case.ref}/timeline").text)
    assert "Attempt 1 raised ConnectionError: no route" in text and "routine steps: fetch" in text


def test_a_rule_shows_its_personal_tag_only_when_revealed(console):
    console.site.client.add_nightly("22:00-06:00", tz="UTC", tags={"email": CUSTOMER["email"]})
    pages, csrf = console.logged_in(console.token("admin", name="maria"))
    assert CUSTOMER["email"] not in pages.get("/schedules").text
    assert CUSTOMER["email"] in pages.post("/nightly/reveal", data={"csrf": csrf}).text
