"""A rotation that is cut off at any request, and each race that it can meet."""

import contextlib
import itertools
import json
import os
import secrets
import threading

import boto3
import pytest

import hibernate
from hibernate.keys import keyring as keys_module
from hibernate.keys.generation import STORE_KEY, VAULT_KEY, generate_keys
from hibernate.keys.installation import read_installation
from hibernate.keys.keyring import unlock
from hibernate.keys.user_keys import KEY_FILE, UserKeys
from hibernate.model.head import Tombstone
from hibernate.settings import load_settings
from hibernate.storage.agent_key import create_key, key_object, read_key
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.objects.interface import Stored
from hibernate.store.objects.url import open_store
from support.rotating import (
    KeyChange,
    Meddled,
    every_version,
    once_at,
    opened_by,
    opens,
    rotate,
    the_keys,
    the_store,
)

REF = "a" * 32


class Killed(BaseException):
    pass


@pytest.fixture(params=["folder", "minio", "versioned"])
def any_site(request, monkeypatch):
    site = request.getfixturevalue("site" if request.param == "folder" else "s3_site")
    if request.param == "versioned":
        s3, bucket = boto3.client("s3"), f"versioned-{secrets.token_hex(4)}"
        s3.create_bucket(Bucket=bucket)
        s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
        monkeypatch.setenv("HIBERNATE_STORE_URL", f"s3://{bucket}/main")
    return site


def dying_at(number, when):
    """Once it has died, no thread's request gets through."""
    count, dead = itertools.count(1), threading.Event()

    def live_or_die(*_):
        if next(count) == number:
            dead.set()
        stay_dead()

    def stay_dead(*_):
        if dead.is_set():
            raise Killed

    return Meddled(the_store(), **{"before": stay_dead, when: live_or_die})


def erase(ref):
    agent = StoredAgent(the_store(), the_keys(), ref)
    sealed = agent.seal_head(Tombstone(at_ms=1), None)
    assert agent.write_head(sealed, replacing=agent.read_summary_or_tombstone()[1])
    agent.store.delete(key_object(ref))
    agent.store.delete_history(key_object(ref))


def secret_of(ref):
    return read_key(the_store(), the_keys(), ref).secret


def rings_in_old_installations(versions):
    """What the present keys find in each version that they open."""
    for name, data in versions:
        copy = type("Copy", (), {"get": lambda self, key, data=data: Stored(data, "")})()
        with contextlib.suppress(hibernate.WrongKey):
            if name == "installation":
                yield read_installation(copy, UserKeys(load_settings()))[0].vault.ring


@pytest.mark.parametrize("any_site", ["folder", "versioned"], indirect=True)
def test_cut_off_at_any_request_it_harms_nothing_and_a_rerun_finishes(any_site, monkeypatch):
    ref = any_site.client.start("waiter").ref
    rule = any_site.client.add_nightly("22:00-06:00", tz="UTC")
    secret, subject = secret_of(ref), the_keys().subject("a@example.com")
    for number in itertools.count(1):
        old, backup = the_keys(), [one for one in every_version() if one[0].endswith(("key", "nightly"))]
        change = KeyChange(monkeypatch).give_both()
        with contextlib.suppress(Killed):
            rotate(dying_at(number, "before"))
            break
        assert secret_of(ref) == secret
        if the_keys().installation.rotating:
            change.give_new()  # After the first write, the old keys are not needed even to finish.
        assert not rotate().damaged
        change.give_new()
        new, versions = the_keys(), list(every_version())
        assert not new.installation.rotating and rotate() is None
        assert not opened_by(old.vault.known, versions)
        assert len(opened_by(old.vault.known, backup)) == 2
        assert not any(opened_by(ring, backup) for ring in rings_in_old_installations(versions))
    assert number > 15
    change.give_new()
    assert (secret_of(ref), the_keys().subject("a@example.com")) == (secret, subject)
    with hibernate.Client() as client:
        assert [one.ref for one in client.list()] == [ref] and client.list_nightly() == [rule]


def test_the_embedded_default_is_safe_to_cut_off_at_any_write(site, monkeypatch):
    for name in (STORE_KEY, VAULT_KEY, "HIBERNATE_REDIS_URL"):
        monkeypatch.delenv(name)
    running = unlock(load_settings(), the_store(), read_only=False)
    secret, replace = create_key(the_store(), running, REF).secret, os.replace
    for number in itertools.count(1):
        count, before = itertools.count(1), json.loads(KEY_FILE.read_text())

        def replace_or_die(*args, count=count, number=number, **kwargs):
            if next(count) == number:
                raise Killed
            replace(*args, **kwargs)

        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            patch.setattr(os, "replace", replace_or_die)
            rotate()
            break
        assert secret_of(REF) == read_key(the_store(), running, REF).secret == secret
        rotate()
        after = json.loads(KEY_FILE.read_text())
        assert all(len(after[name]) == 64 and after[name] != before[name] for name in before)
        assert read_key(the_store(), running, REF).secret == secret
    assert number == 10, (
        "the file, the installation, nightly, tokens, the key, the installation twice, two files"
    )


