import importlib
import json
import sqlite3
import sys
from types import MappingProxyType

import pytest
import sqlalchemy
import stripe
from sqlalchemy import orm

from hibernate.redact import Rules
from hibernate.redact.dropping import Dropper
from hibernate.redact.redactor import Redactor
from hibernate.redact.swapping import Swap
from hibernate.snapshot.parcels import wrap

EMAIL, PHONE, CARD = "ada@example.com", "+1 212 555 0147", "4111111111111111"
LIBRARY = """
class Registry:
    def __init__(self):
        self.hook, self.names = print, {f"name{number}": "x" for number in range(500)}

class Query:
    def __init__(self, value, rows=()):
        self.model, self.registry, self.where, self.rows = Query, Registry(), [("=", value)], list(rows)

class Page:
    def __init__(self, items, query=None):
        self.items, self._query, self._cache = items, query, {}

class Item:
    def __init__(self, title):
        self.title = title
"""


class Base(orm.DeclarativeBase): ...


class Shopper(Base):
    __tablename__ = "shopper"
    number: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    contact: orm.Mapped[str]
    baskets: orm.Mapped[list["Basket"]] = orm.relationship(back_populates="holder")


class Basket(Base):
    __tablename__ = "basket"
    number: orm.Mapped[int] = orm.mapped_column(sqlalchemy.ForeignKey("shopper.number"), primary_key=True)
    holder: orm.Mapped[Shopper] = orm.relationship(back_populates="baskets")


class Mine:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def record(value):
    return Redactor().record(value)


def without_cards(value):
    return wrap(value, swap=Swap(Dropper(Rules(), {"CARD", "CVV"}), value)).unwrap()


@pytest.fixture
def session():
    engine = sqlalchemy.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with orm.Session(engine, expire_on_commit=False) as session:
        session.add(Shopper(number=1, contact=EMAIL, baskets=[Basket()]))
        session.commit()
        yield session
    engine.dispose()


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(name, source):
        (folder := tmp_path / "site-packages").mkdir()
        (folder / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setitem(sys.modules, name, None)
        del sys.modules[name]
        return importlib.import_module(name)

    return install


def test_a_row_shows_its_columns_its_relations_and_its_private_attributes(session):
    shopper = session.get(Shopper, 1)
    shopper._note = f"Call {PHONE}"
    assert shopper.baskets[0].holder is shopper
    state = {"_sa_instance_state": "<InstanceState>", "number": 1}
    assert record(shopper) == {
        "__type__": "Shopper",
        **state,
        "contact": "<EMAIL_1>",
        "baskets": [{"__type__": "Basket", **state, "holder": "<cycle: Shopper>"}],
        "_note": "Call <PHONE_1>",
    }


def test_the_value_that_a_row_had_before_a_change_is_still_indexed(session):
    shopper, redactor = session.get(Shopper, 1), Redactor()
    shopper.contact = "none"
    redactor.record(shopper)
    assert list(redactor.take_subjects()) == [(EMAIL, "EMAIL")]


def test_a_statement_shows_its_values_and_not_the_schema():
    redactor = Redactor()
    assert len(json.dumps(redactor.record(sqlalchemy.select(Shopper).filter_by(contact=PHONE)))) < 2_000
    assert list(redactor.take_subjects()) == [(PHONE, "PHONE")]


def test_a_drivers_row_shows_its_columns_by_name(session):
    query, shown = "select 'basic' as plan, 123 as cvv", {"plan": "basic", "cvv": "<CVV_1>"}
    row = session.execute(sqlalchemy.text(query)).one()
    assert record(row) == {"__type__": "Row", **shown}
    assert record(row._mapping) == {"__type__": "RowMapping", **shown}
    assert without_cards(row).cvv.startswith("<CVV_")
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    assert record(connection.execute(query).fetchone()) == {"__type__": "Row", **shown}
    connection.close()


def test_a_card_is_dropped_from_a_row_and_from_its_private_attributes():
    shopper = Shopper(number=1, contact=f"card {CARD}")
    shopper._cvv = "737"
    after = without_cards(shopper)
    assert (after.contact[:11], after._cvv[:5]) == ("card <CARD_", "<CVV_")


def test_a_change_in_a_long_list_of_rows_is_recorded():
    shoppers, redactor = [Shopper(number=number, contact="none") for number in range(40)], Redactor()
    redactor.record(shoppers)
    shoppers[-1].contact = EMAIL
    assert redactor.record(shoppers)[-1]["contact"] == "<EMAIL_1>"


def test_data_that_a_library_keeps_privately_is_shown_at_any_depth():
    nested = {"email": EMAIL}
    for _ in range(5):
        nested = {"inner": nested, "plan": "basic"}
    shown = record(Mine(_invoice=stripe.Invoice.construct_from(nested, None)))["_invoice"]
    for _ in range(5):
        assert shown["_data"]["plan"] == "basic"
        shown = shown["_data"]["inner"]
    assert shown["_data"] == {"email": "<EMAIL_1>"}


def test_any_installed_library_shows_its_data_and_what_its_machinery_was_given(install):
    library = install("some_library", LIBRARY)
    page = library.Page([library.Item("Lamp")], library.Query(PHONE, [Mine(plan="basic")]))
    assert record(page) == {
        "__type__": "Page",
        "items": [{"__type__": "Item", "title": "Lamp"}],
        "_query": {"__type__": "Query", "rows": {"__type__": "Mine", "plan": "basic"}, "where": "<PHONE_1>"},
    }


def test_a_program_that_is_installed_is_not_a_library(install):
    program = install("some_program", f"import hibernate\n{LIBRARY}")
    shown = record(program.Page([], program.Query("Lamp")))
    assert shown["_query"]["where"] == [["=", "Lamp"]]
    assert shown["_cache"] == {}


def test_a_read_only_mapping_shows_its_items():
    assert record(MappingProxyType({"to": EMAIL})) == {"to": "<EMAIL_1>"}
