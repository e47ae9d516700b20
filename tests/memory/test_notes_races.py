import sys
from asyncio import run
from concurrent.futures import ThreadPoolExecutor

import pytest

from hibernate import Notes, OutcomeUnknown, StoreUnavailable, WrongKey
from hibernate.control.rotate_keys import rotate_keys
from hibernate.memory import note_access
from hibernate.settings import load_settings
from hibernate.storage.notes import pages
from hibernate.storage.notes import transaction as change
from hibernate.store.objects.url import open_store
from support import scanning
from support.noting import book_of, meddle
from support.rotating import KeyChange, once_at

RACER = """
    import sys

    async def race(me):
        notes = hibernate.Notes("team")
        await notes.list()
        log("ready")
        while logged().count("ready") < 4:
            time.sleep(0.001)
        for round in range(5):
            try:
                await notes.put(f"prize {round}", me, if_version=0)
                log(f"{round} {me}")
            except hibernate.Conflict:
                pass
        done = 0
        while done < 10:
            note = await notes.get("count")
            value, version = (note.value, note.version) if note else (0, 0)
            try:
                await notes.put("count", value + 1, if_version=version)
                done += 1
                await notes.put(f"{me} {done}", done)
            except hibernate.Conflict:
                pass

    asyncio.run(race(sys.argv[1]))
"""


def elsewhere(site, *calls):
    lines = ["import asyncio, hibernate", "notes = hibernate.Notes('team')"]
    done = site.python("-c", "\n".join([*lines, *(f"asyncio.run(notes.{call})" for call in calls)]))
    assert done.returncode == 0, done.stderr


def rotate():
    settings = load_settings()
    assert not rotate_keys(settings, open_store(settings.store_url)).damaged


def test_racing_processes_have_one_winner_and_lose_no_write(any_site):
    any_site.write(RACER)
    racers = [any_site.spawn(sys.executable, "app.py", name) for name in "abcd"]
    assert [racer.wait(timeout=120) for racer in racers] == [0] * 4, any_site.output
    found = {note.key: note for note in run(Notes("team").list())}
    winners = sorted(line for line in any_site.ledger if line != "ready")
    assert winners == [f"{round} {found[f'prize {round}'].value}" for round in range(5)]
    assert (found["count"].value, found["count"].version, len(found)) == (40, 40, 46)
    assert sum("/pages/" in name for name in scanning.stored_objects()) == 1


@pytest.mark.parametrize("answer", ["an error", "a refusal"])
def test_a_put_whose_reply_is_lost_is_made_once_though_another_came_after_it(site, monkeypatch, answer):
    run(Notes("team").put("k", "first"))
    store, _ = note_access._open_by_settings()
    put, lost = store.put, []

    def lossy(key, data, *, replacing):
        etag = put(key, data, replacing=replacing)
        if lost or not key.endswith("/head"):
            return etag
        lost.append(elsewhere(site, "put('k', 'theirs', if_version=2)"))
        if answer == "an error":
            raise StoreUnavailable("The reply was lost.")
        return None  # As when boto3 sends it again.

    monkeypatch.setattr(store, "put", lossy)
    mine, latest = run(Notes("team").put("k", "mine", if_version=1)), run(Notes("team").get("k"))
    assert (mine.value, mine.version, latest.value, latest.version) == ("mine", 2, "theirs", 3)


def test_a_put_that_can_no_longer_be_confirmed_says_so(site, monkeypatch):
    run(Notes("team").put("k", "first"))
    monkeypatch.setattr(change, "_MARKS_KEPT", 2)
    others = "import asyncio, hibernate as h\n"
    others += "from hibernate.storage.notes import transaction; transaction._MARKS_KEPT = 2\n"
    others += "for n in range(2): asyncio.run(h.Notes('team').put('other', n))"

    def lose_reply():
        assert site.python("-c", others).returncode == 0
        raise StoreUnavailable("The reply was lost.")

    meddle(monkeypatch, after=once_at("put", "/head", lose_reply))
    with pytest.raises(OutcomeUnknown):
        run(Notes("team").put("k", "mine"))
    assert run(Notes("team").get("k")).version == 2


def test_a_store_that_refuses_the_head_changes_nothing(site, monkeypatch):
    first = run(Notes("team").put("k", "first"))

    def refuse(method, key):
        if (method, key[-4:]) == ("put", "head"):
            raise StoreUnavailable("Access denied.")

    meddle(monkeypatch, before=refuse)
    with pytest.raises(StoreUnavailable):
        run(Notes("team").put("k", "second"))
    assert run(Notes("team").list()) == [first]


def test_a_reader_whose_page_moves_reads_again(site, monkeypatch):
    elsewhere(site, "put('k', 'old')")
    hook = once_at("get", "/head", lambda: elsewhere(site, "put('k', 'new')"))
    meddle(monkeypatch, after=hook)
    assert run(Notes("team").get("k")).value == "new"


def test_threads_share_the_cache_safely(site, monkeypatch):
    monkeypatch.setattr(pages, "_PAGE_BYTES", 1000)

    def write(name):
        for number in range(15):
            run(Notes("team").put(f"{name} {number}", number))
            assert sum(note.key[0] == name for note in run(Notes("team").list())) == number + 1

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, "abcd"))
    book = book_of("team")
    assert list(book.store.children(book.pages_folder)) == sorted(
        page.name for page in book.read_head().head.pages
    )


def test_a_sweep_does_not_take_the_reminder_of_a_put_on_its_way(site, monkeypatch):
    run(Notes("team").put("lasting", 1))
    sweep = "from hibernate.storage.notes.sweep import *; from hibernate.memory import note_access\n"
    sweep += "sweep_all_due(*note_access._open_by_settings(), 2**45, lambda: False)"
    swept = []
    meddle(
        monkeypatch, before=once_at("put", "/head", lambda: swept.append(site.python("-c", sweep).returncode))
    )
    run(Notes("team", expire={"brief": 3600}).put("k", 1, category="brief"))
    book = book_of("team")
    assert (swept, list(book.store.children("notes-due"))) == ([0], [book.read_head().head.reminder])


@pytest.mark.parametrize("is_new", [True, False], ids=["new namespace", "old namespace"])
@pytest.mark.parametrize("at", range(4))
def test_a_rotation_at_any_point_of_a_put_loses_nothing(site, monkeypatch, is_new, at):
    run(Notes("other" if is_new else "team").put("first", 1))
    keys, steps = KeyChange(monkeypatch).give_both(), []

    def rotate_in_turn(method, key):
        if method == "put" or key.endswith("/head"):
            steps.append(key)
            if len(steps) == at + 1:
                rotate()

    with monkeypatch.context() as patch:
        meddle(patch, before=rotate_in_turn)
        run(Notes("team").put("k", "during"))
    if len(steps) <= at:
        rotate()
    keys.give_new()
    assert run(Notes("team").get("k")).value == "during"


@pytest.mark.parametrize("namespace", ["team", "new"])
def test_a_process_that_lacks_the_new_key_writes_nothing_under_the_old(site, monkeypatch, namespace):
    first, open_by_settings = run(Notes("team").put("k", 1)), note_access._open_by_settings
    meddle(monkeypatch)  # It keeps the keys that it has read, as on S3.
    keys = KeyChange(monkeypatch).give_both()
    rotate()
    with pytest.raises(WrongKey):
        run(Notes(namespace).put("k", 2))
    keys.give_new()
    monkeypatch.setattr(note_access, "_open_by_settings", open_by_settings)
    assert (run(Notes("team").list()), run(Notes("new").list())) == ([first], [])
    assert run(Notes("new").put("k", 3)).version == 1
