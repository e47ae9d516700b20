"""The redacted trail shows each call's values, and nothing else keeps them."""

from hibernate.client.audit import read_audit_page, read_redacted_audit
from hibernate.client.redacting import redactor_of
from support.site import reaches

APP = """
    from typing import Annotated
    from hibernate.redact import Personal

    @hibernate.tool(effect="read", retries=1)
    async def echo(value, note: Annotated[str, Personal()] = "none"):
        if value == "flaky" and hibernate.current_call().attempt == 1:
            raise OSError("No mail for ada@example.com")
        return value

    @hibernate.resource
    async def settings():
        return {"signing": "open sesame"}

    @hibernate.agent
    async def main(customer):
        items = await echo([1])
        items.append("added later")
        await echo("flaky", note="plum pudding")
        await echo(f"ask {customer['full_name'].lower()}")
        await echo("x " * 110 + "passing.stranger@example.com")
        await echo("y" * 9000)
        await echo(list(range(5000)))
        await echo([await settings()])
        for number in range(40):
            await echo(number)
            if number % 7 == 0:
                await hibernate.sleep(0.001)
        await hibernate.receive("never")
"""


def test_calls_are_shown_redacted_and_then_shortened(site):
    site.write(APP)
    site.worker()
    case = site.client.start("main", {"full_name": "Xq Blorf"})
    while reaches(case, "hibernated").waiting_for != ["never"]:
        pass
    stored = case._stored
    calls = [one.details for one in read_redacted_audit(stored) if "tool" in one.details]
    changed, failed, retried, named, cut, long, many, resource, *rest = calls
    assert (changed["arguments"], changed["result"]) == ("value=[1]", "[1]")
    assert (failed["error"], failed["message"]) == ("OSError", "No mail for <EMAIL>")
    assert (retried["attempt"], retried["result"]) == (2, '"flaky"') and "plum" not in retried["arguments"]
    assert named["result"] == '"ask <NAME>"' and cut["result"].endswith('x <EMAIL>"')
    assert (long["result"], many["result"]) == ('"<9,000 characters>"', '[0, 1, 2, "<4,997 more>"]')
    assert "settings" in resource["result"] and "sesame" not in repr(resource)
    assert [one["result"] for one in rest] == list(map(str, range(40)))
    assert all(one["duration_ms"] >= 0 for one in calls)
    assert b"stranger" not in redactor_of(stored).vault() and "stranger" not in repr(case.audit())

    before, pages = None, []
    while before != 0:
        before, page = read_audit_page(stored, before=before, limit=7)
        pages.insert(0, page)
    assert [entry for page in pages for entry in page] == read_redacted_audit(stored)


def test_a_value_that_is_cut_from_a_preview_is_still_hidden_in_the_rest(site):
    site.write(
        """
        from typing import Annotated
        from hibernate.redact import Personal

        @hibernate.tool(effect="read")
        async def check(diagnoses: Annotated[list[str], Personal("HEALTH")]):
            return f"no cover for {diagnoses[-1]}"

        @hibernate.tool(effect="read")
        async def pay(count):
            return {"log": "sent 7391 to the bank", "cards": [*range(count), {"cvv": "7391"}]}

        @hibernate.agent
        async def main():
            await check(["a1", "b1", "c1", "d1", "psori" + "asis"])
            await pay(5)
            await pay(5000)
            await hibernate.receive("never")
        """
    )
    site.worker()
    reaches(case := site.client.start("main"), "hibernated")
    results = [one.details["result"] for one in read_redacted_audit(case._stored) if "tool" in one.details]
    assert results == [
        '"no cover for <HEALTH>"',
        '{"log": "sent <CVV> to the bank", "cards": [0, 1, 2, "<3 more>"]}',
        '{"log": "<21 characters>", "cards": [0, 1, 2, "<4,998 more>"]}',
    ]
