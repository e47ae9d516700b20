"""What a tool changes in the agent's values is kept with its outcome."""

import asyncio
import collections
import copy
import dataclasses
import functools
import random
import threading
import types

import numpy
import pydantic
import pytest

import hibernate
from hibernate import NOT_DONE, agent, receive, sleep, tool
from support.library import in_library


@dataclasses.dataclass(slots=True)
class Line:
    cents: int


class Order(pydantic.BaseModel, validate_assignment=True):
    paid: bool = False
    notes: list[str] = []


def fill(value, item):
    value[0] = item


CHANGES = {
    "list": (lambda: [1, 2], lambda value: value.pop(0), list),
    "dict": (lambda: {"a": {"b": 1}}, lambda value: value["a"].update(c=value["a"].pop("b")), dict),
    "set": (lambda: {1}, lambda value: value.add(2), set),
    "deque": (lambda: collections.deque([1], 1), lambda value: value.append(2), repr),
    "counter": (collections.Counter, lambda value: value.update("aab"), repr),
    "ordered": (lambda: collections.OrderedDict(a=1, b=2), lambda value: value.move_to_end("a"), repr),
    "in a tuple": (lambda: (1, [Line(1)]), lambda value: setattr(value[1][0], "cents", 2), repr),
    "namespace": (lambda: types.SimpleNamespace(a=1), lambda value: delattr(value, "a"), repr),
    "model": (Order, lambda value: (value.notes.append("x"), setattr(value, "paid", True)), repr),
    "bytes": (lambda: bytearray(b"ab"), lambda value: value.extend(b"c"), bytes),
    "array": (lambda: numpy.zeros(2), lambda value: fill(value, 7), list),
    "iterator": (lambda: iter([1, 2, 3]), next, list),
    "random": (lambda: random.Random(1), lambda value: value.random(), lambda value: value.random()),
    "history": (hibernate.History, lambda value: value.append("x"), len),
}


def test_an_object_that_a_tool_has_replaced_stays_as_it_was(placed, start):
    @tool
    def move(customer):
        customer["address"] = {"city": "Oslo"}

    @placed
    async def helper():
        customer = {"address": (old := {"city": "Rome"})}
        await move(customer)
        await sleep(60)
        return old, customer["address"]

    @agent
    async def main():
        return await helper()

    assert start(main).result() == ({"city": "Rome"}, {"city": "Oslo"})


@pytest.mark.parametrize("kind", CHANGES)
@pytest.mark.parametrize("through", ["argument", "closure"])
def test_a_change_survives_a_replay(placed, start, kind, through):
    calls = []
    count = tool(lambda: calls.append(1), effect="read", name="count")

    @placed
    async def helper():
        value = CHANGES[kind][0]()

        @tool
        async def change(given):
            await count()
            CHANGES[kind][1](value if given is None else given)

        await change(value if through == "argument" else None)
        await sleep(60)
        return CHANGES[kind][2](value)

    @agent
    async def main():
        return await helper()

    make, change, read = CHANGES[kind]
    change(expected := make())
    assert (start(main).result(timeout=3600), calls) == (read(expected), [1])


def test_aliases_hold_and_a_change_before_an_error_is_kept(placed, start):
    @tool(effect="read")
    def move(todo, done):
        done.append(todo.pop())
        if not todo:
            raise ValueError
        return done[-1]

    @placed
    async def helper():
        first, second, done = {"n": 1}, {"n": 2}, []
        todo = [first, second]
        moved = await move(todo, done)
        with pytest.raises(ValueError):
            await move(todo, done)
        await sleep(60)
        return moved is second, done[0] is second, done[1] is first, todo

    @agent
    async def main():
        return await helper()

    assert start(main).result(timeout=3600) == (True, True, True, [])


