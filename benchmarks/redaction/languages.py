"""Score each language on texts that no rule was fitted to, beside Presidio with that language's model."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks.measures import Rows
from benchmarks.redaction import peer
from benchmarks.redaction.labelled import LANGUAGES, Detector, Labelled, in_record, load, score
from benchmarks.redaction.refilled import refill
from hibernate.redact import detect

WITH_MODEL = "hibernate + a multilingual model"


def languages() -> Rows:
    rows: Rows = defaultdict(dict)
    people = _people_finder()
    for code in ("en", *LANGUAGES):
        texts = load("unseen", code)
        sets = {code: texts} | ({} if code == "en" else {f"{code} with Faker's values": refill(texts, code)})
        every = [text for labelled in sets.values() for text, _ in labelled]
        detectors: dict[str, Detector] = {"hibernate": detect}
        if people:
            detectors[WITH_MODEL] = lambda text: [*detect(text), *people(text)]
        speed = rows[f"{code}, kB/s"]
        speed["hibernate"] = _kilobytes_a_second(lambda some: list(map(detect, some)), every)
        if model := peer.find_model(peer.MODELS[code]):
            presidio = peer.Presidio(model, code)
            detectors["Presidio"] = presidio.detect_all(every).__getitem__
            speed["Presidio"] = _kilobytes_a_second(presidio.detect_all, every)
        else:
            print(f"Presidio is left out for {code}, since {peer.MODELS[code]} is missing.", file=sys.stderr)
        for name, labelled in sets.items():
            _add(rows, name, labelled, detectors)
    _add(rows, "records", load("unseen", "records"), {"hibernate": detect})
    rows["other languages, left readable by record, %"]["hibernate"] = (
        100 - score(load("unseen", "other"), in_record).covered
    )
    rows["code and jargon, masked by record, %"]["hibernate"] = score(
        load("unseen", "code"), in_record
    ).other_masked
    return rows


def _add(rows: Rows, name: str, texts: list[Labelled], detectors: dict[str, Detector]) -> None:
    for column, detector in detectors.items():
        covered, masked = score(texts, detector)
        rows[f"{name}, fully covered, %"][column] = covered
        rows[f"{name}, other text masked, %"][column] = masked


def _kilobytes_a_second(run: Callable[[list[str]], object], texts: list[str]) -> float:
    run(texts)  # This loads whatever they need.
    started = time.process_time()
    run(texts)
    return sum(len(text.encode()) for text in texts) / 1000 / (time.process_time() - started)


def _people_finder() -> Callable[[str], Sequence[tuple[Any, ...]]] | None:
    """Return what finds people with spaCy's multilingual model, to see whether it would add to the rules."""
    if not (model := peer.find_model(peer.MULTILINGUAL)):
        return None
    import spacy

    pipeline = spacy.load(model)
    return lambda text: [(one.start_char, one.end_char) for one in pipeline(text).ents if one.label_ == "PER"]