@pytest.mark.parametrize("step", ["installation", "nightly", "key"])
def test_a_second_rotation_may_overtake_the_first(any_site, monkeypatch, step):
    ref, old = any_site.client.start("waiter").ref, the_keys()
    secret, change = secret_of(ref), KeyChange(monkeypatch).give_both()
    overtake = once_at("put", step, rotate)
    assert not rotate(Meddled(the_store(), overtake)).damaged and overtake.happened
    change.give_new()
    assert secret_of(ref) == secret and not opened_by(old.vault.known, every_version())
    assert (len(the_keys().store.known), len(the_keys().vault.known)) == (2, 1)


def test_requests_that_fail_once_are_made_again(site, monkeypatch):
    ref, old = site.client.start("waiter").ref, the_keys()
    secret, failed = secret_of(ref), set()
    KeyChange(monkeypatch).give_both()

    def lose_the_first_reply(method, key):
        if method != "get" and (method, key) not in failed:
            failed.add((method, key))
            raise hibernate.StoreUnavailable("No reply.")

    assert rotate(Meddled(the_store(), after=lose_the_first_reply)).rotated == [STORE_KEY, VAULT_KEY]
    assert secret_of(ref) == secret and not opened_by(old.vault.known, every_version())


def test_a_new_rotation_may_begin_on_an_unfinished_one(site, monkeypatch):
    ref = site.client.start("waiter").ref
    secret = secret_of(ref)
    change = KeyChange(monkeypatch).give_both()
    with pytest.raises(Killed):
        rotate(dying_at(4, "after"))
    change.give_new()
    change = KeyChange(monkeypatch).give_both()
    assert rotate().resumed
    change.give_new()
    assert secret_of(ref) == secret and len(the_keys().vault.known) == 1


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_start_that_a_whole_rotation_overtakes_is_not_stranded(any_site, monkeypatch, when):
    any_site.client.start("waiter")
    change = KeyChange(monkeypatch).give_both()
    starter, old, overtake = the_keys(), the_keys(), once_at("put", "key", rotate)
    key = create_key(Meddled(the_store(), **{when: overtake}), starter, REF)
    change.give_new()
    assert overtake.happened and secret_of(REF) == key.secret
    assert not opened_by(old.vault.known, every_version())


def test_the_key_of_a_start_with_no_head_yet_is_rewrapped_and_kept(site, monkeypatch):
    site.client.start("waiter")
    key, change = create_key(the_store(), the_keys(), REF), KeyChange(monkeypatch).give_both()
    assert (rotate().agents, rotate().damaged) == (1, [])
    change.give_new()
    assert secret_of(REF) == key.secret


def test_a_client_without_the_new_key_is_told_and_its_orphan_is_replaced(site, monkeypatch):
    stale = site.client
    case, change = stale.start("waiter"), KeyChange(monkeypatch).give_both()
    rotate()
    for action in (lambda: stale.start("waiter", id="x"), lambda: stale.get(case.id).signal("go")):
        with pytest.raises(hibernate.WrongKey, match="keys were rotated"):
            action()
    assert the_store().get(key_object(the_keys().ref("x"))) and not rotate().damaged
    change.give_new()
    with hibernate.Client() as client:
        assert client.start("waiter", id="x").status().state == "ready"


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_key_that_is_erased_during_its_rewrap_stays_erased(any_site, monkeypatch, is_killed):
    ref = any_site.client.start("waiter").ref
    KeyChange(monkeypatch).give_both()

    def die():
        if is_killed:
            raise Killed

    erasing = once_at("put", "key", lambda: erase(ref))
    try:
        rotation = rotate(Meddled(the_store(), erasing, once_at("put", "key", die)))
    except Killed:
        rotation = rotate()
    assert erasing.happened and (rotation.resumed, rotation.agents, rotation.damaged) == (is_killed, 0, [])
    assert key_object(ref) not in dict(every_version())


@pytest.mark.parametrize("has_rules", [False, True])
def test_a_nightly_change_that_a_rotation_overtakes_is_not_stranded(any_site, monkeypatch, has_rules):
    assert any_site.client.list_nightly() == []  # Sets the store up under the old keys.
    if has_rules:
        any_site.client.add_nightly("01:00-02:00", tz="UTC")
    change = KeyChange(monkeypatch).give_both()
    with hibernate.Client() as client:
        overtake = once_at("put", "nightly", rotate)
        client._backend.store = Meddled(the_store(), overtake)
        client.add_nightly("22:00-06:00", tz="UTC")
    change.give_new()
    with hibernate.Client() as client:
        assert overtake.happened and len(client.list_nightly()) == 1 + has_rules


