"""Read a folder or a bucket while servers are still writing to it.

What vanishes between the listing and the read may live on under a new name, so it is not just skipped:
the listing is made again.
"""

import os
from pathlib import Path

from botocore.exceptions import ClientError


def files_under(root):
    """Bytes by path."""
    return {path: data for folder, _, _ in os.walk(root) for path, data in _files_in(Path(folder)).items()}


def _files_in(folder):
    while True:
        try:
            listed = [path for path in folder.glob("*") if not path.is_dir()]
            return {path: path.read_bytes() for path in listed}
        except FileNotFoundError:
            continue


def versions_under(s3, url):
    """Of each version of each object: its name, its id unless it is the latest, and its bytes."""
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    while True:
        pages = s3.get_paginator("list_object_versions").paginate(Bucket=bucket, Prefix=f"{prefix}/")
        try:
            return [
                (
                    one["Key"].removeprefix(f"{prefix}/"),
                    None if one["IsLatest"] else one["VersionId"],
                    s3.get_object(Bucket=bucket, Key=one["Key"], VersionId=one["VersionId"])["Body"].read(),
                )
                for page in pages
                for one in page.get("Versions", [])
            ]
        except ClientError as error:
            if error.response["Error"]["Code"] not in ("NoSuchKey", "NoSuchVersion"):
                raise
