"""A start with a taken id gives that agent if its arguments are equal, and raises `Conflict` if not."""

import collections
import dataclasses
import enum
import functools
import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import numpy
import pydantic
import pytest

import hibernate
from hibernate import Artifact, Conflict, History, agent, checkpoint, current_call, receive, run, spawn, tool
from hibernate.capture.equality import equality_digest
from hibernate.redact import Personal
from support.golden import GOLDEN, install
from support.site import reaches


class Tier(enum.StrEnum):
    PRO = "pro"


class Colour(enum.Enum):
    RED, BLUE = 1, 2


@dataclasses.dataclass
class Order:
    cents: int
    trace: float = dataclasses.field(default_factory=random.random, compare=False)

    @functools.cached_property
    def euros(self):
        return self.cents / 100


class Customer(pydantic.BaseModel):
    name: str
    tier: str = "pro"


class Money(Decimal):
    def __new__(cls, amount, currency=None):
        self = super().__new__(cls, amount)
        self.currency = currency
        return self


class Plain:
    def __init__(self, **fields):
        vars(self).update(fields)


def used(order):
    assert order.euros
    return order


def adder(number):
    return lambda other: number + other


def nested(depth, value):
    return functools.reduce(lambda inner, _: [inner], range(depth), value)


def cycle(to_outer):
    outer = [inner := []]
    inner.append(outer if to_outer else inner)
    return outer


NOON, LONG = datetime(2027, 1, 4, 12, tzinfo=UTC), [{"n": n, "text": "x" * 900} for n in range(100)]
GROUPS = [  # Equal within each, and unlike all the others.
    [1, 1.0, True, Decimal("1.00"), Fraction(1), 1 + 0j, numpy.int64(1), numpy.float32(1)],
    [0, -0.0, Decimal("0E+5000")],
    [0.1],
    [Decimal("0.1"), Fraction(1, 10)],
    [float("inf"), Decimal("inf")],
    [float("nan"), float("nan")],
    ["1"],
    [b"1", bytearray(b"1")],
    [None],
    ["pro", Tier.PRO],
    [Colour.RED],
    [Colour.BLUE],
    [[1, 2], [1.0, 2]],
    [[2, 1]],
    [(1, 2), collections.namedtuple("Point", "x y")(1, 2)],
    [{"a": 1, "b": 2}, {"b": 2, "a": 1}, collections.defaultdict(int, b=2, a=1)],
    [{"a": 2, "b": 1}],
    [{0, 8}, {8, 0}, frozenset((0.0, 8))],
    [NOON, NOON.astimezone(ZoneInfo("Asia/Tokyo"))],
    [NOON.replace(tzinfo=None)],
    [Order(1), used(Order(1))],
    [Order(2)],
    [Customer(name="a"), Customer(tier="pro", name="a")],
    [Customer(name="b")],
    [Money(1, "EUR"), Money(1, "EUR")],
    [Money(1, "USD")],
    [Plain(a=1, b=2), Plain(b=2, a=1)],
    [Plain(a=1, b=3)],
    [Path("a/b"), Path("a") / "b"],
    [ValueError("a"), ValueError("a")],
    [ValueError("b")],
    [adder(1), adder(1)],
    [adder(2)],
    [numpy.arange(0, 6, 2), numpy.arange(6)[::2]],
    [numpy.arange(3)],
    [Artifact({"a": 1, "b": 2}), Artifact[dict]({"b": 2.0, "a": 1})],
    [Artifact({"a": 1, "b": 3})],
    [History(LONG), History(dict(reversed(entry.items())) for entry in LONG)],
    [History([{}, *LONG[1:]])],
    [nested(5000, 1), nested(5000, 1.0)],
    [nested(5000, 2)],
    [cycle(True), cycle(True)],
    [cycle(False)],
]


def test_equal_values_share_a_digest_and_no_others_do():
    digests = [set(map(equality_digest, group)) for group in GROUPS]
    assert [number for number, found in enumerate(digests) if len(found) > 1] == []
    assert len(set.union(*digests)) == len(GROUPS)


@agent
async def invoice(number, cents=100, *notes, urgent=False, **extra):
    await receive("go")
    return number


def call(*args, **kwargs):
    return args, kwargs


EQUAL = [call("A"), call("A", 100.0), call(cents=100, number="A"), call("A", urgent=False)]
OTHER = [call(), call("B"), call("A", 101), call("A", 100, "note"), call("A", urgent=True), call("A", x=1)]


