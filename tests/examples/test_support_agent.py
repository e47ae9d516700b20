"""The support agent on real workers, with the official client and a mock of the service on loopback."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest

from hibernate.memory.messages import NO_RESULT
from hibernate.testing.harness.polling import eventually
from support.chat_rules import chat_problem
from support.site import stop


class Service(ThreadingHTTPServer):
    """The model, which refunds whatever it is asked to, and the shop, which never deduplicates."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.prompts, self.rejected, self.refunds = [], [], []
        self.fails_at = None  # It does the work, and then answers 500.
        self.hangs_at, self.hanging, self.closing = None, threading.Event(), threading.Event()

    def answer(self, path, body):
        if path == "/v1/chat/completions":
            return self.complete(body)
        if path == "/refunds":
            self.refunds.append(body)
            return 200, {"refunded": body["cents"]}
        if path.startswith("/refunds/"):
            found = [one for one in self.refunds if path.endswith(one["reference"])]
            return (200, {"refunded": found[0]["cents"]}) if found else (404, {})
        return 200, {"state": "lost"}

    def complete(self, body):
        if problem := chat_problem(messages := body["messages"]):
            self.rejected.append(problem)
            return 400, {"error": {"message": problem, "type": "invalid_request_error"}}
        self.prompts.append(messages)
        reply, words = {"role": "assistant", "content": "Noted."}, messages[-1]["content"].split()
        if words[0] == "Refund" and body["tool_choice"] != "none":
            arguments = {"look_up": {"order": "1042"}, "refund": {"order": "1042", "cents": int(words[1])}}
            reply["content"], reply["tool_calls"] = None, []
            for name, values in arguments.items():
                function = {"name": name, "arguments": json.dumps(values)}
                id = f"{name}_{len(self.prompts)}"
                reply["tool_calls"].append({"id": id, "type": "function", "function": function})
        choice = {"index": 0, "message": reply, "finish_reason": "stop"}
        return 200, {"id": "c", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        service, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = service.answer(self.path, body and json.loads(body))
        if self.path == service.fails_at:
            status, answer = 500, {}
        if self.path == service.hangs_at:
            service.hangs_at = None
            service.hanging.set()
            service.closing.wait()
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


@pytest.fixture
def service(monkeypatch):
    with Service() as service:
        settings = {"OPENAI_BASE_URL": f"{service.url}/v1", "OPENAI_API_KEY": "test", "OPENAI_MODEL": "m"}
        for name, value in {**settings, "SHOP_URL": service.url, "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=service.serve_forever).start()
        yield service
        service.closing.set()
        service.shutdown()


@pytest.fixture
def case(site, install, service):
    install("support_agent")
    site.worker()
    yield site.client.start("support")
    assert service.rejected == []


def results_in(prompt):
    return [message["content"] for message in prompt if message["role"] == "tool"]


def close(case):
    case.signal("message", "close")
    return case.result(timeout=120)


def test_the_mock_rejects_a_call_with_no_result(service):
    with openai.OpenAI(base_url=f"{service.url}/v1", api_key="test") as client:
        asked = [{"role": "user", "content": "Refund 5"}]
        reply = (
            client.chat.completions.create(model="m", messages=asked, tool_choice="auto").choices[0].message
        )
        with pytest.raises(openai.BadRequestError, match="look_up_1, refund_1"):
            client.chat.completions.create(model="m", messages=[*asked, reply, *asked])


def test_a_long_conversation_stays_within_its_budget(case, service):
    for cents in range(1, 21):
        case.signal("message", f"Refund {cents} " + "please " * 200)
    assert close(case) == 1 + 20 * 5 + 2
    assert [one["cents"] for one in service.refunds] == [*range(1, 21)]
    talk = [prompt for prompt in service.prompts if prompt[0]["role"] == "system"]
    assert len(talk) == 41 < len(service.prompts) < 50
    assert max(sum(len(json.dumps(message)) / 4 for message in prompt) for prompt in talk) <= 4000
    assert talk[-1][1]["content"].startswith("Summary")


def test_a_message_larger_than_the_window_does_not_end_the_conversation(case, service):
    case.signal("message", "word " * 5000)
    case.signal("message", "Refund 5")
    close(case)
    replies = [event.value for event in case.events() if event.name == "reply"]
    assert (len(replies), "shorten" in replies[0], len(service.refunds)) == (2, True, 1)


def test_after_a_cancel_between_a_call_and_its_result(case, service):
    case.signal("message", "Refund 50000")
    eventually(lambda: any(call.needs_approval for call in case.status().pending_calls))
    case.cancel()
    eventually(lambda: case.status().state == "cancelled")
    assert "hand-over" in service.prompts[-1][-1]["content"]
    assert (results_in(service.prompts[-1]), service.refunds) == (['{"state": "lost"}', NO_RESULT], [])


def test_after_a_timeout(case, service):
    service.hangs_at = "/orders/1042"
    case.signal("message", "Refund 500")
    close(case)
    assert (results_in(service.prompts[-1]), service.refunds) == ([NO_RESULT, NO_RESULT], [])


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/orders/1042", "/refunds"])
def test_after_a_kill(site, case, service, path):
    service.hangs_at = path
    case.signal("message", "Refund 500")
    assert service.hanging.wait(60)
    stop(site.processes[0])
    site.worker()
    close(case)
    assert results_in(service.prompts[-1]) == ['{"state": "lost"}', '{"refunded": 500}']
    assert len(service.refunds) == 1


def test_a_refund_that_lands_with_an_error_is_found_and_not_made_again(case, service):
    service.fails_at = "/refunds"
    case.signal("message", "Refund 500")
    close(case)
    assert (results_in(service.prompts[-1])[-1], len(service.refunds)) == ('{"refunded": 500}', 1)


def test_a_retry_goes_on_after_the_model_was_down(case, service):
    service.fails_at = "/v1/chat/completions"
    case.signal("message", "Refund 500")
    eventually(lambda: case.status().state == "failed")
    service.fails_at = None
    case.retry()
    close(case)
    assert len(service.refunds) == 1
