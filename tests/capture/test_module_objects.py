"""A module's object wakes as that object, in this process and in another, or the agent stops."""

import contextlib
import textwrap

import pytest

from support.deploying import check, deploy, put_to_sleep, reasons, settled
from support.redeploying import TOOLS, Deployment, edited

MODULE = """
import collections, datetime, enum, itertools, threading, types, typing, zoneinfo
import numpy, pydantic

class Tier:
    def __init__(self, name, percent):
        self.name, self.percent = name, percent
    def price(self, cents):
        return cents * (100 - self.percent) // 100

@dataclasses.dataclass
class Order:
    tier: object
    items: list = dataclasses.field(default_factory=list)

@dataclasses.dataclass(frozen=True)
class Rate:
    percent: int

class Settings(pydantic.BaseModel):
    limits: dict

class Shop:
    HOUSE = Tier("house", 50)

class Plan(enum.Enum):
    PRO = {"seats": 5}

GOLD = Tier("gold", 20)
TIERS = {"silver": Tier("silver", 10), "tin": Tier("tin", 1)}
RANKS = [Tier("first", 3), Tier("second", 2)]
ROWS = [{"id": 1}, {"id": 2}]
BLOCKED = {"mallory"}
VAT = Rate(19)
settings = Settings(limits={"daily": 5})
"""


def program(before, after, above=""):
    body = [*before.split("\n"), 'await receive("go")', *after.split("\n")]
    lines = "".join(f"    {line}\n" for line in body)
    return f"{MODULE}{TOOLS}{textwrap.dedent(above)}\n@agent()\nasync def main():\n{lines}# end\n"


def upgraded(source, function="dict"):
    changes = {"@agent()": "@agent(version=2)", "# end": f"main.upgrade(from_version=1)({function})"}
    return edited(source, changes)


def result_of(deployment, source, changes=None):
    """`changes` are those of a deploy, even if there are none. Without them it wakes in the same process."""
    deployment.start(source)
    if changes is not None:
        deployment.deploy(edited(source, changes))
    assert deployment.wake() is None
    return deployment.case.result()


PICK = "@tool(effect='read')\ndef pick(name):\n    return globals()[name]\n"
CYCLE = "ROOT = Order(None)\nROOT.items.append(Order(ROOT))\nLOOP = []\nLOOP.append(LOOP)"
COUNTER = """
    def counter(n=0):
        def count():
            nonlocal n
            n += 1
            return n
        return count
    COUNT = counter()
"""
SAME_OBJECT = {
    "a local": program("tier = GOLD", "return tier is GOLD"),
    "a set": program("seen = BLOCKED", "seen.add(1)\nreturn 1 in BLOCKED"),
    "in a list": program("held = [1, (GOLD, ROWS)]", "return held[1][0] is GOLD and held[1][1] is ROWS"),
    "in a field": program("order = Order(GOLD)", "return order.tier is GOLD"),
    "a key": program("count = {GOLD: 1}", "return count.get(GOLD) == 1"),
    "in a closure": program("tier = GOLD\nget = lambda: tier", "return get() is GOLD"),
    "a default": program("get = lambda rows=ROWS: rows", "return get() is ROWS"),
    "a bound method": program(
        "f, g = GOLD.price, ROWS.append", "g(3)\nreturn f.__self__ is GOLD and 3 in ROWS"
    ),
    "in an exception": program("error = KeyError(GOLD)", "return error.args[0] is GOLD"),
    "a class attribute": program("tier = Shop.HOUSE", "return tier is Shop.HOUSE"),
    "a dict's value": program("tier = TIERS['tin']", "return tier is TIERS['tin']"),
    "a list's item": program("tier, row = RANKS[1], ROWS[1]", "return tier is RANKS[1] and row is ROWS[1]"),
    "an attribute": program("limits = settings.limits", "return limits is settings.limits"),
    "an enum's value": program("plan = Plan.PRO.value", "return plan is Plan.PRO.value"),
    "a whole and its part": program("a, b = ROWS[0], ROWS", "return a is ROWS[0] and b is ROWS"),
    "a frozen value": program("rate = VAT", "return rate is VAT"),
    "equal items": program("x = SHARDS[1]", "return x is SHARDS[1]", "SHARDS = [[], [], []]"),
    "a key of the module's": program("(x,) = FEES", "return FEES[x] == 1", "FEES = {Tier('a', 1): 1}"),
    "what cannot be pickled": program("lock = LOCK", "return lock is LOCK", "LOCK = threading.Lock()"),
    "a row that cannot be pickled": program(
        "row = BUSY[0]", "return row is BUSY[0]", "BUSY = [Order(lambda: 1), Order(memoryview(b''))][::-1]"
    ),
    "cycles": program("a, b = ROOT.items[0], LOOP", "return a.tier is ROOT and b is LOOP", CYCLE),
    "a subclass of dict": program(
        "x = COUNTS", "return x is COUNTS", "COUNTS = collections.defaultdict(list, a=[numpy.ones(2)])"
    ),
    "a tool's result": program(
        "x = await pick('GOLD')\ny = await pick('ROWS')", "return x is GOLD and y is ROWS", PICK
    ),
    "an outcome on the journal": program(
        "async def both():\n    x, y = await pick('GOLD'), await pick('ROWS')\n    await hibernate.sleep(0)\n"
        "    return x, y\n((x, y),) = await asyncio.gather(both())",
        "return x is GOLD and y is ROWS",
        PICK,
    ),
    "a row of a long table": program(
        "row = TABLE[20_000]", "return row is TABLE[20_000]", "TABLE = [*range(20_000), Tier('last', 1)]"
    ),
    "a lambda": program("rule = RULES['a']", "return rule is RULES['a']", "RULES = {'a': lambda: 1}"),
    "a closure": program("count = COUNT", "count()\nreturn COUNT() == 2", COUNTER),
    "a partial's argument": program(
        "(x,) = BOUND.args", "return x is BOUND.args[0]", "BOUND = functools.partial(print, Order(1))"
    ),
    "a view of an array": program(
        "row = GRID[1, ::2]",
        "row[1] = 9\nreturn bool(GRID[1, 2] == 9)",
        "GRID = numpy.arange(6).reshape(2, 3)",
    ),
}