@pytest.mark.parametrize("first", [invoice, "invoice"], ids=["function", "name"])
@pytest.mark.parametrize("later", [invoice, "invoice"], ids=["function", "name"])
def test_it_does_not_matter_how_arguments_are_passed(hibernate_env, first, later):
    start = hibernate_env.client.start
    for id, (args, kwargs) in enumerate(EQUAL):
        case = start(first, *args, kwargs=kwargs, id=str(id))
        for _ in range(2):
            assert {start(later, *args, kwargs=kwargs, id=case.id).ref for args, kwargs in EQUAL} == {
                case.ref
            }
            for args, kwargs in OTHER:
                with pytest.raises(Conflict, match='if_exists="attach"'):
                    start(later, *args, kwargs=kwargs, id=case.id)
            hibernate_env.run_until_idle()
    start(later, "B", id="0", if_exists="attach").signal("go")
    assert run(later, "B", id="0", if_exists="attach") == run(later, "A", id="0") == "A"
    assert run(later, id="0") == "A"  # With none of the arguments that it needs, this only resumes.
    with pytest.raises(Conflict, match="another `number`"):
        run(later, "B", id="0")
    with pytest.raises(hibernate.BadArgument, match="if_exists"):
        start(later, "A", if_exists="replace")


def test_a_deploy_that_changes_a_default_leaves_the_same_start_the_same(hibernate_env):
    @agent(name="quote")
    async def before(item, cents=1): ...

    hibernate_env.client.start(before, "a", id="x")

    @agent(name="quote")
    async def after(item, cents=2, currency="EUR"): ...

    for args in [("a",), ("a", 1), ("a", 1, "EUR")]:
        hibernate_env.client.start(after, *args, id="x")
    with pytest.raises(Conflict, match="`cents`"):
        hibernate_env.client.start(after, "a", 2, id="x")


@agent
async def take_card(cents, card, cvv):
    await receive("go")


@pytest.mark.parametrize("first", [take_card, "take_card"], ids=["function", "name"])
def test_a_dropped_value_counts_only_by_its_kind(hibernate_env, monkeypatch, first):
    monkeypatch.setenv("HIBERNATE_REDACT_DROP", "CARD,CVV")
    start = functools.partial(hibernate_env.client.start, id="x")
    start(first, 5, "4242 4242 4242 4242", "123")
    for later in (take_card, "take_card"):
        start(later, 5, "4242 4242 4242 4242", "123")
        start(later, 5, "5555 5555 5555 4444", "123")
        with pytest.raises(Conflict):
            start(later, 6, "4242 4242 4242 4242", "123")
    if first is take_card:  # Or its digest would give it away to whoever tries all thousand.
        start(take_card, kwargs={"cents": 5, "card": "4242 4242 4242 4242", "cvv": "456"})


def test_a_value_that_an_annotation_drops_is_equal_by_keyword_too(hibernate_env, monkeypatch):
    @agent
    async def marked(*, code: Annotated[str, Personal("CVV")]): ...

    monkeypatch.setenv("HIBERNATE_REDACT_DROP", "CVV")
    for code in ("123", "123", "456"):
        hibernate_env.client.start(marked, kwargs={"code": code}, id="x")


def test_equal_starts_make_their_effects_under_the_same_keys(site):
    @tool
    def pay():
        return current_call().key

    @agent
    async def keyed_payer(number, cents=100):
        return await pay()

    def key(*args, **options):
        found = run(*args, **options, id="x")
        site.client._backend.redis.flushall()
        (site.folder / "store/agents").rename(site.folder / f"lost-{random.random()}")
        return found

    keys = {
        key(keyed_payer, 1),
        key("keyed_payer", 1.0, 100),
        key("keyed_payer", kwargs={"cents": 100, "number": 1}),
    }
    assert len(keys) == 1 and key(keyed_payer, 2) not in keys


def test_of_racing_starts_only_those_equal_to_the_winner_succeed(site):
    client = site.client

    def attempt(id, number):
        try:
            return client.start(invoice, number, id=id) and number
        except Conflict:
            return None

    with ThreadPoolExecutor(6) as threads:
        for id in "abcde":
            answers = list(threads.map(attempt, [id] * 6, [1, 2, 3] * 2))
            client.get(id).signal("go")
            assert list(filter(None, answers)) == [run(invoice, id=id)] * 2


@agent
async def mirror(value):
    return value


