"""A store in an S3 bucket, or on any server that honours S3's conditional writes."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from hibernate import observing
from hibernate.errors import BadSetting, StoreUnavailable
from hibernate.store.objects.interface import Stored
from hibernate.store.objects.s3_direct import DirectRequests

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_CONFLICT_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8)  # In seconds.
_CONFIG = Config(
    connect_timeout=3,
    read_timeout=30,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=32,
    # Many compatible servers reject the checksums that boto3 otherwise adds. Sealing covers integrity.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


class _Connection(NamedTuple):
    pid: int
    client: "S3Client"
    direct: DirectRequests


class S3Store:
    """A `Store` under a prefix of an S3 bucket.

    A GET or a PUT is first sent directly. boto3 makes it again unless the reply is an everyday one, so
    redirects, retries and errors are all boto3's.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        if not self._bucket:
            raise BadSetting("HIBERNATE_STORE_URL names no bucket. Write it as s3://bucket/prefix.")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        with self._reporting():
            self._connection = _connect()

    @property
    def _own(self) -> _Connection:
        """This process's connection. On its parent's, a forked child would read the parent's replies."""
        if self._connection.pid != os.getpid():
            self._connection = _connect()
        return self._connection

    @property
    def _s3(self) -> "S3Client":
        return self._own.client

    def get(self, key: str) -> Stored | None:
        return self._get(self._prefix + key, None)

    def get_range(self, key: str, start: int, size: int) -> bytes | None:
        found = self._get(self._prefix + key, f"bytes={start}-{start + size - 1}")
        return found.data if found else None

    def _get(self, key: str, part: str | None) -> Stored | None:
        with self._reporting():
            _, client, direct = self._own
            if reply := direct.send("GET", key, {"range": part} if part else {}):
                if reply.status == (206 if part else 200) and reply.etag:
                    return Stored(reply.body, reply.etag)
                if reply.status == 404 and b"<Code>NoSuchKey</Code>" in reply.body:
                    return None
            options: Any = {"Range": part} if part else {}
            found: Stored | None
            try:
                answer = client.get_object(Bucket=self._bucket, Key=key, **options)
                found = Stored(answer["Body"].read(), answer["ETag"])
            except ClientError as error:
                if _code(error) not in ("NoSuchKey", "InvalidRange"):
                    raise
                found = None if _code(error) == "NoSuchKey" else Stored(b"", "")
            direct.follow(key)
            return found

    def put(self, key: str, data: bytes, *, replacing: str | None) -> str | None:
        observing.wrote("store", len(data))
        pauses = iter(_CONFLICT_PAUSES)
        with self._reporting():
            while not (etag := self._put(self._prefix + key, data, replacing)):
                current = self.get(key)
                if current and current.data == data:
                    return current.etag
                if (current.etag if current else None) != replacing:
                    return None
                # A racing write has not landed yet, so nobody has won.
                if (pause := next(pauses, None)) is None:
                    raise TimeoutError("A conditional write keeps conflicting with one that does not land")
                time.sleep(pause)
            return etag

    def _put(self, key: str, data: bytes, replacing: str | None) -> str | None:
        """Make a conditional write. Return its ETag, or None if the server refuses it for its condition."""
        _, client, direct = self._own
        header = {"if-none-match": "*"} if replacing is None else {"if-match": replacing}
        if reply := direct.send("PUT", key, header, data):
            if reply.status == 200 and reply.etag:
                return reply.etag
            if reply.status == 412:
                return None
        condition: Any = {"IfNoneMatch": "*"} if replacing is None else {"IfMatch": replacing}
        try:
            etag = client.put_object(Bucket=self._bucket, Key=key, Body=data, **condition)["ETag"]
        except ClientError as error:
            if _code(error) not in ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"):
                raise
            return None
        direct.follow(key)
        return etag

    def delete(self, key: str) -> None:
        with self._reporting():
            self._s3.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    def delete_history(self, prefix: str) -> None:
        versions, markers = list[Any](), list[Any]()
        with self._reporting():
            try:
                pages = self._s3.get_paginator("list_object_versions")
                for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix):
                    versions += [one for one in page.get("Versions", []) if not one["IsLatest"]]
                    markers += page.get("DeleteMarkers", [])
            except ClientError as error:
                if _code(error) != "NotImplemented":  # Such a server keeps no versions.
                    raise
            for one in versions + markers:  # Deleting a marker first would bring its object back.
                self._s3.delete_object(Bucket=self._bucket, Key=one["Key"], VersionId=one["VersionId"])

    def children(self, folder: str, *, after: str = "") -> Iterator[str]:
        prefix = f"{self._prefix}{folder}/"
        start: Any = {"StartAfter": prefix + after} if after else {}
        with self._reporting():
            pages = self._s3.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="/", **start):
                keys = [item["Key"] for item in page.get("Contents", [])]
                keys += [item["Prefix"] for item in page.get("CommonPrefixes", [])]
                names = (key.removeprefix(prefix).rstrip("/") for key in keys)
                yield from sorted(name for name in names if name > after)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Turn every error into `StoreUnavailable`. Credentials and connections raise all kinds."""
        try:
            yield
        except StoreUnavailable:
            raise
        except Exception as error:
            raise StoreUnavailable(
                f"Cannot use the store {self._url}: {str(error).rstrip('.')}. Check that the bucket exists, "
                "and HIBERNATE_STORE_URL, AWS_ENDPOINT_URL and the AWS credentials."
            ) from error


def _connect() -> _Connection:
    session = boto3.Session()
    client = session.client("s3", config=_CONFIG)
    return _Connection(os.getpid(), client, DirectRequests(client, session.get_credentials()))


def _code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")
