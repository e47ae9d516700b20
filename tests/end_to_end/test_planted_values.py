"""A different value in every place that an agent can hold one."""

import json
import time

import pytest

import hibernate
from hibernate.testing.harness.polling import eventually
from support import scanning
from support.site import reaches, stop

PLANTED = {
    "id": "id.holder@example.com",
    "tag": "tag.holder@example.com",
    "argument": "first.message@example.com",
    "local": "Quillon Varga",
    "dict_key": "key.holder@example.com",
    "dataclass": "078-05-1121",
    "pydantic": "DE89370400440532013000",
    "annotated": "pleurisy",
    "parameter": "left-handed",
    "number": 4915112345678,
    "date": "1971-03-29",
    "history": "old.entry@example.com",
    "tool_calls": "only.arguments@example.com",
    "escaped": "after.newline@example.com",
    "tool_argument": "4111111111111111",
    "tool_result": "sk_live_51Hq7zzR4nd0mK3yV4lu3",
    "progress": "half.way@example.com",
    "journal": "gathered.result@example.com",
    "signal": "+44 20 7946 0958",
    "unread": "never.taken@example.com",
    "event": "streamed.token@example.com",
    "child": "cus_N3ffWx82Lq",
    "exception": "caught.error@example.com",
    "cause": "203.0.113.77",
    "failure": "last.words@example.com",
    "binary": "in.bytes@example.com",
    "artifact": "in.artifact@example.com",
}

APP = """
    import dataclasses, datetime, json, pydantic
    from typing import Annotated
    from hibernate.redact import Personal

    def planted(name):
        return json.loads(pathlib.Path("planted.json").read_text())[name]

    @dataclasses.dataclass
    class Person:
        ssn: str
        finding: Annotated[str, Personal("HEALTH")]
        born: datetime.date

    class Account(pydantic.BaseModel):
        iban: str
        mobile: int

    @hibernate.tool(effect="idempotent")
    def charge(card, trait: Annotated[str, Personal()]):
        hibernate.current_call().save_progress({"reached": planted("progress")})
        die_once("in a call")
        log(card)
        return {"api_key": planted("tool_result")}

    @hibernate.tool(effect="read")
    def look_up():
        return "write to " + planted("journal")

    @hibernate.tool(effect="read")
    def bounce():
        raise ValueError("no mailbox " + planted("exception")) from OSError("from " + planted("cause"))

    @hibernate.agent
    async def helper(customer):
        return customer

    @hibernate.agent
    async def case(messages):
        profile = {"name": planted("local"), "seen": {planted("dict_key"): 1}}
        booking = {"flight": "HAT136", "price": 19.5}
        day = datetime.date.fromisoformat(planted("date"))
        person = Person(planted("dataclass"), planted("annotated"), day)
        account = Account(iban=planted("pydantic"), mobile=planted("number"))
        blob, kept = planted("binary").encode(), hibernate.Artifact(planted("artifact"))
        call = {"function": {"name": "mail", "arguments": json.dumps({"to": planted("tool_calls")})}}
        body = json.dumps({"text": "Hello,\\n" + planted("escaped")})
        history = hibernate.History([planted("history"), {"tool_calls": [call]}, body, *range(100)])
        hibernate.emit("token", planted("event"))
        await hibernate.receive("begin")
        paid = await charge(planted("tool_argument"), planted("parameter"))
        await asyncio.gather(look_up(), hibernate.receive("gathered"))
        await (await hibernate.spawn(helper, planted("child"))).result()
        try:
            await bounce()
        except ValueError as error:
            answer = await hibernate.receive("go")
            await hibernate.receive("end")
        log(answer)
        raise RuntimeError("gave up on " + planted("failure"))
"""


def test_no_planted_value_is_written_in_the_clear_or_in_a_record(any_site, own_redis):
    site, values = any_site, list(PLANTED.values())
    site.write(APP)
    (site.folder / "planted.json").write_text(json.dumps(PLANTED))
    first = [{"role": "user", "content": f"This is {PLANTED['argument']}."}]
    case = site.client.start("case", first, id=PLANTED["id"], tags={"for": PLANTED["tag"]})
    written = scanning.in_redis(own_redis)  # With its RQ job.
    case.signal("begin")
    site.crash()
    written += scanning.in_redis(own_redis)
    worker = site.worker()
    eventually(lambda: case.status().waiting_for == ["gathered"] and case.status().state == "hibernated")
    case.signal("gathered")
    eventually(lambda: case.status().waiting_for == ["go"] and case.status().state == "hibernated")
    stop(worker)
    own_redis.client.flushall()
    case.signal("other", {"from": PLANTED["unread"]})
    case.signal("go", f"Call {PLANTED['signal']}")
    site.worker()
    eventually(lambda: case.status().waiting_for == ["end"] and case.status().state == "hibernated")
    shown = site.cli("inspect", case.id, "--full", "--json").stdout
    revealed = site.cli("inspect", case.id, "--full", "--json", "--reveal").stdout
    case.signal("end")
    with pytest.raises(hibernate.AgentFailed, match=PLANTED["failure"]):
        case.result(timeout=60)
    reaches(case, "failed")
    assert site.ledger == [PLANTED["tool_argument"], f"Call {PLANTED['signal']}"], "the real values"

    time.sleep(1.1)  # Redis writes its log each second.
    written += scanning.in_redis(own_redis) + scanning.in_store() + site.output.encode()
    assert scanning.matches(values, written) == []
    records = scanning.under_store_key(site) + (shown + site.cli("inspect", case.id).stdout).encode()
    assert scanning.matches(values, records) == []
    assert b"withheld:" not in records

    # The scans would have found them, and the records were of these places.
    missing = set(values) - set(scanning.matches(values, scanning.under_agents_keys(site)))
    assert missing == {PLANTED["event"]}
    gone = (
        "tool_argument",
        "parameter",
        "progress",
        "journal",
        "child",
        "failure",
        "event",
        "binary",
        "artifact",
    )
    assert {name for name, value in PLANTED.items() if str(value) not in revealed} == set(gone)

    kept = json.loads(shown)["stack"][0]["locals"]
    assert kept["booking"] == {"flight": "HAT136", "price": 19.5}
    assert kept["blob"] == "<bytes: 20 bytes>"
    assert json.loads(kept["history"][2])["text"].startswith("Hello,\n<EMAIL_")
    for name in ("id", "tag", "argument", "history", "progress", "journal", "unread", "signal", "failure"):
        found = site.cli("erase", "--subject", PLANTED[name], "--dry-run", "--json").stdout
        refs = [one["ref"] for part in ("agents", "shared") for one in json.loads(found)[part]]
        assert case.ref in refs and len(refs) == (2 if name in ("id", "tag") else 1), "with its child"
