"""Send S3's GET and PUT without boto3's request pipeline, which takes two thirds of their CPU.

boto3 still decides everything. The address and the region are copied from a request that it has made, and
the credentials and the connections are its own, with their proxies and certificates.
"""

import functools
import hashlib
import hmac
import re
import threading
import time
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from botocore.awsrequest import AWSPreparedRequest
from botocore.credentials import Credentials

_ALGORITHM = "AWS4-HMAC-SHA256"
# Other signatures, such as those of directory buckets and multi-region access points, are left to boto3.
_PLAIN_SIGNATURE = re.compile(rf"{_ALGORITHM} Credential=\S+/\d{{8}}/([^/]+)/s3/aws4_request,")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class Reply(NamedTuple):
    status: int
    etag: str | None
    body: bytes


class _Route(NamedTuple):
    """Where boto3 sends a bucket's requests, and the region that it signs them for."""

    origin: str
    host: str
    path: str  # What comes before an object's key.
    region: str


class DirectRequests:
    """Repeats the form of the last request that worked for a boto3 client. Any thread may use it."""

    def __init__(self, client: Any, credentials: Credentials | None) -> None:
        self._connections, self._credentials = client._endpoint.http_session, credentials
        self._route: _Route | None = None
        self._thread = threading.local()
        client.meta.events.register("before-send.s3", self._remember)

    def _remember(self, request: AWSPreparedRequest, **_: object) -> None:
        self._thread.sent = request.url, request.headers.get("Authorization", b"")

    def follow(self, key: str) -> None:
        """Take the route of the request for `key` that boto3 has just made on this thread."""
        url, authorization = self._thread.sent
        signature = _PLAIN_SIGNATURE.match(
            authorization.decode() if isinstance(authorization, bytes) else authorization
        )
        parts, route = urlsplit(url), None
        if signature and not parts.query and parts.path.endswith(quote(key)):
            host = parts.netloc.rpartition("@")[2].lower().removesuffix(_DEFAULT_PORTS[parts.scheme])
            origin, path = f"{parts.scheme}://{parts.netloc}", parts.path.removesuffix(quote(key))
            route = _Route(origin, host, path, signature[1])
        self._route = route

    def send(self, method: str, key: str, headers: dict[str, str], body: bytes | None = None) -> Reply | None:
        """Make one try at a request. Return None if there is no route yet, or no whole reply came.

        The names in `headers` must be in lower case.
        """
        if not (self._credentials and (route := self._route)):
            return None
        path = route.path + quote(key)
        headers = _signed(method, path, route, headers, body, self._credentials)
        try:
            request = AWSPreparedRequest(method, route.origin + path, headers, body, stream_output=True)  # type: ignore[arg-type]
            response = self._connections.send(request)
            data = response.raw.read()
        except Exception:  # boto3 tries next, and its error is the one to report.
            return None
        if int(response.headers.get("Content-Length", len(data))) != len(data):
            return None
        return Reply(response.status_code, response.headers.get("ETag"), data)


def _signed(
    method: str, path: str, route: _Route, headers: dict[str, str], body: bytes | None, source: Credentials
) -> dict[str, str]:
    """Return the headers with Signature Version 4 added. botocore's signer takes as long as the request."""
    credentials, now = source.get_frozen_credentials(), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    digest = hashlib.sha256(body or b"").hexdigest()
    headers = {**headers, "host": route.host, "x-amz-content-sha256": digest, "x-amz-date": now}
    if credentials.token:
        headers["x-amz-security-token"] = credentials.token
    names, scope = sorted(headers), f"{now[:8]}/{route.region}/s3/aws4_request"
    lines = [method, path, "", *(f"{name}:{headers[name]}" for name in names), "", ";".join(names), digest]
    text = "\n".join([_ALGORITHM, now, scope, hashlib.sha256("\n".join(lines).encode()).hexdigest()])
    signature = hmac.digest(_signing_key(credentials.secret_key, scope), text.encode(), "sha256").hex()
    headers["Authorization"] = (
        f"{_ALGORITHM} Credential={credentials.access_key}/{scope}, "
        f"SignedHeaders={';'.join(names)}, Signature={signature}"
    )
    return headers


@functools.lru_cache(8)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key
