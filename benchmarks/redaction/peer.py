"""Presidio as it ships, with its large English model, set up to score its best.

Every entity type but UUID is kept, at any score. Leaving out dates, URLs, nationalities or places, or
raising the threshold, buys precision but leaves more readable in every set, and leaks are what is judged.
"""

import importlib.util
import os
from pathlib import Path

MODEL = "en_core_web_lg"
NAME = f"Presidio/{MODEL}"

Spans = list[tuple[int, int]]


def find_model() -> str | None:
    if importlib.util.find_spec(MODEL):
        return MODEL
    tools = Path(__file__).parents[2] / ".tools"
    return next(map(str, tools.glob(f"{MODEL}/lib/python*/site-packages/{MODEL}/{MODEL}-*")), None)


class Presidio:
    def __init__(self, model: str) -> None:
        # Idle BLAS threads spin, which would count against its CPU time. Set before NumPy is imported.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        import tldextract
        from presidio_analyzer import AnalyzerEngine, BatchAnalyzerEngine
        from presidio_analyzer.nlp_engine import NlpEngineProvider

        # The email recogniser would otherwise fetch the public suffix list.
        tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
        provider = NlpEngineProvider()
        provider.nlp_configuration["models"] = [{"lang_code": "en", "model_name": model}]
        engine = AnalyzerEngine(nlp_engine=provider.create_engine())
        engine.nlp_engine.get_nlp("en").remove_pipe("parser")  # It is faster without, and finds no less.
        self._entities = sorted(set(engine.get_supported_entities()) - {"UUID"})
        self._batches = BatchAnalyzerEngine(engine)

    def detect_all(self, texts: list[str]) -> dict[str, Spans]:
        results = self._batches.analyze_iterator(texts, "en", batch_size=256, entities=self._entities)
        return {
            text: [(span.start, span.end) for span in spans]
            for text, spans in zip(texts, results, strict=True)
        }
