"""Start a worker and a few hundred varied agents, and serve the console on them."""

import contextlib
import threading
from typing import Any

from hibernate.cli.console import require_extra, run_console
from hibernate.cli.demo.fleet import Fleet, demo_fleet
from hibernate.cli.output import say
from hibernate.client import Handle
from hibernate.console.addresses import Address
from hibernate.errors import AgentFinished
from hibernate.settings import load_settings
from hibernate.storage.backend import require_redis_server

_REFUNDS, _CHATS, _INVOICES, _NEWCOMERS = 90, 70, 80, 15
_QUESTIONS = (
    "I was charged twice in May.",
    "Where is my parcel? Call me on +1 212-555-0147.",
    "Can I change plans?",
)


def run_console_demo(port: int) -> None:
    """Serve until Ctrl-C. The agents are started meanwhile, so the pages fill up as you watch."""
    require_extra()
    require_redis_server(load_settings())
    with demo_fleet("hibernate.cli.demo.console_agents") as fleet, contextlib.ExitStack() as lifetime:
        client, stopping = fleet.client, threading.Event()
        fleet.start_worker()
        # Unlike the agents, these two would go on acting after the demo.
        weekly = client.schedule(
            f"weekly-invoice-{fleet.run_id}", "collect_invoice", 1, "INV-9001", cron="0 9 * * 1"
        )
        lifetime.callback(client.remove_schedule, weekly.id)
        rule = client.add_nightly(
            "22:00-06:00", tz="Europe/Paris", agent="collect_invoice", tags={"demo": "quiet"}
        )
        lifetime.callback(client.remove_nightly, rule.id)
        filling = threading.Thread(target=_start_agents, args=(fleet, stopping))
        filling.start()
        lifetime.callback(filling.join)
        lifetime.callback(stopping.set)
        say("Ctrl-C ends the demo. `hibernate token create NAME --role ROLE` lets others in.", on_stderr=True)
        run_console(Address(port=port))


def _start_agents(fleet: Fleet, stopping: threading.Event) -> None:
    for number in range(1, _REFUNDS + 1):
        if stopping.is_set():
            return
        with contextlib.suppress(AgentFinished):  # One has failed before its signal, as it was meant to.
            _start_some(fleet, number)


def _start_some(fleet: Fleet, number: int) -> None:
    tags, invoice = {"region": ("eu", "us", "apac")[number % 3]}, f"INV-{1000 + number}"

    def id_of(agent: str) -> str:
        return f"{agent.partition('_')[0]}-{number}-{fleet.run_id}"

    def start(agent: str, *args: object) -> Handle[Any]:
        return fleet.client.start(agent, *args, id=id_of(agent), tags=tags)

    refund = start("refund_request", number, invoice)
    if number % 4 == 0:
        refund.signal("confirmation", True)
    if number <= _CHATS:
        chat = start("support_chat", number)
        for question in _QUESTIONS[: 1 + number % 3]:
            chat.signal("message", question)
        if number % 20 == 0:
            chat.pause(by="demo")
    if number <= _NEWCOMERS:
        start("onboard", number, id_of("onboard"))
    if number <= _INVOICES:
        collection = start("collect_invoice", number, invoice)
        if number % 5 == 0:
            collection.signal("payment", "card")
        elif number % 26 == 0:
            collection.cancel(by="demo")
