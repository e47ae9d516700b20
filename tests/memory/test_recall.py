import functools
import importlib.util
import os
import pickle
import re
import shutil
from asyncio import run
from datetime import timedelta
from pathlib import Path

import numpy
import pytest

import hibernate
from hibernate import BadArgument, EmbedderChanged, EmbedderFailed, Notes
from hibernate.memory import LocalEmbedder, recall_model
from hibernate.storage.notes import pages
from support.noting import bag_of_words, meddle

FACTS = {
    "diet": "She is allergic to peanuts and shellfish",
    "travel": "Prefers an aisle seat on long flights",
    "billing": "Invoices should be paid by bank transfer at the end of the quarter",
    "pet": {"animal": "labrador", "called": "Biscuit"},
    "hardware": "Her laptop overheats when the battery is charging",
}
wider = functools.partial(bag_of_words, dimension=96)


def keys(matches):
    return [match.key for match in matches]


def test_a_match_has_provenance_a_score_and_an_age(hibernate_env):
    notes = Notes("team", bag_of_words, expire={"offer": 60})
    note = run(notes.put("pet", "a brown dog", source="call 7", category="home"))
    run(notes.put("offer", "brown dog food", category="offer"))
    hibernate_env.advance(timedelta(days=2))
    run(notes.put("car", "a brown van"))
    best, other = run(notes.search("pet a brown dog"))
    assert vars(best) == {**vars(note), "score": pytest.approx(1)}
    assert (best.age, other.key, other.score) == (timedelta(days=2), "car", pytest.approx(0.5))
    assert keys(run(notes.search("van", 1, category="home"))) == ["pet"]
    assert keys(run(notes.search("dog", 1, max_age=timedelta(days=1)))) == ["car"]
    assert run(notes.search("dog", 0)) == run(Notes("empty", bag_of_words).search("dog")) == []


def test_the_search_is_exact_across_pages(hibernate_env, monkeypatch):
    monkeypatch.setattr(pages, "_PAGE_BYTES", 3000)
    vectors = numpy.random.default_rng(7).normal(size=(130, 16))
    notes = Notes("team", lambda texts: [vectors[int(text.split()[-1])].tolist() for text in texts])
    for number in range(120):
        run(notes.put(f"k{number}", number))
    for query in range(120, 130):
        cosines = vectors[:120] @ vectors[query] / numpy.linalg.norm(vectors[:120], axis=1)
        assert [match.value for match in run(notes.search(str(query), 7))] == list(
            numpy.argsort(-cosines)[:7]
        )


async def async_embedder(texts):
    return bag_of_words(texts).tolist()


@hibernate.tool(effect="read")
def tool_embedder(texts):
    return bag_of_words(texts)


@pytest.mark.parametrize(
    "embedder",
    [
        async_embedder,
        tool_embedder,
        lambda texts: async_embedder(texts),
        lambda texts: iter(bag_of_words(texts)),
    ],
)
def test_any_kind_of_function_embeds(hibernate_env, embedder):
    notes = Notes("team", embedder)
    for key in ("dog", "van", "123"):  # The last has a vector of zeros.
        run(notes.put(key, 1))
    assert {one.key: one.score for one in run(notes.search("van"))} == {"van": 1, "dog": 0, "123": 0}


def test_a_search_sees_another_process_at_once_and_embeds_what_it_did_not(any_site, monkeypatch):
    embedded, requests = [], []
    notes = Notes("team", lambda texts: embedded.extend(texts) or bag_of_words(texts))
    run(notes.put("pet", "a dog"))
    run(notes.put("car", "a van"))
    assert keys(run(notes.search("dog", 1))) == ["pet"]
    calls = "delete('pet')", "put('car', 'a bus')", "put('toy', 'a dog')"
    script = "import asyncio, hibernate as h\n" + "\n".join(
        f"asyncio.run(h.Notes('team').{c})" for c in calls
    )
    assert any_site.python("-c", script).returncode == 0
    assert [(one.value, one.version) for one in run(notes.search("dog"))] == [("a dog", 2), ("a bus", 2)]
    embedded.clear()
    meddle(monkeypatch, before=lambda method, key: requests.append((method, key[-4:])))
    assert keys(run(notes.search("bus", 1))) == ["car"]
    # The notes go with the query, to check the embedder by.
    assert (sorted(embedded), requests) == (["bus", "car: a bus", "toy: a dog"], [("get", "head")])


