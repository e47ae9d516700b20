"""Hosts, other sites' forms, headers, and outages."""

import pytest

from hibernate.console.addresses import Address
from hibernate.errors import BadArgument
from hibernate.testing.harness.polling import eventually
from support.console import CUSTOMER, call_of


@pytest.mark.parametrize(
    ("host", "is_ours"),
    [
        *((host, True) for host in ("localhost:8321", "127.0.0.1", "[::1]:9", "Agents.Example.com")),
        *((host, False) for host in ("", "evil.test", "agents.example.com.evil.test", "0.0.0.0:8321", "[")),
        *((host, False) for host in ("evil.test@localhost", "localhost/x", "localhost:port")),
    ],
)
def test_which_hosts_are_ours(host, is_ours):
    assert Address("0.0.0.0", 8321, "https://agents.example.com/").has_host(host) is is_ours


@pytest.mark.parametrize(
    "url", ["agents.example.com", "https://example.com/console", "ftp://example.com", ""]
)
def test_a_public_url_has_a_scheme_and_no_path(url):
    with pytest.raises(BadArgument, match="--public-url"):
        Address(public_url=url)


def test_no_other_site_can_send_a_form_or_use_the_cookie(console):
    case, token = console.start("dispute", CUSTOMER, 500), console.token("approve")
    (pages, csrf), (_, anothers) = console.logged_in(token), console.logged_in(token)
    path, approval = f"/agents/{case.ref}/calls/{call_of(case)}/decide", {"answer": "approve"}
    for fields, headers in (
        ({}, {}),
        ({"csrf": anothers}, {}),
        ({"csrf": csrf}, {"Origin": "http://evil.test"}),
        ({"csrf": csrf}, {"Origin": "http://127.0.0.1:1"}),
        ({"csrf": csrf}, {"Origin": "null"}),
        ({"csrf": csrf}, {"Sec-Fetch-Site": "same-site"}),
    ):
        assert pages.post(path, data=approval | fields, headers=headers).status_code == 403, headers
    assert pages.post(f"/api/v1/agents/{case.ref}/calls/{call_of(case)}/approve").status_code == 401
    assert (
        pages.post("/login", data={"token": token}, headers={"Origin": "http://evil.test"}).status_code == 403
    )
    assert pages.get("/", headers={"Host": "evil.test"}).status_code == 400
    assert case.status().pending_calls[0].needs_approval
    for back, to in {"//evil.test": "/inbox", "/\\evil.test": "/inbox", "/agents?a=b": "/agents?a=b"}.items():
        assert console.http().post("/login", data={"token": token, "back": back}).headers["location"] == to
    assert (
        pages.post(path, data=approval | {"csrf": csrf}, headers={"Origin": console.url}).status_code == 303
    )
    eventually(lambda: console.site.ledger == ["refund 500"])


def test_behind_tls_cookies_are_secure_and_every_answer_has_the_policy(start_console):
    console = start_console("--public-url", "https://agents.example.com")
    proxied = {"Host": "agents.example.com", "Origin": "https://agents.example.com"}
    login = console.http().post("/login", data={"token": console.token("view")}, headers=proxied)
    cookie = login.headers["set-cookie"]
    assert cookie.startswith("__Host-") and {"HttpOnly", "Secure", "SameSite=lax"} <= set(cookie.split("; "))
    for response in (
        login,
        *map(console.http().get, ("/", "/nothing", "/api/v1/agents", "/static/console.js")),
    ):
        policy = response.headers["content-security-policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
        assert response.headers["x-content-type-options"] == "nosniff"


def test_an_outage_of_redis_is_named_and_reading_one_agent_and_revoking_still_work(
    site, own_redis, start_console
):
    worker, console = site.worker(), start_console()
    case, token = console.start("echo"), console.token("operate", name="omar")
    (pages, _), api = console.logged_in(token), console.http(token, "/api/v1")
    worker.kill()
    own_redis.kill()
    for path, status in {"/": 503, "/agents": 503, "/inbox": 503, f"/agents/{case.ref}": 200}.items():
        response = pages.get(path)
        assert response.status_code == status and "Redis is down." in response.text, path
    response = api.post(f"/agents/{case.ref}/signals/go")
    assert (response.status_code, response.json()["error"]) == (503, "RedisUnavailable")
    console.revoke("omar")
    assert pages.get(f"/agents/{case.ref}").status_code == 401


def test_an_outage_of_the_store_is_named(site, start_console):
    console, store = start_console(), site.folder / "store"
    pages, _ = console.logged_in(console.token("view"))
    store.rename(site.folder / "away")
    response = pages.get("/")
    assert response.status_code == 503 and "The store is down." in response.text
    (site.folder / "away").rename(store)
    assert pages.get("/").status_code == 200
