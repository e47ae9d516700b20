"""Microsoft Presidio as a plug-in detector, for other languages. It needs the `presidio` extra."""

import logging
import os
import re
import threading
from collections.abc import Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING

from hibernate.redact.spans import Span, merge

if TYPE_CHECKING:
    from presidio_analyzer import AnalyzerEngine

__all__ = ["PresidioDetector"]

# Hiding these entity types would leave a record of little use.
IGNORED = frozenset(("AGE", "DATE_TIME", "NRP", "ORGANIZATION", "URL", "UUID"))

_KINDS = {
    "PERSON": "NAME",
    "LOCATION": "ADDRESS",
    "EMAIL_ADDRESS": "EMAIL",
    "PHONE_NUMBER": "PHONE",
    "CREDIT_CARD": "CARD",
    "IBAN_CODE": "IBAN",
    "IP_ADDRESS": "IP",
    "US_SSN": "SSN",
    **dict.fromkeys(("CRYPTO", "US_BANK_NUMBER"), "ACCOUNT"),
    **dict.fromkeys(("CA_POSTAL_CODE", "DE_PLZ", "UK_POSTCODE"), "POSTCODE"),
    **dict.fromkeys(("ZA_MOBILE_NUMBER", "ZA_TELEPHONE_NUMBER"), "PHONE"),
}
_ISSUED_BY_A_COUNTRY = re.compile(r"(AU|CA|DE|ES|FI|IN|IT|KR|NG|PH|PL|SE|SG|TH|TR|UK|US|ZA)_")

# spaCy's models do not agree on labels, and Presidio's own table misses the Korean, Polish and Swedish ones.
_ENTITIES_BY_LABEL = {
    **dict.fromkeys(("PER", "PERSON", "PRS", "PS", "persName"), "PERSON"),
    **dict.fromkeys(("FAC", "GPE", "GPE_LOC", "LC", "LOC", "geogName", "placeName"), "LOCATION"),
    **dict.fromkeys(("OG", "ORG", "orgName"), "ORGANIZATION"),
    **dict.fromkeys(("DATE", "DT", "TIME", "TME", "date"), "DATE_TIME"),
    "NORP": "NRP",
}

# spaCy refuses a million characters, and Presidio's time grows with the square of the length long before.
_PIECE_CHARACTERS = 10_000
_OVERLAP_CHARACTERS = 500
_LETTER_OR_FOUR_DIGITS = re.compile(r"[^\W\d_]|\d(?:\D*+\d){3}")
_SNAKE_CASE = re.compile(r"[a-z]+(?:_[a-z]+)+")

_analysing = ContextVar("analysing", default=False)


class PresidioDetector:
    """A detector that finds spans with Presidio. Threads may share one, and take turns.

    Give `model`, the name or folder of an installed spaCy pipeline, or a ready `engine` that supports
    `language`. Nothing is downloaded: the engine's email recogniser is switched to the list of domain
    suffixes that ships with it. Results that score below `threshold` are dropped, and Presidio's entity types
    in `ignore` are not looked for.
    """

    def __init__(
        self,
        *,
        language: str,
        model: str | os.PathLike[str] | None = None,
        engine: "AnalyzerEngine | None" = None,
        threshold: float = 0.4,
        ignore: Iterable[str] = IGNORED,
    ) -> None:
        if not 0 <= threshold <= 1:
            raise ValueError(f"`threshold` is a score from 0 to 1, not {threshold!r}.")
        if isinstance(ignore, str):
            raise ValueError(f"`ignore` takes a list of entity types: write [{ignore!r}].")
        if model is not None and engine is None:
            engine = _load_engine(language, model)
        elif model is not None or engine is None:
            raise ValueError("Give PresidioDetector either `model` or `engine`.")
        if language not in engine.supported_languages:
            raise ValueError(f"The engine supports {engine.supported_languages}, not {language!r}.")
        self._entities = sorted(set(engine.get_supported_entities(language)).difference(ignore))
        if not self._entities:  # Presidio would take an empty list to mean all of them.
            raise ValueError("`ignore` leaves no entity type to look for.")
        self._engine, self._language, self._threshold = engine, language, threshold
        self._lock = threading.Lock()  # spaCy's vocabulary and Presidio's lazy loading are not thread-safe.
        _keep_offline(engine)
        logging.getLogger("presidio-analyzer").addFilter(_is_safe_to_log)

    def __call__(self, text: str) -> list[Span]:
        if len(text) < 2 or not _LETTER_OR_FOUR_DIGITS.search(text):
            return []
        text = text.encode(errors="replace").decode()  # spaCy raises on a lone surrogate.
        starts = range(0, max(1, len(text) - _OVERLAP_CHARACTERS), _PIECE_CHARACTERS - _OVERLAP_CHARACTERS)
        spans = (span for start in starts for span in self._analyse_piece(text, start))
        return merge(span for span in spans if not _is_field_name(text, span))

    def _analyse_piece(self, text: str, start: int) -> list[Span]:
        piece = text[start : start + _PIECE_CHARACTERS]
        with self._lock:
            token = _analysing.set(True)
            try:
                results = self._engine.analyze(
                    piece, self._language, entities=self._entities, score_threshold=self._threshold
                )
            finally:
                _analysing.reset(token)
        # Of two results in one place, the first decides the kind.
        results = sorted(results, key=lambda result: (-result.score, result.entity_type))
        return [Span(start + found.start, start + found.end, _kind(found.entity_type)) for found in results]


