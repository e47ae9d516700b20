"""Name the built-in detector, so that what another one has redacted can be told apart."""

import functools
import hashlib
import os
from importlib.util import find_spec
from pathlib import Path

_LIBRARIES = ("phonenumbers", "py3langid", "stdnum")


@functools.cache
def detector_version(withholds: bool) -> str:
    """Return a digest of the detector's code, data and libraries, and of whether it withholds text."""
    # A library's first file has its version, and is far quicker to read than to import.
    libraries = [Path(spec.origin) for spec in map(find_spec, _LIBRARIES) if spec and spec.origin]
    digest = hashlib.sha256(str(withholds).encode())
    for path in (*libraries, *sorted(Path(__file__).parent.rglob("*.*"))):
        if "__pycache__" not in path.parts and path.is_file():
            with path.open("rb") as file:
                if path.suffix == ".gz":  # It is large, and ends with a checksum of its own.
                    file.seek(-8, os.SEEK_END)
                digest.update(file.read())
    return digest.hexdigest()[:16]