@pytest.mark.parametrize("changes", [None, {}], ids=["here", "elsewhere"])
@pytest.mark.parametrize("name", SAME_OBJECT)
def test_it_wakes_as_the_modules_own(deployment, name, changes):
    assert result_of(deployment, SAME_OBJECT[name], changes) is True


def test_an_approved_call_gets_the_modules_own(deployment):
    source = program("return await use(GOLD, [ROWS])", "pass")
    source += "@tool(approval=True)\ndef use(tier, held):\n    return tier is GOLD and held[0] is ROWS"
    assert result_of(deployment, source, {}) is True


def loop(header, value, above=""):
    lines = ["seen = []", f"for {header}:", "    if not seen:", '        await receive("go")']
    body = "".join(f"    {line}\n" for line in [*lines, f"    seen.append({value})", "return seen"])
    return f"{MODULE}{above}\n@agent()\nasync def main():\n{body}# end\n"


FIRST_GOES = {'Tier("first", 3), ': ""}
GOES_ON = {
    "its fields are edited": (
        program("tier = GOLD", "return tier.percent"),
        {'"gold", 20': '"gold", 25'},
        25,
    ),
    "it is renamed, with an alias": (
        program("tier = GOLD", "return tier is BEST"),
        {'GOLD = Tier("gold", 20)': 'GOLD = BEST = Tier("gold", 20)'},
        True,
    ),
    "another name of it now means another": (
        program("tier = DEFAULT", "return tier.name", "DEFAULT = TIERS['tin']"),
        {"DEFAULT = TIERS['tin']": "DEFAULT = TIERS['silver']"},
        "tin",
    ),
    "items change places": (program("tier = RANKS[1]", "return tier is RANKS[0]"), FIRST_GOES, True),
    "a frozen value is edited": (program("rate = VAT", "return rate.percent"), {"Rate(19)": "Rate(7)"}, 19),
    "a lambda is put before another": (
        program("rule = RULES[0]", "return rule()", "RULES = [lambda: 1]"),
        {"[lambda: 1]": "[lambda: 2, lambda: 1]"},
        1,
    ),
    "a closure is put before another": (
        program("count = ALL[0]", "return count()", f"{COUNTER}    ALL = [counter(10)]"),
        {"[counter(10)]": "[counter(20), counter(10)]"},
        11,
    ),
    "a lambda with another default is put before it": (
        program("rule = RULES[0]", "return rule()", "RULES = [lambda n=n: n for n in (1, 2)]"),
        {"in (1, 2)": "in (0, 1, 2)"},
        1,
    ),
    "a parameter's default was changed": (
        program("seen = default()\nseen.append(1)", "return seen", "def default(seen=[]):\n    return seen"),
        {},
        [1],
    ),
    "a local is not needed": (
        program("a, b = GOLD, ROWS", "return 1"),
        {"GOLD": "BEST", '"id": 1': '"id": 3'},
        1,
    ),
    "a time zone is edited": (
        program(
            "at = datetime.datetime(2030, 1, 1, tzinfo=ZONE)",
            "return at.tzname()",
            "ZONE = zoneinfo.ZoneInfo('UTC')",
        ),
        {"'UTC'": "'Asia/Tokyo'"},
        "UTC",
    ),
    "an item was taken out": (program("row = ROWS.pop()\nrow['id'] += 5", "return row"), {}, {"id": 7}),
    "a loop's items": (loop("tier in RANKS", "any(tier is one for one in RANKS)"), {}, [True, True]),
    "a loop's item goes": (
        loop("tier in RANKS", "(tier.name, tier in RANKS)"),
        FIRST_GOES,
        [("first", False), ("second", True)],
    ),
    "a loop's rows are edited": (
        loop("n, row in enumerate(ROWS)", "row['id']"),
        {'"id": 1': '"id": 0'},
        [1, 2],
    ),
    "a loop's dict has another order": (
        loop("key, n in FEES.items()", "key", "FEES = dict(a=1, b=2, c=3)"),
        {"a=1, b=2, c=3": "c=3, a=1, b=2"},
        ["a", "b", "c"],
    ),
    "a loop's dict is edited": (
        loop("key, row in FEES.items()", "row", "FEES = dict(a=[1], b=[2])"),
        {"a=[1], b=[2]": "a=[3]"},
        [[1], [2]],
    ),
    "a loop over a module's iterator": (
        loop("n, _ in zip(IDS, 'abc')", "n", "IDS = itertools.count()"),
        {},
        [0, 1, 2],
    ),
    "a pending call's argument is edited": (
        program("return await use(ROWS)", "pass", "@tool(approval=True)\ndef use(rows):\n    return rows"),
        {'"id": 1': '"id": 3'},
        [{"id": 1}, {"id": 2}],
    ),
}


