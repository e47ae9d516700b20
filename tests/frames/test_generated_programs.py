import os
import random

import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

from support.programs import program
from support.stepping import both_ways


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@settings(
    max_examples=int(os.environ.get("EXAMPLES", 120)),
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.integers(0, 2**32))
def test_restoring_at_every_await_matches_plain_asyncio(tmp_path, seed):
    source = program(random.Random(seed))
    note(source)
    plain, restored = both_ways(tmp_path, source)
    assert restored == plain