def test_a_changed_dimension_is_refused_until_the_notes_are_embedded_again(site):
    old, new = Notes("team", bag_of_words), Notes("team", wider)
    made = [run(old.put("car", "a van")), run(old.put("pet", "a dog"))]
    before = site.stored_bytes()
    for call in (new.put("pet", "a cat"), new.search("dog")):
        with pytest.raises(EmbedderChanged, match=r"96 dimensions.* have 64.*reembed\(\)"):
            run(call)
    assert site.stored_bytes() == before
    assert run(new.reembed()) == 2
    assert (keys(run(new.search("dog", 1))), run(new.list())) == (["pet"], made)
    with pytest.raises(EmbedderChanged):
        run(old.search("dog"))
    for note in made:
        run(old.delete(note.key))
    assert run(old.put("pet", "a dog")).value == "a dog"


def shifted(texts):
    return numpy.roll(bag_of_words(texts), 1, axis=1)


def test_another_model_of_the_same_dimension_is_refused_until_the_notes_are_embedded_again(site):
    models = [bag_of_words]
    notes = Notes("team", lambda texts: models[-1](texts))
    run(notes.put("car", "a van")), run(notes.put("pet", "a dog")), run(notes.search("dog"))
    run(Notes("team").put("toy", "a ball"))
    models.append(shifted)
    before = site.stored_bytes()
    for call in (notes.put("pet", "a cat"), notes.search("dog")):
        with pytest.raises(EmbedderChanged, match=r"other vectors.*reembed\(\)"):
            run(call)
    assert site.stored_bytes() == before
    assert (run(notes.reembed()), keys(run(notes.search("dog", 1)))) == (3, ["pet"])
    with pytest.raises(EmbedderChanged):
        run(Notes("team", bag_of_words).search("dog"))


def test_an_embedder_with_a_little_noise_is_not_refused(hibernate_env):
    noise = numpy.random.default_rng(1)
    notes = Notes("team", lambda texts: bag_of_words(texts) + noise.normal(0, 0.02, (len(texts), 64)))
    for key, value in FACTS.items():
        run(notes.put(key, value))
    assert keys(run(notes.search("peanuts", 1))) == ["diet"]


@pytest.mark.parametrize("is_first", [True, False], ids=["first put", "reembed"])
def test_a_put_is_checked_against_vectors_that_arrive_while_it_embeds(site, is_first):
    other = Notes("team", shifted)
    if not is_first:
        run(Notes("team", bag_of_words).put("car", "a van"))
    meanwhile = [other.put("car", "a van") if is_first else other.reembed()]

    async def slow(texts):
        while meanwhile:
            await meanwhile.pop()
        return bag_of_words(texts)

    with pytest.raises(EmbedderChanged):
        run(Notes("team", slow).put("pet", "a dog"))
    assert keys(run(other.search("van"))) == ["car"]


def test_a_note_written_while_the_others_are_embedded_again_is_still_found(site):
    old, writes = Notes("team", bag_of_words), ["a horse"]
    run(old.put("pet", "a dog"))
    run(old.put("car", "a van"))

    async def slow(texts):
        while writes:
            await old.put("pet", writes.pop())
        return wider(texts)

    run(Notes("team", slow).reembed())
    best = run(Notes("team", wider).search("pet a horse"))[0]
    assert (best.value, best.score) == ("a horse", pytest.approx(1))


