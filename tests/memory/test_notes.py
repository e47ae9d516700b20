import dataclasses
import datetime
import shutil
import sys
import threading
import time
from asyncio import run
from collections import Counter
from datetime import timedelta

import numpy
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hibernate
from hibernate import BadArgument, Conflict, CorruptState, Notes, UnsaveableState
from hibernate.storage.notes import pages
from hibernate.storage.notes import transaction as change
from hibernate.testing import Environment
from hibernate.testing.harness.polling import eventually
from support import scanning
from support.noting import bag_of_words, book_of, meddle

pytestmark = pytest.mark.quick


@dataclasses.dataclass
class Order:
    number: int
    items: set


def stored_pages():
    return [name for name in scanning.stored_objects() if "/pages/" in name]


def test_put_get_list_and_delete(any_site):
    notes, before = Notes("team"), hibernate.now() - timedelta(milliseconds=1)
    first = run(notes.put("tone", "formal", source="crm", category="style"))
    assert (first.namespace, first.key, first.value) == ("team", "tone", "formal")
    assert (first.source, first.category, first.version, first.expires_at) == ("crm", "style", 1, None)
    assert first.saved_at.utcoffset() == timedelta() and before <= first.saved_at <= hibernate.now()
    assert timedelta() <= first.age < timedelta(seconds=30)
    assert run(Notes("team").get("tone")) == first
    second, other = run(notes.put("tone", "warm")), run(notes.put("hours", [9, 17], category="rota"))
    assert (second.version, second.source, second.category, other.version) == (2, None, None, 1)
    assert run(notes.list()) == [other, second]
    assert run(notes.list(category="rota")) == [other]
    assert run(Notes("Team").list()) == []
    assert [run(notes.delete("tone")), run(notes.delete("tone"))] == [True, False]
    assert run(notes.get("tone")) is None
    assert len(stored_pages()) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.value = "changed"


@pytest.mark.parametrize(
    "value",
    ["", None, 0, b"\0\xff", "lone \ud800", {"a": (1, 2.5)}, Order(7, {"x"}), datetime.date(2030, 1, 2)],
)
def test_values_come_back_exactly(site, value):
    run(Notes("n\ud800/..").put("../k\n\ud800", value))
    found = run(Notes("n\ud800/..").get("../k\n\ud800")).value
    assert (found, type(found)) == (value, type(value))


def test_a_note_whose_class_is_gone_is_named_and_can_be_deleted(site, monkeypatch):
    notes = Notes("team", bag_of_words)
    kept = run(notes.put("tone", "formal"))
    run(notes.put("last order", Order(1, set())))
    monkeypatch.delattr(sys.modules[__name__], "Order")
    for attempt in (lambda: notes.get("last order"), notes.list, lambda: notes.search("order")):
        with pytest.raises(hibernate.CodeChanged, match=r"The note 'last order'.*Order.*delete"):
            run(attempt())
    assert (run(notes.delete("last order")), run(notes.list())) == (True, [kept])


def test_values_are_copied_in_and_out(site):
    notes, value = Notes("team"), {"array": numpy.arange(3), "items": [1]}
    putting = notes.put("k", value)
    value["items"].append(2)
    run(putting).value["items"].append(3)
    run(notes.get("k")).value["array"][0] = 9
    found = run(notes.get("k")).value
    assert (found["items"], found["array"].tolist()) == ([1], [0, 1, 2])


def test_plain_code_needs_no_redis_and_no_settings(bare_site, no_redis_on_path, caplog):
    run(Notes("team").put("k", "v"))
    done = bare_site.python(
        "-c", "import asyncio, hibernate as h; print(asyncio.run(h.Notes('team').get('k')).value)"
    )
    assert (done.stdout, done.stderr, caplog.text) == ("v\n", "", "")


