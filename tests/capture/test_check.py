"""`hibernate check`. The other files here compare its verdicts with a worker's."""

import json

import pytest

from support.deploying import check, deploy, put_to_sleep, reasons, settled, shut_down
from support.site import reaches

OLD = """
    @agent
    async def main():
        await step("quote")
        answer = await receive("go")
        return answer

    @agent
    async def timer():
        await sleep(3600)

    @agent
    async def brief():
        pass
"""
BROKEN = OLD.replace('await step("quote")', "fee = 5").replace("return answer", "return answer + fee")
FIXED = (
    BROKEN.replace("@agent", "@agent(version=2)", 1)
    + """
    @main.upgrade(from_version=1)
    def add_fee(old):
        print("upgrading")
        return old | {"fee": 2}
"""
)


def fleet(site):
    deploy(site, OLD)
    worker = site.worker()
    cases = [site.client.start("main", id=f"{n}@example.com", tags={"n": str(n)}) for n in range(5)]
    for case in (*cases, site.client.start("timer")):
        reaches(case, "hibernated")
    site.client.start("brief").result(timeout=60)
    shut_down(worker)
    return cases


def test_check_then_fix_then_retry(any_site):
    site, (first, second, *others) = any_site, fleet(any_site)
    deploy(site, BROKEN)
    report = check(site)
    assert (report["agents"], report["would_not_wake"]) == (6, 5)
    assert [(one["agent"], one["waits_for"], one["count"], one["wakes"]) for one in report["groups"]] == [
        ("timer", "a timer", 1, True),
        ("main", "a signal", 5, False),
    ]
    printed = site.cli("check", "app")
    assert printed.returncode == 1 and "example.com" not in printed.stdout
    assert f"stop  5  main at {first.status().location}, waiting for a signal" in printed.stdout
    assert "needs `fee`" in printed.stdout and "5 of 6 agents would not wake" in printed.stdout

    worker = site.worker()
    for case in (first, second):
        case.signal("go", 40)
        assert settled(case).reason == report["groups"][1]["reason"]
    shut_down(worker)
    deploy(site, FIXED)
    assert (check(site)["ok"], check(site)["agents"]) == (True, 6)
    site.worker()
    first.retry()
    assert first.result(timeout=60) == 42
    assert json.loads(site.cli("retry", "--reason", "code_changed", "--json").stdout)["agents"] == [
        second.ref
    ]
    assert second.result(timeout=60) == 42
    assert {case.status().state for case in others} == {"hibernated"} and site.ledger == ["quote"] * 5


def test_it_changes_nothing_and_needs_nothing_from_redis(site, redis_server):
    def everything():
        redis = redis_server.client
        return site.stored_bytes(), {
            key: redis.dump(key) for key in redis.scan_iter("hibernate:*") if redis.ttl(key) < 0
        }

    lost, damaged, *_ = fleet(site)
    (site.folder / f"store/agents/{lost.ref}/head").unlink()
    site.damage_chunks(damaged)
    deploy(site, BROKEN)
    before = everything()
    assert reasons(check(site))[lost.ref].startswith("corrupt: ")
    assert everything() == before

    redis_server.client.flushall()
    report = check(site)
    assert (report["agents"], report["would_not_wake"]) == (6, 5)
    assert [reasons(report)[case.ref][:9] for case in (lost, damaged)] == ["corrupt: "] * 2
    assert (site.stored_bytes(), redis_server.client.dbsize()) == (before[0], 0)


def test_filters(site):
    fleet(site)
    other = site.client.start("unknown", queue="other")
    assert reasons(check(site))[other.ref].startswith("unknown_agent: ")
    options = [("--queue", "hibernate"), ("--agent", "timer"), ("--tag", "n=3"), ("--agent", "none")]
    reports = [check(site, *option) for option in options]
    assert [(report["ok"], report["agents"]) for report in reports] == [(True, n) for n in (6, 1, 1, 0)]


def test_it_opens_no_resource(site):
    source = """
        class Database:
            lock = threading.Lock()
            rows = []
            def count(self): return len(self.rows)

        @hibernate.resource
        def database():
            log("opened")
            return Database()

        @agent
        async def main():
            db, count = database(), database().count
            database().rows.append(await receive("go"))
            return db, count
    """
    put_to_sleep(site, source, "main")
    assert (check(site)["ok"], site.ledger) == (True, ["opened"])


def test_it_reads_what_a_wake_would_read_later(site):
    source = """
        class Order: pass

        @tool(effect="read")
        def find():
            return Order()

        @agent
        async def recent():
            kept = hibernate.History([Order()])
            await receive("go")
            await kept.load()

        @agent
        async def old():
            kept = hibernate.History([Order(), *range(100)])
            await receive("go")
            await kept.load()

        @agent
        async def nested():
            kept = hibernate.Artifact([hibernate.Artifact(Order())])
            await receive("go")
            await (await kept.load())[0].load()

        @agent
        async def journal():
            with threading.Lock():
                await asyncio.gather(find(), receive("go"))

        @agent
        async def signal():
            await receive("go")
    """
    names = ["recent", "old", "nested", "journal", "signal"]
    cases = put_to_sleep(site, source, *names)
    assert [group["agent"] for group in check(site)["groups"] if group["replays"]] == ["journal"]
    site.python("-c", "import app, hibernate; hibernate.Client().get('signal').signal('go', app.Order())")
    deploy(site, source.replace("Order", "Purchase"))

    def stopping(*options):
        return {group["agent"] for group in check(site, *options)["groups"] if not group["wakes"]}

    assert (stopping(), stopping("--deep")) == ({"recent", "journal", "signal"}, set(names))
    site.worker()
    for case in cases:
        case.signal("go")
        assert settled(case).reason.startswith("code_changed: ")


def test_it_goes_by_redis_where_that_is_ahead_of_the_store(site):
    source = """
        @tool(effect="read")
        def look():
            die_once()

        @agent
        async def main():
            await look()
    """
    deploy(site, source)
    case = site.client.start("main")
    site.crash()
    deploy(site, source.replace("await look()", "pass"))
    foretold = reasons(check(site))[case.ref]
    site.worker()
    assert "no longer there" in foretold and settled(case).reason == foretold


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (OLD, ["ap"], "no module 'ap'"),
        ("", ["app"], "no @hibernate.agent"),
        ("def broken(:", ["app"], "SyntaxError"),
        ("os.environ['MISSING']", ["app"], "KeyError: 'MISSING' at app.py:"),
        ("raise SystemExit(0)", ["app"], "SystemExit"),
        (OLD, ["app", "--tag", "n"], "KEY=VALUE"),
        (OLD, ["app", "--agent", ""], "empty"),
        (OLD, ["app"], "nothing in the store"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_input_gets_one_line(site, source, arguments, message):
    deploy(site, source)
    done = site.cli("check", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1) and message in done.stderr
    assert not site.stored_bytes()


def test_it_says_when_the_vault_key_is_missing(site, monkeypatch):
    put_to_sleep(site, OLD, "timer")
    monkeypatch.delenv("HIBERNATE_VAULT_KEY")
    done = site.cli("check", "app")
    assert (done.returncode, done.stdout) == (1, "") and "HIBERNATE_VAULT_KEY" in done.stderr


def test_a_forced_cancel_needs_no_code_that_fits(site):
    (case,) = put_to_sleep(site, OLD, "main")
    deploy(site, BROKEN)
    site.worker()
    case.signal("go")
    reaches(case, "needs_attention")
    case.cancel(force=True)
    reaches(case, "cancelled")
    assert check(site)["agents"] == 0
