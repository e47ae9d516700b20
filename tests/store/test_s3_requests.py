"""GETs and PUTs go round boto3's pipeline, and still do all that boto3 would."""

import contextlib
import multiprocessing
import os
import secrets
import ssl
import time

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from hibernate import StoreUnavailable
from hibernate.store.objects import s3, s3_direct
from hibernate.store.objects.url import open_store
from support.proxies import S3Proxy
from support.servers import Certificates


@pytest.fixture
def url(minio_environment, monkeypatch):
    for name, value in minio_environment.items():
        monkeypatch.setenv(name, value)
    return f"s3://tests/{secrets.token_hex(4)}"


@pytest.fixture
def proxy(url, monkeypatch):
    with contextlib.closing(S3Proxy(os.environ["AWS_ENDPOINT_URL"])) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


def calls_of_boto3(store):
    calls = []
    store._s3.meta.events.register("before-call.s3", lambda model, **_: calls.append(model.name))
    return calls


def use(store):
    etag = store.put("a/head", b"one", replacing=None)
    assert store.get("a/head") == (b"one", etag) and store.get("absent") is None
    assert store.put("a/head", b"two", replacing=None) is None
    assert store.put("a/head", b"three", replacing=etag) and store.get_range("a/head", 1, 3) == b"hre"


@pytest.mark.parametrize("prefix", ["plain", "two words/+é=%41~(x)"])
def test_only_the_first_request_goes_through_boto3(url, prefix):
    store = open_store(f"{url}/{prefix}")
    calls = calls_of_boto3(store)
    use(store)
    assert calls == ["PutObject"]
    assert list(store.children("a")) == ["head"]


def test_a_session_token_is_signed_as_botocore_signs_it(monkeypatch):
    credentials, host = Credentials("id", "secret", "token/+="), "bucket.s3.eu-west-1.example"
    request = AWSRequest("PUT", f"https://{host}/a%20b", {"if-match": '"tag"'}, b"body")
    S3SigV4Auth(credentials, "s3", "eu-west-1").add_auth(request)
    then = time.strptime(request.headers["X-Amz-Date"], "%Y%m%dT%H%M%SZ")
    monkeypatch.setattr(time, "gmtime", lambda *_: then)
    route = s3_direct._Route(f"https://{host}", host, "/", "eu-west-1")
    ours = s3_direct._signed("PUT", "/a%20b", route, {"if-match": '"tag"'}, b"body", credentials)
    assert ours["Authorization"] == request.headers["Authorization"]


def test_requests_go_through_the_environments_proxy(url, monkeypatch):
    with contextlib.closing(S3Proxy(os.environ["AWS_ENDPOINT_URL"])) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        store = open_store(url)
        calls = calls_of_boto3(store)
        use(store)
        assert len(calls) == 1 and len(proxy.requests) == 7


@pytest.mark.parametrize("fault", ["409", "503", "down", "lost reply"])
def test_a_write_is_tried_again(url, proxy, fault):
    store, faults = open_store(url), [fault] * (4 if fault == "409" else 2)
    assert store.get("key") is None
    proxy.fault = lambda method, path: (method == "PUT" and faults and faults.pop()) or None
    assert store.put("key", b"one", replacing=None) == store.get("key").etag and not faults


def test_a_conflict_that_never_ends_is_not_taken_for_a_lost_race(url, proxy, monkeypatch):
    monkeypatch.setattr(s3, "_CONFLICT_PAUSES", (0, 0))
    proxy.fault = lambda method, path: "409" if method == "PUT" else None
    with pytest.raises(StoreUnavailable, match="keeps conflicting"):
        open_store(url).put("key", b"one", replacing=None)


def test_half_a_reply_is_never_returned(url, proxy):
    store, faults = open_store(url), ["cut"]
    store.put("key", b"0123456789", replacing=None)
    proxy.fault = lambda method, path: faults.pop() if faults else None
    assert store.get("key").data == b"0123456789" and not faults
    proxy.fault = lambda method, path: "cut"
    with pytest.raises(StoreUnavailable):
        store.get("key")


@pytest.mark.parametrize("cause", ["server", "refresh"])
def test_expired_credentials_are_an_outage(url, proxy, monkeypatch, cause):
    def refresh(self):
        raise RuntimeError("Credentials were refreshed, but the refreshed credentials are still expired.")

    store = open_store(url)
    use(store)
    if cause == "server":
        proxy.fault = lambda method, path: "400"
    else:
        monkeypatch.setattr(Credentials, "get_frozen_credentials", refresh)
    for request in (
        lambda: store.get("key"),
        lambda: store.put("key", b"", replacing=None),
        lambda: store.delete("key"),
        lambda: store.delete_history("key"),
        lambda: list(store.children("a")),
    ):
        with pytest.raises(StoreUnavailable, match=r"ExpiredToken|still expired"):
            request()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_children_and_their_parent_each_get_their_own_replies(url):
    store = open_store(url)
    for name in "abc":
        store.put(name, name.encode() * 100, replacing=None)
    parents = store._s3

    def read(name, is_child=True):
        assert (store._s3 is not parents) == is_child
        assert {store.get(name).data for _ in range(100)} == {name.encode() * 100}

    children = [multiprocessing.get_context("fork").Process(target=read, args=[name]) for name in "ab"]
    for child in children:
        child.start()
    read("c", is_child=False)
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0]


def test_the_servers_certificate_is_checked_against_the_bundle_that_boto3_has(
    url, proxy, monkeypatch, tmp_path
):
    def serve_as(certificates):
        context.load_cert_chain(certificates.server, certificates.server_key)

    (tmp_path / "other").mkdir()
    ours, context = Certificates(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serve_as(ours)
    accept = proxy.get_request
    proxy.get_request = lambda: (context.wrap_socket((pair := accept())[0], server_side=True), pair[1])
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url.replace("http", "https"))
    monkeypatch.setenv("AWS_CA_BUNDLE", ours.ca)
    store = open_store(url)
    calls = calls_of_boto3(store)
    use(store)
    assert len(calls) == 1
    serve_as(Certificates(tmp_path / "other"))
    store._s3.close()
    with pytest.raises(StoreUnavailable, match="CERTIFICATE_VERIFY_FAILED"):
        store.get("a/head")