def test_a_deleted_folder_begins_afresh_under_a_running_process(bare_site):
    run(Notes("team").put("k", "old"))
    shutil.rmtree(".hibernate")
    assert run(Notes("team").put("k", "new")).version == 1
    assert '"new"' in bare_site.cli("notes", "team").stdout


def test_if_version(site):
    notes = Notes("team")
    with pytest.raises(Conflict, match="does not exist"):
        run(notes.put("k", "a", if_version=1))
    run(notes.put("k", "a", if_version=0))
    for call in (
        notes.put("k", "b", if_version=0),
        notes.put("k", "b", if_version=2),
        notes.delete("k", if_version=2),
    ):
        with pytest.raises(Conflict, match="at version 1"):
            run(call)
    assert run(notes.put("k", "b", if_version=1)).version == 2
    assert run(notes.delete("k", if_version=2))
    assert run(notes.put("k", "c", if_version=0)).version == 3


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["put", "put", "brief", "delete", "wait"]),
            st.integers(0, 11),
            st.integers(0, 600),
        ),
        min_size=10,
        max_size=60,
    )
)
def test_notes_agree_with_a_dict_and_no_version_repeats(monkeypatch, steps):
    monkeypatch.setattr(pages, "_PAGE_BYTES", 1000)
    notes, model, highest = Notes("team", expire={"brief": 100}), {}, Counter()
    with Environment() as env:
        for action, number, size in steps:
            key = f"k{number}"
            if action == "wait":
                env.advance(size / 4)
                model = {
                    k: note for k, note in model.items() if not note.expires_at or note.expires_at > env.now
                }
            elif action == "delete":
                assert run(notes.delete(key)) == bool(model.pop(key, None))
            else:
                version = model[key].version if key in model else 0
                note = model[key] = run(notes.put(key, "x" * size, category=action, if_version=version))
                assert note.version > highest[key]
                highest[key] = note.version
            assert run(notes.get(key)) == model.get(key)
        assert run(notes.list()) == [model[key] for key in sorted(model)]


def test_max_age_and_expiry_go_by_the_clock(hibernate_env):
    notes = Notes("team", expire={"offer": timedelta(days=2)})
    offer = run(notes.put("offer", "10%", category="offer"))
    assert offer.expires_at == hibernate_env.now + timedelta(days=2)
    hibernate_env.advance(timedelta(days=1))
    lasting = run(notes.put("tone", "formal"))
    assert offer.age == timedelta(days=1)
    assert run(notes.get("offer", max_age=timedelta(days=1))) == offer
    assert run(notes.get("offer", max_age=86399)) is None
    assert run(notes.list(max_age=60)) == [lasting]
    hibernate_env.advance(timedelta(days=1))
    assert run(Notes("team").list()) == [lasting]
    assert run(notes.put("offer", "5%", if_version=0)).version == 2


def test_a_scheduler_takes_expired_notes_out_of_the_store(any_site):
    notes = Notes("team", expire={"brief": 1, "long": 3600})
    run(Notes("other", expire={"long": 3600}).put("k", "stays", category="long"))
    kept = stored_pages()
    run(notes.put("k", "goes", category="brief"))
    any_site.spawn(sys.executable, "-m", "hibernate", "scheduler")
    store = book_of("team").store
    eventually(lambda: len(list(store.children("notes-due"))) == 1)
    assert stored_pages() == kept
    assert run(notes.put("k", "again")).version == 2


def test_with_no_scheduler_the_next_call_takes_them_out(site):
    notes = Notes("team", expire={"brief": 0.05})
    run(notes.put("k", "goes", category="brief"))
    time.sleep(0.06)
    assert run(notes.get("another")) is None
    assert [name for name in scanning.stored_objects() if name.startswith("notes")] == [
        book_of("team").head_object
    ]


