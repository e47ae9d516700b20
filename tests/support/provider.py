"""A provider on loopback that takes each request, and then answers it well, badly or not at all."""

import asyncio
import json
import socket
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ERROR = json.dumps({"error": {"message": "No.", "type": "card_error"}, "__type": "Refused"}).encode()


class Provider(ThreadingHTTPServer):
    """`fault` is a status, or "refuse", "drop", "reset", "cut", "garble" or "hang"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.fault, self.requests, self.closing = None, 0, threading.Event()
        self._deaf = socket.socket()  # Bound, so that nothing else can listen there.
        self._deaf.bind(("127.0.0.1", 0))
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def url(self):
        return (
            f"http://127.0.0.1:{self._deaf.getsockname()[1] if self.fault == 'refuse' else self.server_port}"
        )

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()
        self._deaf.close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests += 1
        match fault := self.server.fault:
            case "hang":
                self.server.closing.wait()
            case "reset":
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, (1).to_bytes(8, "little"))
                self.rfile.close()
                self.connection.close()
            case "garble":
                self.wfile.write(b"nonsense\r\n\r\n")
            case int() | "cut":
                self.send_response(200 if fault == "cut" else fault)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(_ERROR) + (fault == "cut")))
                self.end_headers()
                self.wfile.write(_ERROR)


def with_requests(url, timeout):
    import requests

    with requests.Session() as session:
        session.trust_env = False
        session.post(url, timeout=timeout).raise_for_status()


def with_httpx(url, timeout):
    import httpx

    httpx.post(url, timeout=timeout, trust_env=False, verify=False).raise_for_status()


def with_async_httpx(url, timeout):
    import httpx

    async def post():
        async with httpx.AsyncClient(timeout=timeout, trust_env=False, verify=False) as client:
            (await client.post(url)).raise_for_status()

    asyncio.run(post())


def with_aiohttp(url, timeout):
    import aiohttp

    async def post():
        options = {"raise_for_status": True, "timeout": aiohttp.ClientTimeout(timeout)}
        async with aiohttp.ClientSession(**options) as session, session.post(url) as response:
            await response.read()

    asyncio.run(post())


def with_urllib(url, timeout):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"", timeout).read()


def with_botocore(url, timeout):
    import botocore.config
    import botocore.session

    config = botocore.config.Config(read_timeout=timeout, retries={"total_max_attempts": 1}, proxies={})
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    sqs = botocore.session.get_session().create_client(
        "sqs", "us-east-1", endpoint_url=url, config=config, **keys
    )
    sqs.send_message(QueueUrl=url, MessageBody="Refund.")


def with_stripe(url, timeout):
    import stripe

    stripe.enable_telemetry = False
    options = {"max_network_retries": 0, "http_client": stripe.RequestsClient(timeout=timeout)}
    stripe.StripeClient("sk_test_x", base_addresses={"api": url}, **options).v1.refunds.create(
        {"charge": "c"}
    )


def with_openai(url, timeout):
    import openai

    client = openai.OpenAI(api_key="test", base_url=url, max_retries=0, timeout=timeout)
    client.chat.completions.create(model="m", messages=[])


def with_anthropic(url, timeout):
    import anthropic

    client = anthropic.Anthropic(api_key="test", base_url=url, max_retries=0, timeout=timeout)
    client.messages.create(model="m", max_tokens=1, messages=[])


CLIENTS = {name.removeprefix("with_"): call for name, call in globals().items() if name.startswith("with_")}
