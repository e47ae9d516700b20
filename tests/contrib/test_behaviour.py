"""A run gives the same result, effects and usage in memory, hibernated at every boundary, or killed at each.

Each framework is real, and has a scripted model from its module in `support`.
"""

import asyncio
import dataclasses
import importlib
import uuid

import pytest

import hibernate
from hibernate.snapshot import sentinels
from support.leaving import WAYS, leave_at_every_boundary
from support.library import in_library
from support.shop import LEDGER, empty_ledger, invoice, log, pending, refund, send  # noqa: F401

# With the package that each needs.
FRAMEWORKS = {
    "pydantic_ai": "pydantic_ai",
    "openai_agents": "agents",
    "langgraph": "langgraph",
    "adk": "google.adk",
}
WARNING = "may have taken effect"
BODY = []
fw = AGENT = None


@pytest.fixture(autouse=True, params=FRAMEWORKS)
def framework(request):
    global fw
    pytest.importorskip(FRAMEWORKS[request.param])
    fw = importlib.import_module(f"support.scripted_{request.param}")


@pytest.fixture(params=WAYS)
def run(request, hibernate_env, monkeypatch):
    wakes = leave_at_every_boundary(monkeypatch, request.param)

    def run(agent=None):
        case = hibernate_env.client.start(agent or ask)
        hibernate_env.run_until_idle()
        assert request.param == "in memory" or len(wakes) > 2
        return case

    return run


def deploy(script, *tools, **options):
    global AGENT
    AGENT = fw.build(script, tools, log, **options)
    sentinels._indexes.clear()  # It takes a module's globals to be made at import.


def calls():
    return [line for line in LEDGER if not line.startswith("model")]


@hibernate.agent
async def ask():
    result = await fw.run(AGENT, f"Request {uuid.uuid4()}.")
    return fw.output(result), fw.usage(result)


def as_without_hibernate():
    """The framework's own result and ledger."""
    result = asyncio.run(fw.run(AGENT, "Request."))
    ledger = list(LEDGER)
    LEDGER.clear()
    return (fw.output(result), fw.usage(result)), ledger


def plain(function):
    return function


KINDS = pytest.mark.parametrize("kind", [plain, hibernate.tool], ids=["plain", "ours"])


def test_each_model_and_tool_call_is_made_once(run):
    script = [[("invoice", {"customer": "c1"})], [("send", {"text": "hi"})], [("refund", {"cents": 1})]]
    deploy(script, invoice, send, refund)
    expected = as_without_hibernate()
    assert (run().result(), LEDGER) == expected


def test_an_approval_and_a_denial_go_to_their_own_calls(run, hibernate_env):
    deploy([[("refund", {"cents": 20_000}), ("refund", {"cents": 90_000})]], refund)
    case = run()
    asked = {call.arguments["cents"]: call.id for call in case.status().pending_calls}
    case.deny(asked[90_000], by="maria")
    case.approve(asked[20_000], by="maria")
    approved, denied = case.result()[0].split(" | ")
    assert approved == "refunded 20000" and "`refund` was denied by maria" in denied
    assert LEDGER == ["model 0", "refund 20000", "model 1"]


@KINDS
def test_usage_that_a_tool_adds_is_kept(run, kind):
    if fw.spend is None:
        pytest.skip("Its tools have no usage to add to.")

    async def research(given: fw.Context) -> str:
        log("research")
        fw.spend(given, 10)
        return "found"

    deploy([[("research", {})]] * 2, kind(research))
    expected = as_without_hibernate()
    assert (run().result(), LEDGER) == expected


@dataclasses.dataclass
class Cart:
    items: list


@hibernate.agent
async def shop():
    basket, count, cart = [], 0, Cart([])

    async def add(given: fw.Context, item: str) -> str:
        nonlocal count
        log(f"add {item}")
        count += 1
        basket.append(item)
        (fw.context_of(given) if fw.context_of else cart).items.append(item)
        return "added"

    script = [[("add", {"item": item})] for item in ("kettle", "cup")]
    await fw.run(fw.build(script, [BODY[-1](add)], log), "Shop.", context=cart)
    return basket, count, cart.items


@KINDS
def test_what_a_tool_changes_in_its_closure_and_context_is_kept(run, kind):
    BODY.append(kind)
    assert run(shop).result() == (["kettle", "cup"], 2, ["kettle", "cup"])
    assert calls() == ["add kettle", "add cup"]


@hibernate.agent
async def shop_later():
    basket = []

    def add(item: str) -> str:
        basket.append(item)
        return "added"

    await hibernate.sleep(60)
    await fw.run(
        fw.build([[("add", {"item": "kettle"})], [("send", {"text": "hi"})]], [add, send], log), "Shop."
    )
    return basket


def test_so_is_what_a_tool_changes_that_was_itself_saved_before_the_run(run, hibernate_env):
    case = hibernate_env.client.start(shop_later)
    hibernate_env.advance(60)
    assert case.result() == ["kettle"]


