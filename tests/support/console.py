"""A real console process on a site, with a shop's agents, tokens and HTTP clients."""

import json
import re
import sys

import httpx

from hibernate.control.tokens import create_token
from hibernate.testing.harness.polling import eventually
from hibernate.testing.harness.servers import free_port
from support.site import reaches

ROLES = ("send", "view", "approve", "operate", "admin")
EMAIL, NAME, PHONE = "zorka.vintner@example.com", "Zorka Vintner", "+1 212-555-0147"
# Only its field's name says that this one is personal.
CUSTOMER = {"full_name": NAME, "email": EMAIL, "phone": PHONE}
PLANTED = ("zorka", "vintner", "555-0147")

SHOP = """
    import dataclasses

    @dataclasses.dataclass
    class Receipt:
        to: str
        cents: int

    @hibernate.tool(effect="read")
    async def look_up(customer):
        return {"full_name": customer["full_name"], "plan": "pro"}

    @hibernate.tool(approval=lambda email, cents: cents > 100)
    def refund(email, cents):
        log(f"refund {cents}")
        if cents == 13:
            raise TimeoutError(f"No reply about {email}")
        if cents == 14:
            raise KeyError("receipt")
        return f"paid to {email}"

    @refund.compensate
    def take_back(receipt, email, cents):
        log(f"took back {cents}")

    async def confirmed():
        answer = await hibernate.receive("confirm")
        return answer

    @hibernate.agent
    async def dispute(customer, cents):
        found = await look_up(customer)
        hibernate.publish(to=customer["email"])
        await hibernate.checkpoint(f"opened for {customer['full_name']}")
        await refund(customer["email"], cents)
        while await confirmed() == "again":
            await refund(customer["email"], cents)
        return Receipt(customer["email"], cents)

    @hibernate.agent
    async def chat(customer):
        history = hibernate.History()
        while text := await hibernate.receive("message"):
            history.append({"role": "user", "content": text})
            for start in range(0, len(text), 5):
                hibernate.emit("token", text[start : start + 5])
            history.append({"role": "assistant", "content": f"Noted, {customer['full_name']}"})
        return history

    @hibernate.agent
    async def counter(customer):
        total = 0
        while True:
            request = await hibernate.receive_request("add")
            if type(request.value) is int:
                total += request.value
                await request.reply({"total": total, "by": customer["full_name"]})
            else:
                await request.fail(ValueError(f"{customer['full_name']} may add only numbers"))

    @hibernate.agent
    async def doubter(customer):
        return await hibernate.escalate(f"Which account is {customer['full_name']}'s?")

    @hibernate.agent
    async def breaker(customer):
        await hibernate.checkpoint()
        if not os.path.exists("mended"):
            raise KeyError(customer["full_name"])
        return "mended"

    @hibernate.agent
    async def parent(customer):
        child = await hibernate.spawn(echo, id=f"child of {customer['email']}")
        napping = asyncio.create_task(nap(), name="napper")
        return await child.result()

    async def nap():
        await hibernate.sleep(86400)

    @hibernate.agent
    async def echo():
        return [await hibernate.receive("go"), await hibernate.receive("go")]

    @hibernate.agent
    async def sleeper():
        await nap()
        return "woken"
"""
AGENTS = ("dispute", "chat", "counter", "doubter", "breaker", "parent", "echo", "sleeper")


class Console:
    def __init__(self, site, *options):
        self.site, self.port, self._clients = site, free_port(), []
        self.url, self.backend = f"http://127.0.0.1:{self.port}", site.client._backend
        command = "-B", "-m", "hibernate", "console", "--port", str(self.port), *options
        ready = site.output.count("Console ready")
        self.process = site.spawn(sys.executable, *command)
        eventually(lambda: site.output.count("Console ready") > ready or self.process.poll() is not None)
        self._count = 0

    def token(self, role, *agents, name=None, seconds=None):
        self._count += 1
        agents = agents or (AGENTS if role == "send" else ())
        return create_token(self.backend, name or f"{role} {self._count}", role, agents, seconds)

    def revoke(self, name):
        assert self.site.cli("token", "revoke", name).returncode == 0

    def http(self, token=None, prefix=""):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._clients.append(
            httpx.Client(base_url=self.url + prefix, headers=headers, timeout=60, trust_env=False)
        )
        return self._clients[-1]

    def api(self, role, *agents, name=None):
        return self.http(self.token(role, *agents, name=name), "/api/v1")

    def logged_in(self, token):
        """Return a client with a login's cookie, and the token that its forms need."""
        client = self.http()
        assert client.post("/login", data={"token": token}).status_code == 303
        return client, re.search(r'name="csrf" value="(\w+)"', client.get("/schedules").text)[1]

    def start(self, agent, *args, until="hibernated", **options):
        case = self.site.client.start(agent, *args, **options)
        reaches(case, until)
        return case

    def close(self):
        for client in self._clients:
            client.close()
        assert "A request failed" not in self.site.output


def call_of(case):
    return case.status().pending_calls[0].id


def messages_in(lines):
    """Yield the server-sent events in these lines, each as its fields, with its data parsed."""
    fields = {}
    for line in lines:
        name, _, value = line.partition(": ")
        if value:
            fields[name] = json.loads(value) if name == "data" else value
        elif not line and fields:
            yield fields
            fields = {}
