"""Open the store that a URL names."""

from hibernate.store.objects.folder import FolderStore
from hibernate.store.objects.interface import Store


def open_store(url: str) -> Store:
    """Return the store that HIBERNATE_STORE_URL's value names: an S3 bucket or a folder."""
    if url.startswith("s3://"):
        from hibernate.store.objects.s3 import S3Store  # Importing boto3 takes a fifth of a second.

        return S3Store(url)
    return FolderStore(url)