@pytest.mark.parametrize("seed", range(12))
def test_tools_and_branches_that_change_the_same_values_end_as_in_memory(start, seed):
    plan, seen = random.Random(seed), []
    steps = [[(plan.randrange(4), plan.randrange(3)) for _ in range(3)] for _ in range(4)]
    remember = seen.append

    @in_library
    async def helper():
        log, groups = [], {}

        @tool(effect="read")
        async def work(name, seconds):
            await asyncio.sleep(seconds)
            log.append(name)
            groups.setdefault(seconds, []).append(name)

        async def branch(name, mine):
            for seconds, kind in mine:
                await work(name, seconds)
                if kind:
                    log.append(own := {"by": name})
                if kind == 2:
                    await work(name, 5)
                    own["later"] = True

        await asyncio.gather(*(branch(*one) for one in enumerate(steps)))
        remember(copy.deepcopy((log, groups)))
        await sleep(60)

    @agent
    async def main():
        await helper()

    start(main).result(timeout=3600)
    assert len(seen) == 2 and seen[0] == seen[1] and len(seen[0][0]) >= 12


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (list, lambda value: value.append(threading.Lock())),
        (lambda: (one for one in range(3)), next),
        (asyncio.Queue, lambda value: value.put_nowait(1)),
        (asyncio.Event, lambda value: value.set()),
    ],
)
def test_a_change_that_cannot_be_kept_stops_the_replay(start, settle, make, change):
    @tool
    async def use(value):
        change(value)

    @in_library
    async def helper():
        await use(make())
        await sleep(60)

    @agent
    async def main():
        await helper()

    assert "the journal cannot repeat what `use` changed" in settle(start(main)).reason


@pytest.mark.parametrize("wrap", [lambda add: add, lambda add: functools.partial(add), lambda add: (add,)])
def test_a_change_through_a_callback_survives_a_replay(placed, start, wrap):
    @tool
    def report(callback):
        (callback[0] if isinstance(callback, tuple) else callback)(1)

    @placed
    async def helper():
        results = []
        await report(wrap(results.append))
        await sleep(60)
        return results

    @agent
    async def main():
        return await helper()

    assert start(main).result(timeout=3600) == [1]


def test_changes_are_kept_beside_tasks_that_sleep(hibernate_env, start):
    @tool
    async def add(box, item):
        await asyncio.sleep(0.1)
        box.append(item)

    async def beat():
        while True:
            await asyncio.sleep(0.037)

    async def branch(box, number):
        await asyncio.sleep(number)
        await add(box, number)

    @agent
    async def main():
        box, heart = [], asyncio.create_task(beat())
        await asyncio.gather(*(branch(box, number) for number in range(3)))
        await last()
        heart.cancel()
        return box

    hibernate_env.crash(last := tool(lambda: None, effect="read", name="last"))
    assert start(main).result() == [0, 1, 2]


def test_many_calls_under_a_semaphore_fill_one_list_on_a_real_worker(placed, site):
    @placed
    async def helper():
        rows, limit = [], asyncio.Semaphore(5)

        @tool(effect="read")
        def fetch(number):
            rows.append({"number": number})

        async def branch(number):
            async with limit:
                await fetch(number)

        await asyncio.gather(*map(branch, range(60)))
        await sleep(0.01)
        return sorted(row["number"] for row in rows)

    @agent
    async def main():
        return await helper()

    assert hibernate.run(main) == list(range(60))


TALLY = []


def test_a_replay_leaves_the_processs_own_objects_alone(start, hibernate_env):
    TALLY.clear()

    @in_library
    async def helper():
        tally, lock = TALLY, threading.Lock()

        @tool
        def count():
            with lock:
                tally.append("tool")

        await count()
        await receive("go")

    @agent
    async def main():
        await helper()

    case = start(main)
    hibernate_env.run_until_idle()
    TALLY.append("other")
    case.signal("go")
    case.result()
    assert TALLY == ["tool", "other"]


@pytest.fixture
def paid():
    return {}


@pytest.fixture
def pay_next(paid):
    @tool
    def pay_next(queue):
        return paid.setdefault(
            hibernate.current_call().key, queue.pop(0) if isinstance(queue, list) else queue
        )

    return pay_next


@pytest.mark.parametrize("settled_by", ["reconcile", "resolve"])
def test_the_same_call_again_after_its_changes_were_lost_stops(
    hibernate_env, start, settle, pay_next, paid, settled_by
):
    if settled_by == "reconcile":
        pay_next.reconcile(lambda key, queue: paid.get(key, NOT_DONE))

    @agent
    async def payroll():
        queue = ["A", "B"]
        while queue:
            await pay_next(queue)
            await sleep(60)

    hibernate_env.crash(pay_next, "after")
    status = settle(case := start(payroll))
    if settled_by == "resolve":
        case.resolve(status.pending_calls[0].id, result="A")
    assert "same values as its last call" in settle(case).reason and list(paid.values()) == ["A"]
    case.retry()
    assert (settle(case).state, list(paid.values())) == ("needs_attention", ["A"])
    case.resolve(case.status().pending_calls[0].id, result=NOT_DONE)
    assert (settle(case).state, list(paid.values())) == ("completed", ["A", "A", "B"])


