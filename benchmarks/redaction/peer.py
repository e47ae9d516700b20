"""Presidio as it ships, with a spaCy model for the language, set up to score its best.

Every entity type but UUID is kept, at any score. Leaving out dates, URLs, nationalities or places, or
raising the threshold, buys precision but leaves more readable in every set, and leaks are what is judged.
"""

import importlib.util
import os
import re
from pathlib import Path
from typing import Any

from hibernate.redact.languages.definitions import language

MODEL = "en_core_web_lg"
NAME = f"Presidio/{MODEL}"
MODELS = {"en": MODEL, "de": "de_core_news_lg", "zh": "zh_core_web_md"}
MODELS |= {code: f"{code}_core_news_md" for code in ("es", "fr", "it", "ja", "nl", "pl", "pt")}
MULTILINGUAL = "xx_ent_wiki_sm"

# The Polish model has labels of its own.
_LABELS = {"persName": "PERSON", "placeName": "LOCATION", "geogName": "LOCATION", "date": "DATE_TIME"}

Spans = list[tuple[int, int]]


def find_model(name: str = MODEL) -> str | None:
    if importlib.util.find_spec(name):
        return name
    tools = Path(__file__).parents[2] / ".tools"
    return next(map(str, tools.glob(f"{name}/**/{name}/{name}-*")), None)


class Presidio:
    def __init__(self, model: str, code: str = "en") -> None:
        # Idle BLAS threads spin, which would count against its CPU time. Set before NumPy is imported.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        import tldextract
        from presidio_analyzer import AnalyzerEngine, BatchAnalyzerEngine
        from presidio_analyzer.nlp_engine import NlpEngineProvider

        # The email recogniser would otherwise fetch the public suffix list.
        tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
        provider = NlpEngineProvider()
        provider.nlp_configuration["models"] = [{"lang_code": code, "model_name": model}]
        provider.nlp_configuration["ner_model_configuration"]["model_to_presidio_entity_mapping"] |= _LABELS
        engine = AnalyzerEngine(nlp_engine=provider.create_engine(), supported_languages=[code])
        engine.nlp_engine.get_nlp(code).remove_pipe("parser")  # It is faster without, and finds no less.
        if code != "en":
            _add_local_recognisers(engine, code)
        self._code = code
        self._entities = sorted(set(engine.get_supported_entities()) - {"UUID"})
        self._batches = BatchAnalyzerEngine(engine)

    def detect_all(self, texts: list[str]) -> dict[str, Spans]:
        results = self._batches.analyze_iterator(texts, self._code, batch_size=256, entities=self._entities)
        return {
            text: [(span.start, span.end) for span in spans]
            for text, spans in zip(texts, results, strict=True)
        }


def _add_local_recognisers(engine: Any, code: str) -> None:
    """Turn on cards, the language's phone regions and its country's ids, which are mostly off by default."""
    from presidio_analyzer import predefined_recognizers as known

    regions = language(code).get("numbers.phone_regions").split()
    engine.registry.add_recognizer(known.PhoneRecognizer(supported_language=code, supported_regions=regions))
    engine.registry.add_recognizer(known.CreditCardRecognizer(supported_language=code))
    for name in filter(re.compile(f"{code.title()}[A-Z].*Recognizer").fullmatch, dir(known)):
        engine.registry.add_recognizer(getattr(known, name)(supported_language=code))
