"""An object whose copy would be cut off from what it works on is refused, with a remedy that works."""

import multiprocessing
import shelve
import weakref

import pytest
import sqlalchemy
from sqlalchemy import orm
from sqlalchemy.ext.mutable import MutableDict

import hibernate
from hibernate import UnsaveableState
from support.sameness import WAYS

again = WAYS["snapshot"]


class Base(orm.DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "account"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    options = orm.mapped_column(MutableDict.as_mutable(sqlalchemy.JSON))
    orders: orm.Mapped[list["Order"]] = orm.relationship()


class Order(Base):
    __tablename__ = "order"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    account: orm.Mapped[int] = orm.mapped_column(sqlalchemy.ForeignKey("account.id"))


@pytest.fixture
def session():
    Base.metadata.create_all(engine := sqlalchemy.create_engine("sqlite://"))
    with orm.Session(engine) as session:
        session.add(Account(id=1, options={"plan": "basic"}))
        session.commit()
        yield session
    engine.dispose()


@pytest.mark.parametrize("way", WAYS)
def test_a_row_in_a_session_and_its_parts_are_refused(session, way):
    row, pending = session.get(Account, 1), Account(id=2)
    result = session.execute(sqlalchemy.select(Account)).one()
    session.add(pending)
    for value in (pending, row, {"rows": [row]}, result, row.options, row.orders):
        with pytest.raises(UnsaveableState, match=r"row of Account is in a SQLAlchemy session.*primary key"):
            WAYS[way](value)
    with pytest.raises(UnsaveableState):
        WAYS[way](session.query(Account))


def test_a_detached_row_and_plain_columns_are_saved(session):
    session.expunge(row := session.get(Account, 1))
    session.add(woken := again(row))
    woken.options["plan"] = "pro"
    session.commit()
    assert again(session.execute(sqlalchemy.select(Account.id, Account.options)).one()) == (
        1,
        {"plan": "pro"},
    )
    assert again(Account(id=3)).id == 3


@pytest.mark.parametrize("linger", ["0", "60"])
def test_an_agent_that_holds_a_row_is_told_which_variable(site, monkeypatch, linger):
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", linger)

    @hibernate.agent
    async def customer():
        Base.metadata.create_all(engine := sqlalchemy.create_engine("sqlite://"))
        session = orm.Session(engine)
        session.add(account := Account(id=1))
        session.commit()
        await hibernate.sleep(0.01)
        return account.id

    with pytest.raises(hibernate.AgentFailed, match=r"`account` \(.*Account\) is still needed.*expunge"):
        hibernate.run(customer)


class Node:
    pass


def test_weak_references_and_handles_are_refused(tmp_path):
    node = Node()
    ends = multiprocessing.Pipe()
    with shelve.open(tmp_path / "shelf") as shelf, ends[0], ends[1]:
        weak = (
            weakref.proxy(node),
            weakref.ref(node),
            weakref.WeakSet([node]),
            weakref.WeakValueDictionary(),
        )
        for value in (*weak, shelf, ends[0]):
            with pytest.raises(UnsaveableState):
                again([value])


def test_a_weak_set_is_saved_with_whatever_keeps_its_members():
    members, node = again([weakref.WeakSet([node := Node(), Node]), node])
    assert set(members) == {node, Node}


DJANGO = """
    import django
    from django.conf import settings

    settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
                       INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth"])
    django.setup()
    from django.contrib.auth.models import Group
    from django.db import connection
    from hibernate.snapshot.parcels import wrap

    with connection.schema_editor() as editor:
        editor.create_model(Group)
    Group.objects.create(name="staff")
    groups, group, error = wrap([Group.objects.all(), Group.objects.get(), Group.DoesNotExist()]).unwrap()
    group.name = "admin"
    group.save()
    print([one.name for one in groups], groups.filter(name="admin").count(),
          type(error) is Group.DoesNotExist)
"""


def test_djangos_rows_and_queries_are_saved(bare_site):
    bare_site.write(DJANGO)
    assert bare_site.python("app.py").stdout == "['staff'] 1 True\n"