@pytest.mark.parametrize("name", GOES_ON)
def test_after_a_deploy_it_goes_on(deployment, name):
    source, changes, result = GOES_ON[name]
    assert result_of(deployment, source, changes) == result


BLOCKING = program("blocked = BLOCKED", "return sorted(blocked)")
EVE = {'{"mallory"}': '{"eve"}'}
STOPS = {
    "a set is edited": (BLOCKING, EVE, "`blocked` is `shop.BLOCKED`, which has other contents", ["mallory"]),
    "it is inside a local": (
        program("order = Order(ROWS[0], settings.limits)", "return order.items"),
        {'"daily": 5': '"daily": 6'},
        "`order` holds `shop.settings.limits`, which has other contents",
        {"daily": 5},
    ),
    "the agent changed it": (
        program("rows = ROWS\nrows.append(3)", "return len(rows)"),
        {},
        "`rows` is `shop.ROWS`, which has other contents",
        3,
    ),
    "the agent changed a loop's item": (
        loop("row in ROWS", "row['id']").replace(
            "    if not seen", "    row['id'] *= 5\n        if not seen"
        ),
        {},
        "`row` is `shop.ROWS[...]`",
        [5, 10],
    ),
    "the agent changed a UserDict": (
        program("d = D\nd['b'] = 2", "return dict(d)", "D = collections.UserDict(a=1)"),
        {},
        "`d` is `shop.D`, which has other contents",
        {"a": 1, "b": 2},
    ),
    "a list is renamed": (program("rows = ROWS", "return len(rows)"), {"ROWS": "TABLE"}, "is gone", 2),
    "an item is edited": (
        program("tier = RANKS[0]", "return tier.percent"),
        {'"first", 3': '"first", 4'},
        "is gone",
        3,
    ),
    "an array is edited": (
        program("row = GRID[:2]", "return row.tolist()", "GRID = numpy.arange(6)"),
        {"arange(6)": "arange(1, 7)"},
        "`row` is `shop.GRID[...]`",
        [0, 1],
    ),
}


