"""`doctor` finds each permission whose lack would show only later."""

import contextlib
import json
import os
import re
import sys
from importlib.resources import files

import boto3
import pytest
import rq
from rq.serializers import JSONSerializer

from hibernate.control.preflight import check_redis_permissions
from hibernate.store.redis import lua
from hibernate.store.redis.connection import connect
from hibernate.store.redis.permissions import OUR_COMMANDS, RQ_COMMANDS
from hibernate.store.redis.scripts import Scripts
from hibernate.testing.harness.polling import eventually
from support.payroll import APP, Payroll
from support.proxies import S3Proxy

EVERYTHING = "~* &* +@all"
OURS = [*OUR_COMMANDS, "TIME", "SCRIPT", "EVALSHA", "PUBLISH", "SUBSCRIBE", "MULTI", "EXEC"]
RQS = [*RQ_COMMANDS, "EVAL"]


def allow(server, rules):
    """Give the user `app` these rules and no others, and return its URL."""
    server.client.execute_command(
        "ACL", "SETUSER", "app", "reset", "resetchannels", "on", ">x", *rules.split()
    )
    return f"redis://app:x@127.0.0.1:{server.port}"


def check(url):
    with connect(url) as client:
        return check_redis_permissions(Scripts(client, "ns"), "hibernate")


def doctor(site):
    checks = json.loads(site.cli("doctor", "--json").stdout)["checks"]
    return {one["name"]: (one["status"], one["detail"]) for one in checks if one["status"] != "ok"}


def test_every_command_of_the_scripts_is_tried():
    source = "".join(path.read_text() for path in files(lua).iterdir() if path.name.endswith(".lua"))
    used = set(re.findall(r"redis\.p?call\('(\w+)'", source)) - {"INFO"}  # The scripts can do without it.
    assert used and used - set(OURS) == set(), "Add these to OUR_COMMANDS in store/redis/permissions.py."


def test_each_forbidden_command_is_named(own_redis):
    for names, status in ((OURS, "failed"), (RQS, "warning")):
        for name in names:
            found = check(allow(own_redis, f"{EVERYTHING} -{name}"))
            assert found.status == status and found.detail.startswith(f"Redis refuses {name}.")
    assert own_redis.client.keys() == []


def test_a_renamed_command_is_named(start_redis):
    assert "refuses TIME." in check(start_redis("--rename-command", "TIME", "").url).detail


@pytest.mark.parametrize(
    ("rules", "status", "named"),
    [
        ("~* +@all", "failed", "the channel hibernate:ns:nudges:"),
        ("~* &hibernate:* +@all", "warning", "the channel rq:pubsub:"),
        ("~rq:* &* +@all", "failed", "the key hibernate:ns:"),
        ("~hibernate:* &* +@all", "failed", "the key rq:queue:hibernate"),
        ("~hibernate:ns:* ~rq:* &* +@all", "failed", "the key hibernate:all:stores"),
    ],
)
def test_a_forbidden_key_or_channel_is_named(own_redis, rules, status, named):
    found = check(allow(own_redis, rules))
    assert found.status == status and named in found.detail


def test_a_full_redis_lacks_no_permission(own_redis):
    own_redis.client.config_set("maxmemory", 1)
    assert check(own_redis.url).status == "ok"


def test_doctor_reports_it_and_a_worker_refuses_to_start(site, own_redis, monkeypatch):
    monkeypatch.setenv("HIBERNATE_REDIS_URL", allow(own_redis, f"{EVERYTHING} -@scripting"))
    ((status, detail),) = doctor(site).values()
    assert status == "failed" and "EVALSHA" in detail
    site.write(APP)
    assert site.worker().wait(timeout=60) == 1 and detail in site.output


@pytest.mark.parametrize("runner", ["hibernate worker", "rq worker"])
def test_what_doctor_tries_is_enough(site, own_redis, monkeypatch, runner):
    site.write(APP)
    namespace = site.client._backend.cache.scripts.prefix
    keys = f"~{namespace}* ~hibernate:all:* ~hibernate:rq:* ~rq:* &{namespace}* &rq:*"
    commands = " ".join(f"+{name}" for name in [*OURS, *RQS, "INFO", "PING", "CLIENT"])
    monkeypatch.setenv("HIBERNATE_REDIS_URL", allow(own_redis, f"{keys} {commands}"))
    assert doctor(site) == {}
    if runner == "hibernate worker":
        site.worker()
    else:
        site.spawn(sys.executable, "-m", "hibernate", "scheduler")
        (site.folder / "settings.py").write_text("import app\nfrom hibernate.store.rq_config import *")
        options = ["-c", "settings", "-S", "rq.serializers.JSONSerializer", "hibernate"]
        site.spawn(sys.executable, "-m", "rq.cli", "worker", *options)
    payroll = Payroll(site, 2)
    payroll.waits()
    queue = rq.Queue("hibernate", connection=own_redis.client, serializer=JSONSerializer)
    job = queue.enqueue("hibernate.workers.wake", payroll.handle.ref)
    eventually(lambda: job.is_finished or own_redis.client.acl_log())
    assert own_redis.client.acl_log() == []
    payroll.finishes()
    for command in (["ls"], ["stats"], ["inspect", "a"], ["erase", "a", "--yes"]):
        assert site.cli(*command).returncode == 0
    assert own_redis.client.acl_log() == []


@pytest.mark.parametrize(
    ("bucket", "method", "query", "name", "status"),
    [
        ("s3_site", "GET", "list-type", "Store", "failed"),
        ("s3_site", "GET", "versions", "Store permissions", "warning"),
        ("versioned_site", "GET", "versions", "Store permissions", "warning"),
        ("versioned_site", "DELETE", "versionId", "Store permissions", "warning"),
        ("s3_site", "DELETE", "versionId", None, None),  # It has no versions to delete.
    ],
)
def test_a_forbidden_request_to_the_store_is_found(
    site, request, monkeypatch, bucket, method, query, name, status
):
    request.getfixturevalue(bucket)
    with contextlib.closing(S3Proxy(os.environ["AWS_ENDPOINT_URL"])) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        proxy.fault = lambda verb, path: verb == method and query in path.partition("?")[2] and "403"
        found = doctor(site)
    assert found[name][0] == status if name else found == {}


def test_doctor_leaves_no_version_behind(versioned_site):
    assert doctor(versioned_site) == {}
    bucket = os.environ["HIBERNATE_STORE_URL"].split("/")[2]
    listed = boto3.Session().client("s3").list_object_versions(Bucket=bucket)
    assert not {"Versions", "DeleteMarkers"} & listed.keys()
