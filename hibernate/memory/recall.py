"""Embed texts with the user's function, and rank notes by cosine similarity. The search is exact.

numpy is imported where it is used, since that takes a tenth of a second and most programs never search.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, TypeAlias

from hibernate.errors import EmbedderFailed
from hibernate.runtime.notebook.pages import Contents, Entry
from hibernate.runtime.notebook.writes import FLOAT_BYTES, Vectors

Embedder: TypeAlias = Callable[[list[str]], Any] | Callable[[list[str]], Awaitable[Any]]

MAX_DIMENSION = 16_384
EMBEDDED_CHARACTERS = 8_000  # Models cut a longer text short, or refuse it.
_TEXTS_AT_ONCE = 64
_FLOAT = "<f4"
_CONTRACT = "It must give one vector of finite numbers for each text, all of one length. No note was changed."


async def embed(embedder: Embedder, texts: Sequence[str]) -> list[bytes]:
    vectors: list[bytes] = []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        batch = [
            text[:EMBEDDED_CHARACTERS].encode(errors="replace").decode()
            for text in texts[start : start + _TEXTS_AT_ONCE]
        ]
        vectors += _to_unit_vectors(await _call(embedder, list(batch)), len(batch))
    if len(set(map(len, vectors))) > 1:
        raise EmbedderFailed(f"The embedder gave vectors of different lengths. {_CONTRACT}")
    return vectors


async def embed_notes(embedder: Embedder, entries: Sequence[Entry]) -> Vectors:
    vectors = await embed(embedder, [f"{entry.key}: {entry.text}" for entry in entries])
    return {(entry.digest, entry.version): vector for entry, vector in zip(entries, vectors, strict=True)}


def best_first(pages: Sequence[Contents], query: bytes, others: Vectors) -> Iterator[tuple[Entry, float]]:
    """`others` has the vectors that pages lack. A note with none at all is left out."""
    import numpy

    wanted, entries, scores = numpy.frombuffer(query, _FLOAT), list[Entry](), []
    for page in pages:
        matrix, vectors = page.matrix, (entry.vector for entry in page.entries)
        if matrix is None:
            filled = (
                entry.vector or others.get((entry.digest, entry.version)) or bytes(len(query))
                for entry in page.entries
            )
            matrix = numpy.frombuffer(b"".join(filled), _FLOAT).reshape(-1, len(query) // FLOAT_BYTES)
            page.matrix = matrix if all(vectors) else None
        entries += page.entries
        scores.append(matrix @ wanted)
    found = numpy.concatenate(scores).clip(-1, 1) if scores else numpy.empty(0)
    for index in numpy.argsort(-found, kind="stable").tolist():
        entry = entries[index]
        if entry.vector or (entry.digest, entry.version) in others:
            yield entry, float(found[index])


async def _call(embedder: Embedder, texts: list[str]) -> Any:
    try:
        if inspect.iscoroutinefunction(embedder):
            return await embedder(texts)
        found = await asyncio.to_thread(embedder, texts)
        found = await found if inspect.isawaitable(found) else found
        return await asyncio.to_thread(lambda: list(found)) if isinstance(found, Iterator) else found
    except Exception as error:
        if isinstance(error, EmbedderFailed):
            raise
        raise EmbedderFailed(
            f"The embedder raised {error!r:.500}. No note was changed. Try again once it works."
        ) from error


def _to_unit_vectors(found: Any, count: int) -> list[bytes]:
    import numpy

    try:
        matrix = numpy.asarray(found, numpy.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise EmbedderFailed(
            f"The embedder gave a {type(found).__name__} of other things. {_CONTRACT}"
        ) from None
    if matrix.ndim != 2 or len(matrix) != count or not matrix.size:
        gave = f"numbers in the shape {matrix.shape}" if matrix.ndim else f"a {type(found).__name__}"
        raise EmbedderFailed(f"For {count} text{'s' * (count > 1)}, the embedder gave {gave}. {_CONTRACT}")
    if matrix.shape[1] > MAX_DIMENSION:
        raise EmbedderFailed(
            f"The embedder gave {matrix.shape[1]:,} dimensions, and the limit is {MAX_DIMENSION:,}. "
            "No note was changed."
        )
    if not numpy.isfinite(matrix).all():
        raise EmbedderFailed(f"The embedder gave NaN or infinity. {_CONTRACT}")
    lengths = numpy.linalg.norm(matrix, axis=1, keepdims=True)
    return [row.tobytes() for row in (matrix / numpy.where(lengths, lengths, 1)).astype(_FLOAT)]
