"""A sleeper on the journal finds its calls by these digests, so they are the same in every version."""

import sys

import pytest

import hibernate
from hibernate.snapshot.fingerprint import fingerprint
from support.sameness import WAYS
from support.stepping import load_module

SOURCE = """
import dataclasses, datetime, decimal, enum, types, typing
from collections import Counter, defaultdict, deque
import numpy as np, pydantic

class Verdict(enum.Enum):
    YES = 1
class Right(enum.Flag):
    READ = 1
    WRITE = 2
class Votes(Counter):
    pass
class Cents(int):
    def __new__(cls, euros):
        return super().__new__(cls, euros * 100)
@dataclasses.dataclass
class Claim:
    amount: object
class Order(pydantic.BaseModel):
    cents: int
class Pair(typing.NamedTuple):
    one: int
    other: int

votes, claim, ring, grid = Votes("aab"), Claim(1), Claim(None), np.arange(6, dtype="<i8").reshape(2, 3)
votes.quorum, ring.amount = 5, [ring, Verdict.YES]
VALUES = {
    "plain": {"a": [1, 2.5, None, b"x"], "b": {"c", "d"}},
    "members": [Verdict.YES, Right.READ | Right.WRITE],
    "subclasses": [votes, Cents(2), defaultdict(list, a=[1]), deque([1], 2), decimal.Decimal("1.10")],
    "classes": [claim, vars(claim), Order(cents=1), Pair(1, 2), types.SimpleNamespace(a=1)],
    "moment": datetime.datetime(2026, 10, 25, 1, 30, fold=1, tzinfo=datetime.UTC),
    "arrays": [grid, grid[0], grid.T],
    "error": FileNotFoundError(2, "gone"),
    "iterator": iter([1, 2]),
    "cycle": ring,
    "much shared": [[Verdict.YES, "x" * 10_000]] * 300,
}
"""
# The fingerprint of each value, and the digest of an artifact of it, from the release that wrote format 1.
RELEASED = {
    "plain": ("b30d464bc19ef9e44b29bb77ad6763c7", "b30d464bc19ef9e44b29bb77ad6763c7"),
    "members": ("ac1c7ac46320c930a11d795e3afa5e51", "69746120320a7c663435f2c2099ec82f"),
    "subclasses": ("fb20b2586d83d7a9745264543746d3e9", "8bb3333e905400a98454d45798f55e6b"),
    "classes": ("4c5097a38a6a28a9c7c0e2e4a2d2dbb7", "4c5097a38a6a28a9c7c0e2e4a2d2dbb7"),
    "moment": ("c89efce08412db193c9b17c3f11aee16", "55b11a8aaca3101d7bf2d1a7607d00ce"),
    "arrays": ("fa58a4ab073bc0794f8d5cb002c169e9", "2b8a12c64bd0a95f79572b8e08276299"),
    "error": ("45c78a5968864e769264225164752455", "c65d316675ac70c6dfab80d6e2bc1217"),
    "iterator": ("44a418f300a7bae3bf6fd380fd362785", "420d3417a8222c376e9f4f537fd9c745"),
    "cycle": ("e87b09c62e5b75922fa55145adf4d8f6", "843c581550da4f7cce276093019eae9f"),
    "much shared": ("3ac1bf96b6e8b8e13fe2147b55f0d6cc", "d5a364675a27f2b2239255c4a685b7c9"),
}


@pytest.fixture
def values(tmp_path):
    yield load_module(tmp_path, SOURCE, "digested").VALUES
    del sys.modules["digested"]


def test_digests_are_those_of_format_1(values):
    digests = {
        name: (fingerprint(value, {}), hibernate.Artifact(value)._content.digest.hex())
        for name, value in values.items()
    }
    assert digests == RELEASED


@pytest.mark.parametrize("way", WAYS)
def test_a_value_has_the_same_fingerprint_once_it_has_been_saved(values, way):
    assert {name: fingerprint(WAYS[way](value), {}) for name, value in values.items()} == {
        name: digest for name, (digest, _) in RELEASED.items()
    }
