import dataclasses
import json
from asyncio import run

import numpy
import pytest

import hibernate
from hibernate import BadArgument, CorruptState, Notes
from hibernate.keys.keyring import open_with_any
from hibernate.storage.notes.pages import open_page, split
from support import scanning
from support.noting import bag_of_words, book_of
from support.rotating import KeyChange

EMAIL, CARD, CVV = "ines.okafor@example.com", "4111 1111 1111 1111", 7391


def cli(site, *arguments):
    done = site.cli(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def all_that_the_keys_open(namespace, copies):
    """Through any version of the head that the store has, in its pages or in `copies` of them."""
    book, objects, found = book_of(namespace), scanning.stored_objects(), []
    for name, data in objects.items():
        if name.startswith(book.head_object) and data != b"unwritten":
            opened = book.keys.vault.open(split(data)[1], book.head_object)
            found.append(opened)
            for page in type(book.read_head().head).from_bytes(opened).pages:
                for other, sealed in (copies | objects).items():
                    if page.name in other:
                        found.append(repr(open_page(page, sealed, book.pages_folder).entries).encode())
    return b"\n".join(found)


@hibernate.agent
async def writer():
    notes = Notes("plumtree", bag_of_words)
    await notes.put("quince", {"contact": EMAIL, "likes": "marmalade"}, category="rhubarb")
    return len(await notes.search("marmalade"))


def test_nothing_is_in_the_clear(any_site, redis_server):
    assert hibernate.run(writer, id="gooseberry") == 1
    (vector,) = (entry.vector for entry in book_of("plumtree").reading(entries_of("plumtree")))
    everything = scanning.in_store() + scanning.in_redis(redis_server)
    assert not scanning.matches(
        [EMAIL, "plumtree", "quince", "marmalade", "rhubarb", "gooseberry"], everything
    )
    assert numpy.frombuffer(vector, "<f4").any() and vector not in everything
    assert EMAIL.encode() not in scanning.under_store_key(any_site)


def entries_of(namespace):
    return lambda current: book_of(namespace).contents(current, current.head.pages)[0].entries


def test_an_operator_sees_notes_redacted_with_the_store_key_alone(site, monkeypatch):
    notes = Notes(EMAIL, expire={"offer": 3600, "gone": 0.001})
    run(notes.put("date_of_birth", "1984-03-07", source=f"crm:{EMAIL}"))
    run(notes.put("offer\x1b[2J", {"text": f"Mail {EMAIL}\nsoon", "percent": 10}, category="offer"))
    run(notes.put("expired", 1, category="gone"))
    monkeypatch.delenv("HIBERNATE_VAULT_KEY")
    monkeypatch.delenv("HIBERNATE_REDIS_URL")
    shown = cli(site, "notes", EMAIL)
    assert [(one["value"], one["source"], bool(one["expires_at"])) for one in shown["notes"]] == [
        ({"text": "Mail <EMAIL_1>\nsoon", "percent": 10}, None, True),
        ("<DOB_1>", "crm:<EMAIL_1>", False),
    ]
    assert cli(site, "notes", shown["ref"], "--category", "offer")["notes"] == shown["notes"][:1]
    text = site.cli("notes", EMAIL).stdout
    assert text.startswith("2 notes") and "\x1b" not in text and len(text.splitlines()) == 5
    assert cli(site, "notes", "nobody")["notes"] == []


@hibernate.agent
async def reader():
    first = (await Notes("team").get("date_of_birth")).value
    second = (await Notes("team").get("customer_id")).value
    await Notes("team").put("passport_number", "X4417209")
    return first, second


def test_what_a_key_shows_to_be_personal_stays_hidden_in_the_agent_that_reads_it(site):
    run(Notes("team").put("date_of_birth", "1984-03-07"))
    run(Notes("team").put("customer_id", "zq-771"))
    assert hibernate.run(reader) == ("1984-03-07", "zq-771")
    assert not scanning.matches(["1984-03-07", "zq-771", "X4417209"], scanning.under_store_key(site))
    assert len(cli(site, "erase", "--subject", "zq-771", "--dry-run")["agents"]) == 1


seen_by_embedder = []


def watching(texts):
    seen_by_embedder.extend(texts)
    return bag_of_words(texts)


@hibernate.agent
async def payer():
    notes = Notes("team", watching)
    await notes.put("cvv", str(CVV))
    await notes.put("payment", {"said": f"My card is {CARD}", "cvv": CVV}, source=f"card {CARD}")


def test_dropped_kinds_reach_neither_the_store_nor_the_embedder(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_REDACT_DROP", "CARD,CVV")
    hibernate.run(payer)
    run(Notes("team", watching).put("outside", f"Use {CARD}"))
    assert [str(note.value)[:5] for note in run(Notes("team").list())] == ["<CVV_", "Use <", "{'sai"]
    kept = (
        all_that_the_keys_open("team", {})
        + scanning.under_agents_keys(site)
        + repr(seen_by_embedder).encode()
    )
    assert not scanning.matches([CARD, "'7391'", "cvv: 7391"], kept)
    for attempt in (lambda: Notes(CARD).list(), lambda: Notes("team").put(CARD, 1)):
        with pytest.raises(BadArgument, match="HIBERNATE_REDACT_DROP"):
            attempt()


def test_erasing_a_subject_reaches_their_namespace_and_notes_that_mention_them(either_site):
    site, theirs, team = either_site, Notes(f"customer:{EMAIL}", bag_of_words), Notes("team", bag_of_words)
    run(theirs.put("diet", "vegan"))
    run(team.put("complaint", {"from": EMAIL.upper(), "about": "a late parcel"}))
    run(Notes("replaced").put("owner", EMAIL))
    run(Notes("replaced").put("owner", "nobody"))
    kept = run(team.put("rota", f"Ask mia.{EMAIL} on Mondays"))
    hibernate.Client().close()  # The first use of Redis writes the claim.
    copies = scanning.stored_objects()
    assert b"vegan" in all_that_the_keys_open(theirs.namespace, copies)

    listed = cli(site, "erase", "--subject", EMAIL, "--dry-run")["notes"]
    assert sorted((one["namespace"], one["whole"], one["keys"]) for one in listed) == [
        ("customer:<EMAIL_1>", True, ["diet"]),
        ("team", False, ["complaint"]),
    ]
    assert "1 note: complaint" in site.cli("erase", "--subject", EMAIL, "--dry-run").stdout
    assert scanning.stored_objects() == copies

    assert cli(site, "erase", "--subject", EMAIL, "--yes")["notes"] == listed
    assert (run(theirs.list()), [match.key for match in run(team.search("late parcel"))]) == ([], ["rota"])
    assert run(team.list()) == [kept]
    left = b"".join(all_that_the_keys_open(name, copies) for name in (theirs.namespace, "team", "replaced"))
    assert b"Mondays" in left
    assert not scanning.matches([EMAIL, "vegan", "parcel"], left.replace(f"mia.{EMAIL}".encode(), b""))
    assert cli(site, "erase", "--subject", EMAIL, "--yes")["notes"] == []
    assert run(theirs.put("diet", "anything", if_version=0)).version == 2


def test_a_deleted_note_leaves_no_version_that_opens(either_site):
    run(Notes("team").put("secret", "marmalade"))
    run(Notes("team").put("other", "rhubarb"))
    copies = scanning.stored_objects()
    run(Notes("team").delete("secret"))
    assert scanning.matches(["marmalade", "rhubarb"], all_that_the_keys_open("team", copies)) == ["rhubarb"]


def test_erasing_notes_asks_first(site):
    note = run(Notes("cus_42").put("diet", "vegan"))
    done = site.cli("erase", "--subject", "cus_42", input="n\n")
    assert (done.returncode, "Erase 1 note?" in done.stderr, run(Notes("cus_42").list())) == (1, True, [note])


def test_a_domain_does_not_own_the_namespaces_of_those_who_have_mail_there(site):
    run(Notes("acme.com").put("plan", "gold"))
    kept = run(Notes("bob@acme.com").put("diet", "vegan"))
    assert [one["keys"] for one in cli(site, "erase", "--subject", "acme.com", "--yes")["notes"]] == [
        ["plan"]
    ]
    assert run(Notes("bob@acme.com").list()) == [kept]


def test_a_phone_is_found_whatever_its_punctuation_and_a_short_id_by_its_field(site):
    run(Notes("team").put("call", "Her phone is +1 (415) 555-0134"))
    run(Notes("team").put("case", {"customer_id": 42}))
    run(Notes("team").put("refund", {"dollars": 42}))
    for subject, key in (("+14155550134", "call"), ("42", "case")):
        assert [one["keys"] for one in cli(site, "erase", "--subject", subject, "--dry-run")["notes"]] == [
            [key]
        ]


@pytest.mark.parametrize("part", ["head", "pages/*"])
def test_damage_does_not_keep_a_persons_namespace_and_is_reported_in_others(site, part):
    for namespace in ("cus_42", "team"):
        run(Notes(namespace).put("k", "about cus_42"))
        next((site.folder / "store" / book_of(namespace).folder).glob(part)).write_bytes(b"junk")
    done = site.cli("erase", "--subject", "cus_42", "--yes")
    assert (done.returncode, book_of("team").folder in done.stderr) == (1, True)
    book = book_of("cus_42")
    assert (run(Notes("cus_42").list()), list(book.store.children(book.pages_folder))) == ([], [])
    assert run(Notes("cus_42").put("k", "new")).version > 1


def test_after_a_rotation_the_old_keys_open_no_head(either_site, monkeypatch):
    note = run(Notes("team").put("k", EMAIL))
    book = book_of("team")
    old_ring, keys = book.keys.vault.known, KeyChange(monkeypatch).give_both()
    assert cli(either_site, "rotate-keys")["namespaces"] == 1
    keys.give_new()
    assert run(Notes("team").list()) == [note]
    assert cli(either_site, "notes", "team")["notes"][0]["value"] == "<EMAIL_1>"
    (head,) = (data for name, data in scanning.stored_objects().items() if name.startswith(book.head_object))
    with pytest.raises(CorruptState):
        open_with_any(old_ring, split(head)[1], book.head_object)


def test_a_damaged_head_keeps_a_rotation_unfinished_until_it_is_restored(site, monkeypatch):
    note = run(Notes("team").put("k", 1))
    name = book_of("team").head_object
    sound, keys = (site.folder / "store" / name).read_bytes(), KeyChange(monkeypatch).give_both()
    (site.folder / "store" / name).write_bytes(b"junk")
    assert json.loads(site.cli("rotate-keys", "--json").stdout)["damaged"] == [name]
    (site.folder / "store" / name).write_bytes(sound)
    assert cli(site, "rotate-keys")["ok"]
    keys.give_new()
    assert run(Notes("team").list()) == [note]


def test_an_erasure_that_was_cut_off_is_finished_by_the_next(either_site):
    run(Notes("team").put("complaint", f"{EMAIL} wants marmalade"))
    copies = scanning.stored_objects()
    script = "import os, sys, hibernate.cli, hibernate.storage.notes.transaction as change\n"
    script += "change._delete_unlisted = lambda book, head, names: names and os._exit(9)\n"
    script += f"sys.argv[1:] = ['erase', '--subject', '{EMAIL}', '--yes']; hibernate.cli.main()"
    assert either_site.python("-c", script).returncode == 9
    assert any("/pages/" in name for name in scanning.stored_objects())
    cli(either_site, "erase", "--subject", EMAIL, "--yes")
    assert not any("/pages/" in name for name in scanning.stored_objects())
    assert b"marmalade" not in all_that_the_keys_open("team", copies)


@hibernate.agent
async def policy_writer():
    await Notes("team").put("returns", "30 days")
    await Notes("team").put("complaint", f"{EMAIL} is unhappy")


def test_a_note_that_their_agent_wrote_last_loses_only_its_source(site):
    hibernate.run(policy_writer, id=f"ticket:{EMAIL}")
    run(Notes("team").put("born", "1984", source=f"crm:{EMAIL}"))
    before = run(Notes("team").get("returns"))
    (held,) = cli(site, "erase", "--subject", EMAIL, "--yes")["notes"]
    assert (held["keys"], held["sources"]) == (["born", "complaint"], ["returns"])
    assert run(Notes("team").list()) == [dataclasses.replace(before, source=None)]
    assert not scanning.matches([EMAIL], all_that_the_keys_open("team", {}))


@pytest.mark.parametrize(
    ("subject", "namespace", "value", "listed", "option"),
    [
        (EMAIL, "team", [EMAIL, "bob@example.com"], "shared", "--shared"),
        ("Ada Lovelace", "team", "Ask Ada Lovelace", "possible", "--confirm"),
        ("771204", "order:771204", "late", "possible", "--confirm"),
    ],
)
def test_a_note_that_may_be_anothers_waits_for_the_operator(site, subject, namespace, value, listed, option):
    note = run(Notes(namespace).put("k", value))
    done = site.cli("erase", "--subject", subject, "--yes", "--json")
    (row,) = json.loads(done.stdout)[listed]
    assert (done.returncode, row["ref"], run(Notes(namespace).list())) == (1, book_of(namespace).ref, [note])
    assert cli(site, "erase", "--subject", subject, "--yes", option, row["ref"])["complete"]
    assert run(Notes(namespace).list()) == []