def _is_field_name(text: str, span: Span) -> bool:
    """Tell whether a span is a name such as `order_id`, which models take for a person or a place."""
    return span.kind in ("NAME", "ADDRESS") and bool(_SNAKE_CASE.fullmatch(text, span.start, span.end))


def _kind(entity_type: str) -> str:
    name = re.sub(r"[^A-Z0-9]+", "_", entity_type.upper())
    return _KINDS.get(name) or ("GOV_ID" if _ISSUED_BY_A_COUNTRY.match(name) else name)


def _load_engine(language: str, model: str | os.PathLike[str]) -> "AnalyzerEngine":
    try:
        import spacy
        from presidio_analyzer import AnalyzerEngine
        from presidio_analyzer.nlp_engine import NerModelConfiguration, SpacyNlpEngine
    except ImportError as error:
        raise ImportError(
            "PresidioDetector needs the `presidio` extra. In hibernate's folder: pip install '.[presidio]'"
        ) from error
    name = os.fspath(model)
    try:
        pipeline = spacy.load(name, exclude=["parser"])  # Presidio never reads the parse.
    except OSError as error:
        raise ImportError(
            f"The spaCy model {name!r} is neither installed nor a model's folder. "
            f"To install it: python -m spacy download {name}"
        ) from error
    if pipeline.lang not in (language, "xx"):  # "xx" is spaCy's code for a multilingual model.
        raise ValueError(f"The spaCy model {name!r} is for {pipeline.lang!r}, not {language!r}.")
    labels = {label for labels in pipeline.pipe_labels.values() for label in labels}
    configuration = NerModelConfiguration(
        model_to_presidio_entity_mapping=_ENTITIES_BY_LABEL,
        labels_to_ignore=labels.difference(_ENTITIES_BY_LABEL, _ENTITIES_BY_LABEL.values()),
    )
    nlp_engine = SpacyNlpEngine([{"lang_code": language, "model_name": name}], configuration)
    nlp_engine.nlp = {language: pipeline}  # Its own load() downloads what it cannot find.
    return AnalyzerEngine(nlp_engine=nlp_engine, supported_languages=[language])


def _keep_offline(engine: "AnalyzerEngine") -> None:
    """Stop the email recogniser from fetching the public suffix list when it sees its first address."""
    from presidio_analyzer.predefined_recognizers import EmailRecognizer
    from tldextract import TLDExtract

    extract = TLDExtract(suffix_list_urls=(), cache_dir=None)
    for recogniser in engine.registry.recognizers:
        if getattr(type(recogniser), "validate_result", None) is EmailRecognizer.validate_result:
            recogniser.validate_result = lambda address: extract(address).fqdn != ""


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    """Filter out Presidio's debug logs, which quote the often personal words around each match."""
    return record.levelno > logging.DEBUG or not _analysing.get()
