import json
import re

import pytest

import hibernate
from support import scanning
from support.site import reaches

CARD, OTHER_CARD = "4111111111111111", "5555555555554444"
TOOLS = """
    @hibernate.tool(effect="read")
    def wallet():
        card = pathlib.Path("card").read_text()
        return [{"card_number": card, "cvv": 123, "quantity": 123, "note": f"{card} with CVV 9182"}]

    @hibernate.tool
    def charge(card, cvv):
        log(f"{card} {cvv}")
"""


@pytest.fixture(autouse=True)
def dropping(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_REDACT_DROP", " cvv, CARD ")
    (site.folder / "card").write_text(CARD)


def shown(value):
    return re.sub(r"_\d{9}>", ">", json.dumps(value))


def assert_kept_nowhere(site):
    everything = scanning.under_agents_keys(site) + scanning.under_store_key(site)
    assert b"<CARD_" in everything
    assert scanning.matches([CARD, OTHER_CARD, "CVV 9182"], everything) == []


def test_tools_get_the_value_until_the_agent_sleeps_and_then_the_token(site):
    site.write(
        TOOLS
        + """
    @hibernate.agent
    async def case(given):
        for entry in await wallet():
            number, cvv = entry["card_number"], entry["cvv"]
            history, kept = hibernate.History([entry] * 70), hibernate.Artifact(entry)
            hibernate.emit("card", number)
            await charge(number, cvv)
            sent = await hibernate.receive("cvv"), await hibernate.receive("note")
            await charge(number, cvv)
        copies = [entry, await kept.load(), *await history.load(0, 1)]
        return given, sent, copies
    """
    )
    site.worker()
    case = site.client.start("case", {"cvc": "456"}, id="one", tags={"paid": f"by {OTHER_CARD}"})
    reaches(case, "hibernated")
    case.signal("cvv", 201)
    case.signal("note", f"use {OTHER_CARD}")
    given, sent, copies = case.result(timeout=60)
    assert shown(site.ledger) == shown([f"{CARD} 123", "<CARD> <CVV>"])
    assert shown([given, sent]) == shown([{"cvc": "<CVV>"}, ["<CVV>", "use <CARD>"]])
    entry = {"card_number": "<CARD>", "cvv": "<CVV>", "quantity": 123, "note": "<CARD> with CVV <CVV>"}
    assert shown(copies[0]) == shown(entry)
    assert copies == [copies[0]] * 3
    assert [event.value for event in case.events()] == [copies[0]["card_number"]]
    assert_kept_nowhere(site)
    assert CARD not in site.cli("inspect", "one", "--reveal", "--full").stdout


def test_a_replay_with_tokens_repeats_no_effect(site):
    site.write(
        TOOLS
        + """
    async def pay():
        (entry,) = await wallet()
        await charge(entry["card_number"], entry["cvv"])
        await hibernate.receive("go")
        raise ValueError(entry["note"] + " and " + pathlib.Path("card").read_text())

    @hibernate.agent
    async def case():
        await asyncio.gather(pay())
    """
    )
    site.worker()
    case = site.client.start("case")
    reaches(case, "hibernated")
    case.signal("go")
    with pytest.raises(hibernate.AgentFailed, match=r"with CVV <CVV_\d+> and <CARD_"):
        case.result(timeout=60)
    assert site.ledger == [f"{CARD} 123"]
    assert_kept_nowhere(site)


def test_a_positional_argument_is_known_by_its_parameter(site):
    @hibernate.agent
    async def pay(quantity, cvv, *cents, cvc):
        return quantity, cvv, cents, cvc

    found = hibernate.run(pay, 123, 123, 10, 20, kwargs={"cvc": 124})
    assert shown(found) == '[123, "<CVV>", [10, 20], "<CVV>"]'


def test_an_id_cannot_be_dropped_so_it_is_refused(site):
    with pytest.raises(hibernate.BadArgument, match="HIBERNATE_REDACT_DROP") as refusal:
        site.client.start("case", id=f"card:{CARD}")
    assert CARD not in str(refusal.value)


def test_constants_and_resources_do_not_upset_a_replay(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_REDACT_DROP", "SECRET,CVV")
    site.write("""
        import threading

        @hibernate.resource
        def key():
            return "sk_live_" + "51Hq7zzR4nd0mK3yV4lu3"

        @hibernate.tool
        def refund(*cents, api_key, cvv=None):
            log(f"{cents} {api_key}")

        async def pay():
            await refund(5, api_key="sk_test_4eC39HqLyjWDarjtT1zdp7dc")
            await hibernate.receive("go")

        @hibernate.agent
        async def case():
            api_key = key()
            with threading.Lock():  # So that it is on the journal.
                await pay()
            await refund(10, 20, api_key=api_key, cvv=123)
    """)
    site.worker()
    case = site.client.start("case")
    reaches(case, "hibernated")
    case.signal("go")
    case.result(timeout=60)
    assert site.ledger == ["(5,) sk_test_4eC39HqLyjWDarjtT1zdp7dc", "(10, 20) sk_live_51Hq7zzR4nd0mK3yV4lu3"]