@dataclasses.dataclass
class Payroll:
    queue: list
    receipts: list


def test_it_stops_too_if_the_agent_has_put_the_result_in_that_same_object(hibernate_env, start, settle, paid):
    @tool
    def pay_next(payroll):
        return paid.setdefault(hibernate.current_call().key, payroll.queue.pop(0))

    pay_next.reconcile(lambda key, payroll: paid.get(key, NOT_DONE))

    @agent
    async def main():
        payroll = Payroll(["A", "B"], [])
        while payroll.queue:
            payroll.receipts.append(await pay_next(payroll))

    hibernate_env.crash(pay_next, "after")
    assert "same values" in settle(start(main)).reason and list(paid.values()) == ["A"]


def test_it_stops_too_if_only_a_counter_differs(hibernate_env, start, settle, paid):
    @tool
    def pay_next(queue, number):
        return paid.setdefault(hibernate.current_call().key, queue.pop(0))

    pay_next.reconcile(lambda key, queue, number: paid.get(key, NOT_DONE))

    @agent
    async def main():
        queue = ["A", "B"]
        for number in range(2):
            await pay_next(queue, number)

    hibernate_env.crash(pay_next, "after")
    assert "same values" in settle(start(main)).reason and list(paid.values()) == ["A"]


@pytest.mark.parametrize("values", [("A", "A"), (["A"], ["B"]), ((1, "A"), (1, "A"))])
def test_any_other_call_after_a_reconcile_goes_on(hibernate_env, start, pay_next, paid, values):
    pay_next.reconcile(lambda key, queue: paid.get(key, NOT_DONE))

    @agent
    async def main(values):
        for value in values:
            await pay_next(value)

    hibernate_env.crash(pay_next, "after")
    start(main, values).result()
    assert len(paid) == 2


def test_the_same_call_goes_on_if_the_change_was_made_before_the_error(start, paid):
    @tool
    def pay_next(queue):
        paid[hibernate.current_call().key] = queue.pop(0)
        raise ConnectionResetError

    pay_next.reconcile(lambda key, queue: paid[key])

    @agent
    async def payroll():
        queue = ["A", "B"]
        while queue:
            await pay_next(queue)

    start(payroll).result()
    assert list(paid.values()) == ["A", "B"]


class Rows:
    """Like a QuerySet, it reads its rows when it is first pickled, which works only in its own thread."""

    def __init__(self):
        self.thread, self.rows = threading.get_ident(), None

    def __getstate__(self):
        if self.rows is None:
            assert threading.get_ident() == self.thread
            self.rows = [1, 2]
        return vars(self)


@pytest.mark.parametrize("argument", [None, []])
def test_a_def_tools_result_is_pickled_in_its_thread(start, argument):
    @tool
    def query(argument):
        return {"found": Rows()}

    @agent
    async def main():
        result = await query(argument)
        await sleep(60)
        return result["found"].rows

    assert start(main).result(timeout=3600) == [1, 2]


class Basket:
    def __init__(self):
        self.items = []

    def add(self, item):
        self.items.append(item)

    __call__ = add


@pytest.mark.parametrize("on_journal", [False, True])
@pytest.mark.parametrize(
    "bind", [lambda one: one.add, lambda one: one, lambda one: functools.partial(Basket.add, one)]
)
def test_a_tool_made_from_the_agents_object_changes_that_object(start, bind, on_journal):
    BINDERS[:] = [bind]
    assert start(fill_basket, on_journal).result() == ["kettle", "cup"]


BINDERS = []


@agent
async def fill_basket(on_journal):
    basket = Basket()
    add = tool(BINDERS[0](basket))
    for item in ("kettle", "cup"):
        await (in_library(add)(item) if on_journal else add(item))
        await (in_library(sleep)(60) if on_journal else sleep(60))
    return basket.items


def test_a_variable_of_the_agents_factory_is_not_changed_again(placed, start):
    ledger = []

    @placed
    async def helper():
        await tool(lambda: ledger.append("paid"))()
        await sleep(60)

    @agent
    async def main():
        await helper()

    start(main).result()
    assert ledger == ["paid"]