def test_a_spawn_raises_in_its_parent_unless_it_is_equal_or_attaches(hibernate_env):
    @agent
    async def parent():
        found = []
        for value, if_exists in [(1, "compare"), (1.0, "compare"), (2, "compare"), (2, "attach")]:
            try:
                found.append(await (await spawn(mirror, value, id="kid", if_exists=if_exists)).result())
            except Conflict:
                found.append("conflict")
        return found

    assert run(parent) == [1, 1, "conflict", 1]


class Restless:
    """No two copies are alike."""

    def __getstate__(self):
        return {"at": random.random()}


@pytest.mark.parametrize("id", [None, "kid"])
def test_a_spawn_that_a_crash_repeats_finds_its_own_child(hibernate_env, id):
    @agent
    async def parent():
        return type(await (await spawn(mirror, Restless(), id=id)).result())

    hibernate_env.crash("spawn")
    assert run(parent) is Restless and len(hibernate_env.client.list(agent="mirror")) == 1


@pytest.mark.parametrize(("again", "state"), [(1, "completed"), (2, "failed")])
def test_a_spawn_that_a_rollback_repeats_is_compared(hibernate_env, again, state):
    @agent
    async def parent():
        await checkpoint(milestone="before")
        await spawn(mirror, await receive("value"), id="kid")
        await receive("go")

    case = hibernate_env.client.start(parent)
    case.signal("value", 1)
    hibernate_env.run_until_idle()
    case.rollback("before", accept_effects=True, signals="drop")
    case.signal("value", again)
    case.signal("go")
    hibernate_env.run_until_idle()
    assert case.status().state == state


def test_processes_without_the_code_compare_once_a_worker_has_woken_it(site):
    site.write("@hibernate.agent\nasync def remote(tags, cents=100):\n    await hibernate.receive('go')")
    script = "import hibernate; hibernate.Client().start('remote', {'a', 'b', 'c', 'd'}, id='x')"
    assert site.python("-c", script).stderr == ""
    by_keyword = functools.partial(site.client.start, "remote", kwargs={"tags": set("dcba")}, id="x")
    case = site.client.start("remote", set("dcba"), id="x")
    with pytest.raises(Conflict, match="until a worker has woken it"):
        by_keyword()
    site.worker()
    reaches(case, "hibernated")
    assert by_keyword().ref == site.client.start("remote", set("abcd"), 100, id="x").ref


def test_the_command_compares_each_line(site):
    lines = [{"id": "new", "args": [1]}, {"id": "x", "args": [2]}]
    (site.folder / "lines").write_text("\n".join(map(json.dumps, lines)))
    site.client.start("remote", 1, id="x")
    refused = site.cli("start", "remote", "--jsonl", "lines")
    assert (refused.returncode, refused.stdout) == (1, "new\n") and "Conflict" in refused.stderr
    assert site.cli("start", "remote", "--jsonl", "lines", "--if-exists", "attach").stdout == "new\nx\n"


def test_an_agent_of_format_1_is_compared_with_its_first_snapshot(site, monkeypatch):
    install(site, monkeypatch, GOLDEN / "format-1", GOLDEN / "app.py")
    start = site.client.start
    for _ in range(2):
        start("echo", "waited", id="unstarted")
        start("echo", Artifact([1.0]), id="completed")
        for id in ("unstarted", "completed"):
            with pytest.raises(Conflict, match="was started with"):
                start("echo", "other", id=id)
        if not site.processes:
            site.worker()
            reaches(site.client.get("unstarted"), "completed")
    assert site.client.get("unstarted")._head().manifest.arguments


@agent
async def keeps(number, cents=100):
    for _ in range(30):
        await checkpoint(milestone="latest")
    await receive("go")


@agent
async def rebinds(number):
    number += 1
    await keeps(number)


@agent
async def changes(numbers):
    numbers.pop()
    await keeps(numbers)


def test_without_that_snapshot_only_what_cannot_have_changed_is_compared(hibernate_env):
    def as_format_1(function, value):
        case = hibernate_env.client.start(function, value)
        hibernate_env.run_until_idle()
        stored, (summary, etag) = case._stored, case._stored.read_summary_or_tombstone()
        head = stored.read_head().head
        head.manifest.arguments, head.retained = None, head.retained[-1:]
        stored.write_head(stored.seal_head(summary, head), replacing=etag)
        return functools.partial(hibernate_env.client.start, function, id=case.id)

    start = as_format_1(keeps, 1)
    start(1)
    with pytest.raises(Conflict, match="another `number`"):
        start(2)
    for function, given, now in [(rebinds, 1, 2), (changes, [1, 2], [1])]:
        start = as_format_1(function, given)
        with pytest.raises(Conflict, match="no longer stored"):
            start(now)
        start(now, if_exists="attach")
