"""An exception keeps its class and its message, in memory and after a wake in another process."""

import http.server
import json
import socket
import sys
import threading
import traceback

import botocore.session
import pytest

from hibernate.capture.exceptions import saveable_error
from hibernate.snapshot.parcels import wrap
from support.sameness import WAYS
from support.site import reaches, stop
from support.stepping import load_module

again = WAYS["snapshot"]


class Provider(http.server.BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "drop" in self.path:
            return
        body = json.dumps({"error": {"type": "invalid_request_error", "message": "No such thing."}}).encode()
        if "bucket" in self.path:
            body = b"<Error><Code>NoSuchKey</Code><Message>No such thing.</Message></Error>"
        self.send_response(404)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After", "7")
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = answer

    def log_message(self, *arguments):
        pass


@pytest.fixture
def urls():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield {"404": url, "dropped": f"{url}/drop", "refused": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        server.shutdown()


CLIENTS = """
    import traceback, urllib.request
    import aiohttp, anthropic, botocore.config, botocore.session, httpx, openai, requests, stripe

    def new_s3(url):
        return botocore.session.get_session().create_client(
            "s3", "us-east-1", endpoint_url=url, aws_access_key_id="test", aws_secret_access_key="test",
            config=botocore.config.Config(retries={"total_max_attempts": 1}))

    @hibernate.resource
    def s3():
        return new_s3(os.environ["PROVIDER"])

    async def with_aiohttp(url):
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await session.get(url)

    stripe.enable_telemetry = False
    CALLS = {
        "requests": lambda url: requests.get(url).raise_for_status(),
        "httpx": lambda url: httpx.get(url).raise_for_status(),
        "aiohttp": lambda url: asyncio.run(with_aiohttp(url)),
        "urllib": urllib.request.urlopen,
        "botocore": lambda url: new_s3(url).get_object(Bucket="bucket", Key="key"),
        "resource": lambda url: s3().get_object(Bucket="bucket", Key="key"),
        "stripe": lambda url: stripe.StripeClient(
            "sk_test", base_addresses={"api": url}, max_network_retries=0).v1.charges.retrieve("ch_1"),
        "openai": lambda url: openai.OpenAI(api_key="test", base_url=url, max_retries=0).models.list(),
        "anthropic": lambda url: anthropic.Anthropic(
            api_key="test", base_url=url, max_retries=0).models.list(),
    }
    DETAILS = {
        "requests": lambda error: error.response.json()["error"]["message"],
        "httpx": lambda error: error.response.json()["error"]["message"],
        "aiohttp": lambda error: (error.status, error.headers["retry-after"], error.request_info.method),
        "urllib": lambda error: (error.code, error.headers["retry-after"]),
        "botocore": lambda error: isinstance(error, new_s3(os.environ["PROVIDER"]).exceptions.ClientError),
        "resource": lambda error: type(error) is s3().exceptions.NoSuchKey,
        "stripe": lambda error: (error.http_status, error.user_message, error.headers["Retry-After"]),
        "openai": lambda error: (error.status_code, error.response.headers["retry-after"]),
        "anthropic": lambda error: (error.status_code, error.body["error"]["message"]),
    }

    @hibernate.tool(effect="read")
    def call(client, url):
        CALLS[client](url)

    def look(errors):
        seen = {}
        for (client, how), error in errors.items():
            chain, link = [], error
            while link:
                chain.append((type(link).__module__, type(link).__name__, str(link), repr(link)))
                link = link.__cause__ or link.__context__
            assert "failed>" not in "".join(traceback.format_exception(error))
            seen[client, how] = chain, DETAILS[client](error) if how == "404" else None
        return seen

    @hibernate.agent
    async def main(urls):
        errors = {}
        for client in list(CALLS):
            for how, url in urls.items():
                try:
                    await call(client, url)
                except Exception as error:
                    errors[client, how] = error
        before = look(errors)
        await hibernate.receive("go")
        return before, look(errors)
"""


def test_real_clients_errors_are_the_same_in_memory_and_in_the_next_worker(site, urls, monkeypatch):
    monkeypatch.setenv("PROVIDER", urls["404"])
    site.write(CLIENTS)
    first, case = site.worker(), site.client.start("main", urls)
    reaches(case, "hibernated")
    stop(first)
    site.worker()
    case.signal("go")
    before, after = case.result(timeout=100)
    assert after == before and len(after) == 27
    names = {key: [name for _, name, _, _ in chain] for key, (chain, _) in after.items()}
    assert not [key for key, chain in names.items() if "ToolFailed" in chain]
    assert {
        client: (names[client, how][0], detail) for (client, how), (_, detail) in after.items() if detail
    } == {
        "requests": ("HTTPError", "No such thing."),
        "httpx": ("HTTPStatusError", "No such thing."),
        "aiohttp": ("ClientResponseError", (404, "7", "GET")),
        "urllib": ("HTTPError", (404, "7")),
        "botocore": ("NoSuchKey", True),
        "resource": ("NoSuchKey", True),
        "stripe": ("InvalidRequestError", (404, "No such thing.", "7")),
        "openai": ("NotFoundError", (404, "7")),
        "anthropic": ("NotFoundError", (404, "No such thing.")),
    }
    assert "Connection refused" in after["requests", "refused"][0][0][2]


def new_client(service):
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    return botocore.session.get_session().create_client(
        service, "us-east-1", endpoint_url="http://127.0.0.1:9", **keys
    )


def test_an_aws_error_matches_clients_of_its_service_that_no_name_leads_to():
    earlier, other = new_client("kinesis").exceptions, new_client("logs").exceptions
    error = again(again(earlier.ResourceNotFoundException({"Error": {"Code": "Gone"}}, "Get")))
    later = new_client("kinesis").exceptions
    assert isinstance(error, earlier.ResourceNotFoundException)
    assert isinstance(error, later.ResourceNotFoundException) and error.response["Error"]["Code"] == "Gone"
    assert not isinstance(error, other.ResourceNotFoundException | later.LimitExceededException)


FACTORIES = """
    import functools

    made = {}

    def from_dict(code):
        if code not in made:
            made[code] = type(f"Http{code}", (Exception,), {"code": code})
        return made[code]

    @functools.lru_cache
    def from_cache(code):
        class Failure(Exception):
            def __str__(self):
                return f"failed with {code}"
        return Failure

    class Client:
        def __init__(self):
            self.errors = {"gone": type("Gone", (LookupError,), {})}

    client = Client()
    from_client = lambda code: client.errors["gone"]
"""


@pytest.mark.parametrize("factory", ["from_dict", "from_cache", "from_client"])
def test_a_class_that_a_factory_made_matches_in_another_process(bare_site, factory):
    module = load_module(bare_site.folder, FACTORIES, "factories")
    try:
        (bare_site.folder / "saved").write_bytes(wrap(getattr(module, factory)(404)("a")).to_bytes())
    finally:
        del sys.modules["factories"]
    code = f"""if True:
        from hibernate.snapshot.parcels import Parcel
        error = Parcel.from_bytes(open("saved", "rb").read()).unwrap()
        from factories import {factory} as kind
        print(type(error) is kind(404), str(error) == str(kind(404)("a")))
    """
    assert bare_site.python("-c", code).stdout == "True True\n"


class Reply:
    def __init__(self):
        self.lock, self.status = threading.Lock(), 402

    def json(self):
        return {"message": "declined", "lock": self.lock}

    def __str__(self):
        return "a reply"


class Declined(Exception):
    __slots__ = ("reply",)

    def __init__(self, reply):
        self.reply = reply

    def __str__(self):
        return f"{self.reply}: {self.reply.status} {self.reply.json()['message']}"


def test_a_message_that_reads_a_live_part_can_still_be_printed():
    group = saveable_error(ExceptionGroup("all", [Declined(Reply())]), {})
    for (error,) in (group.exceptions, again(group).exceptions):
        assert (type(error), str(error)) == (Declined, "a reply: 402 declined")
        assert traceback.format_exception(error)[-1].endswith("a reply: 402 declined\n")
        with pytest.raises(AttributeError, match="Read what you need from it inside the tool"):
            error.reply.lock.locked()


class Reconnects(Exception):
    def __init__(self, host):
        self.host, self.lock = host, threading.Lock()

    def __reduce__(self):
        return type(self), (self.host,)


class Detailed(Reconnects):
    pass


class DropsItsSecret(Exception):
    def __getstate__(self):
        return {"code": self.code}


def test_an_exceptions_own_hooks_are_followed_and_inherited_ones_lose_nothing():
    own, inherited, secretive = Reconnects("a"), Detailed("b"), DropsItsSecret("c")
    inherited.order, secretive.code, secretive.secret = 5, 6, "hunter2"
    assert not saveable_error(own, {}).lock.locked()
    own, inherited, secretive = again([own, inherited, secretive])
    assert (own.lock.locked(), inherited.lock.locked(), inherited.order) == (False, False, 5)
    assert (str(secretive), vars(secretive)) == ("c", {"code": 6})
