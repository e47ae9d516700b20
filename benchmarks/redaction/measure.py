"""Score our redaction and Presidio's in one run, with the scorer that comes with the public data."""

import runpy
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks.measures import Rows
from benchmarks.redaction import peer, records, timing
from benchmarks.redaction.one_run import WAYS
from benchmarks.redaction.stored import score_records
from hibernate.redact import detect

DATA = Path(__file__).parents[3] / "shared" / "data"

Sets = dict[str, list[dict[str, Any]]]
Detector = Callable[[str], Sequence[tuple[Any, ...]]]


def redaction() -> Rows:
    if not (DATA / "score.py").exists():
        return _skip(f"the public data and its scorer are not in {DATA}")
    if not (model := peer.find_model()):
        return _skip(
            f"Presidio's model is missing. Install it: {sys.executable} -m spacy download {peer.MODEL}"
        )
    scorer = SimpleNamespace(**runpy.run_path(str(DATA / "score.py")))
    sentences = {name: scorer.load(DATA / f"{name}_dev.jsonl") for name in ("synth", "nano")}
    conversations = {name: scorer.load(DATA / f"{name}_dev.jsonl") for name in ("airline", "retail")}
    layouts = records.generate()
    warm_up = [row["text"] for rows in sentences.values() for row in rows]
    warm_up.append(
        "\uaf2d \u52bf\u5fc5\u8981"
    )  # One conversation has some Korean and Chinese, which load on first use.
    timed = _distinct_texts(scorer, conversations["airline"] + conversations["retail"])

    speeds = {
        f"conversations through {name}, kB/s": timing.kilobytes_a_second(name, timed, warm_up)
        for name in WAYS
    }
    speeds["import and first call of detect, ms"] = timing.start_up_milliseconds()
    linearity = timing.linearity()

    presidio = peer.Presidio(model)
    theirs = presidio.detect_all(warm_up + _flatten(_distinct_texts(scorer, layouts)))
    started = time.process_time()
    theirs |= presidio.detect_all(_flatten(timed))
    seconds, size = time.process_time() - started, sum(len(text.encode()) for text in _flatten(timed))
    speeds["conversations through detect, kB/s"][peer.NAME] = size / 1000 / seconds

    detectors = {"hibernate": detect, peer.NAME: theirs.__getitem__}
    return {
        **score_sentences(scorer, sentences, detectors),
        **score_conversations(scorer, {**conversations, "layouts": layouts}, detectors),
        **speeds,
        **linearity,
    }


def score_sentences(scorer: SimpleNamespace, sets: Sets, detectors: dict[str, Detector]) -> Rows:
    rows: Rows = defaultdict(dict)
    for name, sentences in sets.items():
        for column, detector in detectors.items():
            scores = scorer.score_spans(sentences, [detector(row["text"]) for row in sentences])
            rows[f"{name}, direct identifiers fully covered, %"][column] = scores["types"]["CORE"][
                "recall_full"
            ]
            rows[f"{name}, precision, %"][column] = scores["precision"]
    return rows


def score_conversations(scorer: SimpleNamespace, sets: Sets, detectors: dict[str, Detector]) -> Rows:
    rows: Rows = defaultdict(dict)
    for name, conversations in sets.items():
        for column, detector in detectors.items():
            spans = [[detector(text) for _, text in scorer.strings(each)] for each in conversations]
            scores = scorer.score_convs(conversations, spans)
            values = scores["types"]["ALL"]
            rows[f"{name}, left readable by detect, %"][column] = 100 * values["leaked"] / values["n"]
            rows[f"{name}, other text masked by detect, %"][column] = scores["over_mask"]
        left, masked = score_records(scorer, conversations)
        rows[f"{name}, left readable by record, %"]["hibernate"] = left
        rows[f"{name}, other text masked by record, %"]["hibernate"] = masked
    return rows


def _distinct_texts(scorer: SimpleNamespace, conversations: list[records.Conversation]) -> list[list[str]]:
    """Return each conversation's texts, less those that came before, so that no cache can save work."""
    seen: set[str] = set()
    groups = []
    for conversation in conversations:
        groups.append(
            list(dict.fromkeys(text for _, text in scorer.strings(conversation) if text not in seen))
        )
        seen.update(groups[-1])
    return groups


def _flatten(groups: Iterable[list[str]]) -> list[str]:
    return [text for texts in groups for text in texts]


def _skip(reason: str) -> Rows:
    print(f"Skipped redaction: {reason}", file=sys.stderr)
    return {}
