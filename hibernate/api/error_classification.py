"""Tell from a `once` tool's exception whether its effect may have happened.

Libraries' errors are known by their names, so that none of those libraries has to be imported.
"""

import contextlib
import dis
import email.utils
import enum
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from datetime import UTC
from typing import Any

from hibernate.snapshot.modules import package_of

IsListed = Callable[[BaseException], bool]


class Verdict(enum.Enum):
    """What an exception says of a tool's effect."""

    NOT_DONE = enum.auto()  # The request was never sent, or the provider refused it.
    UNKNOWN = enum.auto()  # It may have been sent, and no clear answer came.
    FAILED = enum.auto()  # The tool failed in another way, perhaps after acting.


_NEVER_SENT = (ConnectionRefusedError, socket.gaierror, ssl.SSLCertVerificationError)
_NEVER_SENT_NAMES = {
    "aiohttp.ClientConnectorError",
    "botocore.EndpointConnectionError",
    "httpcore.ConnectError",
    "httpx.ConnectError",
    "urllib3.NewConnectionError",
}
_CUT_OFF = (ConnectionResetError, ConnectionAbortedError, BrokenPipeError, ssl.SSLEOFError)
_CUT_OFF_NAMES = {
    "aiohttp.ClientPayloadError",
    "aiohttp.HttpProcessingError",  # A garbled reply, which aiohttp goes on to report as status 400.
    "aiohttp.ServerDisconnectedError",
    "asyncio.IncompleteReadError",
    "botocore.ConnectionClosedError",
    "botocore.IncompleteReadError",
    "botocore.ResponseStreamingError",
    "http.BadStatusLine",
    "http.IncompleteRead",
    "httpx.ReadError",
    "httpx.RemoteProtocolError",
    "httpx.WriteError",
    "requests.ChunkedEncodingError",
    "smtplib.SMTPServerDisconnected",
    "urllib.ContentTooShortError",
    "urllib3.ProtocolError",
}
# Their status is one that the tool's own code would answer with, not one that a provider gave.
_OWN_ANSWERS = {"starlette.HTTPException", "werkzeug.HTTPException", "aiohttp.HTTPException"}
_STATUS_IN_CODE = {"urllib.HTTPError", "google.GoogleAPICallError", "google.APIError"}
_UNCLEAR_STATUSES, _BUSY_STATUSES = (408, 409), (429, 503)

# Adapters add tests for the errors by which a tool steers its framework, which count as `not_done_on=`.
control_flow_tests: list[IsListed] = []


def _never(error: BaseException) -> bool:
    return False


def classify_error(
    error: BaseException, is_listed: IsListed = _never, is_settled: IsListed = _never
) -> Verdict:
    """Return what the error says of the tool's last request.

    `is_listed` picks the errors of `not_done_on=`. `is_settled` picks those of inner calls that are known to
    have had no effect, whatever their chains hold.
    """
    chain = list(_chain(error, is_settled))
    if not isinstance(error, Exception) or any(map(_leaves_outcome_unknown, chain)):
        return Verdict.UNKNOWN
    tests = (is_settled, is_listed, *control_flow_tests)
    if _shows_not_done(error, lambda link: any(test(link) for test in tests), set()):
        return Verdict.NOT_DONE
    # SDKs raise one such error both for a connection that was refused and for one that was lost.
    is_connection_error = any(name.endswith("ConnectionError") for link in chain for name in _names(link))
    is_explained = any(map(_was_never_sent, chain))
    return Verdict.UNKNOWN if is_connection_error and not is_explained else Verdict.FAILED


def has_timed_out(error: BaseException) -> bool:
    """Tell whether the error, or one behind it, says that a request may still be under way."""
    return any(map(_is_timeout, errors_behind(error)))


def errors_behind(error: BaseException) -> Iterator[BaseException]:
    """Yield the error, and every one in its chain."""
    return _chain(error, _never)


def seconds_asked_for(error: BaseException) -> float:
    """Return how long the `Retry-After` header of a 429 or a 503 in the error's chain says to wait, or 0."""
    for link in errors_behind(error):
        if _status(link) in _BUSY_STATUSES and (text := _retry_after(link)):
            with contextlib.suppress(ValueError):
                return max(0, float(text))
            with contextlib.suppress(ValueError, OverflowError):
                when = email.utils.parsedate_to_datetime(text)
                return max(0, when.replace(tzinfo=when.tzinfo or UTC).timestamp() - time.time())
    return 0