@pytest.mark.parametrize(
    ("embedder", "words"),
    [
        (lambda texts: 1 / 0, "raised ZeroDivisionError"),
        (lambda texts: None, "gave a NoneType"),
        (lambda texts: [], r"shape \(0,\)"),
        (lambda texts: [0.5] * 64, r"shape \(64,\)"),
        (lambda texts: [[1.0] * 64] * 3, r"shape \(3, 64\)"),
        (lambda texts: [[1, 2], [3]], "other things"),
        (lambda texts: {"data": []}, "gave a dict"),
        (lambda texts: [[float("nan")] * 64 for _ in texts], "NaN"),
        (lambda texts: numpy.ones((len(texts), 20_000)), "limit is 16,384"),
    ],
)
def test_an_embedder_that_fails_changes_nothing(site, embedder, words):
    run(Notes("team", bag_of_words).put("pet", "a dog"))
    notes, before = Notes("team", embedder), site.stored_bytes()
    for call in (notes.put("pet", "a cat"), notes.search("dog"), notes.reembed()):
        with pytest.raises(EmbedderFailed, match=words):
            run(call)
    assert site.stored_bytes() == before


@pytest.mark.parametrize("arguments", [(" ",), (["dog"],), ("dog", -1), ("dog", 2.0)])
def test_a_bad_query_is_refused(arguments):
    with pytest.raises(BadArgument):
        Notes("team", bag_of_words).search(*arguments)


def test_a_missing_extra_names_the_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(EmbedderFailed, match=r'pip install "\.\[recall\]"'):
        LocalEmbedder()


@pytest.fixture
def model():
    try:
        (embedder := LocalEmbedder())(["loads it"])
    except EmbedderFailed as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    return embedder


@hibernate.agent
async def recaller(embedder, questions):
    notes = Notes("cus_42", embedder)
    for key, value in FACTS.items():
        await notes.put(key, value)
    await hibernate.sleep(timedelta(weeks=3))
    return [(await notes.search(question))[0].key for question in questions]


def test_the_local_model_recalls_by_meaning(hibernate_env, model):
    questions = ["what food must we avoid?", "where does she sit on a plane?", "how do they pay their bills?"]
    questions += ["what is the name of her dog?", "computer trouble"]
    assert hibernate_env.client.start(recaller, model, questions).result() == list(FACTS)
    assert len(pickle.dumps(model)) < 200
    assert os.environ["ORT_DISABLE_TELEMETRY"] == os.environ["HF_HUB_DISABLE_TELEMETRY"] == "1"


def test_a_vector_does_not_depend_on_its_batch(model):
    texts = ["word " * 2000, "", *(f"short text {'x ' * number}" for number in range(20, 0, -1))]
    together = model(texts)
    assert together.shape == (22, 384)
    assert numpy.allclose(together, [model([text])[0] for text in texts], atol=1e-4)


def test_the_model_loads_from_a_folder(model, tmp_path):
    with pytest.raises(EmbedderFailed, match=r"no onnx/model\.onnx in"):
        LocalEmbedder(tmp_path)(["a dog"])
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx/model.onnx").symlink_to(Path(recall_model._download("onnx/model.onnx")))
    shutil.copy(recall_model._download("tokenizer.json"), tmp_path)
    assert numpy.allclose(LocalEmbedder(tmp_path)(["a dog"]), model(["a dog"]))


def test_the_examples_in_the_docs_run(site, model):
    folder = Path(__file__).parents[2] / "docs/how-to"
    page = (folder / "keep-notes.md").read_text() + (folder / "search-notes.md").read_text()
    ending = "print(hibernate.run(support, 'cus_42'))"
    (site.folder / "app.py").write_text(
        "\n".join([*re.findall(r"```python\n(.*?)```", page, re.DOTALL), ending])
    )
    done = site.python("app.py")
    assert done.returncode == 0, done.stderr
    first, *_, last = done.stdout.splitlines()
    assert ("allergic" in first, last) == (True, "fr")
