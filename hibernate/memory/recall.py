"""Embed texts with the user's function, and rank notes by cosine similarity. The search is exact.

numpy is imported where it is used, since that takes a tenth of a second and most programs never search.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from hibernate.errors import EmbedderChanged, EmbedderFailed
from hibernate.storage.notes.head import NotesHead
from hibernate.storage.notes.pages import Contents, Entry
from hibernate.storage.notes.writes import EMBEDDER_REMEDY, FLOAT_BYTES, Vectors, check_dimension

Embedder: TypeAlias = Callable[[list[str]], Any] | Callable[[list[str]], Awaitable[Any]]

MAX_DIMENSION = 16_384
EMBEDDED_CHARACTERS = 8_000  # Models cut a longer text short, or refuse it.
_BATCH_SIZE = 64
_MAX_SAMPLES = 3
# The greatest distance between two unit vectors of one text, which is a cosine of 0.95. One model's vectors
# differ far less than this, and two models' far more.
_MAX_REPEAT_DISTANCE = 0.1**0.5
_FLOAT = "<f4"
_CONTRACT = "It must give one vector of finite numbers for each text, all of one length. No note was changed."


async def embed(embedder: Embedder, texts: Sequence[str]) -> list[bytes]:
    """Return a unit vector for each text, as packed floats."""
    vectors: list[bytes] = []
    for start in range(0, len(texts), _BATCH_SIZE):
        batch = [
            text[:EMBEDDED_CHARACTERS].encode(errors="replace").decode()
            for text in texts[start : start + _BATCH_SIZE]
        ]
        vectors += _to_unit_vectors(await _call(embedder, list(batch)), len(batch))
    if len(set(map(len, vectors))) > 1:
        raise EmbedderFailed(f"The embedder gave vectors of different lengths. {_CONTRACT}")
    return vectors


async def embed_notes(embedder: Embedder, entries: Sequence[Entry]) -> Vectors:
    """Return a vector for each entry, by its digest and version."""
    vectors = await embed(embedder, list(map(text_of, entries)))
    return {(entry.digest, entry.version): vector for entry, vector in zip(entries, vectors, strict=True)}


def text_of(entry: Entry) -> str:
    """Return the text that is embedded for a note."""
    return f"{entry.key}: {entry.text}"


def samples_of(pages: Iterable[Contents], now_ms: int) -> list[Entry]:
    """Return a few notes with which to check that an embedder is the one that embedded them.

    They are the shortest with different vectors, from the first page that has any.
    """
    for page in pages:
        embedded = [entry for entry in page.entries if any(entry.vector) and not entry.has_expired(now_ms)]
        by_vector: dict[bytes, Entry] = {}
        for entry in sorted(embedded, key=lambda entry: len(entry.key) + len(entry.text)):
            by_vector.setdefault(entry.vector, entry)
            if len(by_vector) == _MAX_SAMPLES:
                break
        if by_vector:
            return list(by_vector.values())
    return []


async def embed_checked(embedder: Embedder, text: str, head: NotesHead, samples: list[Entry]) -> bytes:
    """Return a text's vector. Raise `EmbedderChanged` unless the samples get the vectors that they have.

    The samples go in the same request. An embedder's name would not tell, since the same function may call
    another model tomorrow.
    """
    import numpy

    vector, *repeats = await embed(embedder, [text, *map(text_of, samples)])
    check_dimension(head, vector)
    for sample, repeat in zip(samples, repeats, strict=True):
        difference = numpy.frombuffer(repeat, _FLOAT) - numpy.frombuffer(sample.vector, _FLOAT)
        if numpy.linalg.norm(difference) > _MAX_REPEAT_DISTANCE:
            raise EmbedderChanged(
                "The embedder gives these notes other vectors than they have, so it is not the one that "
                f"embedded them. {EMBEDDER_REMEDY}"
            )
    return vector


def best_first(pages: Sequence[Contents], query: bytes, others: Vectors) -> Iterator[tuple[Entry, float]]:
    """Yield each note with its similarity to the query, the most similar first.

    `others` has the vectors that the pages lack. A note with no vector at all is left out.
    """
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
    """Check an embedder's answer, and return its rows scaled to length 1."""
    import numpy

    try:
        matrix = numpy.asarray(found, numpy.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise EmbedderFailed(
            f"The embedder gave a {type(found).__name__} of other things than vectors. {_CONTRACT}"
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
