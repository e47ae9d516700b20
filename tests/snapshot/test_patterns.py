"""A compiled regular expression is saved by value, though a module may hold the same cached object."""

import re
import sys
from types import ModuleType

from hibernate.redact import dropping
from hibernate.snapshot.parcels import Parcel, wrap

# What the release of format 1 wrote for the two patterns below. It names globals of two of its modules.
FORMAT_1 = bytes.fromhex(
    "5b6e756c6c2c20225f5f6d61696e5f5f222c205b5d2c205b5d5d0a800595b2000000000000005d94288c1a68696265726e61"
    "74652e736e617073686f742e6d6f64756c6573948c0e66696e645f61747472696275746594939468018c0b66696e645f6d6f"
    "64756c659493948c2668696265726e6174652e72756e74696d652e73746f726167652e73746f7265645f6167656e74948986"
    "9452948c045f5245469486945294680368058c1968696265726e6174652e7265646163742e64726f7070696e679489869452"
    "948c065f44494749549486945294652e"
)


def test_a_pattern_outlasts_an_edit_of_a_module_that_had_the_same_one(monkeypatch):
    library = ModuleType("library")
    library.ORDER = re.compile("order-[0-9]+")
    monkeypatch.setitem(sys.modules, "library", library)
    parcel = wrap(re.compile("order-[0-9]+"))
    library.ORDER = re.compile("another")
    assert parcel.unwrap().pattern == "order-[0-9]+"


def test_patterns_of_format_1_load_whatever_became_of_our_own(monkeypatch):
    monkeypatch.setattr(dropping, "_DIGIT", re.compile("another"), raising=False)
    assert Parcel.from_bytes(FORMAT_1).unwrap() == [re.compile("[0-9a-f]{32}"), re.compile(r"\d")]