@pytest.mark.parametrize("name", STOPS)
def test_it_stops_until_an_upgrade_keeps_the_copy(deployment, name):
    source, changes, reason, result = STOPS[name]
    deployment.start(source)
    deployment.deploy(source := edited(source, changes))
    stop = deployment.wake()
    assert stop.startswith("code_changed: ") and reason in stop
    assert "version=2, and have `@main.upgrade(from_version=1)` return the locals as they are" in stop
    deployment.deploy(upgraded(source))
    assert deployment.wake() is None
    assert deployment.case.result() == result


RENAMED = {"GOLD": "BEST"}
HOLDING = program("tier = GOLD", "return tier is GOLD")
OTHER_REMEDIES = {
    "put the module's object in its place": (
        (BLOCKING, EVE),
        lambda source: upgraded(source, "lambda old: old | {'blocked': BLOCKED}"),
        ["eve"],
    ),
    "Put its contents back": ((BLOCKING, EVE), lambda source: BLOCKING, ["mallory"]),
    "leave `OLD = NEW`": ((HOLDING, RENAMED), lambda source: f"{source}GOLD = BEST", True),
    "replace it": ((HOLDING, RENAMED), lambda source: upgraded(source, "lambda old: {'tier': BEST}"), True),
}


@pytest.mark.parametrize("advice", OTHER_REMEDIES)
def test_each_other_remedy_works(deployment, advice):
    (source, changes), mend, result = OTHER_REMEDIES[advice]
    deployment.start(source)
    deployment.deploy(source := edited(source, changes))
    assert advice in deployment.wake()
    deployment.deploy(mend(source))
    assert deployment.wake() is None
    assert deployment.case.result() == result


def test_an_upgrade_cannot_keep_an_object_of_another_class(deployment):
    deployment.start(HOLDING)
    deployment.deploy(upgraded(edited(HOLDING, {'Tier("gold", 20)': "Order(1)"})))
    assert "`tier` is `shop.GOLD`, which is gone or is another object here" in deployment.wake()


def test_a_replay_gets_a_result_as_it_was(deployment):
    above = """
        DB = {"row": {"status": "paid"}, "order": Order("paid")}

        @tool(effect="read")
        def load(key):
            return DB[key]

        async def refund():
            before = (await load("row"))["status"], (await load("order")).tier
            DB["row"]["status"] = DB["order"].tier = "refunded"
            await receive("go")
            return before
    """
    assert result_of(deployment, program("return await refund()", "pass", above)) == ("paid", "paid")


def test_values_that_are_stored_apart_are_copies(deployment):
    source = program(
        "log = hibernate.History([ROWS])\nROWS.append(3)", "return await log.load(), rows, BLOCKED"
    )
    module = deployment.deploy(source.replace("def main()", "def main(rows)"))
    case = deployment.environment.client.start(module.main, module.ROWS)
    case.signal("go")
    (logged,), given, blocked = case.result()
    assert logged == given == [{"id": 1}, {"id": 2}]
    assert blocked == module.BLOCKED and blocked is not module.BLOCKED


LATE = """
    CURRENT = None
    LOG = {key: [] for key in range(100)}

    def registry():
        global CURRENT
        CURRENT = CURRENT or Order([])
        return CURRENT

    @functools.cache
    def cached():
        return Order([])

    class Single:
        instance = None
        @classmethod
        def get(cls):
            cls.instance = cls.instance or cls()
            return cls.instance
"""
MADE_LATE = {
    "on first use": program("x = registry()", "return x is registry()", LATE),
    "a part of one": program("x = registry().tier", "return x is registry().tier", LATE),
    "in a cache": program("x = cached()", "return x is cached()", LATE),
    "on a class": program("x = Single.get()", "return x is Single.get()", LATE),
    "in a dict": program("x = LOG.setdefault('new', [])", "return x is LOG.get('new')", LATE),
    "in an old key's place": program("x = LOG[0] = []", "return x is LOG[0]", LATE),
    "among many newer ones": program(
        "ROWS.extend([] for _ in range(99))\nx = ROWS[9]", "return x is [*ROWS, *'a' * 9][9]"
    ),
    "in a row of a long table": program(
        "x = USERS[9].tier = []",
        "return x is USERS[9].tier",
        "USERS = [Order(n) for n in range(300)]",
    ),
    "through a table of functions": program(
        "x = GET['a']()", "return x is GET['a']()", f"{LATE}    GET = dict(a=cached)"
    ),
    "through an import in the function": program(
        "from shop import cached as get\nx = get()\ndel get",
        "import shop\nreturn x is vars(shop)['cached']()",
        LATE,
    ),
    "in another's place": program("global GOLD\nx = GOLD = Tier('new', 0)", "return x is GOLD", LATE),
}


