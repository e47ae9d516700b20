"""Tokens and logins: how they are kept, and that they end when they should."""

import json
import os
import pty
import re
import subprocess
import sys
import time

import pytest

from hibernate.control.tokens import read_tokens
from hibernate.keys.generation import generate_keys
from hibernate.testing.harness.polling import eventually
from hibernate.testing.harness.servers import free_port
from support.console import messages_in


def test_the_commands_create_list_and_revoke(site, start_console):
    created = site.cli("token", "create", "web", "--role", "send", "--agent", "echo", "--expires", "30d")
    token = created.stdout.removesuffix("\n")
    assert re.fullmatch(r"hib_[\w-]{43}", token) and token not in created.stderr
    assert not any(token.encode() in data or b"echo" in data for data in site.stored_bytes().values())
    (row,) = json.loads(site.cli("token", "ls", "--json").stdout)
    assert (row["name"], row["role"], row["agents"], row["expired"]) == ("web", "send", ["echo"], False)
    for line, cause in {
        "create web --role view": "already",
        "create other --role send": "--agent",
        "create other --role view --expires soon": "A duration",
        "revoke other": "No token",
    }.items():
        done = site.cli("token", *line.split())
        assert (done.returncode, done.stdout) == (1, "") and cause in done.stderr
    api = start_console().http(token, "/api/v1")
    assert api.post("/agents", json={"agent": "echo"}).status_code == 201
    assert site.cli("token", "revoke", "web").returncode == 0
    assert site.cli("token", "create", "web", "--role", "admin").returncode == 0
    assert api.post("/agents", json={"agent": "echo"}).status_code == 401


@pytest.mark.quick
def test_a_revocation_ends_logins_and_streams(console):
    case, token = console.start("echo"), console.token("view", name="ada")
    (pages, _), api = console.logged_in(token), console.http(token, "/api/v1")
    with api.stream("GET", f"/agents/{case.ref}/events") as response:
        console.revoke("ada")
        (last,) = messages_in(response.iter_lines())
    assert (last["event"], last["data"]["status"]) == ("problem", 401)
    assert pages.get("/").status_code == api.get("/agents").status_code == 401


def test_a_revocation_survives_the_loss_or_an_old_copy_of_either_server(site, start_console, redis_server):
    console, stored = start_console(), site.folder / "store/tokens"
    revoked, kept = (console.http(console.token("view", name=name), "/api/v1") for name in ("ada", "bob"))
    old = stored.read_bytes()
    console.revoke("ada")
    for fault in (redis_server.client.flushall, lambda: stored.write_bytes(old)) * 2:
        fault()
        assert (revoked.get("/nightly").status_code, kept.get("/nightly").status_code) == (401, 200)

    # With no console to mend it, a worker's rebuild gives Redis the revocations.
    console.process.kill()
    redis_server.client.flushall()
    site.worker()
    eventually(console.backend.cache.revocations.tokens)
    stored.write_bytes(old)
    assert [one.name for one in read_tokens(console.backend).values()] == ["bob"]


def test_changed_bytes_admit_no_one(site, start_console):
    api, stored = start_console().api("admin"), site.folder / "store/tokens"
    data = stored.read_bytes()
    stored.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    response = api.get("/agents")
    assert response.status_code == 503 and "fail authentication" in response.json()["detail"]


def test_tokens_outlive_a_rotation_of_the_keys(site, start_console, monkeypatch):
    console = start_console()
    kept, revoked = console.token("view"), console.token("view", name="ada")
    console.revoke("ada")
    console.process.kill()
    for name, key in (new := generate_keys()).items():
        monkeypatch.setenv(name, f"{key},{os.environ[name]}")
    assert site.cli("rotate-keys").returncode == 0
    for name, key in new.items():
        monkeypatch.setenv(name, key)
    console = start_console()
    assert [console.http(one).get("/api/v1/nightly").status_code for one in (kept, revoked)] == [200, 401]


def test_tokens_and_logins_expire_and_a_logout_is_final(start_console):
    brief, other = start_console("--login-expires", "2s"), start_console()
    token = brief.token("view")
    expiring = brief.http(brief.token("view", seconds=2), "/api/v1")
    assert expiring.get("/nightly").status_code == 200
    cookie = brief.http().post("/login", data={"token": token}).headers["set-cookie"].partition(";")[0]
    assert brief.http().get("/schedules", headers={"Cookie": cookie}).status_code == 200
    eventually(lambda: expiring.get("/nightly").status_code == 401)
    eventually(lambda: brief.http().get("/schedules", headers={"Cookie": cookie}).status_code == 401)

    pages, csrf = other.logged_in(token)
    (value,) = pages.cookies.values()
    copied = {"Cookie": f"hibernate-{brief.port}={value}; hibernate-{other.port}={value}"}
    assert brief.http().get("/schedules", headers=copied).status_code == 200
    pages.post("/logout", data={"csrf": csrf})
    assert [one.http().get("/schedules", headers=copied).status_code for one in (brief, other)] == [401, 401]


def test_bad_tokens_are_slowed_and_good_ones_still_work(start_console):
    console = start_console()
    bad, began = console.http("hib_guess"), time.monotonic()
    statuses = [bad.get("/api/v1/agents").status_code for _ in range(3)]
    statuses += [console.http().post("/login", data={"token": "guess"}).status_code for _ in range(3)]
    assert statuses == [401] * 6 and time.monotonic() - began >= 0.2 + 0.4 + 0.8
    assert console.api("view").get("/nightly").status_code == 200
    assert console.http().post("/login", data={"token": console.token("send")}).status_code == 403


def test_only_a_terminal_gets_the_link_and_it_works_once(site, start_console):
    elsewhere, (ours, theirs) = start_console(), pty.openpty()
    assert "/login/once" not in site.output
    command = [sys.executable, "-m", "hibernate", "console", "--port", str(port := free_port())]
    with subprocess.Popen(command, stdout=theirs, stderr=subprocess.PIPE) as process, open(ours) as terminal:
        try:
            os.close(theirs)
            link, browser = terminal.readline().split()[-1], elsewhere.http()
            assert browser.get(link + "x").status_code == 401
            assert browser.get(link).status_code == 303
            assert browser.get(f"http://127.0.0.1:{port}/erasure").status_code == 200
            assert elsewhere.http().get(link).status_code == 401
            cookie = {"Cookie": f"hibernate-{elsewhere.port}={browser.cookies[f'hibernate-{port}']}"}
            assert elsewhere.http().get("/", headers=cookie).status_code == 401
        finally:
            process.terminate()
        assert link.partition("=")[2].encode() not in process.stderr.read()
    assert process.returncode == 0