def _retry_after(error: BaseException) -> str | None:
    """Return the header's value, wherever the error's client keeps it."""
    response = _attribute(error, "response")
    metadata = response.get("ResponseMetadata") if isinstance(response, dict) else None
    places: tuple[Any, ...] = (
        _attribute(error, "headers"),
        _attribute(response, "headers"),
        metadata.get("HTTPHeaders") if isinstance(metadata, dict) else None,
    )
    pairs = (pair for headers in places if hasattr(headers, "items") for pair in headers.items())
    return next((str(value) for name, value in pairs if str(name).lower() == "retry-after"), None)


def _chain(error: BaseException, is_settled: IsListed) -> Iterator[BaseException]:
    """Yield every error behind this one, even those hidden by `from None`, as httpx hides the cause."""
    seen, links = set[int](), [error]
    while links:
        if id(link := links.pop()) not in seen and not is_settled(link):
            seen.add(id(link))
            yield link
            links += [earlier for earlier in (link.__cause__, link.__context__) if earlier is not None]
            links += link.exceptions if isinstance(link, BaseExceptionGroup) else ()


def _leaves_outcome_unknown(error: BaseException) -> bool:
    status = _status(error)
    is_unclear = status is not None and (status >= 500 or status in _UNCLEAR_STATUSES)
    is_cut_off = isinstance(error, _CUT_OFF) or not _names(error).isdisjoint(_CUT_OFF_NAMES)
    return _is_timeout(error) or is_unclear or is_cut_off


def _is_timeout(error: BaseException) -> bool:
    names = _names(error)
    # urllib3's error for a refused connection is a subclass of its timeout.
    return any("Timeout" in name for name in names) and "urllib3.NewConnectionError" not in names


def _shows_not_done(error: BaseException, is_known: IsListed, above: set[int]) -> bool:
    """Tell whether the error, or the one that it stands for, proves that the request had no effect."""
    if id(error) in above:
        return False
    if is_known(error) or _was_never_sent(error) or _status(error) is not None:
        return True
    above = above | {id(error)}
    if isinstance(error, BaseExceptionGroup):
        return all(_shows_not_done(member, is_known, above) for member in error.exceptions)
    origin = _translated_from(error)
    return origin is not None and _shows_not_done(origin, is_known, above)


def _was_never_sent(error: BaseException) -> bool:
    return isinstance(error, _NEVER_SENT) or not _names(error).isdisjoint(_NEVER_SENT_NAMES)


def _translated_from(error: BaseException) -> BaseException | None:
    """Return the error that this one was raised in place of.

    An error that merely happened in a handler is not one: after `except Unauthorized:`, the tool may have
    sent its request again and then failed to read the reply.
    """
    if error.__cause__ is not None or (handled := error.__context__) is None:
        return error.__cause__
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if error.__suppress_context__ or not (last and handled.__traceback__):
        return handled
    is_raise = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    is_in_handler = last.tb_frame is handled.__traceback__.tb_frame
    was_passed_on = is_raise and any(value is handled for value in last.tb_frame.f_locals.values())
    return handled if was_passed_on or (is_raise and is_in_handler) else None


def _status(error: BaseException) -> int | None:
    """Return the HTTP error status that the provider answered with, wherever its client keeps that."""
    names = _names(error)
    if not names.isdisjoint(_OWN_ANSWERS):
        return None
    response = _attribute(error, "response")
    metadata = response.get("ResponseMetadata") if isinstance(response, dict) else None
    candidates = (
        *(_attribute(error, name) for name in ("status_code", "http_status", "status")),
        None if names.isdisjoint(_STATUS_IN_CODE) else _attribute(error, "code"),
        _attribute(response, "status_code"),
        metadata.get("HTTPStatusCode") if isinstance(metadata, dict) else None,
    )
    return next((one for one in candidates if isinstance(one, int) and 400 <= one < 600), None)


def _attribute(owner: object, name: str) -> object:
    with contextlib.suppress(Exception):  # A property may raise anything.
        return getattr(owner, name)
    return None


def _names(error: BaseException) -> set[str]:
    """Return `package.Class` for the error's class and its bases. httpx2 and httpcore2 lose their digit."""
    return {f"{package_of(kind).removesuffix('2')}.{kind.__name__}" for kind in type(error).__mro__}
