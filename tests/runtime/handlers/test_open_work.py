"""A boundary is refused inside a transaction, or inside a file that a replay would write to again."""

import asyncio
import contextlib
import csv
import gzip
import os
import shelve
import sqlite3
import tempfile

import pytest
import sqlalchemy
from sqlalchemy import orm

import hibernate
from hibernate import agent, resource, resumable, sleep, tool
from support.servers import postgres

PAID = []


@pytest.fixture(autouse=True)
def on_real_redis(site):
    PAID.clear()


@tool
def pay():
    PAID.append(1)


async def step():
    await pay()
    await sleep(0.01)


def as_helper(function):
    @agent
    async def main(*args):
        await function(*args)

    return main


def as_resumable(function):
    return as_helper(resumable(function, name=function.__name__))


WAYS = pytest.mark.parametrize("way", [as_helper, as_resumable])


def assert_refused(main, cause, *args):
    with pytest.raises(hibernate.AgentFailed, match=f"UnsaveableState: `pay` is awaited .*{cause}"):
        hibernate.run(main, *args)
    assert PAID == []


async def in_file(mode):
    with open("out", mode) as file:
        await pay()
        await sleep(0.01)
        file.flush()


async def over_gather():
    with open("out", "a") as file:
        csv.writer(file).writerow(await asyncio.gather(step(), step()))


async def in_exit_stack():
    with contextlib.ExitStack() as stack:
        stack.enter_context(open("out", "a"))
        await pay()


@contextlib.contextmanager
def logging_to(path):
    with open(path, "a") as file:
        yield lambda text: print(text, file=file)


async def in_own_manager():
    with logging_to("out"):
        await pay()


async def in_gzip():
    with gzip.open("out", "at") as file:
        file.write(await pay())


async def in_a_dict():
    files = {"log": os.fdopen(os.open("out", os.O_WRONLY | os.O_APPEND | os.O_CREAT), "w")}
    await asyncio.gather(pay())
    files["log"].close()


async def in_a_shelf():
    with shelve.open("out") as counts:
        counts["paid"] = await pay()


@WAYS
@pytest.mark.parametrize("mode", ["a", "ab", "r+", "a+", "x"])
def test_a_file_that_a_replay_would_find_written(site, way, mode):
    if mode == "r+":
        (site.folder / "out").touch()
    assert_refused(way(in_file), "a file is open", mode)


@WAYS
@pytest.mark.parametrize(
    "function", [over_gather, in_exit_stack, in_own_manager, in_gzip, in_a_dict, in_a_shelf]
)
def test_such_a_file_wherever_it_is_held(way, function):
    assert_refused(way(function), "a file is open")


async def harmless():
    with open("out", "a") as closed:
        closed.write("x")
    with (
        open("out") as read,
        open("new", "w") as new,
        tempfile.TemporaryFile() as unnamed,
        tempfile.NamedTemporaryFile() as named,
        contextlib.closing(sqlite3.connect("db")) as db,
    ):
        db.execute("select 1")
        await pay()
        await sleep(0.01)
        return read, new, unnamed, named


@WAYS
def test_other_files_and_a_connection_with_no_transaction_go_on(way):
    hibernate.run(way(harmless))
    assert PAID == [1]


@resource
def database():
    connection = sqlite3.connect("db", check_same_thread=False)
    connection.execute("create table if not exists t (n)")
    return connection


async def in_sqlite_block():
    with database() as db:
        db.execute("insert into t values (1)")
        await pay()


async def before_sqlite_commit():
    database().execute("insert into t values (1)")
    await pay()
    database().commit()


def record():
    database().execute("insert into t values (1)")


async def after_a_helpers_insert():
    record()
    await pay()


class Books:
    def __init__(self):
        self.db = sqlite3.connect(":memory:")
        self.db.execute("begin")


async def in_an_objects_sqlite_transaction():
    books = Books()
    await pay()
    books.db.commit()


@resource
def session():
    with orm.Session(sqlalchemy.create_engine("sqlite://")) as session:
        yield session


async def in_session_block():
    with session().begin():
        await pay()


async def in_engine_block():
    with sqlalchemy.create_engine("sqlite://").begin():
        await pay()


async def in_own_session():
    with orm.Session(sqlalchemy.create_engine("sqlite://")) as own:
        own.execute(sqlalchemy.text("create table t (n)"))
        await pay()


@WAYS
@pytest.mark.parametrize(
    ("function", "library"),
    [
        (in_sqlite_block, "sqlite3"),
        (before_sqlite_commit, "sqlite3"),
        (in_an_objects_sqlite_transaction, "sqlite3"),
        (after_a_helpers_insert, "sqlite3"),
        (in_session_block, "sqlalchemy"),
        (in_engine_block, "sqlalchemy"),
        (in_own_session, "sqlalchemy"),
    ],
)
def test_a_transaction(way, function, library):
    assert_refused(way(function), f"a {library} transaction")


async def after_commit():
    with database() as db:
        db.execute("insert into t values (1)")
    session().rollback()
    with session().begin():
        pass
    session().scalar(sqlalchemy.text("select 1"))
    await pay()
    await sleep(0.01)


@WAYS
def test_after_a_commit_or_a_read_on_a_shared_session_it_goes_on(way):
    hibernate.run(way(after_commit))
    assert PAID == [1]


@pytest.mark.parametrize("whose", ["agent's", "tool's"])
def test_a_shared_connections_transaction_is_refused_only_if_no_running_tool_ends_it(whose):
    @tool
    async def busy():
        if whose == "tool's":
            record()
        await asyncio.sleep(0.3)
        if whose == "tool's":
            database().commit()

    async def branch():
        await asyncio.sleep(0.1)
        await (before_sqlite_commit() if whose == "agent's" else pay())

    async def both():
        database()
        await asyncio.gather(busy(), branch())

    if whose == "agent's":
        assert_refused(as_helper(both), "a sqlite3 transaction")
    else:
        hibernate.run(as_helper(both))
        assert PAID == [1]


async def in_psycopg(url):
    import psycopg

    with psycopg.connect(url) as connection:
        connection.execute("select 1")
        await pay()


async def in_async_psycopg_block(url):
    import psycopg

    async with await psycopg.AsyncConnection.connect(url, autocommit=True) as connection:
        await connection.execute("select 1")
        async with connection.transaction():
            await pay()


def test_a_psycopg_transaction():
    with postgres() as url:
        for way in (as_helper, as_resumable):
            for function in (in_psycopg, in_async_psycopg_block):
                assert_refused(way(function), "a psycopg transaction", f"{url}/postgres")


DJANGO = """
import django
from django.conf import settings
from django.db import transaction

os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "true"
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}})
django.setup()
pay = hibernate.tool(lambda: log("paid"), name="pay")

async def helper():
    with transaction.atomic():
        await pay()

@hibernate.agent
async def plain():
    await helper()

@hibernate.agent
async def saved():
    with transaction.atomic():
        await pay()

for main in (plain, saved):
    try:
        hibernate.run(main)
    except hibernate.AgentFailed as failure:
        print(failure)
"""


def test_a_django_transaction(site):
    site.write(DJANGO)
    assert (site.python("app.py").stdout.count("inside a django transaction"), site.ledger) == (2, [])
