"""Every route, with no token and with every role."""

import re

import pytest

from hibernate.console.app import create_app
from support.console import CUSTOMER, ROLES, call_of

ADMIN = {"admin"}
OPERATE = {"operate", *ADMIN}
APPROVE = {"approve", *OPERATE}
VIEW = {"view", *APPROVE}
SEND, EVERYONE, NO_TOKEN = {"send", *OPERATE}, set(ROLES), {None, *ROLES}

AGENT, PAGE = "/api/v1/agents/{id}", "/agents/{ref}"
TABLE = {
    "GET /api/v1/openapi.json": NO_TOKEN,
    "POST /api/v1/agents": SEND,
    f"POST {AGENT}/signals/{{name}}": SEND,
    f"POST {AGENT}/requests/{{name}}": SEND,
    **{f"GET {AGENT}{part}": EVERYONE for part in ("", "/result", "/published", "/events")},
    **{f"GET {AGENT}/{part}": VIEW for part in ("record", "log", "signals", "children")},
    **{f"GET {AGENT}/{part}": VIEW for part in ("checkpoints", "diff", "effects")},
    **{f"POST {AGENT}/calls/{{call}}/{answer}": APPROVE for answer in ("approve", "deny", "resolve")},
    **{f"POST {AGENT}/{action}": OPERATE for action in ("wake", "pause", "resume", "cancel", "retry")},
    **{f"POST {AGENT}/{action}": OPERATE for action in ("drop-signals", "rollback", "fork")},
    **{f"GET /api/v1/{part}": VIEW for part in ("agents", "stats", "inbox", "schedules", "nightly")},
    **{
        f"POST /api/v1/{part}": OPERATE
        for part in ("bulk", "schedules", "schedules/{id}/{action}", "nightly")
    },
    "DELETE /api/v1/nightly/{id}": OPERATE,
    "POST /api/v1/erasures": ADMIN,
    **dict.fromkeys(("GET /static/{name}", "GET /login", "POST /login", "GET /login/once"), NO_TOKEN),
    **{f"GET {path}": VIEW for path in ("/", "/inbox", "/agents", "/schedules", PAGE)},
    **{
        f"GET {PAGE}/{tab}": VIEW for tab in ("conversation", "timeline", "events", "children", "checkpoints")
    },
    **{f"POST {path}": VIEW for path in ("/filter", "/find", "/logout")},
    **{f"POST {PAGE}/calls/{{call}}/{answer}": APPROVE for answer in ("decide", "resolve")},
    **{f"GET {path}": OPERATE for path in ("/start", f"{PAGE}/actions", f"{PAGE}/from/{{action}}")},
    **{
        f"POST {PAGE}/{part}": OPERATE
        for part in ("orders/{action}", "ask", "drop-signals", "rollback", "fork")
    },
    **{f"POST {path}": OPERATE for path in ("/start", "/bulk", "/bulk/preview", "/schedules", "/nightly")},
    **dict.fromkeys(("POST /schedules/{ref}/{action}", "POST /nightly/{id}/remove"), OPERATE),
    **{f"POST {path}": ADMIN for path in ("/reveal", f"{PAGE}/reveal", "/nightly/reveal", "/erasure")},
    "GET /erasure": ADMIN,
}


def routes_of(router):
    """Yield every route that the application serves, however it was added."""
    for route in router.routes:
        if inner := getattr(route, "original_router", None):
            yield from routes_of(inner)
        else:
            yield from (f"{method} {route.path}" for method in route.methods)


def send(client, route, case):
    method, path = route.split()
    names = {"id": case.ref, "ref": case.ref, "name": "console.css", "call": "none", "action": "wake"}
    path = re.sub(r"{(\w+)}", lambda found: names[found[1]], path)
    return client.request(method, path, params={"follow": False, "timeout": 0})


def test_the_table_has_every_route():
    assert sorted(routes_of(create_app(None))) == sorted(TABLE)


@pytest.mark.quick
def test_each_route_takes_its_roles_and_no_others(console):
    case = console.site.client.start("doubter", CUSTOMER)
    case.cancel()  # So that no role's request changes what the next one finds.
    for role in (None, *ROLES):
        client = console.http(role and console.token(role))
        for route, allowed in TABLE.items():
            if allowed is NO_TOKEN and "/login" in route and route != "GET /login":
                continue  # These check a token or a code of their own.
            status = send(client, route, case).status_code
            if role in allowed:
                assert status not in (401, 403, 500), (role, route, status)
            else:
                assert status == (403 if role else 401), (role, route, status)