def test_a_key_that_is_retired_between_its_read_and_its_opening_is_not_called_damaged(site, monkeypatch):
    ref = site.client.start("waiter").ref
    KeyChange(monkeypatch).give_both()
    reader = the_keys()
    overtake = once_at("get", "key", lambda: (rotate(), reader.refresh()))
    assert read_key(Meddled(the_store(), after=overtake), reader, ref).secret == secret_of(ref)


@pytest.mark.parametrize("damage", ["key", "no key", "nightly"])
def test_damage_is_reported_and_a_backup_from_before_mends_it(site, monkeypatch, damage):
    refs = [site.client.start("waiter").ref for _ in range(3)]
    site.client.add_nightly("22:00-06:00", tz="UTC")
    name, old = "nightly" if damage == "nightly" else key_object(refs[1]), the_keys()
    path = site.folder / "store" / name
    backup = path.read_bytes()
    path.unlink() if damage == "no key" else path.write_bytes(backup[:-1])
    change = KeyChange(monkeypatch).give_both()
    done = site.cli("rotate-keys")
    assert done.returncode == 1 and done.stdout.startswith(f"{name} is missing or damaged.\n")
    assert not opened_by(old.vault.known, every_version())
    change.give_new()
    assert "A rotation has not finished" in site.cli("doctor").stdout
    path.write_bytes(backup)
    assert rotate().agents == 3 and len(the_keys().vault.known) == 1


def test_a_killed_writers_file_does_not_keep_an_old_key(site, monkeypatch):
    ref, old = site.client.start("waiter").ref, the_keys()
    folder = site.folder / "store/agents" / ref
    (folder / ".writing-key.0123").write_bytes((folder / "key").read_bytes())
    KeyChange(monkeypatch).give_both()
    rotate()
    assert not opened_by(old.vault.known, every_version())


def test_sealing_looks_for_new_keys_once_a_minute_and_survives_an_outage(site, monkeypatch):
    site.client.start("waiter")
    KeyChange(monkeypatch, [STORE_KEY]).give_both()
    requests, is_down = [], False

    def count(method, key):
        requests.append(key)
        if is_down:
            raise hibernate.StoreUnavailable("Down.")

    keys = unlock(load_settings(), Meddled(the_store(), count), read_only=False)
    old = keys.store.known
    assert rotate().rotated == [STORE_KEY]
    requests.clear()
    assert opens(old, keys.store.seal(b"", "x"), "x") and not requests
    monkeypatch.setattr(keys_module, "_REREAD_SECONDS", 0)
    is_down = True
    assert opens(old, keys.store.seal(b"", "x"), "x") and requests
    is_down = False
    assert not opens(old, keys.store.seal(b"", "x"), "x")


@pytest.mark.parametrize("part", ["store", "vault", "rotating", "bytes"])
def test_no_part_of_the_installation_can_be_swapped(site, part):
    site.client.start("waiter")
    unlock(load_settings(), open_store("other"), read_only=False)  # Under the same keys.
    path = site.folder / "store/installation"
    other = {**json.loads((site.folder / "other/installation").read_text()), "rotating": True, "bytes": 0}
    path.write_text(json.dumps({**json.loads(path.read_text()), part: other[part]}))
    with pytest.raises(hibernate.CorruptState, match="`installation` object is damaged"):
        the_keys()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("{new},", "64 hexadecimal digits"),
        (",{old}", "64 hexadecimal digits"),
        ("{new};{old}", "64 hexadecimal digits"),
        ("{new},{other},{old}", "64 hexadecimal digits"),
        ("{old},{old}", "same key twice"),
        ("{store},{old}", "must differ"),
        ("{new},{other}", "not this store's key"),
        ("{replaced},{old}", "has had before"),
        ("{replaced}", "keys were rotated"),
        ("", "is not set"),
    ],
)
def test_bad_keys_change_nothing(site, monkeypatch, value, message):
    site.client.start("waiter")
    change = KeyChange(monkeypatch, [VAULT_KEY]).give_both()
    rotate()
    keys = dict(zip(("new", "other"), generate_keys().values(), strict=True))
    keys |= {"old": change.new[VAULT_KEY], "replaced": change.old[VAULT_KEY], "store": os.environ[STORE_KEY]}
    KeyChange(monkeypatch, [STORE_KEY]).give_both()  # Not even the sound half is carried out.
    monkeypatch.setenv(VAULT_KEY, value.format(**keys))
    before = site.stored_bytes()
    with pytest.raises(hibernate.BadSetting, match=message) as raised:
        rotate()
    text = str(raised.value)
    assert VAULT_KEY in text and "\n" not in text and not any(key[:16] in text for key in keys.values())
    assert site.stored_bytes() == before
