"""A store in an S3 bucket, or on any server that honours S3's conditional writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from hibernate import observing
from hibernate.errors import BadSetting, StoreUnavailable
from hibernate.store.objects.interface import Stored

_CONFIG = Config(
    connect_timeout=3,
    read_timeout=30,
    retries={"mode": "standard", "max_attempts": 2},
    max_pool_connections=32,
    # Many compatible servers reject the checksums that boto3 otherwise adds. Sealing covers integrity.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


class S3Store:
    """A `Store` under a prefix of an S3 bucket."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        if not self._bucket:
            raise BadSetting("HIBERNATE_STORE_URL names no bucket. Write it as s3://bucket/prefix.")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        with self._reporting():
            self._s3 = boto3.Session().client("s3", config=_CONFIG)

    def get(self, key: str) -> Stored | None:
        return self._get(key)

    def get_range(self, key: str, start: int, size: int) -> bytes | None:
        found = self._get(key, Range=f"bytes={start}-{start + size - 1}")
        return found.data if found else None

    def _get(self, key: str, **options: Any) -> Stored | None:
        with self._reporting():
            try:
                reply = self._s3.get_object(Bucket=self._bucket, Key=self._prefix + key, **options)
            except ClientError as error:
                if _code(error) == "NoSuchKey":
                    return None
                if _code(error) == "InvalidRange":
                    return Stored(b"", "")
                raise
            return Stored(reply["Body"].read(), reply["ETag"])

    def put(self, key: str, data: bytes, *, replacing: str | None) -> str | None:
        observing.wrote("store", len(data))
        condition: Any = {"IfNoneMatch": "*"} if replacing is None else {"IfMatch": replacing}
        with self._reporting():
            try:
                return self._s3.put_object(
                    Bucket=self._bucket, Key=self._prefix + key, Body=data, **condition
                )["ETag"]
            except ClientError as error:
                if _code(error) not in ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"):
                    raise
                current = self.get(key)
                if current and current.data == data:
                    return current.etag
                if (current.etag if current else None) == replacing:
                    raise  # A racing write has not landed yet, so nobody has won.
                return None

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
        """Turn boto3's errors into `StoreUnavailable`."""
        try:
            yield
        except (BotoCoreError, ClientError, ValueError) as error:
            raise StoreUnavailable(
                f"Cannot use the store {self._url}: {str(error).rstrip('.')}. Check that the bucket exists, "
                "and HIBERNATE_STORE_URL, AWS_ENDPOINT_URL and the AWS credentials."
            ) from error


def _code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")