@pytest.mark.parametrize("name", MADE_LATE)
def test_what_a_global_took_in_later_is_shared_only_where_it_is(deployment, name):
    assert result_of(deployment, MADE_LATE[name]) is True
    assert result_of(deployment, MADE_LATE[name], {}) is False


def test_an_operand_that_a_global_took_in_is_shared(deployment):
    source = program("LOG.setdefault('new', []).append(await send('x'))", "return LOG['new']", LATE)
    assert result_of(deployment, source) == ["x"]


def test_an_agents_object_in_a_global_stays_its_own(deployment):
    source = program(
        "global CURRENT\nCURRENT = mine = Label(name)\ndeep = [[] for _ in range(99)]\n"
        "ACTIVE[name] = state = {'deep': deep}\nheld = {'first': deep[0]}",
        "return mine.text, mine is CURRENT, state is ACTIVE.get(name), held['first'] is state['deep'][0]",
        "class Label:\n    def __init__(self, text):\n        self.text = text\n"
        "CURRENT, ACTIVE = Label(''), {}",
    ).replace("def main()", "def main(name)")
    environment, module = deployment.environment, deployment.deploy(source)
    cases = {}
    for name in "abc":
        cases[name] = environment.client.start(module.main, name)
        environment.run_until_idle()
    fork = cases["c"].fork()
    for case in (cases["a"], fork):
        case.signal("go")
    assert cases["a"].result() == ("a", False, True, True)
    assert fork.result() == ("c", False, False, True)
    deployment.deploy(source)
    cases["b"].signal("go")
    assert cases["b"].result() == ("b", False, False, True)


def test_a_replay_does_not_change_an_agents_object_in_a_global_twice(deployment):
    source = program(
        "ACTIVE['a'] = state = {'steps': 0}\nawait checkpoint()\nstate['steps'] += 1\n"
        "await asyncio.gather(receive('go'))\nreturn state",
        "pass",
        "ACTIVE = {}",
    )
    assert result_of(deployment, source) == {"steps": 1}


def test_a_dropped_kind_in_a_modules_list_is_no_difference(deployment, monkeypatch):
    monkeypatch.setenv("HIBERNATE_REDACT_DROP", "CARD")
    source = program("cards = CARDS", "return cards is CARDS", "CARDS = [{'card': '4111 1111 1111 1111'}]")
    assert result_of(deployment, source, {}) is True


def test_real_workers_and_a_module_that_only_the_agent_imports(site):
    source = """
        import numpy
        BLOCKED = set()

        @hibernate.resource
        def grid():
            return numpy.zeros(3)

        @agent
        async def priced():
            from tiers import GOLD as tier
            row = grid()[1:]
            await receive("go")
            row[0] = 9
            import tiers
            return tier is tiers.GOLD and bool(grid()[1] == 9)

        @agent()
        async def blocking():
            blocked = BLOCKED
            await receive("go")
            return sorted(blocked)
    """
    site.write(
        "class Tier:\n    def __init__(self):\n        self.made = time.time()\nGOLD = Tier()", "tiers"
    )
    priced, blocking = put_to_sleep(site, source, "priced", "blocking")
    deploy(site, edited(source, {"set()": "{'eve'}"}))
    foretold = reasons(check(site))
    priced.signal("go"), blocking.signal("go")
    site.worker()
    assert foretold[priced.ref] is None and priced.result(timeout=30) is True
    assert "`blocked` is `app.BLOCKED`" in foretold[blocking.ref] == settled(blocking).reason


def test_a_class_of_an_installed_package_that_defines_an_agent_is_checked(hibernate_env, tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    source = program("tier = Tier('a', 1)", "return tier.percent")
    with contextlib.closing(Deployment(hibernate_env, folder)) as deployment:
        deployment.start(source)
        deployment.deploy(edited(source, {"percent": "share"}))
        assert "`Tier` has a new field, `share`" in deployment.wake()


def test_an_installed_package_that_defines_an_agent_is_the_users(hibernate_env, tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    with contextlib.closing(Deployment(hibernate_env, folder)) as deployment:
        assert result_of(deployment, HOLDING, {}) is True
