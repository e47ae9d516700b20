"""A sleeper wakes on edited code only where there is nothing to guess."""

import textwrap

import pytest

import hibernate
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
