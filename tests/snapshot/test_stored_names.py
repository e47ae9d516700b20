"""Hibernate's own classes and functions are stored under names that outlast a move of the code."""

import ast
import importlib
import inspect
import io
import logging
import pickle
import sys
from collections import OrderedDict
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hibernate
import hibernate.redact
import hibernate.scheduler
import hibernate.workers
from hibernate.api.boundaries import Request
from hibernate.api.tools import Tool
from hibernate.snapshot import fingerprint, stored_names
from hibernate.snapshot.parcels import wrap
from hibernate.snapshot.stored_names import PRESENT_NAMES, STORED_NAMES
from hibernate.testing.harness.polling import eventually
from support.golden import GOLDEN, install
from support.site import reaches

NOT_STORED = ("cli", "console", "testing", "contrib", "__main__", "store.rq_config", "checkout")


def modules_in_agents():
    """The adapters' names are left to the check that follows every test, since importing them patches."""
    for package in (hibernate, hibernate.redact, hibernate.scheduler, hibernate.workers):
        folder = Path(package.__file__).parent
        for path in folder.rglob("[!_]*.py"):
            if not (name := ".".join(path.relative_to(folder).with_suffix("").parts)).startswith(NOT_STORED):
                yield f"{package.__name__}.{name}"


def importable(module):
    try:
        return importlib.import_module(module)
    except ImportError as error:
        if (error.name or "").startswith("hibernate") and not isinstance(error, hibernate.MissingExtra):
            raise
        return None  # It needs an extra.


def test_each_stored_name_leads_to_one_definition_and_back():
    assert len(STORED_NAMES) == len(PRESENT_NAMES)
    for stored, (module, _) in PRESENT_NAMES.items():
        if importable(module):
            assert stored_names.stored_name(stored_names.find(*stored)) == stored


def test_no_released_name_is_gone():
    released = {tuple(line.split()) for line in (GOLDEN / "stored-names.txt").read_text().splitlines()}
    assert released and released <= PRESENT_NAMES.keys()


def test_every_export_error_request_and_tool_is_listed():
    found = [getattr(hibernate, name) for name in hibernate.__all__ if name != "NOT_DONE"]
    for module in filter(None, map(importable, modules_in_agents())):
        for value in vars(module).values():
            is_class = inspect.isclass(value) and issubclass(value, BaseException | Request)
            if (is_class or type(value) is Tool) and value.__module__ == module.__name__:
                found.append(value)
    found.remove(Request)
    assert {(one.__module__, one.__qualname__) for one in found} - STORED_NAMES.keys() == set()


def test_every_function_that_a_reducer_returns_is_listed():
    unlisted = []
    for package in (hibernate.snapshot, hibernate.frames):
        for path in Path(package.__path__[0]).glob("*.py"):
            tree = ast.parse(path.read_text())
            own = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
            for node in ast.walk(tree):
                if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple):
                    names = own.intersection(getattr(part, "id", "") for part in node.value.elts)
                    unlisted += [(f"{package.__name__}.{path.stem}", name) for name in names]
    assert unlisted and set(unlisted) - STORED_NAMES.keys() == set()


def test_an_unlisted_name_is_reported(monkeypatch, caplog):
    monkeypatch.setattr(stored_names, "_reported", set())
    with caplog.at_level(logging.WARNING, "hibernate"):
        assert wrap(stored_names.has_moved).unwrap() is stored_names.has_moved
    assert [record.hibernate_event for record in caplog.records] == ["unlisted_name"]
    caplog.clear()


def test_a_moved_class_is_written_under_its_stored_name():
    parcel = wrap([hibernate.Signal("a", 1), hibernate.sleep])
    assert b"hibernate.runtime.boundaries" in parcel.data
    assert b"hibernate.api" not in parcel.data
    assert parcel.unwrap() == [hibernate.Signal("a", 1), hibernate.sleep]


LEAVES = st.none() | st.integers() | st.text() | st.binary() | st.sampled_from([Decimal(1), Path, len, wrap])
VALUES = st.recursive(
    LEAVES,
    lambda parts: (
        st.lists(parts)
        | st.tuples(parts, parts)
        | st.dictionaries(st.text(), parts)
        | st.dictionaries(st.text(), parts).map(OrderedDict)
    ),
)


