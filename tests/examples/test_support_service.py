"""The tutorial's service, in the test environment and on real workers under kills."""

import importlib
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import hibernate
from hibernate.testing.harness.polling import eventually
from support.manual import ROOT, blocks

SOURCE = (ROOT / "examples" / "support_service.py").read_text()


@pytest.fixture
def service(importable, monkeypatch, tmp_path):
    monkeypatch.delenv("OPENAI_MODEL", raising=False)
    monkeypatch.setattr(module := importlib.import_module("support_service"), "OUTBOX", tmp_path / "outbox")
    return module


def lines(outbox):
    return [line.partition(" ")[2] for line in outbox.read_text().splitlines()] if outbox.exists() else []


def test_the_tutorial_quotes_the_program_which_is_short():
    assert all(block.strip() in SOURCE for block in blocks("docs/tutorial.md", "python"))
    assert SOURCE.count("\n") < 150


def test_a_customer_is_denied_reminded_and_comes_back(hibernate_env, service):
    client = hibernate_env.client
    assert service.chat(client, "maria", "Hello", "1") == "How much should I refund?"
    with pytest.raises(hibernate.RequestFailed, match="text"):
        service.chat(client, "maria", "", "2")
    service.chat(client, "maria", "Refund $500", "3")
    hibernate_env.advance(timedelta(days=11))
    assert client.get("maria").result() == 0
    assert [line[:24] for line in lines(service.OUTBOX)] == [
        *["email to manager: hibern"] * 6,
        "email to maria: We could",
        "email to maria: Is there",
    ]
    service.chat(client, "maria", "Refund $5", "4")
    assert client.get("maria").result() == 500


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps({"choices": [{"message": {"content": f"I am {asked['model']}."}}]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)


def test_a_setting_chooses_a_real_model(site, install, service, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {"MODEL": "large", "API_KEY": "test", "BASE_URL": f"http://127.0.0.1:{server.server_port}"}
        for name, value in settings.items():
            monkeypatch.setenv(f"OPENAI_{name}", value)
        install("support_service")
        site.worker()
        assert service.chat(site.client, "maria", "Hello", "1") == "I am large."
        server.shutdown()


def test_each_refund_is_made_once_under_kills_and_an_emptied_redis(site, own_redis, install, service):
    def talk(customer):
        for dollars in (1, 2, 3, 400):
            for _ in range(2):  # Each message is delivered twice.
                assert "refund" in service.chat(client, customer, f"Refund ${dollars}", str(dollars))

    install("support_service")
    client, outbox, customers = site.client, site.folder / "outbox.txt", ["ana", "ben", "cy"]
    with ThreadPoolExecutor() as threads:
        talks = [threads.submit(talk, customer) for customer in customers]
        for count in (1, 6, 12):
            worker = site.worker()
            eventually(lambda count=count: len(lines(outbox)) >= count)
            worker.kill()
            if count == 6:
                own_redis.client.flushall()
        site.worker()
        for one in talks:
            one.result()
    eventually(lambda: len(client.approvals()) == 3)
    for request in client.approvals():
        client.get(request.agent_id).approve(request.call_id)
    for customer in customers:
        eventually(lambda customer=customer: client.get(customer).published() == {"refunded": 40_600})
    refunds = Counter(line for line in lines(outbox) if line.startswith("refund"))
    assert len(refunds) == refunds.total() == 12
    assert lines(outbox).count("email to ana: Your refund is on its way.") == 4
