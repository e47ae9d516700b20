import ast
import os
import random
import sys

import pytest

from hibernate.frames import Reader
from support.programs import program
from support.stepping import PRELUDE, both_ways, load_module

EXAMPLES = int(os.environ.get("EXAMPLES", 120))


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] if seed >= 8 else []) for seed in range(EXAMPLES)]
)
def test_restoring_at_every_await_matches_plain_asyncio(tmp_path, seed):
    source = program(random.Random(seed))
    print(source)
    plain, restored = both_ways(tmp_path, source)
    assert restored == plain


def _pauses_around_each_await(folder, source):
    module = load_module(folder, source)
    del sys.modules[module.__name__]
    reader = Reader(module.main, {}, lambda one: "pause" if one is module.pause else None)
    positions = [reader.position(number) for number in range(1, len(module.main.program.sites) + 1)]
    return positions, reader.listing()


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("seed", range(5))
def test_the_calls_around_an_await_do_not_depend_on_layout(tmp_path, seed):
    source = "from hibernate import resumable" + PRELUDE + program(random.Random(seed))
    spread = "\n\n" + ast.unparse(ast.parse(source)).replace("pause(", "pause(    ")
    found = _pauses_around_each_await(tmp_path, source)
    assert any(map(any, found[0]))
    assert _pauses_around_each_await(tmp_path, spread) == found
