"""An archive of invented papers, an embedder and a "model", for the literature review. Replace them all."""

import functools
import hashlib
import random
import re

import numpy as np

Message = dict[str, str]

_CAUSES = ["cold storage", "fast charging", "vibration", "humidity", "deep discharge", "dust", "altitude"]
_EFFECTS = ["capacity", "resistance", "swelling", "leakage", "voltage", "weight", "noise", "cost", "heat"]
_FILLER = ["sample", "cell", "cycle", "method", "figure", "table", "series", "control", "batch", "probe"]
_FINDING = re.compile(r"main finding is that [^.]+\.")


def search(topic: str, number: int) -> str:
    return f"paper-{number}"


def download(id: str) -> tuple[bytes, list[str]]:
    """A PDF of 2.6 MB, and 500 passages, one of which has the finding."""
    rng, (effect, cause) = random.Random(id), divmod(int(id.removeprefix("paper-")), len(_CAUSES))
    passages = [" ".join(rng.choices(_FILLER, k=24)) + "." for _ in range(500)]
    change = f"{_CAUSES[cause]} changed {_EFFECTS[effect % len(_EFFECTS)]} by {rng.randrange(2, 99)} percent"
    passages[rng.randrange(500)] = f"Our main finding is that {change}."
    return rng.randbytes(2_600_000), passages


@functools.cache
def _place_of(word: str) -> int:
    return int.from_bytes(hashlib.sha256(word.encode()).digest()[:4]) % 384


def embed(texts: list[str]) -> np.ndarray:
    """By shared words only. `hibernate.memory.LocalEmbedder()` goes by meaning."""
    vectors = np.zeros((len(texts), 384), np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        vector[[_place_of(word) for word in re.findall(r"\w+", text.lower())]] = 1
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1)


def model(messages: list[Message]) -> str:
    """It knows nothing but its prompt, from which it quotes the finding that is nearest to the request."""
    request = messages[-1]["content"]
    findings = _FINDING.findall(request) or _FINDING.findall("\n".join(one["content"] for one in messages))
    if request.startswith("Summarise") or not findings:
        return f"We have been reading papers. The last {len(messages) - 1} messages raised no problem."
    return f"The {findings[np.argmax(embed(findings) @ embed([request])[0])]}"
