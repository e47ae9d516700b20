"""`Retry`, `RetryAfter` and `Retry-After`, and hibernating between attempts."""

import asyncio
import email.utils
import io
import itertools
import time
import urllib.error
from datetime import timedelta

import botocore.exceptions
import httpx
import pytest

import hibernate
from hibernate import BadArgument, Retry, RetryAfter, agent, tool
from support.library import in_library
from support.site import reaches, stop

HOUR = 3600
ATTEMPTS, ERRORS = [], []


@pytest.fixture(autouse=True)
def _empty():
    ATTEMPTS.clear()
    ERRORS.clear()


def attempt(*notes):
    ATTEMPTS.append(hibernate.now().timestamp())
    for one in notes:
        one.append("tried")
    if ERRORS:
        raise ERRORS.pop(0)
    return "done"


def pauses():
    return [round(later - earlier) for earlier, later in itertools.pairwise(ATTEMPTS)]


SLOWLY = Retry(5, on=(KeyError, ConnectionError), delay=HOUR, factor=3, max_delay=10 * HOUR, jitter=0)
TOOLS = {
    effect: tool(attempt, name=effect, effect=effect, retries=SLOWLY)
    for effect in ("read", "idempotent", "once")
}
TOOLS["twice"] = tool(attempt, name="twice", retries=1)
TOOLS["picky"] = tool(attempt, name="picky", effect="read", retries=Retry(3, on=lambda error: error.args[0]))


async def in_a_task(call):
    return (await asyncio.gather(call, asyncio.sleep(1)))[0]


async def alone(call):
    return await call


WAYS = {"alone": alone, "in a task": in_a_task, "on the journal": in_library(alone)}


@agent
async def calling(name, way="alone", patience=None, notes=()):
    try:
        if patience is None:
            return await WAYS[way](TOOLS[name](*notes))
        async with asyncio.timeout(patience):
            return await WAYS[way](TOOLS[name]())
    except Exception as error:
        return type(error).__name__


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("effect", ["read", "idempotent", "once"])
def test_the_agent_hibernates_for_each_growing_pause(hibernate_env, start, effect, way):
    ERRORS.extend(ConnectionRefusedError() for _ in range(4))
    case = start(calling, effect, way)
    hibernate_env.advance(60)
    status = case.status()
    assert (status.state, status.waiting_for) == ("hibernated", [f"retry {status.pending_calls[0].id}"])
    assert round(status.wake_at.timestamp() - ATTEMPTS[0]) == HOUR
    assert case.result() == "done" and pauses() == [HOUR, 3 * HOUR, 9 * HOUR, 10 * HOUR]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "errors", "result", "attempts"),
    [
        ("read", [KeyError()] * 5, "KeyError", 5),
        ("read", [KeyError(), ValueError()], "ValueError", 2),
        ("once", [KeyError()], "KeyError", 1),
        ("picky", [KeyError(True), KeyError(False)], "KeyError", 2),
        ("picky", [KeyError()], "IndexError", 1),
        ("twice", [RetryAfter(1), RetryAfter(1)], "RetryAfter", 2),
    ],
)
def test_which_errors_are_retried_and_how_often(start, name, errors, result, attempts):
    ERRORS.extend(errors)
    assert (start(calling, name).result(), len(ATTEMPTS)) == (result, attempts)


def test_a_named_pause_holds_whatever_the_policy_says(start):
    ERRORS.extend([RetryAfter(timedelta(days=3)), RetryAfter(0)])
    assert start(calling, "once").result() == "done" and pauses() == [72 * HOUR, 0]


def test_naming_a_pause_does_not_make_an_unknown_outcome_known(start, settle):
    ERRORS.append(error := RetryAfter(5))
    error.__context__ = TimeoutError()
    assert settle(start(calling, "once")).reason.startswith("unknown_outcome") and len(ATTEMPTS) == 1


def from_httpx(header, status=429):
    request = httpx.Request("POST", "http://127.0.0.1/pay")
    response = httpx.Response(status, headers={"Retry-After": header}, request=request)
    return httpx.HTTPStatusError("busy", request=request, response=response)


def from_urllib(header):
    return urllib.error.HTTPError("http://127.0.0.1/", 429, "busy", {"Retry-After": header}, io.BytesIO())