@settings(derandomize=True, database=None, deadline=None)
@given(VALUES)
def test_the_pickler_for_moved_names_writes_what_the_usual_one_does(value):
    usual, other = io.BytesIO(), io.BytesIO()
    fingerprint._RepeatingPickler(usual).dump(value)
    fingerprint._StoredNamesPickler(other, fingerprint._RepeatingPickler(io.BytesIO())).dump(value)
    assert other.getvalue() == usual.getvalue() and pickle.loads(other.getvalue()) == value


@pytest.mark.cold
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="The release printed them on Python 3.11.")
def test_variants_of_tools_and_fingerprints_of_patterns_are_those_of_the_release(bare_site):
    printed = bare_site.python(GOLDEN / "captured.py")
    assert printed.stdout == (GOLDEN / "format-1/captured.txt").read_text(), printed.stderr


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("adk", "_run_or_resume"),
        *(("openai_agents", one) for one in ("_after_approvals", "ask", "_ask_model")),
    ],
)
def test_coroutines_that_run_as_tasks_of_an_agent_keep_their_names(path, name):
    """A task's path has its coroutine's name, and the keys of its calls are derived from that path."""
    assert f"async def {name}(" in (Path(hibernate.__file__).parent / f"contrib/{path}.py").read_text()


@pytest.fixture
def stored(site, monkeypatch):
    """Agents that the release of format 1 stored, when most of these names were somewhere else."""
    install(site, monkeypatch, GOLDEN / "format-1/names", GOLDEN / "names.py")
    return site.client.get


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="One holds bytecode of Python 3.11.")
def test_released_agents_go_on_from_every_position(site, stored):
    site.worker("--queue", "hibernate", "--queue", "cut_off", "--queue", "cut_off_on_the_journal")
    stored("waiting").signal("later", "last")
    stored("waiting").signal("go")
    assert stored("waiting").result(timeout=60) == ("done", "stamped 1", 12, "last")
    stored("journalled").signal("go", 2)
    assert stored("journalled").result(timeout=60) == [hibernate.Signal("go", 2), "done"]
    assert stored("returned").result().value.id == "last kid"
    stored("escalated").resolve(stored("escalated").status().pending_calls[0].id, result="this")
    assert stored("escalated").result(timeout=60) == "this"
    assert stored("cut_off").result(timeout=60) == hibernate.Signal("cut_off", 1)
    assert stored("cut_off_on_the_journal").result(timeout=60)[0].name == "cut_off_on_the_journal"
    assert site.ledger == []


def test_a_released_agent_is_approved(site, stored):
    site.worker()
    stored("approving").approve(stored("approving").status().pending_calls[0].id)
    assert (stored("approving").result(timeout=60), site.ledger) == (hibernate.Signal("rest", 2), [])


def test_a_released_agent_is_compensated(site, stored):
    site.worker()
    stored("approving").rollback("start", compensate=True)
    eventually(lambda: len(site.ledger) == 2)
    assert site.ledger == [f"{what} Signal(name='deposit', value=1)" for what in ("took back", "paid")]
    reaches(stored("approving"), "hibernated")


def test_a_released_thread_of_langgraph_keeps_our_values(site, stored):
    pytest.importorskip("langgraph")
    site.worker()
    stored("in_a_graph").signal("go")
    (outer,) = stored("in_a_graph").result(timeout=120)["signals"]
    assert (type(outer), type(outer.value), outer.value) == (hibernate.Signal, hibernate.Signal, ("b", 2))


def test_an_allowlist_of_langgraph_may_have_the_stored_name():
    jsonplus = pytest.importorskip("langgraph.checkpoint.serde.jsonplus")
    import ormsgpack

    from hibernate.contrib._langgraph.serializer import made_exact

    name = "hibernate.runtime.boundaries", "Signal"
    fields = ormsgpack.packb((*name, {"name": "a", "value": 1}))
    data = ormsgpack.packb(ormsgpack.Ext(jsonplus.EXT_CONSTRUCTOR_KW_ARGS, fields))
    serde = made_exact(jsonplus.JsonPlusSerializer(allowed_msgpack_modules=[name]))
    assert serde.loads_typed(("msgpack", data)) == hibernate.Signal("a", 1)
