"""Both adapters on real Redis, with workers that are killed."""

from pathlib import Path

import pytest

from hibernate.testing.harness.polling import eventually
from support import scanning
from support.site import reaches

EMAIL, CARD, API_KEY = "ada.lovelace@example.com", "4111 1111 1111 1111", "plain-looking-credential"
APP = """
from support import scripted_{name} as fw

@hibernate.tool
def refund(customer: str, cents: int) -> str:
    log(f"refund {{hibernate.current_call().key}}")
    die_once()
    return "refunded"

@refund.reconcile
def find_refund(key, customer, cents):
    return "refunded" if f"refund {{key}}" in logged() else hibernate.NOT_DONE

@hibernate.tool(approval=True)
def close(customer: str) -> str:
    log("close")
    return "closed"

def look_up(customer: str) -> str:
    log("look_up")
    return "paid with {card}"

who = {{"customer": "{email}"}}
script = [[("look_up", who)], [("refund", who | {{"cents": 5}})], [("close", who)]]
support = fw.build(script, [look_up, refund, close], log)
support.model.passed_on = "{api_key}"

@hibernate.agent
async def case():
    result = await fw.run(support, "I am {email}, and want my money back.")
    await hibernate.receive("done")
    return fw.output(result), len(fw.history(result))
"""


@pytest.mark.parametrize(("module", "name"), [("pydantic_ai", "pydantic_ai"), ("agents", "openai_agents")])
def test_a_run_survives_a_kill_after_its_effect_and_shows_nothing_personal(
    site, redis_server, monkeypatch, module, name
):
    pytest.importorskip(module)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    site.write(APP.format(name=name, email=EMAIL, card=CARD, api_key=API_KEY))
    case = site.client.start("case", id="one")
    site.crash()
    assert len(site.ledger) == 4

    worker = site.worker()
    (call,) = reaches(case, "hibernated").pending_calls
    assert call.arguments == {"customer": EMAIL}
    waiting = site.cli("inspect", "one").stdout
    assert all(part in waiting for part in ("close", "look_up", "support.model", "<EMAIL_1>")), waiting
    worker.kill()

    case.approve(call.id, by="maria")
    site.worker()
    eventually(lambda: case.status().waiting_for == ["done"])
    reaches(case, "hibernated")
    holding = site.cli("inspect", "one", "--full").stdout
    assert "paid with <CARD_1>" in holding
    case.signal("done")
    assert case.result(timeout=60) == (f"paid with {CARD} | refunded | closed", 8)
    assert [line.split()[0] for line in site.ledger] == [
        *("model", "look_up", "model", "refund", "model", "close", "model")
    ]

    readable = scanning.in_store() + scanning.in_redis(redis_server) + scanning.under_store_key(site)
    readable += (site.output + waiting + holding).encode()
    assert scanning.matches([EMAIL, CARD, API_KEY], readable) == []
    assert scanning.matches([EMAIL, API_KEY], scanning.under_agents_keys(site)) == [EMAIL]
    assert "hibernate: at" not in site.output and "Traceback" not in site.output


LOOP = """
from support import scripted_{name} as fw

@hibernate.tool
def refund(customer: str) -> str:
    log(f"refund {{customer}}")
    return f"refunded {{customer}}"

refund.reconcile(lambda key, customer: f"refunded {{customer}}")  # It is asked only once all are made.

def die_at_the_last(line):
    if line == "model 1" and len(logged()) == 4:
        die_once()

async def serve(customer):
    script = [[("refund", {{"customer": customer}})]]
    agent = fw.build(script, [refund], die_at_the_last, instructions=f"You serve {{customer}}.")
    return customer, fw.output(await fw.run(agent, "Refund them."))

@hibernate.agent
async def everyone():
    customers = {{"ada", "bob", "cy", "dee"}}
    pathlib.Path(f"order {{list(customers)}}").touch()
    return dict(await asyncio.gather(*map(serve, customers)))
"""


@pytest.mark.parametrize(("module", "name"), [("pydantic_ai", "pydantic_ai"), ("agents", "openai_agents")])
def test_runs_over_a_set_keep_their_customers_in_a_process_with_another_order(
    site, monkeypatch, module, name
):
    pytest.importorskip(module)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    site.write(LOOP.format(name=name))
    case = site.client.start("everyone")
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    site.crash()
    monkeypatch.setenv("PYTHONHASHSEED", "2")
    site.worker()
    customers = ["ada", "bob", "cy", "dee"]
    assert case.result(timeout=60) == {one: f"refunded {one}" for one in customers}
    assert sorted(site.ledger) == [f"refund {one}" for one in customers]
    assert len(list(site.folder.glob("order *"))) == 2
