"""Real Presidio, over a spaCy pipeline that knows a few names by rule and so needs no download."""

import logging
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hibernate.redact.presidio import IGNORED, PresidioDetector

ENTITIES = {"Jürgen Weiß": "PER", "Lindenstraße 12": "LOC", "Siemens": "ORG", "Bundesliga": "MISC"}
MISTAKES = {"order_id": "LOC"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    pytest.importorskip("presidio_analyzer", reason="the `presidio` extra is not installed")
    import spacy

    pipeline, folder = spacy.blank("de"), tmp_path_factory.mktemp("model")
    patterns = [{"label": label, "pattern": text} for text, label in (ENTITIES | MISTAKES).items()]
    pipeline.add_pipe("entity_ruler").add_patterns(patterns)
    pipeline.to_disk(folder)
    return folder


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*arguments, **options):
        pytest.fail("The detector tried to use the network.")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


@pytest.fixture(scope="module")
def detector(model):
    return PresidioDetector(language="de", model=model)


@pytest.fixture
def engine(model):
    from presidio_analyzer import AnalyzerEngine
    from presidio_analyzer.nlp_engine import SpacyNlpEngine

    nlp_engine = SpacyNlpEngine([{"lang_code": "de", "model_name": str(model)}])
    return AnalyzerEngine(nlp_engine=nlp_engine, supported_languages=["de"])


def found(detector, text):
    return [(text[start:end], kind) for start, end, kind in detector(text)]


def test_entities_get_our_kinds(detector):
    text = "Jürgen Weiß, Lindenstraße 12, jw@example.de, +49 30 901820, DE89370400440532013000, 192.0.2.7"
    assert found(detector, text) == [
        ("Jürgen Weiß", "NAME"),
        ("Lindenstraße 12", "ADDRESS"),
        ("jw@example.de", "EMAIL"),
        ("+49 30 901820", "PHONE"),
        ("DE89370400440532013000", "IBAN"),
        ("192.0.2.7", "IP"),
    ]


def test_dates_links_firms_and_uuids_stay_readable_without_warnings(detector, caplog):
    text = "Siemens, Bundesliga, 2024-05-17, https://example.de/hilfe, 7f37df86-071e-4a0b-9f8c-2e82c2f8da57"
    assert found(detector, text) == []
    assert not caplog.records


def test_a_field_name_is_not_a_place(detector):
    assert found(detector, "Die order_id von Jürgen Weiß") == [("Jürgen Weiß", "NAME")]


def test_what_is_ignored_can_be_changed(model):
    detector = PresidioDetector(language="de", model=model, ignore=IGNORED - {"ORGANIZATION"} | {"LOCATION"})
    assert found(detector, "Siemens in der Lindenstraße 12") == [("Siemens", "ORGANIZATION")]


def test_a_ready_engine_brings_its_own_recognisers(engine):
    from presidio_analyzer import Pattern, PatternRecognizer

    for entity, regex, score in [("DE_TAX_ID", r"T\d+", 1), ("Club card", r"K\d+", 1), ("WEAK", "und", 0.1)]:
        patterns = [Pattern(entity, regex, score)]
        engine.registry.add_recognizer(PatternRecognizer(entity, supported_language="de", patterns=patterns))
    detector = PresidioDetector(language="de", engine=engine)
    assert found(detector, "T12 und K34, jw@example.de") == [
        ("T12", "GOV_ID"),
        ("K34", "CLUB_CARD"),
        ("jw@example.de", "EMAIL"),
    ]


def test_text_beyond_the_limit_of_spacy_is_read_to_the_end(engine):
    engine.nlp_engine.get_nlp("de").max_length = 20_000  # A million characters would only take longer.
    text = "Das sagte Jürgen Weiß. " * 2000
    spans = found(PresidioDetector(language="de", engine=engine), text)
    assert spans == [("Jürgen Weiß", "NAME")] * 2000


@pytest.mark.parametrize("start", [9_495, 9_985, 9_990, 9_995, 10_000])
def test_a_value_across_the_edge_of_a_piece_is_found_whole(detector, start):
    text = ("ja " * 4000)[: start - 1] + " weiss@example.com"
    assert found(detector, text) == [("weiss@example.com", "EMAIL")]


def test_offsets_count_characters_after_emoji_and_lone_surrogates(detector):
    assert found(detector, "😀 \ud83d Jürgen Weiß") == [("Jürgen Weiß", "NAME")]


def test_trivial_strings_never_reach_presidio(engine, monkeypatch):
    detector = PresidioDetector(language="de", engine=engine)
    monkeypatch.setattr(engine, "analyze", lambda text, *_, **__: pytest.fail(f"{text!r} was analysed"))
    assert not any(detector(text) for text in ("", "x", " \n ", "{}", "404", "1.5", "-" * 100_000))


def test_threads_can_share_a_detector(model):
    detector = PresidioDetector(language="de", model=model)
    texts = [f"{'ja ' * number}Jürgen Weiß, kunde{number}@example.de" for number in range(64)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda text: found(detector, text), texts))
    assert results == [[("Jürgen Weiß", "NAME"), (text.split()[-1], "EMAIL")] for text in texts]


def test_the_words_around_a_match_are_not_logged(engine, caplog):
    lemmas = engine.nlp_engine.get_nlp("de").add_pipe("attribute_ruler")
    lemmas.add([[{"ORTH": "Weiß"}]], {"LEMMA": "weiß"})
    text = "Weiß +49 30 901820"
    caplog.set_level(logging.DEBUG, "presidio-analyzer")
    assert PresidioDetector(language="de", engine=engine)(text)
    assert "weiß" not in caplog.text
    engine.analyze(text, "de", entities=["PHONE_NUMBER"])
    assert "weiß" in caplog.text


def test_a_missing_model_is_not_downloaded(model):
    with pytest.raises(ImportError, match="python -m spacy download de_core_news_absent"):
        PresidioDetector(language="de", model="de_core_news_absent")


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[presidio\]'"):
        PresidioDetector(language="de", model="de_core_news_md")


def test_bad_options_are_refused_at_construction(model, engine):
    for message, options in [
        ("either `model` or `engine`", {}),
        ("either `model` or `engine`", {"model": model, "engine": engine}),
        ("is for 'de', not 'fr'", {"model": model, "language": "fr"}),
        ("supports .*, not 'fr'", {"engine": engine, "language": "fr"}),
        ("from 0 to 1", {"engine": engine, "threshold": 40}),
        ("takes a list", {"engine": engine, "ignore": "URL"}),
        ("no entity type", {"engine": engine, "ignore": engine.get_supported_entities("de")}),
    ]:
        with pytest.raises(ValueError, match=message):
            PresidioDetector(**{"language": "de", **options})


def test_importing_hibernate_does_not_import_presidio():
    code = "import sys, hibernate.redact; print([m for m in sys.modules if 'presidio' in m or 'spacy' in m])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
