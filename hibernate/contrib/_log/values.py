"""Turn a thread's or a session's values into bytes and back, as exactly as an agent's own state."""

import contextlib
from collections.abc import Iterator
from typing import Any

from hibernate.contrib._log.log import MOST_BYTES
from hibernate.errors import CodeChanged, UnsaveableState
from hibernate.redact.trees import WITHHELD
from hibernate.snapshot.dump import describe
from hibernate.snapshot.parcels import Parcel, wrap_whole
from hibernate.snapshot.pickling import CannotSave
from hibernate.snapshot.workspace_names import keep_mentioned


def dump(value: object) -> bytes:
    """Pickle a value. Call this under `naming`, so that an error says which value cannot be saved."""
    keep_mentioned([data := wrap_whole(value, MOST_BYTES).to_bytes()])
    return data


def load(data: bytes) -> Any:
    """Unpickle a value. The bytes must come from a log, which authenticates them, since this runs code."""
    return Parcel.from_bytes(data).unwrap()


def load_to_show(data: bytes) -> Any:
    """Unpickle a value for the record, or return a marker if this process lacks its class."""
    try:
        return load(data)
    except CodeChanged:  # Another program saved it.
        return WITHHELD


@contextlib.contextmanager
def naming(what: str, value: object) -> Iterator[None]:
    """Turn a failure to pickle `value` in this block into an `UnsaveableState` that calls it `what`."""
    try:
        yield
    except CannotSave as problem:
        raise UnsaveableState(f"{what} ({describe(value, problem)}) cannot be saved: {problem}.") from None
