"""A sleeper wakes on edited code only where there is nothing to guess."""

import textwrap

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import hibernate
from hibernate.capture.stack import dump_stack
from support.saving import Saver
from support.stepping import PRELUDE, load_module, run_restoring, run_to_pause, wake

OLD = """
total = 1
for n in (10, 20):
    total += await pause(n)
return total
"""


def define(folder, body, decorator="@resumable"):
    header = f"{PRELUDE}\nfrom hibernate import resumable\n{decorator}\nasync def main():"
    return load_module(folder, header + textwrap.indent(body, "    "), name="edited")


def wake_on(folder, new, old=OLD, **options):
    saved = run_to_pause(define(folder, old).main())
    define(folder, new, **options)
    return run_restoring(wake(saved))[0]


@pytest.mark.parametrize(
    ("new", "result"),
    [
        ("\n# Moved down.\n\n" + OLD, 31),
        (OLD.replace("total = 1", "total = 500"), 31),
        (OLD.replace("pause(n)", "pause(n * 2)"), 51),
        ("\nskipped = await pause('new step')" + OLD, 31),
        (OLD.replace("return total", "extra = await pause('!')\nreturn f'{total}{extra}'"), "31!"),
    ],
    ids=["moved lines", "code already run", "a changed argument", "a step before", "a step after"],
)
def test_safe_edits_wake(tmp_path, new, result):
    assert wake_on(tmp_path, new) == result


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("\nn = 0\nawait pause(n)" + OLD, "more than one await"),
        ("\nbonus = 5" + OLD.replace("return total", "return total + bonus"), "needs `bonus`"),
        ("\ntotal = n = 1\ntotal += await pause(n)\nreturn total\n", "blocks around"),
        (OLD.replace("await pause(n)", "n"), "no longer there"),
        (OLD.replace("await pause(n)", "n * await pause(n)"), "statement around"),
    ],
    ids=["a twin before it", "a new local", "out of its loop", "removed", "a new operand"],
)
def test_unsafe_edits_are_refused(tmp_path, new, message):
    with pytest.raises(hibernate.CodeChanged, match=message):
        wake_on(tmp_path, new)


def test_a_local_that_was_left_out_cannot_be_read_by_new_code(tmp_path):
    old = "\nf = open(__file__)\nf.close()\nawait pause()\n"
    with pytest.raises(hibernate.CodeChanged, match="needs `f`"):
        wake_on(tmp_path, old + "return f.name\n", old)


def test_another_version_is_refused(tmp_path):
    with pytest.raises(hibernate.CodeChanged, match="saved by version 1, and this is version 2"):
        wake_on(tmp_path, OLD, decorator="@resumable(version=2)")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a = await pause(1)\nb = await pause(2)", "b = await pause(2)\na = await pause(1)"),
        ("a = await pause(0)\nb = await pause(0)", "b = await pause(0)\na = await pause(0)"),
        ("await pause(1)\nawait pause(2)", "await pause(0)\nawait pause(1)"),
        ("await pause(1)\nawait pause(2)", "await pause(2)\nawait pause(3)"),
        (
            "if LOG is not None:\n await pause()\nelse:\n pass",
            "if LOG is not None:\n pass\nelse:\n await pause()",
        ),
        (
            "for n in [1]:\n await pause()\nfor n in [2]:\n pass",
            "for n in [1]:\n pass\nfor n in [2]:\n await pause()",
        ),
        ("try:\n await pause()\nfinally:\n pass", "try:\n pass\nfinally:\n await pause()"),
        ("while True:\n await pause()", "for _ in [1]:\n await pause()"),
    ],
    ids=[
        "swapped",
        "twins swapped",
        "shifted on",
        "shifted back",
        "other arm",
        "other loop",
        "finally",
        "loop",
    ],
)
def test_an_await_that_only_looks_like_the_sleepers_is_refused(tmp_path, old, new):
    with pytest.raises(hibernate.CodeChanged):
        wake_on(tmp_path, f"\n{new}\n", f"\n{old}\n")


AWAITS = st.sampled_from(
    ["pause()", "pause(1)", "pause(2)", "pause('a')", "pause('b')", "other(1)", "other(x)"]
)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(AWAITS, st.booleans()), min_size=1, max_size=6), st.booleans(), st.data())
def test_adding_or_removing_steps_never_wakes_a_sleeper_at_another_await(tmp_path_factory, steps, adds, data):
    """Each step is in both versions, or only in the longer one."""
    folder, every = tmp_path_factory.mktemp("edits"), list(range(len(steps)))
    shared = [number for number in every if steps[number][1]]
    old, new = (shared, every) if adds else (every, shared)
    assume(old)

    def body(numbers):
        lines = (f"await {steps[number][0]}\npassed.append({number})\n" for number in numbers)
        return f"\nother, x, passed = pause, 1, []\n{''.join(lines)}return passed\n"

    rank, root = data.draw(st.integers(0, len(old) - 1)), define(folder, body(old)).main()
    for _ in range(rank):
        root = wake(run_to_pause(root))
    saved = run_to_pause(root)
    define(folder, body(new))
    try:
        passed, _ = run_restoring(wake(saved))
    except hibernate.CodeChanged:
        own = steps[old[rank]][0]
        assert old[rank] not in new or [awaited for awaited, _ in steps].count(own) > 1
    else:
        assert old[rank] in new and passed == old[:rank] + new[new.index(old[rank]) :]


def test_an_old_closure_goes_on_sharing_a_variable_that_new_code_does_not_capture(tmp_path):
    rest = "await pause(1)\nawait pause(2)\nfee = 5\nreturn read()\n"
    assert wake_on(tmp_path, f"\nread = int\n{rest}", f"\nread = lambda: fee\n{rest}") == 5


@pytest.mark.parametrize(
    ("before", "upgrade", "result"),
    [("", "old | {'fee': 7}", (7, 5)), ("fee = 1\n", "{'read': old['read']}", (1, 5))],
    ids=["supplied", "removed"],
)
def test_a_closure_shares_a_variable_through_an_upgrade(tmp_path, before, upgrade, result):
    body = f"\n{before}read = lambda: fee\nawait pause()\nfirst = read()\nfee = 5\nreturn first, read()\n"
    saved = run_to_pause(define(tmp_path, body).main())
    main = define(tmp_path, body, decorator="@resumable(version=2)").main
    main.upgrade(from_version=1)(eval(f"lambda old: {upgrade}"))
    assert run_restoring(wake(saved))[0] == result


def test_a_local_that_was_once_left_out_is_saved_when_a_closure_needs_it(tmp_path):
    body = """
import threading
box = [threading.Lock()]
read = lambda: box
await pause()
"""
    root = define(tmp_path, body + "box = 5\nreturn read()\n").main()
    root.send(None)
    root.unsaveable["box"] = list, id(root.cells["box"].cell_contents)  # As after an earlier boundary.
    root.cells["box"].cell_contents.clear()
    saver = Saver()
    saver.keep(dump_stack(saver.snapshots, root.chain(), "", {}))
    root.close()
    assert run_restoring(wake(saver.to_bytes()))[0] == 5