def test_only_an_admin_reveals_and_each_reveal_is_audited(console):
    case = console.start("dispute", CUSTOMER, 50)
    paths = [f"/agents/{case.ref}/{part}" for part in ("record", "published", "events", "signals", "result")]
    for role in ROLES[:-1]:
        api = console.api(role)
        for path in (*paths, "/agents", "/nightly"):
            assert api.get(path, params={"reveal": True, "follow": False}).status_code == 403, (role, path)
        assert api.post(f"/agents/{case.ref}/requests/add?reveal=true").status_code == 403
    assert [one for one in case.audit() if one.event.startswith("reveal")] == []

    case.signal("confirm")
    admin = console.api("admin", name="maria")
    admin.get(paths[-1], params={"wait": 60})
    texts = [admin.get(path, params={"reveal": True, "follow": False}).text for path in paths]
    assert [CUSTOMER["email"] in text for text in texts] == [True, True, False, False, True]
    reveals = [(one.event, one.by) for one in case.audit() if one.event.startswith("reveal")]
    assert reveals == [
        (f"reveal{what}", "maria") for what in ("", " published", " events", " signals", " result")
    ]


def test_an_approver_answers_an_escalation_but_not_an_unknown_outcome(console):
    asking = console.start("doubter", CUSTOMER, until="needs_attention")
    unsure = console.start("dispute", CUSTOMER, 13, until="needs_attention")
    api, answer = console.api("approve"), f"/agents/{asking.ref}/calls/{call_of(asking)}/resolve"
    refused = api.post(f"/agents/{unsure.ref}/calls/{call_of(unsure)}/resolve", json={"not_done": True})
    assert refused.status_code == 403 and unsure.status().pending_calls[0].unknown
    assert api.post(answer, json={"result": "acct_7"}).status_code == 200
    assert asking.result(timeout=60) == "acct_7"
    assert [api.post(answer, json={"result": one}).status_code for one in ("acct_7", "acct_8")] == [200, 409]


def test_a_limited_token_reaches_only_its_agents(console):
    own, other = console.start("echo", id="own"), console.start("dispute", CUSTOMER, 500, id="other")
    ended = console.site.client.start("sleeper", id="ended")
    ended.cancel()
    console.site.client.schedule("weekly", "sleeper", cron="0 9 * * 1")
    rule = console.site.client.add_nightly("22:00-22:01", tz="UTC", agent="doubter")
    token = console.token("admin", "echo")
    api, pages = console.http(token, "/api/v1"), console.http(token)
    for route in TABLE:
        if AGENT in route or PAGE in route:
            assert send(pages, route, other).status_code == 403, route

    assert [one["ref"] for one in api.get("/agents").json()["agents"]] == [own.ref]
    stats = api.get("/stats").json()
    assert (stats["total"], stats["approvals"], [one["agent"] for one in stats["sites"]]) == (1, 0, ["echo"])
    assert api.get("/inbox").json()["items"] == api.get("/schedules").json()["schedules"] == []
    assert all("dispute" not in pages.get(path).text for path in ("/", "/inbox", "/agents"))
    reuse = {"agent": "echo", "id": "ended", "if_ended": "new", "dedupe_key": "k"}
    for method, path, body in (
        ("GET", "/agents?agent=dispute", None),
        ("POST", "/agents", {"agent": "sleeper"}),
        ("POST", "/agents", reuse),
        ("POST", "/bulk", {"action": "cancel", "refs": [own.ref, other.ref]}),
        ("POST", "/schedules", {"id": "weekly", "agent": "echo", "cron": "0 9 * * 1"}),
        ("POST", "/schedules/weekly/remove", None),
        ("POST", "/nightly", {"hours": "22:00-06:00", "tz": "UTC"}),
        ("DELETE", f"/nightly/{rule.id}", None),
        ("POST", "/erasures", {"id": "other"}),
        ("POST", "/erasures", {"subject": CUSTOMER["email"]}),
    ):
        assert api.request(method, path, json=body).status_code == 403, (path, body)
    assert own.status().state == other.status().state == "hibernated"