@dataclasses.dataclass
class Visit:
    cart: Cart
    waiting: list
    client: object


@hibernate.agent
async def serve():
    cart, first, second = Cart([]), {"served": False}, {"served": False}
    await serve_with(cart, [first, second])
    return cart.items, first, second


async def serve_with(cart, waiting):
    await fw.run(AGENT, "Serve.", context=Visit(cart, waiting, client=(one for one in ())))


@KINDS
def test_objects_in_the_context_are_changed_in_place(run, kind):
    if fw.context_of is None:
        pytest.skip("It has no context.")

    async def add(given: fw.Context, item: str) -> str:
        visit = fw.context_of(given)
        visit.cart.items.append(item)
        if item == "kettle":
            visit.waiting.pop(0)["served"] = True
        else:
            visit.cart = Cart(["another's"])
        return "added"

    deploy([[("add", {"item": item})] for item in ("kettle", "cup")], kind(add))
    assert run(serve).result() == (["kettle", "cup"], {"served": True}, {"served": False})


def failing(error):
    async def pay(order: str) -> str:
        log(f"pay {order}")
        if LEDGER.count(f"pay {order}") == 1 and order == "A":
            raise fw.failure(error)
        return "paid"

    return pay


@pytest.mark.parametrize(
    ("kind", "error"), [(plain, KeyError), (plain, ConnectionResetError), (hibernate.tool, KeyError)]
)
def test_the_model_is_told_that_a_failed_call_may_have_acted(run, kind, error):
    deploy([[("pay", {"order": "A"})], [("pay", {"order": "B"})]], kind(failing(error())))
    first, second = run().result()[0].split(" | ")
    assert (first.count(WARNING), second) == (1, "paid") and calls() == ["pay A", "pay B"]


@KINDS
@pytest.mark.parametrize("answer", ["it was paid", hibernate.NOT_DONE], ids=["done", "not done"])
def test_the_models_repeat_of_such_a_call_waits_for_a_person(run, kind, answer):
    deploy([[("pay", {"order": "A"})]] * 2, kind(failing(KeyError())))
    case = run()
    assert case.status().reason.startswith("unknown_outcome: The model has asked again")
    assert calls() == ["pay A"]
    case.resolve(pending(case).id, result=answer)
    is_made = answer is hibernate.NOT_DONE
    assert case.result()[0].endswith("| paid" if is_made else "| it was paid")
    assert calls() == ["pay A"] * (1 + is_made)


@KINDS
@pytest.mark.parametrize("run", WAYS[:1], indirect=True)
@pytest.mark.parametrize(
    ("again", "count"),
    [({"euros": 10.0}, 1), ({"euros": 10, "to": "card"}, 1), ({"euros": 10, "to": "bank"}, 2)],
)
def test_a_repeat_is_known_however_the_model_writes_it(run, kind, again, count):
    async def pay(euros: float, to: str = "card") -> str:
        log("pay")
        raise fw.failure(KeyError())

    deploy([[("pay", {"euros": 10})], [("pay", again)]], kind(pay))
    run()
    assert calls() == ["pay"] * count


@hibernate.agent
async def ask_twice():
    for _ in range(2):
        await fw.run(AGENT, "Pay.")
        await hibernate.checkpoint()


def test_so_does_a_repeat_in_a_later_run(run):
    deploy([[("pay", {"order": "A"})]], failing(KeyError()))
    assert run(ask_twice).status().reason.startswith("unknown_outcome") and calls() == ["pay A"]


@KINDS
def test_a_call_that_surely_did_nothing_may_be_repeated(run, kind):
    deploy([[("pay", {"order": "A"})]] * 2, kind(failing(ConnectionRefusedError())))
    told = run().result()[0]
    assert WARNING not in told and told.endswith("| paid") and calls() == ["pay A"] * 2


def test_invalid_arguments_mean_not_done(run):
    deploy([[("send", {})], [("send", {"text": "hi"})]], send)
    told = run().result()[0]
    assert WARNING not in told and told.endswith("| sent") and calls() == ["send hi"]


TICKETS = []


@hibernate.agent
async def desk():
    await reply_to_all()


@in_library
async def reply_to_all():
    for ticket in TICKETS[:1]:
        draft = fw.output(await fw.run(AGENT, f"Reply to {ticket}"))
        await hibernate.receive("go")
        log(f"to {ticket}: {draft}")


def test_a_run_with_other_inputs_is_not_given_the_saved_answer_until_a_person_confirms(hibernate_env):
    deploy([])
    TICKETS[:] = ["kit"]
    case = hibernate_env.client.start(desk)
    hibernate_env.run_until_idle()
    TICKETS[:] = ["sam"]
    case.signal("go")
    hibernate_env.run_until_idle()
    assert "'Reply to kit', and is 'Reply to sam'" in case.status().reason and calls() == []
    case.retry(same_run=True)
    case.result()
    assert LEDGER == ["model 0", "to sam: Reply to kit"]