def test_a_put_makes_the_same_requests_however_many_notes_there_are(site, monkeypatch):
    monkeypatch.setattr(pages, "_PAGE_BYTES", 4000)
    requests, notes = [], Notes("team")
    meddle(monkeypatch, before=lambda method, key: requests.append(method))

    def cost(count):
        for number in range(count):
            run(notes.put(f"k{number}", "x" * 100))
        requests.clear()
        run(notes.put("k0", "y" * 100))
        return list(requests)

    assert cost(5) == cost(200) == ["get", "put", "put", "delete"]
    assert len(stored_pages()) > 15


def test_pages_that_killed_writers_left_are_deleted(site, monkeypatch):
    monkeypatch.setattr(change, "_ORPHANS_EVERY", 3)
    notes, book = Notes("team"), book_of("team")
    run(notes.put("k", 1))
    for name in ("000000000002-dead", "000000000004-on-its-way"):
        book.store.put(f"{book.pages_folder}/{name}", b"x", replacing=None)
    run(notes.put("k", 2))
    run(notes.put("k", 3))
    assert [name[:12] for name in book.store.children(book.pages_folder)] == ["000000000003", "000000000004"]


@pytest.mark.parametrize(
    ("attempt", "error", "words"),
    [
        (lambda notes: notes.put("k", threading.Lock()), UnsaveableState, "note's value .*lock"),
        (lambda notes: notes.put("k", "x" * 3_000_000), UnsaveableState, "limit is 1 MiB"),
        (lambda notes: notes.put("", 1), BadArgument, "key"),
        (lambda notes: notes.put(7, 1), BadArgument, "key"),
        (lambda notes: notes.put("k", 1, if_version="1"), BadArgument, "if_version"),
        (lambda notes: notes.put("k", 1, if_version=True), BadArgument, "if_version"),
        (lambda notes: notes.put("k", 1, source=notes), BadArgument, "source"),
        (lambda notes: notes.delete("k", if_version=-1), BadArgument, "if_version"),
        (lambda notes: notes.get("k", max_age="1d"), BadArgument, "max_age"),
        (lambda notes: notes.search("what"), BadArgument, "needs an embedder"),
        (lambda notes: Notes(""), BadArgument, "namespace"),
        (lambda notes: Notes("n", embedder="all-MiniLM-L6-v2"), BadArgument, "embedder="),
        (lambda notes: Notes("n", embedder=hibernate.memory.LocalEmbedder), BadArgument, "embedder="),
        (lambda notes: Notes("n", expire=60), BadArgument, "expire="),
        (lambda notes: Notes("n", expire={"a": -1}), BadArgument, "more than 0"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(site, attempt, error, words):
    run(Notes("team").put("k", "kept"))
    before = site.stored_bytes()
    with pytest.raises(error, match=words):
        run(attempt(Notes("team")))
    assert site.stored_bytes() == before


@pytest.mark.parametrize("part", ["head", "pages"])
@pytest.mark.parametrize("damage", ["flipped", "missing", "another's"])
def test_damage_is_an_error_and_never_an_empty_namespace(site, part, damage):
    script = "import asyncio, hibernate as h; asyncio.run(h.Notes({!r}).put('k', {{'a': 1}}))"
    for namespace in ("team", "other"):
        assert site.python("-c", script.format(namespace)).returncode == 0

    def path_of(namespace):
        path = site.folder / "store" / book_of(namespace).folder / part
        return path if part == "head" else next(path.iterdir())

    path, data = path_of("team"), path_of("team").read_bytes()
    path.unlink()
    if damage != "missing":
        path.write_bytes(
            data[:-1] + bytes([data[-1] ^ 1]) if damage == "flipped" else path_of("other").read_bytes()
        )
    before = site.stored_bytes()
    for call in (Notes("team").get("k"), Notes("team").put("k", 2), Notes("team").list()):
        with pytest.raises(CorruptState, match="backup"):
            run(call)
    assert site.stored_bytes() == before
    verified = site.cli("verify")
    assert (verified.returncode, book_of("team").ref in verified.stdout) == (1, True)
