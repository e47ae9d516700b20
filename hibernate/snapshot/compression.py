"""Compress data with zstd, whole or as the difference between two versions."""

import sys
import threading

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Bytes = bytes | bytearray | memoryview

_SMALLEST = 4096  # Most shorter chunks are replaced within a few steps, and merged if they last.
_SMALLEST_TEXT = 512  # JSON that lasts, and whose size decides how often a head spills.
_SAMPLE_BYTES, _SAMPLES = 4096, 8
_WORTHWHILE = 0.9
_FAR = 2**17  # Beyond this, only the long-distance matcher finds the earlier version.
_LARGEST_WINDOW_LOG = 31
_Option = zstd.CompressionParameter


class _Compressors(threading.local):
    """One compressor for each thread, since making one takes longer than compressing a step's changes."""

    def __init__(self) -> None:
        self.mine = zstd.ZstdCompressor()


_compressors = _Compressors()


def compress(data: Bytes, *, is_text: bool = False) -> bytes | None:
    """Return the compressed data, or None if too little would be saved.

    Large data is judged by samples first, so that media costs no full pass.
    """
    if len(data) < (_SMALLEST_TEXT if is_text else _SMALLEST):
        return None
    if len(data) > 4 * _SAMPLES * _SAMPLE_BYTES:
        starts = range(0, len(data), len(data) // _SAMPLES)
        if compress(b"".join(data[start : start + _SAMPLE_BYTES] for start in starts)) is None:
            return None
    compressed = _compressors.mine.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)
    return compressed if len(compressed) < _WORTHWHILE * len(data) else None


def decompress(data: Bytes) -> bytes:
    return zstd.decompress(data)


def difference(old: bytes, new: bytes) -> bytes:
    """Return a delta from which `patch` makes `new` out of `old`."""
    options: dict[int, int] = {
        _Option.compression_level: 1,
        _Option.enable_long_distance_matching: int(len(old) > _FAR),
        _Option.window_log: min((len(old) + len(new) + 1024).bit_length(), _LARGEST_WINDOW_LOG),
    }
    return zstd.compress(new, options=options, zstd_dict=zstd.ZstdDict(old, is_raw=True).as_prefix)


def patch(old: bytes, delta: Bytes) -> bytes:
    options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: _LARGEST_WINDOW_LOG}
    return zstd.decompress(delta, zstd_dict=zstd.ZstdDict(old, is_raw=True).as_prefix, options=options)
