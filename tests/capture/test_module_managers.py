"""A `with` on a module's object is left with the agent's memory, and entered again on waking."""

import pytest

from hibernate.capture.stack import Snapshot
from support.redeploying import LEDGER, TOOLS

MODULE = """
import contextlib

class Slot:
    def __init__(self, limiter):
        self.limiter = limiter
    def __enter__(self):
        self.limiter.__enter__()
        return self
    def __exit__(self, *error):
        self.limiter.__exit__()

class Limiter:
    active = 0
    def __enter__(self):
        self.active += 1
        note(("enter", self is limiter(), self.active))
        return self
    def __exit__(self, *error):
        self.active -= 1
        note(("exit", self is limiter(), self.active))
    async def __aenter__(self):
        return self.__enter__()
    async def __aexit__(self, *error):
        self.__exit__()
    def slot(self, weight=1):
        return Slot(self)
    def local_slot(self):
        class Local:
            def __enter__(_):
                self.__enter__()
            def __exit__(_, *error):
                self.__exit__()
        return Local()
    def stack(self):
        stack = contextlib.ExitStack()
        stack.enter_context(self)
        return stack

class Audit:
    def __init__(self, *held):
        self.settings, self.order = held
    def __enter__(self):
        note("begin")
    def __exit__(self, *error):
        note("end")

class Hold:
    async def __aenter__(self):
        await send("reserve")
    async def __aexit__(self, *error):
        await send("release")

LIMITER, HOLD, SETTINGS = Limiter(), Hold(), {"level": 1}
POOLS = {"eu": LIMITER}

def limiter():
    return LIMITER
"""
LAZY = """
LIMITER = None

def limiter():
    global LIMITER
    LIMITER = LIMITER or Limiter()
    return LIMITER
"""
ONCE = [("enter", True, 1), ("exit", True, 0)]


def program(header, above="", result="1"):
    lines = ["weight = 2", f"{header}:", '    await send("a")', '    await receive("go")', f"return {result}"]
    body = "\n    ".join(lines)
    return f"{MODULE}{TOOLS}{above}\n@agent\nasync def main():\n    {body}\n"


def run(deployment, source, *, is_elsewhere=True):
    deployment.start(source)
    before = LEDGER.copy()
    if is_elsewhere:
        deployment.deploy(source)
    LEDGER.clear()
    assert deployment.wake() is None
    assert deployment.case.result() == 1
    return before, LEDGER


@pytest.mark.parametrize("is_elsewhere", [False, True], ids=["here", "elsewhere"])
@pytest.mark.parametrize(
    "source",
    [
        *map(program, ("with LIMITER", "async with LIMITER", "with POOLS['eu']", "with Slot(limiter())")),
        *map(program, ("with LIMITER.slot()", "with LIMITER.local_slot()", "with LIMITER.stack()")),
        program("with limiter()", LAZY),
        program("with limiter().slot()", LAZY),
    ],
    ids=range(9),
)
def test_the_block_is_left_and_entered_again(deployment, source, is_elsewhere):
    assert run(deployment, source, is_elsewhere=is_elsewhere) == ([ONCE[0], "a", ONCE[1]], ONCE)


def test_the_agents_own_manager_stays_open_though_it_reads_a_modules_object(deployment):
    source = program("with Audit(SETTINGS, {'limiter': LIMITER})")
    assert run(deployment, source) == (["begin", "a"], ["end"])


def test_a_manager_that_reaches_a_modules_lock_is_left_and_entered_again(deployment):
    source = program("with Audit(LOCKS, 'eu')", "import threading\nLOCKS = {'eu': threading.Lock()}")
    assert run(deployment, source) == (["begin", "a", "end"], ["begin", "end"])


def test_a_manager_among_many_that_a_global_took_in_is_the_processs(deployment):
    above = "ALL = []\ndef limiter():\n    ALL[:] = ALL or [Limiter() for _ in range(50)]\n    return ALL[20]"
    assert run(deployment, program("with limiter()", above)) == ([ONCE[0], "a", ONCE[1]], ONCE)


def test_a_block_is_exited_once_though_what_its_manager_reads_has_changed(deployment):
    source = program("with Audit(SETTINGS, 1)").replace('send("a")', 'send("a"); SETTINGS["level"] = 2')
    assert run(deployment, source, is_elsewhere=False) == (["begin", "a"], ["end"])


def test_a_stack_becomes_the_processs_once_it_has_entered_a_modules_object(deployment):
    source = program("with contextlib.ExitStack() as stack")
    source = source.replace('send("a")', 'send("a"); stack.enter_context(LIMITER)')
    assert run(deployment, source) == (["a", *ONCE], ONCE)


def test_a_managers_effects_are_not_repeated(deployment):
    assert run(deployment, program("async with HOLD")) == (["reserve", "a"], ["release"])


@pytest.fixture
def as_format_1(deployment, monkeypatch):
    """Start an agent as format 1 saved it: inside the block, with a copy of its manager."""

    def start(source):
        with monkeypatch.context() as patch:
            for module in ("saveable", "live_values", "context_managers"):
                patch.setattr(f"hibernate.capture.{module}.is_of_process", lambda *_: False)
            patch.setattr("hibernate.snapshot.module_links.ModuleLinks._is_linked", lambda *_: False)
            for search in ("late_objects", "newest_late_objects"):
                patch.setattr(f"hibernate.capture.stack.{search}", lambda *_: {})
            deployment.start(source)
        monkeypatch.setattr(Snapshot, "is_format_1", True)
        deployment.deploy(source)
        LEDGER.clear()

    return start


@pytest.mark.parametrize(
    "header, result, ledger",
    [
        ("with LIMITER as held", "held is LIMITER", ONCE),
        ("async with POOLS['eu']", "1", ONCE),
        ("with LIMITER.slot(weight) as slot", "slot.limiter is LIMITER", ONCE),
        ("with Audit(SETTINGS, 1)", "1", ["end"]),
        ("async with HOLD", "1", ["release"]),
    ],
)
def test_a_sleeper_of_format_1_enters_the_modules_own(deployment, as_format_1, header, result, ledger):
    as_format_1(program(header, result=result))
    assert deployment.wake() is None
    assert deployment.case.result() == 1
    assert LEDGER[: len(ledger)] == ledger == LEDGER[-len(ledger) :]
    assert LEDGER.count("release") <= 1 and all(entry[1] for entry in LEDGER if type(entry) is tuple)