def from_botocore(header):
    metadata = {"HTTPStatusCode": 429, "HTTPHeaders": {"retry-after": header}}
    return botocore.exceptions.ClientError({"ResponseMetadata": metadata}, "Pay")


@pytest.mark.parametrize("make", [from_httpx, from_urllib, from_botocore])
def test_a_providers_header_is_honoured(start, make):
    ERRORS.append(make("7200"))
    assert start(calling, "twice").result() == "done" and pauses() == [2 * HOUR]


@pytest.mark.parametrize(
    ("header", "status", "seconds"),
    [
        ("90", 503, 90),
        ("90", 400, 1),
        *((text, 429, 1) for text in ("", "soon", "-5", "nan", "Wed, 99 Oct 2015 07:28:00 GMT")),
        *((text, 429, None) for text in ("1798761600", "inf")),
    ],
)
def test_odd_headers(header, status, seconds):
    assert Retry(2, delay=1, jitter=0).seconds_to_wait(from_httpx(header, status), 1) == seconds


def test_a_header_may_be_a_date_and_may_be_behind_another_error():
    error = RuntimeError()
    error.__cause__ = from_httpx(email.utils.formatdate(time.time() + HOUR, usegmt=True))
    assert HOUR / 2 < Retry(2).seconds_to_wait(error, 1) <= HOUR


def test_jitter_only_shortens_a_pause():
    found = {Retry(2, delay=100, jitter=0.5).seconds_to_wait(KeyError(), 1) for _ in range(20)}
    assert len(found) > 1 and all(50 <= one <= 100 for one in found)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("effect", "result", "attempts"),
    [("read", "TimeoutError", 1), ("once", "TimeoutError", 1), ("idempotent", "done", 2)],
)
def test_a_timeout_ends_a_pause_unless_the_call_may_have_acted(start, effect, result, attempts, way):
    ERRORS.append(ConnectionRefusedError())
    found = start(calling, effect, way, 600).result()
    assert len(ATTEMPTS) == attempts
    assert found == result or (effect, way) == ("idempotent", "in a task")  # `gather` passes the cancel on.


def test_a_cancel_ends_a_pause_and_a_wake_does_not(hibernate_env, start):
    ERRORS.append(ConnectionRefusedError())
    case = start(calling, "once")
    hibernate_env.run_until_idle()
    case.wake()
    case.signal("news")
    hibernate_env.advance(60)
    case.cancel()
    hibernate_env.run_until_idle()
    assert (case.status().state, len(ATTEMPTS)) == ("cancelled", 1)


@agent
async def noting(way):
    await WAYS[way](TOOLS["read"](notes := []))
    return notes


@pytest.mark.parametrize("way", WAYS)
def test_what_a_failed_attempt_changed_stays_changed(start, way):
    ERRORS.extend([KeyError(), KeyError()])
    assert start(noting, way).result() == ["tried"] * 3


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Retry(0), "not 0"),
        (lambda: Retry("3"), "not '3'"),
        (lambda: Retry(2, on="KeyError"), "not 'KeyError'"),
        (lambda: Retry(2, on=int), "int"),
        (lambda: Retry(2, delay="5s"), "not '5s'"),
        (lambda: Retry(2, delay=60, max_delay=5), "delay=60 is longer"),
        (lambda: Retry(2, jitter=2), "not 2"),
        (lambda: Retry(2, factor=float("nan")), "not nan"),
        (lambda: RetryAfter("soon"), "not 'soon'"),
        (lambda: tool(attempt, retries=Retry), "or a Retry"),
    ],
)
def test_a_malformed_value_is_refused_where_it_is_written(make, named):
    with pytest.raises(BadArgument, match=named):
        make()


APP = """
@hibernate.tool(retries=1)
def pay():
    log(f"{hibernate.current_call().key} {time.time()}")
    if first_time("busy"):
        raise hibernate.RetryAfter(8)

@hibernate.agent
async def main():
    await pay()
    return "paid"
"""


def test_a_pause_outlives_its_worker_and_redis(site, own_redis):
    site.write(APP)
    worker, case = site.worker(), site.client.start("main")
    reaches(case, "hibernated")
    stop(worker)
    own_redis.client.flushall()
    site.worker()
    assert case.result(60) == "paid"
    (key, first), (same_key, second) = map(str.split, site.ledger)
    assert key == same_key and float(second) - float(first) >= 8
