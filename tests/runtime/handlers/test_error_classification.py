"""What the errors of real clients, and of code around them, say about a `once` call."""

import socket

import pytest

import hibernate
from hibernate import NOT_DONE, agent, tool
from hibernate.api.error_classification import Verdict, classify_error
from support.provider import CLIENTS, Provider

NOT_DONE_FAULTS = ("refuse", 400, 402, 429)
UNKNOWN_FAULTS = ("drop", "reset", "cut", "garble", "hang", 408, 409, 500, 503)


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    provider = Provider()
    yield provider
    provider.close()


def verdict_of(work, listed=()):
    with pytest.raises(BaseException) as raised:
        work()
    return classify_error(raised.value, lambda error: isinstance(error, listed), lambda error: False)


@pytest.mark.parametrize("client", CLIENTS)
def test_each_fault_of_a_real_client(provider, client):
    found = {}
    for provider.fault in (*NOT_DONE_FAULTS, *UNKNOWN_FAULTS):
        timeout = 0.2 if provider.fault == "hang" else 60
        found[provider.fault] = verdict_of(lambda: CLIENTS[client](provider.url, timeout))  # noqa: B023
    expected = dict.fromkeys(NOT_DONE_FAULTS, Verdict.NOT_DONE) | dict.fromkeys(
        UNKNOWN_FAULTS, Verdict.UNKNOWN
    )
    assert found == expected


@pytest.mark.parametrize("client", CLIENTS)
def test_a_name_that_does_not_resolve_is_not_done(monkeypatch, provider, client):
    def no_such_name(*args, **kwargs):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", no_such_name)
    assert verdict_of(lambda: CLIENTS[client]("http://localhost:9", 60)) is Verdict.NOT_DONE


@pytest.mark.parametrize("client", CLIENTS)
def test_an_agent_retries_only_what_a_real_client_shows_was_not_done(site, provider, client):
    attempts = []

    @tool(retries=1)
    def refund():
        attempts.append(provider.fault)
        CLIENTS[client](provider.url, 60)

    @agent
    async def dispute():
        try:
            await refund()
        except Exception:
            return "declined"

    for provider.fault in ("refuse", 402):
        assert hibernate.run(dispute) == "declined"
    for provider.fault in ("drop", 503):
        with pytest.raises(hibernate.NeedsAttention, match="unknown_outcome"):
            hibernate.run(dispute)
    assert attempts == ["refuse", "refuse", 402, 402, "drop", 503]


class Declined(Exception):
    pass


def fail(error, about=None):
    raise error


def raising_from(outer, inner):
    try:
        raise inner
    except BaseException as error:
        raise outer from error


def translating(outer, inner):
    try:
        raise inner
    except BaseException:
        raise outer  # noqa: B904


def passing_on(error):
    try:
        raise error
    except OSError as caught:
        fail(RuntimeError(), caught)


def falling_back(first, then):
    try:
        raise first
    except OSError:
        then()


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (lambda: {}["id"], Verdict.FAILED),
        (lambda: fail(Declined()), Verdict.NOT_DONE),
        (lambda: fail(SystemExit()), Verdict.UNKNOWN),
        (lambda: fail(ConnectionError()), Verdict.UNKNOWN),
        (lambda: raising_from(RuntimeError(), Declined()), Verdict.NOT_DONE),
        (lambda: translating(RuntimeError(), ConnectionRefusedError()), Verdict.NOT_DONE),
        (lambda: passing_on(ConnectionRefusedError()), Verdict.NOT_DONE),
        (lambda: raising_from(Declined(), TimeoutError()), Verdict.UNKNOWN),
        (
            lambda: falling_back(ConnectionResetError(), lambda: fail(ConnectionRefusedError())),
            Verdict.UNKNOWN,
        ),
        (lambda: falling_back(ConnectionRefusedError(), lambda: {}["id"]), Verdict.FAILED),
        (lambda: falling_back(ConnectionRefusedError(), lambda: fail(ValueError())), Verdict.FAILED),
        (lambda: fail(ExceptionGroup("", [Declined(), ConnectionRefusedError()])), Verdict.NOT_DONE),
        (lambda: fail(ExceptionGroup("", [Declined(), KeyError()])), Verdict.FAILED),
        (lambda: fail(ExceptionGroup("", [Declined(), BrokenPipeError()])), Verdict.UNKNOWN),
    ],
)
def test_the_whole_chain_counts(work, expected):
    assert verdict_of(work, listed=Declined) is expected


@pytest.mark.parametrize("given", ["Declined", (Declined, 3), KeyboardInterrupt])
def test_not_done_on_takes_only_exception_classes(given):
    with pytest.raises(hibernate.BadArgument, match="not_done_on="):
        tool(not_done_on=given)(lambda: NOT_DONE)
